"""Exact draws of the latent variables that make logit and probit regressions Gaussian."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array
from scipy.special import ndtr

from numpyro_bnp.utils.variates import Key, fold_in, uniform

_CUT = 0.64  # where Devroye's two series for the Jacobi density meet
_LEFT_TAIL = ndtr(-(_CUT**-0.5))
_FAR_TAIL = 6.0


def _run_rejection_sampler(key: Key, like: Array, propose: Callable[[Array], Array]) -> Array:
    """Repeat a proposal, which turns three uniforms into a draw or NaN, until each has a draw."""

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        count, draws = carry
        proposed = propose(uniform(fold_in(key, count), (3, *like.shape)))
        return count + 1, jnp.where(jnp.isnan(draws), proposed, draws)

    return lax.while_loop(
        lambda carry: jnp.any(jnp.isnan(carry[1]) & jnp.isfinite(like)),
        attempt,
        (jnp.int32(0), jnp.full_like(like, jnp.nan)),
    )[1]


def sample_polya_gamma(key: Key, tilt: Array) -> Array:
    """Draw PG(1, tilt) by rejection (Polson, Scott and Windle, 2013).

    Right of the cut the envelope is exponential. Left of it, it is a cut-off Lévy density for a
    small tilt and a whole inverse Gaussian for a large one, so that no loop nests in another.
    """
    z = jnp.abs(tilt) / 2
    small, rate = z < 1 / _CUT, np.pi**2 / 8 + z**2 / 2
    log_odds_left = jnp.where(small, np.log(4 * _LEFT_TAIL), np.log(2) - z) + rate * _CUT
    probability_right = 1 / (1 + jnp.exp(log_odds_left) * rate * 2 / np.pi)

    def propose(uniforms: Array) -> Array:
        side, quantile, test = uniforms
        right = side < probability_right
        square = (np.sqrt(2) * lax.erf_inv(1 - quantile * jnp.where(small, 2 * _LEFT_TAIL, 1))) ** 2
        # The two roots of Michael, Schucany and Haas are the mean over and times this.
        root_ratio = 1 + (square + jnp.sqrt(square * (square + 4 * z))) / (2 * z)
        lower = (side - probability_right) * (1 + root_ratio) < (1 - probability_right) * root_ratio
        left = jnp.where(small, 1 / square, jnp.where(lower, 1 / root_ratio, root_ratio) / z)
        value = jnp.where(right, _CUT - jnp.log(quantile) / rate, left)
        # The series' next term is below 1e-15.
        term = jnp.exp(-jnp.where(right, np.pi**2 * value, 4 / value))
        probability = (1 - 3 * term + 5 * term**3) * jnp.exp(
            -jnp.where(small & ~right, z**2, 0) * value / 2
        )
        return jnp.where((test < probability) & (right | (value <= _CUT)), value / 4, jnp.nan)

    return _run_rejection_sampler(key, tilt, propose)


def sample_truncated_normal(key: Key, low: Array) -> Array:
    """Draw a standard normal given that it exceeds `low`, however far out that is."""
    mass = erfc(jnp.minimum(low, _FAR_TAIL) * np.sqrt(0.5)) / 2

    def propose(uniforms: Array) -> Array:
        quantile, test, _ = uniforms
        in_tail = jnp.sqrt(low**2 - 2 * jnp.log(quantile))  # Marsaglia's (1964) proposal
        far = jnp.where(test * in_tail < low, in_tail, jnp.nan)
        return jnp.where(low < _FAR_TAIL, -ndtri(quantile * mass), far)

    return _run_rejection_sampler(key, low, propose)
