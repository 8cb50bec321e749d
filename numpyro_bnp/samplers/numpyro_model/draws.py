"""The mixture that a draw of a user's model gives at new rows, with their labels summed out."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from jaxtyping import Array, Int
from numpyro import handlers

from numpyro_bnp.families.gaussian_response import DegreesOfFreedom, StudentTComponents
from numpyro_bnp.families.numpyro_components import (
    NumPyroComponents,
    count_classes,
    unwrap_distribution,
)
from numpyro_bnp.families.protocols import ComponentDistributions
from numpyro_bnp.posterior.prediction.mixture import Mixture
from numpyro_bnp.posterior.prediction.univariate import Integers, Prediction
from numpyro_bnp.samplers.numpyro_model.analyzer import Arrays, ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.blocks import find_term_assignments, is_identity
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import (
    build_placeholder,
    compute_elementwise_log_prob,
)
from numpyro_bnp.samplers.numpyro_model.program import Program
from numpyro_bnp.utils.pytrees import take

Draw = dict[str, Array]


class Roles(NamedTuple):
    """What the sites mean for a new row. Labels come with their numbers of values."""

    response: str
    component_labels: dict[str, int]  # a row's own labels that the response depends on
    other_labels: dict[str, int]  # the rest of a row's own labels
    weight_terms: list[str]  # what else a row adds to the density: its labels, and perhaps its x


def find_roles(
    analyzer: ModelStructureAnalyzer, assignments: dict[str, Arrays | None], response: str
) -> Roles:
    terms = analyzer.terms(analyzer.points[0])
    rows = terms[response].shape
    if len(rows) != 1:
        raise ValueError(
            f"prediction needs one number for each row, but the site {response!r} has shape {rows}"
        )
    labels: tuple[dict[str, int], ...] = {}, {}
    weight_terms = {name for name in analyzer.observed if terms[name].shape[:1] == rows}
    for name, info in analyzer.site_info.items():
        used = {*analyzer.observed, *analyzer.labels} - {name}
        if analyzer.center[name].shape[:1] != rows:
            continue
        assigned = assignments[name] if info.is_label else find_term_assignments(analyzer, name)
        by_row = assigned is not None and all(is_identity(each, rows) for each in assigned.values())
        if (
            info.is_label
            and assigned is not None
            and by_row
            and analyzer.center[name].shape == rows
        ):
            labels[response not in assigned][name] = info.size
            weight_terms |= set(assigned)
        elif (info.is_label and assigned is None) or (assigned and by_row and used & set(assigned)):
            raise ValueError(
                f"the site {name!r} has values for each training row that cannot be summed out, "
                "so the model cannot predict at new rows"
            )
    return Roles(response, labels[0], labels[1], sorted(weight_terms - {response}))


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class CustomPredictor:
    """The model is run on all the new rows, so it need not be told how to take a few of them."""

    program: Program
    roles: Roles
    degrees_of_freedom: DegreesOfFreedom | None = (
        None  # of a Student-t response, if it is a constant
    )

    def trace(self, draw: Draw, labels: Arrays) -> dict[str, dict[str, Any]]:
        def fill(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["value"] is not None:
                return None
            name, distribution = site["name"], site["fn"]
            shape = distribution.shape(site["kwargs"].get("sample_shape", ()))
            if name in labels:
                return jnp.full(
                    shape, labels[name] + getattr(distribution.support, "lower_bound", 0)
                )
            if name not in draw:
                return build_placeholder(site)
            if draw[name].shape != shape:
                raise ValueError(
                    f"the site {name!r} has shape {shape} for the new rows, but "
                    f"{draw[name].shape} in the draws"
                )
            return draw[name]

        model = handlers.trace(handlers.substitute(self.program.model, substitute_fn=fill))
        sites = model.get_trace(*self.program.args, **self.program.kwargs)
        sites = {name: site for name, site in sites.items() if site["type"] == "sample"}
        for name, site in sites.items():
            if name in (self.roles.response, self.roles.response.removesuffix("_observed")):
                return sites | {self.roles.response: site}
            if not (site["is_observed"] or name in (*draw, *labels, *self.program.free_sites)):
                raise ValueError(f"prediction needs the site {name!r}, as data or in the draws")
        raise ValueError(f"the model has no site {self.roles.response!r} for these arguments")

    def response(self, sites: dict[str, dict[str, Any]]) -> tuple[dist.Distribution, int]:
        """Return the response's distribution, and the number of rows."""
        site = sites[self.roles.response]
        shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
        return unwrap_distribution(site["fn"], dist.MaskedDistribution), math.prod(shape)

    def count_max_components(self, draws: Draw) -> int:
        return math.prod(self.roles.component_labels.values())

    def compute_mixture(self, draw: Draw, rows: Int[Array, " rows"]) -> Mixture:
        def at(labels: dict[str, Array]) -> tuple[Array, ComponentDistributions]:
            sites = self.trace(draw, labels)
            distribution, num_rows = self.response(sites)
            log_weight = jnp.zeros(len(rows))
            for site in (sites[name] for name in self.roles.weight_terms if name in sites):
                if site["is_observed"] or site["name"] in labels:
                    term = compute_elementwise_log_prob(site, site["value"])
                    log_weight += term.reshape(num_rows, -1)[rows].sum(-1)
            distributions = NumPyroComponents.at_rows(distribution, num_rows, rows)
            if self.degrees_of_freedom:
                return log_weight, StudentTComponents(
                    distributions.distribution.loc,
                    distributions.distribution.scale,
                    self.degrees_of_freedom,
                )
            return log_weight, distributions

        def component(labels: dict[str, Array]) -> tuple[Array, ComponentDistributions]:
            log_weights, distributions = _map_over_labels(
                self.roles.other_labels, lambda rest: at(labels | rest)
            )
            return logsumexp(log_weights, 0), take(distributions, 0)

        log_weights, distributions = _map_over_labels(self.roles.component_labels, component)
        log_total, first = logsumexp(log_weights, 0), take(distributions, 0)
        nothing, size = jnp.full(len(rows), -jnp.inf), jnp.array(len(log_weights))
        log_weights = jnp.where(log_total > -jnp.inf, log_weights - log_total, -jnp.inf)
        return Mixture(log_total, size, log_weights, distributions, nothing, first, first)


