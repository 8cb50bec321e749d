"""Special functions and variates whose values and gradients survive single precision."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Distribution

# Stands for log 0. NumPyro rejects -inf logits, and they turn gradients into NaN.
LOG_ZERO = -1e30


def clip_logs(logs: Array) -> Array:
    return jnp.where(logs < LOG_ZERO, LOG_ZERO, logs)


def log_density(distribution: Distribution, value: Array) -> Array:
    """Like `log_prob`, but `LOG_ZERO` off the support, where NumPyro warns or returns anything."""
    assert distribution.support is not None
    value = value if distribution.is_discrete else value.astype(float)
    value = jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, distribution.shape()))
    event_axes = tuple(range(-distribution.event_dim, 0))
    inside = distribution.support(value)
    stand_in = jnp.asarray(distribution.support.feasible_like(value), value.dtype)
    logs = distribution.log_prob(jnp.where(jnp.expand_dims(inside, event_axes), value, stand_in))
    logs = clip_logs(jnp.where(inside, logs, LOG_ZERO))
    return jnp.where(jnp.isnan(value).any(event_axes), jnp.nan, logs)


def _compute_stirling_remainder(x: Array) -> Array:
    series = jnp.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])
    return jnp.polyval(series, (1 / x) ** 2) / x


def log_rising(base: ArrayLike, count: ArrayLike) -> Array:
    """Return log Gamma(base + count) - log Gamma(base), which for a large base would cancel."""
    base, count = jnp.asarray(base, float), jnp.asarray(count, float)
    large = jnp.where(base < 8, 8.0, base)
    stirling = (large - 0.5) * jnp.log1p(count / large) + count * (jnp.log(large + count) - 1)
    stirling += _compute_stirling_remainder(large + count) - _compute_stirling_remainder(large)
    return jnp.where(base < 8, gammaln(base + count) - gammaln(base), stirling)


def log_beta(first: ArrayLike, second: ArrayLike) -> Array:
    """JAX's `betaln` has six digits even in float64, and a NaN gradient at tiny arguments."""
    small, large = jnp.minimum(first, second), jnp.maximum(first, second)
    return gammaln(small) - log_rising(large, small)


def draw_log_gamma(key: PRNGKeyArray, shape: Array) -> Array:
    """Draw log Gamma(shape, 1). `jax.random.loggamma` has a wrong gradient once exp underflows."""
    gamma_key, boost_key = jax.random.split(key)
    boosted = jnp.log(jax.random.gamma(gamma_key, shape + 1))
    return boosted - jax.random.exponential(boost_key, shape.shape) / shape


def to_weights(log_weights: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """Normalize, keeping each weight large enough for a density's gradient to be finite."""
    return jnp.maximum(jax.nn.softmax(log_weights, axis), _get_min_weight(log_weights))


def compute_safe_log(weights: ArrayLike) -> Array:
    """Take logs, reading a zero as a weight that underflowed."""
    weights = jnp.asarray(weights, float)
    return jnp.log(jnp.where(weights == 0, _get_min_weight(weights), weights))


def _get_min_weight(like: Array) -> float:
    limits = jnp.finfo(like.dtype)
    return float(limits.tiny / limits.eps)
