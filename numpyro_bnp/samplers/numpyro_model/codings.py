"""How each latent site maps to the sampler's coordinates.

Weights of every stick-breaking kind become logits of Beta sticks, and an EDP's weights and labels
split into outer and inner ones, so that the moves know one kind of each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.distributions.generalized_dirichlet import GeneralizedDirichlet
from numpyro_bnp.distributions.square_breaking import SquareBreakingLogWeights
from numpyro_bnp.distributions.sticks import LogStickBreakingTransform, StickBreakingLogWeights
from numpyro_bnp.families.numpyro_components import unwrap_distribution
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import (
    CoordinatePrior,
    Label,
    LogitBeta,
    Unconstrained,
    is_plain,
)

to_log_weights = LogStickBreakingTransform()
to_logits = to_log_weights.inv


class Coding(NamedTuple):
    priors: dict[str, CoordinatePrior]  # by coordinate; most sites have one, of their own name
    decode: Callable[..., Array]
    encode: Callable[[Array], tuple[Array, ...]]


def get_inner_name(name: str) -> str:
    return f"{name}/inner"


def choose_coding(site: dict[str, Any], grids: list[tuple[int, int]]) -> Coding:
    """Choose a site's coordinates. `grids` lists the shapes of the EDP weights seen so far."""
    name, distribution = site["name"], site["fn"]
    shape = tuple(distribution.shape(site["kwargs"].get("sample_shape", ())))
    if distribution.support.is_discrete:
        return _build_label_coding(site, shape, grids)
    if is_plain(site) and (
        coding := _build_stick_coding(name, unwrap_distribution(distribution), shape)
    ):
        return coding
    coordinate = Unconstrained(site, shape)
    transform = coordinate.transform
    return Coding({name: coordinate}, transform, lambda value: (transform.inv(value),))


def _build_label_coding(site: dict[str, Any], shape: tuple[int, ...], grids: list) -> Coding:
    name, distribution = site["name"], unwrap_distribution(site["fn"], dist.MaskedDistribution)
    if not distribution.has_enumerate_support or distribution.event_shape:
        raise ValueError(
            f"PartitionGibbs cannot sample the site {name!r}: a discrete latent site must take "
            f"one of finitely many numbers, which a {type(distribution).__name__} does not"
        )
    size, first = (
        len(distribution.enumerate_support(expand=False)),
        getattr(distribution.support, "lower_bound", 0),
    )
    if matches := [grid for grid in grids if size == grid[0] * grid[1] and min(grid) > 1]:
        outer, inner = matches[0]
        return Coding(
            {name: Label(shape, outer), get_inner_name(name): Label(shape, inner)},
            lambda row, column: first + row * inner + column,
            lambda value: jnp.divmod(value - first, inner),
        )
    return Coding({name: Label(shape, size)}, lambda index: first + index, lambda v: (v - first,))


def _build_stick_coding(
    name: str, distribution: dist.Distribution, shape: tuple[int, ...]
) -> Coding | None:
    def sticks(shapes: tuple[Any, Any], weights: tuple[int, ...], truncates: bool) -> LogitBeta:
        size = (*weights[:-1], weights[-1] - 1)
        first_shape, second_shape = (
            jnp.broadcast_to(jnp.asarray(part, float), size) for part in shapes
        )
        return LogitBeta(first_shape, second_shape, truncates)

    if isinstance(distribution, SquareBreakingLogWeights):
        outer = sticks(distribution.outer.stick_shapes, shape[:-1], True)
        return Coding(
            {
                name: outer,
                get_inner_name(name): sticks(distribution.inner.stick_shapes, shape, True),
            },
            lambda outer, inner: to_log_weights(outer)[..., None] + to_log_weights(inner),
            lambda value: (to_logits(jax.nn.logsumexp(value, -1)), to_logits(value)),
        )
    if isinstance(distribution, StickBreakingLogWeights):
        distributions = {name: sticks(distribution.stick_shapes, shape, True)}
        return Coding(dict(distributions), to_log_weights, lambda value: (to_logits(value),))
    if isinstance(distribution, dist.Dirichlet | GeneralizedDirichlet):
        shapes = (
            _compute_dirichlet_shapes(distribution)
            if isinstance(distribution, dist.Dirichlet)
            else distribution.stick_shapes
        )
        return Coding(
            {name: sticks(shapes, shape, False)},
            lambda logits: jnp.exp(to_log_weights(logits)).clip(jnp.finfo(logits.dtype).tiny),
            lambda value: (to_logits(jnp.log(value)),),
        )
    if isinstance(distribution, dist.Beta) and shape:
        shapes = distribution.concentration1, distribution.concentration0
        return Coding(
            {name: sticks(shapes, (*shape[:-1], shape[-1] + 1), True)},
            dist.transforms.SigmoidTransform(),
            lambda value: (jax.scipy.special.logit(value),),
        )
    return None


def _compute_dirichlet_shapes(distribution: dist.Dirichlet) -> tuple[Array, Array]:
    concentration = jnp.asarray(distribution.concentration, float)
    later = jax.lax.cumsum(concentration, concentration.ndim - 1, reverse=True)
    return concentration[..., :-1], later[..., 1:]
