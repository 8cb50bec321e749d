"""Linear regression with Student-t or normal noise, for responses that may be censored."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array

from numpyro_bnp.conjugate.coef_and_noise import build_whitener
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase, LinearPosterior
from numpyro_bnp.families.gaussian_response import (
    DegreesOfFreedom,
    NormalComponents,
    StudentTComponents,
)
from numpyro_bnp.families.linear_likelihood import LinearLikelihood, compute_precision_factors
from numpyro_bnp.utils.normal_tails import OPEN, log_between, log_standard_cdf, log_standard_pdf
from numpyro_bnp.utils.pytrees import pytree, static
from numpyro_bnp.utils.variates import Key, log_gammas, split, standard_normal


@pytree
class LocationScale(LinearLikelihood):
    """A likelihood with the surrogate's prior, whose only shape is the log of the noise scale."""

    df: float | None = static()
    censoring: str = static()  # "none", "open" if every interval is unbounded, or "intervals"

    has_noise: ClassVar[bool] = True

    @classmethod
    def from_surrogate(
        cls, surrogate: LinearGaussianBase, df: float | None, censoring: str
    ) -> "LocationScale":
        arrays: Any = np.zeros(()), compute_precision_factors(surrogate), np.zeros(1), np.ones(1)
        return cls(*arrays, 1, df, censoring)  # type: ignore[call-arg]

    def log_prob(self, scores: Array, shapes: Array, extra: Array, y: Array) -> Array:  # type: ignore[override]
        """Return the log-likelihood. A censored interval has the endpoints `y` and `y + extra`."""
        residual, reach = (jnp.exp(-shapes[0]) * value for value in (y - scores[:, 0], extra))
        exact = log_standard_pdf(self.df, residual) - shapes[0]
        if self.censoring == "none":
            return exact
        if self.censoring == "open":
            beyond = log_standard_cdf(self.df, -jnp.sign(extra) * residual)
            return jnp.where(extra == 0, exact, beyond)
        other = residual + jnp.where(extra == 0, 1, reach)
        ends = jnp.minimum(residual, other), jnp.maximum(residual, other)
        return jnp.where(extra == 0, exact, log_between(self.df, *ends))

    def build_distribution(self, scores: Array, shapes: Array, extra: Any) -> Any:  # type: ignore[override]
        loc, log_scale = jnp.broadcast_arrays(scores[:, 0], shapes[0])
        if self.df is None:
            return NormalComponents(loc, jnp.exp(-log_scale), -log_scale - np.log(2 * np.pi) / 2)
        return StudentTComponents(loc, jnp.exp(log_scale), DegreesOfFreedom(self.df))

    def build_components(self, atom: Array, inputs: Array, extra: Array) -> Any:
        return self.build_distribution(inputs @ atom[:-1, None], atom[-1:], extra)

    def log_prior(self, surrogate: LinearGaussianBase, atom: Array) -> Array:
        coef, (log_scale,) = self.parts(atom)
        shape, log_ratio = surrogate.df / 2, jnp.log(surrogate.hyper.value[-1]) - 2 * log_scale
        of_noise = np.log(2) + shape * log_ratio - jnp.exp(log_ratio) - gammaln(shape)
        log_coef_prior = self.log_coef_prior(
            surrogate, (coef - surrogate.mean) * jnp.exp(-log_scale)
        )
        return of_noise + log_coef_prior - len(coef) * log_scale

    def draw_prior(self, key: Key, surrogate: LinearGaussianBase, count: int) -> Array:
        keys = split(key)
        (log_gamma,) = log_gammas(keys[0], jnp.full((count, 1), surrogate.df / 2))
        log_scale = (jnp.log(surrogate.hyper.value[-1]) - log_gamma) / 2
        deviation = self.compute_coef_deviations(
            surrogate, standard_normal(keys[1], (count, surrogate.num_inputs))
        )
        coef = surrogate.mean[:, 0] + jnp.exp(log_scale) * deviation[..., 0]
        return jnp.column_stack([coef, log_scale])

    def start(self, surrogate: LinearGaussianBase, posterior: LinearPosterior) -> Array:
        log_variance = posterior.log_det_outputs - jnp.log(
            surrogate.df + posterior.size + surrogate.width
        )
        return super().start(surrogate, posterior).at[-1].set(log_variance / 2)

    def compute_hyper_statistics(
        self, surrogate: LinearGaussianBase, atoms: Array
    ) -> tuple[Array, Array]:
        return surrogate.compute_hyper_statistics(as_whiteners(atoms))


def as_whiteners(atoms: Array) -> Array:
    return build_whitener(atoms[..., :-1], jnp.exp(-2 * atoms[..., -1]))


def encode_bounds(bounds: np.ndarray) -> list[np.ndarray]:
    """Return the `extra` and the `y` of standardized bounds."""
    low, high = np.clip(bounds, -OPEN, OPEN).T
    end = np.where(low > -OPEN, low, np.minimum(high, OPEN**0.25))
    return [np.where(low > -OPEN, high - low, -OPEN), end]
