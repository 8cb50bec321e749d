"""Compiled functions of all the draws' mixtures at a chunk of rows, in standardized units.

The draws come in blocks: every array has shape (blocks, ..., rows, draws in a block).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp, ndtri
from jaxtyping import Array, Bool, Float
from numpy.polynomial.hermite_e import hermegauss

from numpyro_bnp.families.links import Link
from numpyro_bnp.families.protocols import ComponentDistributions
from numpyro_bnp.posterior.prediction.mixture import Mixture

# A function of a component's distribution and of points with shape (points, rows, 1 or draws).
Functional = Callable[[ComponentDistributions, Array], Array]

_QUANTILE_TOLERANCE = 1e-7
_ROUNDINGS = 8
_MAX_STEPS = 200
_NUM_NODES = 32


class Chunk(NamedTuple):
    mixtures: Mixture
    log_draw_weights: Float[Array, "blocks rows draws"]  # normalized over all the draws


@jax.jit
def build_chunk(
    predictor: Any, draws: Any, valid_mask: Bool[Array, "blocks draws"], rows: Array
) -> Chunk:
    in_block = jax.vmap(predictor.compute_mixture, in_axes=(0, None), out_axes=-1)
    mixtures = lax.map(lambda block: in_block(block, rows), draws)
    log_totals = jnp.where(valid_mask[:, None], mixtures.log_total, -jnp.inf)
    return Chunk(mixtures, log_totals - logsumexp(log_totals, axis=(0, 2), keepdims=True))


@dataclass(frozen=True)
class Moments:
    """How a component's distribution gives the mean and the variance of y."""

    is_standardized: ClassVar[bool] = True  # or else they are in the data's units
    needs_atoms: ClassVar[bool] = False  # if True, a new cluster's atom must be drawn

    def compute(self, distributions: ComponentDistributions) -> tuple[Array, Array]:
        return distributions.mean(), distributions.variance()


@dataclass(frozen=True)
class LabelMoments(Moments):
    values: tuple[float, ...]

    is_standardized = False

    def compute(self, distributions: ComponentDistributions) -> tuple[Array, Array]:
        codes = range(len(self.values))
        probabilities = jnp.stack(
            [pdf(distributions, jnp.array(code, float)) for code in codes], axis=-1
        )
        return _compute_weighted_moments(jnp.array(self.values), probabilities)


@dataclass(frozen=True)
class LinkedMoments(Moments):
    """The distributions are normal, for the linked and standardized y."""

    link: Link
    center: float
    scale: float

    is_standardized, needs_atoms = False, True

    def compute(self, distributions: ComponentDistributions) -> tuple[Array, Array]:
        loc, scale = (self.scale * each[..., None] for each in distributions.get_loc_and_scale())
        nodes, weights = hermegauss(_NUM_NODES)
        values = self.link.inverse(self.center + loc + scale * nodes)
        return _compute_weighted_moments(values, weights / weights.sum())


def _compute_weighted_moments(values: Array, weights: Any) -> tuple[Array, Array]:
    mean = (weights * values).sum(-1)
    return mean, (weights * (values - mean[..., None]) ** 2).sum(-1)


@dataclass(frozen=True)
class Mean:
    moments: Moments

    def __call__(self, distributions: ComponentDistributions, points: Array) -> Array:
        return (
            distributions.mean()
            if type(self.moments) is Moments
            else self.moments.compute(distributions)[0]
        )[None]


@dataclass(frozen=True)
class SecondMoment:
    moments: Moments

    def __call__(self, distributions: ComponentDistributions, points: Array) -> Array:
        mean, variance = self.moments.compute(distributions)
        return variance + (mean - points) ** 2


def pdf(distributions: ComponentDistributions, points: Array) -> Array:
    return jnp.exp(distributions.log_prob(points))


def cdf(distributions: ComponentDistributions, points: Array) -> Array:
    return distributions.cdf(points)


def _stack_loc_and_scale(distributions: ComponentDistributions, points: None) -> Array:
    return jnp.stack(distributions.get_loc_and_scale())


def _average_components(
    functional: Callable, mixture: Mixture, points: Any, drawn: bool = True
) -> Array:
    return mixture.average(lambda distributions: functional(distributions, points), drawn=drawn)


