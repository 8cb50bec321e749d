"""Gaussian kernels for the covariates."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike

from numpyro_bnp.conjugate.diagonal_normal import DiagonalAtoms, DiagonalNormalBase
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.families import priors
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.utils.linalg import apply_in_batches
from numpyro_bnp.utils.pytrees import build_on_host

DEFAULT_SHAPE = 2.0
_DEFAULT_PRECISION = 1.0
_MAX_COARSE_VALUES = 10


@dataclass(frozen=True, eq=False)
class _GaussianKernel:
    mean: ArrayLike | None = None
    precision: ArrayLike | None = None
    shape: ArrayLike | None = None
    rate: ArrayLike | None = None

    _max_ndim: ClassVar[dict[str, int]]

    def __post_init__(self) -> None:
        for field, ndim in self._max_ndim.items():
            priors.check_numbers(self._name(field), getattr(self, field), ndim, field != "mean")

    def _name(self, field: str) -> str:
        return f"{type(self).__name__}'s {field}"

    def _vector(self, field: str, size: int, default: ArrayLike = np.nan) -> np.ndarray:
        value = getattr(self, field)
        return priors.as_vector(self._name(field), default if value is None else value, size)

    def _compute_standardized_mean(self, scaling: Scaling) -> np.ndarray:
        center = scaling.center[:-1]
        return (self._vector("mean", len(center), center) - center) / scaling.scale[:-1]

    def list_hyper_sites(self, scaling: Scaling) -> list[priors.HyperSite]:
        first_rate, unit = -scaling.num_covariates, scaling.scale[:-1] ** 2
        return [
            priors.HyperSite("covariate_precision", slice(first_rate), 1.0, self.precision is None),
            priors.HyperSite("covariate_rate", slice(first_rate, None), unit, self.rate is None),
        ]


class DiagonalGaussian(_GaussianKernel):
    """Covariate kernel whose columns are independent and normal within a cluster.

    For each column, in the data's units::

        x ~ N(mu, s2)
        mu | s2 ~ N(mean, s2 / precision)
        s2 ~ InverseGamma(shape, rate)

    Each argument is a number, or a vector with one value for each column.

    Args:
        mean: The prior mean of mu; the center of the data by default.
        precision: The prior precision of mu, relative to 1 / s2. Learned by default.
        shape: The shape of the prior of s2; 2 by default.
        rate: The rate of the prior of s2. Learned by default.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> kernel = bnp.DiagonalGaussian(mean=[4.0, 0.0], precision=0.25)
        >>> bnp.EDPMixture(covariates=kernel).covariates
        DiagonalGaussian(mean=[4.0, 0.0], precision=0.25, shape=None, rate=None)
    """

    _max_ndim: ClassVar = {"mean": 1, "precision": 1, "shape": 1, "rate": 1}

    def _rounding(self, scaling: Scaling) -> np.ndarray:
        """Return the rounding variance, step**2 / 12, of each column with few distinct values.

        Without it, the evidence per row of a cluster that is constant in such a column increases
        without bound with the cluster's size.
        """
        coarse = scaling.num_distinct <= min(_MAX_COARSE_VALUES, scaling.num_rows // 2)
        return (scaling.step**2 / 12 * coarse * (self.rate is None))[:-1]

    def base(self, scaling: Scaling, max_count: int) -> DiagonalNormalBase:
        size = scaling.num_covariates
        shape, rounding = self._vector("shape", size, DEFAULT_SHAPE), self._rounding(scaling)
        hyper = priors.build_hyperparameters(
            scaling,
            None if self.precision is None else self._vector("precision", size),
            np.full(size, _DEFAULT_PRECISION),
            None if self.rate is None else self._vector("rate", size) / scaling.scale[:-1] ** 2,
            np.where(rounding > 0, 0.0, priors.compute_rate_floor(scaling)[:-1]),
        )
        constants = priors.tabulate_log_constants(shape, max_count)
        mean = self._compute_standardized_mean(scaling)
        shape = shape if np.ptp(shape) else shape[:1]
        return build_on_host(DiagonalNormalBase, mean, shape, rounding, hyper, constants)

    def sample_atoms(self, scaling: Scaling, base: DiagonalNormalBase) -> Sites:
        center, scale = scaling.center[:-1], scaling.scale[:-1]
        variance_prior = dist.InverseGamma(base.shape, base.rate * scale**2)
        variance = numpyro.sample("covariate_variance", variance_prior.to_event(1))
        location = dist.Normal(center + scale * base.mean, jnp.sqrt(variance / base.precision))
        mean = numpyro.sample("covariate_mean", location.to_event(1))
        return {"covariate_variance": variance, "covariate_mean": mean}

    def get_site_values(self, scaling: Scaling, atoms: DiagonalAtoms) -> Sites:
        center, scale = scaling.center[:-1], scaling.scale[:-1]
        return {
            "covariate_variance": scale**2 / atoms.precision,
            "covariate_mean": center + scale * atoms.mean,
        }

    def distribution(self, sites: Sites) -> dist.Distribution:
        scale = jnp.sqrt(sites["covariate_variance"])
        return dist.Normal(sites["covariate_mean"], scale).to_event(1)

    def log_rounding_factor(self, scaling: Scaling, sites: Sites) -> Array | None:
        rounding = self._rounding(scaling) * scaling.scale[:-1] ** 2
        return -(rounding / sites["covariate_variance"]).sum(-1) / 2 if rounding.any() else None


class FullGaussian(_GaussianKernel):
    """Covariate kernel that is multivariate normal within a cluster.

    For p columns, in the data's units::

        x ~ N(mu, S)
        mu | S ~ N(mean, S / precision)
        S ~ InverseWishart(2 * shape + p - 1, 2 * rate)

    Each variance is then InverseGamma(shape, rate), as in `DiagonalGaussian`.

    Args:
        mean: A number, or a vector of shape (p,); the center of the data by default.
        precision: A number. Learned by default.
        shape: A number; 2 by default.
        rate: A matrix of shape (p, p), or a number or a vector for its diagonal. Learned by
            default.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> kernel = bnp.FullGaussian(rate=[[1.0, 0.5], [0.5, 1.0]])
        >>> bnp.JointDPMixture(covariates=kernel).covariates
        FullGaussian(mean=None, precision=None, shape=None, rate=[[1.0, 0.5], [0.5, 1.0]])
    """

    _max_ndim: ClassVar = {"mean": 1, "precision": 0, "shape": 0, "rate": 2}

    def base(self, scaling: Scaling, max_count: int) -> LinearGaussianBase:
        size, scale = scaling.num_covariates, scaling.scale[:-1]
        shape, rate = self._vector("shape", 1, DEFAULT_SHAPE)[0], np.eye(size)
        if self.rate is not None:
            rate = priors.as_matrix(self._name("rate"), self.rate, size) / np.outer(scale, scale)
        hyper = priors.build_hyperparameters(
            scaling,
            None if self.precision is None else self._vector("precision", 1),
            np.full(1, _DEFAULT_PRECISION),
            None if self.rate is None else np.ones(size),
            priors.compute_rate_floor(scaling)[:-1],
        )
        constants = priors.tabulate_log_constants(shape + np.arange(size) / 2, max_count)
        mean = self._compute_standardized_mean(scaling)[None]
        return build_on_host(
            LinearGaussianBase, mean, np.eye(1), rate, 2 * shape + size - 1, hyper, constants
        )

    def sample_atoms(self, scaling: Scaling, base: LinearGaussianBase) -> Sites:
        center, scale = scaling.center[:-1], scaling.scale[:-1]
        precision, matrix = base.build_prior_matrices()
        variance_prior = dist.InverseWishartCholesky(
            base.df, scale_tril=scale[:, None] * jnp.linalg.cholesky(matrix)
        )
        factor = numpyro.sample("covariate_scale_tril", variance_prior)
        location = dist.MultivariateNormal(
            center + scale * base.mean[0], scale_tril=factor / jnp.sqrt(precision[0, 0])
        )
        mean = numpyro.sample("covariate_mean", location)
        return {"covariate_scale_tril": factor, "covariate_mean": mean}

    def get_site_values(self, scaling: Scaling, atoms: Array) -> Sites:
        center, scale = scaling.center[:-1], scaling.scale[:-1]
        factor = jnp.tril(apply_in_batches(jnp.linalg.inv, atoms[..., 1:]))
        return {
            "covariate_scale_tril": scale[:, None] * factor,
            "covariate_mean": center - scale * (factor @ atoms[..., :1])[..., 0],
        }

    def distribution(self, sites: Sites) -> dist.Distribution:
        factor = sites["covariate_scale_tril"]
        return dist.MultivariateNormal(sites["covariate_mean"], scale_tril=factor)

    def log_rounding_factor(self, scaling: Scaling, sites: Sites) -> None:
        return None
