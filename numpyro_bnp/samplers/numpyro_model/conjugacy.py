"""Sticks and concentrations that have conjugate draws given the labels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.families.numpyro_components import unwrap_distribution
from numpyro_bnp.samplers.numpyro_model.analyzer import Arrays, ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import LogitBeta, log_kernel
from numpyro_bnp.samplers.numpyro_model.membership import Dependencies
from numpyro_bnp.samplers.numpyro_model.program import ModelTrace, Position, Program
from numpyro_bnp.utils.variates import log_gammas_in_any_precision

# For each stick, how many labels stop at it and how many pass it.
Counts = dict[str, tuple[Array, Array]]

_TOLERANCE = 1e-4
# Early in the warm-up, one cluster and a vague prior would let a concentration sink out of reach.
_EARLY_FLOOR = 0.3


class Conjugates(NamedTuple):
    sticks: tuple[str, ...]
    concentrations: tuple[tuple[str, tuple[str, ...]], ...]  # each with the sticks that it breaks

    @property
    def names(self) -> set[str]:
        return {*self.sticks, *dict(self.concentrations)}


def count_labels(program: Program, position: Position, names: tuple[str, ...]) -> Counts:
    """Read the counts off the gradient, so that it does not matter how labels reach the weights.

    In the logit of v, the gradient of log(v**n * (1 - v)**m) is n - (n + m) v.
    """

    def log_likelihood(logits: Position) -> Array:
        terms = program.terms(position | logits)
        return sum((terms[name].sum() for name in terms if name not in names), jnp.zeros(()))

    def two_points(like: Array) -> Array:
        sticks = np.full(like.shape, 1 / (like.shape[-1] + 2))
        sticks[..., -1:] = 1 / 3
        return logit(jnp.stack([sticks, 2 * sticks]))

    points, counts = {name: two_points(position[name]) for name in names}, {}
    for name, (low, high) in (jax.vmap(jax.grad(log_likelihood))(points) if names else {}).items():
        stop = jnp.round(2 * low - high).clip(0)
        beyond = jnp.round(low - 2 * high)[..., -1:].clip(0)
        counts[name] = stop, lax.cumsum(stop, stop.ndim - 1, reverse=True) - stop + beyond
    return counts


def broadcast_to_sticks(concentration: Array, shape: tuple[int, ...]) -> Array:
    padding = (1,) * (len(shape) - concentration.ndim)
    return jnp.broadcast_to(concentration.reshape(concentration.shape + padding), shape)


def draw_concentrations(
    key: PRNGKeyArray, run: ModelTrace, conjugates: Conjugates, counts: Counts, early: Array
) -> Position:
    """Draw each one given fresh sticks up to the last occupied component; the rest integrate out.

    The step is reversible for the concentrations' distribution given the labels alone.
    """
    drawn = {}
    for index, (name, sticks) in enumerate(conjugates.concentrations):
        prior, value = unwrap_distribution(run.sites[name]["fn"]), run.values[name]
        reached = [jnp.add(*counts[each]) > 0 for each in sticks]

        def gather(parts: list[Array], value: Array = value) -> Array:
            def broadcast(value: Array) -> list[Array]:
                return [broadcast_to_sticks(value, part.shape) for part in parts]

            return jax.linear_transpose(broadcast, value)([p.astype(value.dtype) for p in parts])[0]

        posteriors = [run.priors[each].given(*counts[each]) for each in sticks]
        log_gamma, *pairs = log_gammas_in_any_precision(
            jax.random.fold_in(key, index),
            getattr(prior, "concentration", 1.0) + gather(reached),
            *(
                jnp.stack([coordinate_prior.concentration1, coordinate_prior.concentration0])
                for coordinate_prior in posteriors
            ),
        )
        minus_log_left = [
            jnp.where(is_reached, jax.nn.softplus(log_first - log_second), 0.0)
            for is_reached, (log_first, log_second) in zip(reached, pairs, strict=True)
        ]
        log_value = log_gamma - jnp.log(prior.rate + gather(minus_log_left))
        min_log_value = jnp.where(
            early, np.log(_EARLY_FLOOR), 0.5 * np.log(jnp.finfo(log_value.dtype).tiny)
        )
        drawn[name] = log_value.clip(min_log_value)
    return drawn


def compute_beta_mismatch(coordinate_prior: LogitBeta, concentration: Array) -> Array:
    """Return zeros if the sticks are Beta(1, concentration)."""
    assumed = broadcast_to_sticks(concentration, coordinate_prior.shape)
    return jnp.abs(coordinate_prior.concentration1 - 1) + jnp.abs(
        coordinate_prior.concentration0 / assumed - 1
    )


def find_conjugates(analyzer: ModelStructureAnalyzer, needs: Dependencies) -> Conjugates:
    def dependents(name: str) -> set[str]:
        return {term for term in needs if name in needs[term]} - {name}

    continuous, program = analyzer.continuous, analyzer.program
    candidates = tuple(
        name
        for name in continuous
        if analyzer.site_info[name].is_sticks and not dependents(name) & set(continuous)
    )
    gammas = {
        name: tuple(sorted(dependents(name)))
        for name in continuous
        if analyzer.site_info[name].is_gamma
        and needs[name] == {name}
        and dependents(name)
        and all(
            term in candidates
            and needs[term] == {name, term}
            and _can_broadcast(analyzer.center[name].shape, analyzer.center[term].shape)
            for term in dependents(name)
        )
    }

    @jax.jit
    def measure(position: Position) -> tuple[Counts, dict[str, Any]]:
        run = program.at(position)
        misfits = {
            name: sum(
                compute_beta_mismatch(run.priors[each], run.values[name]).sum() for each in sticks
            )
            for name, sticks in gammas.items()
        }
        return count_labels(program, position, candidates), misfits

    measured = [(point, *measure(point)) for point in analyzer.points] if candidates else []
    sticks = tuple(
        name
        for name in candidates
        if all(_verify_counts(analyzer, point, name, counts[name]) for point, counts, _ in measured)
    )
    concentrations = tuple(
        (name, broken)
        for name, broken in gammas.items()
        if set(broken) <= set(sticks) and all(each[2][name] < _TOLERANCE for each in measured)
    )
    return Conjugates(sticks, concentrations)


def _can_broadcast(leading: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(leading, shape, strict=False)
    return len(leading) <= len(shape) and all(one in (1, other) for one, other in pairs)


def _verify_counts(
    analyzer: ModelStructureAnalyzer, point: Arrays, name: str, counts: tuple[Array, Array]
) -> bool:
    """Whether the counts account for all that other values of the sticks do to the density."""
    moved = point | {name: analyzer.sample_other_values(name, point)}
    old, new = analyzer.terms(point), analyzer.terms(moved)
    differs = {term: new[term] != old[term] for term in new if term != name}
    changes = np.concatenate([[0.0], *(new[t][at] - old[t][at] for t, at in differs.items())])
    expected = np.subtract(*(_log_kernel(at[name], *counts) for at in (moved, point))).sum()
    with np.errstate(invalid="ignore"):
        return bool(abs(changes.sum() - expected) < _TOLERANCE * (1 + np.abs(changes).sum()))


_log_kernel = jax.jit(log_kernel)
