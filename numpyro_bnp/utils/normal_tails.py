"""Log probabilities of intervals under normal and Student-t distributions, with derivatives."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jaxtyping import Array
from scipy.special import betaln, roots_sh_jacobi

OPEN = 1e100  # stands for an infinite end, and can be squared
_FAR = -35.0  # beyond it `erfc` underflows


def log_standard_pdf(df: float | None, value: Array) -> Array:
    """The distribution is Student's t, or normal if `df` is None."""
    if df is None:
        return -(value**2 + np.log(2 * np.pi)) / 2
    return -betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * jnp.log1p(value**2 / df)


def _log_student_tail(df: float, value: Array) -> Array:
    """Integrate sin**(df - 1) up to an angle, by Gauss-Jacobi; JAX's `betainc` is far slower."""
    nodes, weights = roots_sh_jacobi(int(8 + df / 4), df, df)
    angle = jnp.arctan2(np.sqrt(df), jnp.abs(value))
    powers = jnp.exp((df - 1) * jnp.log(jnp.sinc(angle[..., None] * nodes / np.pi)))
    fractions = weights / weights.sum() / df
    return df * jnp.log(angle) + jnp.log(powers @ fractions) - betaln(0.5, df / 2)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def log_standard_cdf(df: float | None, value: Array) -> Array:
    if df is not None:
        log_tail = _log_student_tail(df, value)
        return jnp.where(value < 0, log_tail, jnp.log1p(-jnp.exp(log_tail)))
    far = jnp.minimum(value, _FAR)
    mills = (1 - (1 - 3 / far**2) / far**2) / -far
    is_far = value < _FAR
    logs = jnp.log(jnp.where(is_far, mills, erfc(-value * 0.5**0.5) / 2))
    return logs + jnp.where(is_far, log_standard_pdf(None, value), 0)


@log_standard_cdf.defjvp
def _(df: float | None, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    log_cdf = log_standard_cdf(df, *primals)
    return log_cdf, jnp.exp(log_standard_pdf(df, *primals) - log_cdf) * tangents[0]


def log_between(df: float | None, low: Array, high: Array) -> Array:
    """Mirror the range into the lower tail, where a difference of CDFs keeps its digits."""
    log_cdf: Callable = partial(log_standard_cdf, df)
    mirrored = low + high > 0
    low, high = jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)
    is_open = low < -(OPEN**0.5)
    lower, upper = log_cdf(jnp.stack([jnp.where(is_open, high - 1, low), high]))
    return upper + jnp.where(is_open, 0, jnp.log(-jnp.expm1(jnp.minimum(lower - upper, -1e-15))))