@partial(jax.jit, static_argnums=(0, 3))
def estimate(
    functional: Functional, chunk: Chunk, points: Array, drawn: bool = False
) -> Float[Array, "points rows 1"]:
    """Average over the draws, each weighted by its density of the row's x."""

    def weighted_sum(block: Chunk) -> Array:
        values = _average_components(functional, block.mixtures, points, drawn)
        weights = jnp.exp(block.log_draw_weights)
        return jnp.where(weights > 0, weights * values, 0.0).sum(-1, keepdims=True)

    return lax.map(weighted_sum, chunk).sum(0)


@partial(jax.jit, static_argnums=0)
def evaluate_by_draw(functional: Functional, chunk: Chunk, points: Array) -> Array:
    return lax.map(lambda mixture: _average_components(functional, mixture, points), chunk.mixtures)


@jax.jit
def log_prob_by_draw(chunk: Chunk, points: Float[Array, "1 rows 1"]) -> Array:
    return lax.map(lambda mixture: mixture.log_prob(points[0])[None], chunk.mixtures)


@jax.jit
def log_prob(chunk: Chunk, points: Float[Array, "1 rows 1"]) -> Array:
    terms = log_prob_by_draw(chunk, points) + chunk.log_draw_weights[:, None]
    return logsumexp(terms, axis=(0, 3))[..., None]


@partial(jax.jit, static_argnums=2)
def log_interval_prob_by_draw(chunk: Chunk, ends: Array, drawn: bool = True) -> Array:
    """`ends` has shape (2, rows, 1). The result, too, has two points, which are equal."""

    def compute_block(mixture: Mixture) -> Array:
        logs = mixture.log_average(
            lambda distributions: distributions.log_interval_prob(*ends), drawn=drawn
        )
        return jnp.stack([logs, logs])

    return lax.map(compute_block, chunk.mixtures)


@jax.jit
def log_interval_prob(chunk: Chunk, ends: Array) -> Array:
    terms = log_interval_prob_by_draw(chunk, ends, False) + chunk.log_draw_weights[:, None]
    return logsumexp(terms, axis=(0, 3))[..., None]


@jax.jit
def quantile(min_width: float, chunk: Chunk, levels: Array) -> Array:
    return _invert_cdf(
        lambda functional, points: estimate(functional, chunk, points), levels, min_width
    )


@jax.jit
def quantile_by_draw(min_width: float, chunk: Chunk, levels: Array) -> Array:
    return lax.map(
        lambda mixture: _invert_cdf(
            lambda f, points: _average_components(f, mixture, points), levels, min_width
        ),
        chunk.mixtures,
    )


class _Search(NamedTuple):
    steps: Array
    point: Array
    low: Array
    high: Array
    last_error: Array
    done: Array


def _invert_cdf(
    average: Callable[[Callable, Any], Array], levels: Array, min_width: float
) -> Array:
    """Solve cdf = level by Newton's method, falling back on widening and then on bisection.

    A bracket narrower than `min_width` ends the search at its upper end, which for a discrete
    CDF is just above a step.
    """
    center, scale = average(_stack_loc_and_scale, None)
    start = center + scale * ndtri(levels)
    rounding = _ROUNDINGS * jnp.finfo(levels.dtype).eps * levels
    tolerance = jnp.maximum(_QUANTILE_TOLERANCE * jnp.minimum(levels, 1 - levels), rounding)

    def step(at: _Search) -> _Search:
        error = average(cdf, at.point) - levels
        low, high = jnp.where(error < 0, at.point, at.low), jnp.where(error < 0, at.high, at.point)
        reach = scale + 2 * jnp.abs(at.point - center)
        newton = at.point - jnp.clip(error / average(pdf, at.point), -reach, reach)
        bracketed = jnp.isfinite(high - low)
        stalled = (newton <= low) | (newton >= high) | (jnp.abs(error) > at.last_error / 2)
        point = jnp.where(bracketed & stalled, (low + high) / 2, newton)
        done = at.done | ~(jnp.abs(error) > tolerance) | (point == at.point)
        narrow = high - low < min_width
        point = jnp.where(done, at.point, jnp.where(narrow, high, point))
        return _Search(at.steps + 1, point, low, high, jnp.abs(error), done | narrow)

    far = jnp.full_like(start, jnp.inf)
    first = _Search(jnp.array(0), start, -far, far, far, jnp.zeros(start.shape, bool))
    return lax.while_loop(lambda at: (at.steps < _MAX_STEPS) & ~at.done.all(), step, first).point
