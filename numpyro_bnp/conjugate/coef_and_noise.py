"""The two halves of the normal-inverse-gamma prior, for clusters that share only one of them.

Each half is conjugate given the other. As in `linear_gaussian`, an atom is the whitener
(-coef, 1) / noise deviation, with shape (1, width). Where a half is the base measure of the
parents, `condition` takes the number of groups followed by the half's sufficient statistics.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.base import RIDGE, compute_row_moments, get_counts
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.utils.variates import Key, log_gammas, standard_normal

# Added to y's sum of squares during a factorization, which an exact fit would make singular.
_PADDING = 1e-9


def build_whitener(coef: Float[Array, "*slots inputs"], precision: Array) -> Array:
    row = jnp.concatenate([-coef, jnp.ones_like(coef[..., :1])], axis=-1)
    return (jnp.sqrt(precision)[..., None] * row)[..., None, :]


def get_coef(atoms: Array) -> Float[Array, "*slots inputs"]:
    return -atoms[..., 0, :-1] / atoms[..., 0, -1:]


def get_precision(atoms: Array) -> Float[Array, "*slots"]:
    return atoms[..., 0, -1] ** 2


def _compute_quadratic_form(atoms: Array) -> Float[Array, "*slots packed"]:
    """Return the weights that turn moments into a sum of squared whitened residuals."""
    first, second = np.tril_indices(atoms.shape[-1])
    return compute_row_moments(atoms[..., 0, :]) * np.where(first == second, 1.0, 2.0)


def compute_natural_parameters(atoms: Array) -> Float[Array, "*slots packed"]:
    """Return the weights that turn the moments of some rows into their log-likelihood."""
    form = _compute_quadratic_form(atoms)
    log_peak = jnp.log(atoms[..., 0, -1:] / np.sqrt(2 * np.pi))
    return jnp.where(np.arange(form.shape[-1]) == 0, log_peak, 0.0) - form / 2


def compute_residual_scatter(atoms: Array, moments: Array) -> Float[Array, "*slots"]:
    """Return the residual sum of squares of each atom's regression. Arguments broadcast."""
    return jnp.maximum((_compute_quadratic_form(atoms) * moments).sum(-1), 0.0) / get_precision(
        atoms
    )


class CoefficientPosterior(NamedTuple):
    """The coefficients' posterior, N(mean, variance * root' root), for a known noise variance."""

    mean: Float[Array, "*slots inputs"]
    root: Float[Array, "*slots inputs inputs"]
    scatter: Float[Array, "*slots"]  # of the residuals, and of the mean about the prior's
    log_shrinkage: Float[Array, "*slots"]  # the log of the posterior's volume over the prior's

    def draw_error(self, key: Key) -> Float[Array, "*slots inputs"]:
        """Draw the deviation from the mean at a noise variance of one."""
        return (standard_normal(key, self.mean.shape)[..., None] * self.root).sum(-2)


class CoefficientBase(NamedTuple):
    """coef ~ N(mean, variance * inv(C)), with the mean and C of `joint` and its learned scales."""

    joint: LinearGaussianBase
    log_det: Float[Array, ""]  # of C before it is scaled
    hyper: Hyperparameter
    variance: Any  # a number, or None for the noise variance of the regression's groups

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self._replace(hyper=hyper)

    def fit(self, moments: Float[Array, "slots packed"]) -> CoefficientPosterior:
        scales = self.joint.hyper._replace(value=jnp.append(self.hyper.value, RIDGE**2))
        padding = _PADDING * moments[:, -1]
        posterior = self.joint.with_hyper(scales).condition(moments.at[:, -1].add(padding))
        regression = posterior.inverse_factor[:, -1:]
        log_det_prior = self.log_det + jnp.log(self.hyper.value).sum()
        return CoefficientPosterior(
            get_coef(regression),
            posterior.inverse_factor[:, :-1, :-1],
            jnp.maximum(1 / get_precision(regression) - padding, 0.0),
            (log_det_prior - posterior.log_det_inputs) / 2,
        )

    def condition(self, statistics: Array) -> CoefficientPosterior:
        """The statistics are moments, each row's weighted by `variance` over its noise variance."""
        return self.fit(statistics[:, 1:])

    def log_evidence(self, fit: CoefficientPosterior) -> Float[Array, " slots"]:
        """Omit the normal densities' constants, which do not depend on the coefficients."""
        return fit.log_shrinkage - fit.scatter / 2 / self.variance

    def draw(self, key: Key, fit: CoefficientPosterior) -> Array:
        coef = fit.mean + jnp.sqrt(self.variance) * fit.draw_error(key)
        return build_whitener(coef, jnp.ones(len(coef)))

    def compute_hyper_statistics(self, atoms: Array) -> tuple[Array, Array]:
        if self.variance is not None:
            atoms = build_whitener(get_coef(atoms), jnp.full(len(atoms), 1 / self.variance))
        return jax.tree.map(lambda terms: terms[:, :-1], self.joint.compute_hyper_statistics(atoms))


class Residuals(NamedTuple):
    size: Float[Array, "*slots"]
    scatter: Float[Array, "*slots"]


class NoiseBase(NamedTuple):
    """The noise variance is InverseGamma(shape, rate), and `hyper` holds the rate."""

    shape: Float[Array, ""]
    hyper: Hyperparameter
    log_constants: Float[Array, " counts"]  # the evidence's gamma functions, for each count

    @property
    def rate(self) -> Float[Array, ""]:
        return self.hyper.value[0]

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self._replace(hyper=hyper)

    def condition(self, statistics: Array) -> Residuals:
        return Residuals(statistics[:, 1], statistics[:, 2])

    def log_evidence(self, residuals: Residuals) -> Array:
        constant = self.log_constants[get_counts(residuals.size[..., None])]
        log_scatter = jnp.log(2 * self.rate + residuals.scatter)
        power = self.shape + residuals.size / 2
        return constant + self.shape * jnp.log(2 * self.rate) - power * log_scatter

    def draw_gamma(self, key: Key, size: Array) -> Array:
        """Draw the part of a precision that does not depend on the scatter."""
        # A vague prior can give a variate that underflows float64.
        return jnp.exp(jnp.maximum(log_gammas(key, self.shape + size / 2)[0], -200.0))

    def precision(self, gamma: Array, scatter: Array) -> Array:
        return gamma / (self.rate + scatter / 2)

    def draw_precision(self, key: Key, residuals: Residuals) -> Array:
        return self.precision(self.draw_gamma(key, residuals.size), residuals.scatter)

    def compute_hyper_statistics(self, atoms: Array) -> tuple[Array, Array]:
        precision = get_precision(atoms)[:, None]
        return jnp.full_like(precision, self.shape), precision


def split_base(
    joint: LinearGaussianBase, variance: float | None
) -> tuple[CoefficientBase, NoiseBase]:
    """Split a regression's base measure, which is still on the host."""
    coefficients, noise = (
        Hyperparameter(*(field[part] for field in joint.hyper))
        for part in (slice(-1), slice(-1, None))
    )
    no_table = joint._replace(log_constants=joint.log_constants[:1])
    fixed = None if variance is None else np.float64(variance)
    return (
        CoefficientBase(no_table, np.linalg.slogdet(joint.precision)[1], coefficients, fixed),  # type: ignore[arg-type]
        NoiseBase(joint.df / 2, noise, joint.log_constants),
    )
