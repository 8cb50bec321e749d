"""The state that a chain on a user's model starts from."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from numpyro_bnp.samplers.numpyro_model.analyzer import Arrays, ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import find_term_assignments
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import Label
from numpyro_bnp.samplers.numpyro_model.nuts import NutsTuning
from numpyro_bnp.samplers.numpyro_model.plan import Plan
from numpyro_bnp.samplers.numpyro_model.program import Program
from numpyro_bnp.samplers.numpyro_model.sweep import Chain
from numpyro_bnp.utils.variates import to_splitmix_key

# The minimum and maximum fraction of a truncation's components that hold rows at the start.
_OCCUPIED_FRACTIONS = 0.2, 0.6


class Starts(NamedTuple):
    points: Arrays  # stacked
    # Random labels would give every component the same atom, so rows go by their responses.
    ranks: Arrays

    @classmethod
    def from_plan(cls, analyzer: ModelStructureAnalyzer, plan: Plan) -> Self:
        observed = analyzer.get_observed_values()
        ranks = {
            each.labels[0]: rank
            for each in plan.components
            if each.sites and not each.outer
            for rank in _compute_ranks(analyzer, each.labels[0], observed)
        }
        return cls(jax.tree.map(lambda *values: np.stack(values), *analyzer.starts), ranks)


def _compute_ranks(
    analyzer: ModelStructureAnalyzer, name: str, observed: Arrays
) -> Iterator[np.ndarray]:
    """For each observed site, rank the label's elements in [0, 1) by their mean observation."""
    assignments, like = find_term_assignments(analyzer, name) or {}, analyzer.center[name]
    for site in analyzer.observed:
        values = observed[site]
        if site in assignments and values.shape == assignments[site].shape:
            seen = (assignments[site] >= 0) & np.isfinite(values)
            sums, counts = (
                np.bincount(assignments[site][seen], weights, like.size)
                for weights in (values[seen], None)
            )
            order = np.lexsort([analyzer.rng.random(like.size), sums / counts.clip(1)])
            yield order.argsort().reshape(like.shape) / like.size


def start(
    key: PRNGKeyArray, program: Program, plan: Plan, starts: Starts, given: dict[str, Any]
) -> Chain:
    """Take one of the points, with labels spread over a random number of the first components."""
    points, ranks = starts
    start_key, dispersion_key, label_key = jax.random.split(to_splitmix_key(key), 3)
    keys = dict(zip(points, jax.random.split(label_key, len(points)), strict=True))
    clustered = {name for each in plan.components if each.truncates for name in each.labels}

    def get_value(name: str, coordinate_prior: Any) -> jax.Array:
        if not isinstance(coordinate_prior, Label):
            index = jax.random.uniform(start_key) * len(points[name])
            return jnp.asarray(points[name])[index.astype(int)]
        fraction = (
            jax.random.uniform(dispersion_key, (), float, *_OCCUPIED_FRACTIONS)
            if name in clustered
            else 1.0
        )
        quantiles = (
            ranks[name] if name in ranks else jax.random.uniform(keys[name], coordinate_prior.shape)
        )
        return (
            (jnp.ceil(fraction * coordinate_prior.size) * quantiles)
            .astype(int)
            .clip(max=coordinate_prior.size - 1)
        )

    run = program.run(get_value, {name: jnp.asarray(value) for name, value in given.items()})
    position = {
        name: jnp.broadcast_to(value, run.priors[name].shape).astype(
            int if isinstance(run.priors[name], Label) else float
        )
        for name, value in run.position.items()
    }
    return Chain(position, plan, NutsTuning.initial(plan, position))


def check_possible(analyzer: ModelStructureAnalyzer) -> None:
    """Reject a term that no start allows under any labels: NUTS cannot leave such a point."""
    largest = max((analyzer.site_info[name].size for name in analyzer.labels), default=0)
    uniform = (
        point
        | {k: np.full_like(point[k], value % analyzer.site_info[k].size) for k in analyzer.labels}
        for point in analyzer.points
        for value in range(largest)
    )
    impossible: Arrays = dict.fromkeys(analyzer.terms(analyzer.center), True)
    for terms in map(analyzer.terms, chain(analyzer.starts, uniform)):
        impossible = {name: at & np.isneginf(terms[name]) for name, at in impossible.items()}
        impossible = {name: at for name, at in impossible.items() if at.any()}
        if not impossible:
            return
    name, at = next(iter(impossible.items()))
    raise ValueError(
        f"the site {name!r} is impossible at every start, first at element {at.argmax()}; look "
        "for missing data or values outside its support, or give init_params"
    )
