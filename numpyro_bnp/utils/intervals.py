"""Probabilities and integrals of a univariate NumPyro distribution over an interval (low, high]."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpyro.distributions import Distribution

from numpyro_bnp.utils.distribution_arguments import require
from numpyro_bnp.utils.log_space import log_density

Interval = tuple[float, float]
REAL_LINE = (-math.inf, math.inf)

_NUM_NODES = 256


def contains(interval: Interval, values: Array) -> Array:
    low, high = interval
    require(low <= high, f"an interval is a pair (low, high), but got {interval}")
    return (low < values) & (values <= high)


def _cdf(distribution: Distribution, value: Array | float) -> Array:
    """NumPyro's `cdf`, extended beyond the support."""
    assert distribution.support is not None
    value = jnp.asarray(value, float)
    inside = distribution.support(value) & jnp.isfinite(value)
    interior = distribution.support.feasible_like(value)
    return jnp.where(inside, distribution.cdf(jnp.where(inside, value, interior)), value > interior)


def _compute_quantiles(distribution: Distribution, levels: Array) -> Array:
    """Bisect the CDF over all magnitudes. NumPyro's `icdf` often needs TensorFlow Probability."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        below = _cdf(distribution, jnp.sinh(middle)) < levels
        return jnp.where(below, middle, bracket[0]), jnp.where(below, bracket[1], middle)

    widest = jnp.full_like(levels, 80.0)
    return jnp.sinh(lax.fori_loop(0, 100, halve, (-widest, widest))[1])


def compute_point_mass(distribution: Distribution, points: Array) -> Array:
    if not distribution.is_discrete:
        return jnp.zeros(points.shape)
    whole = points.astype(int)
    return jnp.exp(log_density(distribution, whole)) * (whole == points)


def _list_atoms(distribution: Distribution, interval: Interval) -> tuple[Array, Array]:
    if distribution.has_enumerate_support:
        points = distribution.enumerate_support()
    else:
        require(
            np.isfinite(interval),
            f"{type(distribution).__name__} needs an interval with finite ends",
        )
        points = jnp.arange(math.floor(interval[0]), math.floor(interval[1]) + 1)
    return points, compute_point_mass(distribution, points) * contains(interval, points)


def compute_probability(distribution: Distribution, interval: Interval) -> Array:
    if interval == REAL_LINE:
        return jnp.ones(())
    if distribution.is_discrete:
        return _list_atoms(distribution, interval)[1].sum()
    return _cdf(distribution, interval[1]) - _cdf(distribution, interval[0])


def build_quadrature(distribution: Distribution, interval: Interval) -> tuple[Array, Array]:
    """Return points and weights that integrate over the interval, exactly if it is discrete."""
    if distribution.is_discrete:
        return _list_atoms(distribution, interval)
    # The points are constants under differentiation; gradients flow through the weights.
    fixed = lax.stop_gradient(distribution)
    nodes, weights = np.polynomial.legendre.leggauss(_NUM_NODES)
    mass = compute_probability(fixed, interval)
    points = _compute_quantiles(fixed, _cdf(fixed, interval[0]) + mass * (nodes + 1) / 2)
    logs = log_density(distribution, points)
    logs = jnp.where(jnp.isfinite(logs), logs, 0.0)
    return points, mass * weights / 2 * jnp.exp(logs - lax.stop_gradient(logs))