def _map_over_labels(sizes: dict[str, int], function: Any) -> Any:
    """Stack a function's results at every combination of the labels."""
    count = math.prod(sizes.values())
    values = np.indices(tuple(sizes.values())).reshape(len(sizes), count)
    return jax.vmap(function, axis_size=count)(dict(zip(sizes, values, strict=True)))


def _find_fixed_df(distribution: dist.Distribution) -> DegreesOfFreedom | None:
    if type(distribution) is not dist.StudentT or isinstance(distribution.df, jax.core.Tracer):
        return None
    values = np.unique(distribution.df)
    return DegreesOfFreedom(float(values[0])) if len(values) == 1 else None


def predict(program: Program, roles: Roles, draws: dict[str, np.ndarray]) -> Prediction:
    labels = dict.fromkeys(roles.component_labels | roles.other_labels, np.array(0))
    draws = {name: value for name, value in draws.items() if name not in labels}
    predictor, found = CustomPredictor(program, roles), list[Any]()

    def inspect(draw: Draw, labels: Draw) -> None:
        with jax.ensure_compile_time_eval():
            distribution, num_rows = predictor.response(predictor.trace(draw, labels))
        if isinstance(distribution, dist.MixtureSameFamily | dist.MixtureGeneral):
            raise TypeError("the response is a mixture with no labels; use NumPyro's Predictive")
        integers = Integers(count_classes(distribution)) if distribution.is_discrete else None
        found.extend([num_rows, integers, _find_fixed_df(distribution)])

    jax.eval_shape(inspect, take(draws, (0, 0)), labels)
    num_rows, integers, freedom = found
    if num_rows == 0:
        raise ValueError("there are no rows to predict")
    # A NumPy array that JAX has seen in one precision can break a trace in the other.
    in_double = jnp.result_type(float) == jnp.float64
    predictor = CustomPredictor(program, roles, freedom)
    return Prediction(predictor, draws, np.arange(num_rows), integers=integers, x64=in_double)
