"""The multivariate Gaussian family: several responses with correlated noise."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.families import priors
from numpyro_bnp.families.family import Family, compute_linear_predictors
from numpyro_bnp.families.gaussian import Gaussian, to_data_units
from numpyro_bnp.families.multivariate_response import MultivariateResponse
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.utils.linalg import apply_in_batches


@dataclass(frozen=True, eq=False)
class MultivariateGaussian(Family):
    r"""Linear regression of d responses with correlated normal noise.

    In each cluster, with p covariates and a coefficient matrix B of shape (1 + p, d):

    .. math::
        y \mid x &\sim N(B^\top (1, x), S) \\
        B \mid S &\sim \text{MatrixNormal}(B_0, C^{-1}, S) \\
        S &\sim \text{InverseWishart}(2 a + d - 1, 2 R)

    Each response then has the marginal prior of `Gaussian`. Priors are in the data's units.

    Args:
        coef_mean: B_0, as a number or with shape (1 + p, d). By default the slopes are zero and
            the intercepts are the centers of the responses.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.
        shape: The number a; 1.5 by default.
        rate: R, with shape (d, d), or a number or a vector for its diagonal. Learned by default.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.column_stack([np.sin(6 * x), np.cos(6 * x)])
        >>> model = bnp.JointDPMixture(family=bnp.MultivariateGaussian(rate=[0.1, 0.2]))
        >>> model.with_priors_from(x, y).family
        MultivariateGaussian(coef_mean=None, coef_precision=None, shape=None, rate=[0.1, 0.2])
    """

    coef_mean: ArrayLike | None = None
    coef_precision: ArrayLike | None = None
    shape: float | None = None
    rate: ArrayLike | None = None

    takes = "numbers"

    def __post_init__(self) -> None:
        name = "MultivariateGaussian's"
        flat = None if self.coef_mean is None else np.ravel(self.coef_mean)
        priors.check_numbers(f"{name} coef_mean", flat, 1, positive=False)
        priors.check_numbers(f"{name} coef_precision", self.coef_precision, 2)
        priors.check_numbers(f"{name} shape", self.shape, 0)
        priors.check_numbers(f"{name} rate", self.rate, 2)

    @property
    def is_generic(self) -> bool:
        return False

    def units(self, scaling: Scaling) -> tuple[float, float]:
        return scaling.center[-1], scaling.scale[-1]

    def base(self, scaling: Scaling, max_count: int) -> LinearGaussianBase:
        size, count = scaling.num_covariates + 1, scaling.num_responses
        means = [None] * count
        if self.coef_mean is not None:
            if np.shape(self.coef_mean) not in ((), (size, count)):
                raise ValueError(
                    f"MultivariateGaussian's coef_mean needs shape {(size, count)}, "
                    f"but has shape {np.shape(self.coef_mean)}"
                )
            means = list(np.broadcast_to(self.coef_mean, (size, count)).T)
        rate, fixed_rate = np.eye(count), None if self.rate is None else 1.0
        bases = [
            Gaussian(mean, self.coef_precision, self.shape, fixed_rate).base(alone, 0)
            for mean, alone in zip(means, _split_by_response(scaling), strict=True)
        ]
        if self.rate is not None:
            # Each marginal's hyperparameter already standardizes a rate of one.
            rate = priors.as_matrix("MultivariateGaussian's rate", self.rate, count)
        fields = zip(*(base.hyper for base in bases), strict=True)
        hyper = [np.append(field[0][:-1], [each[-1] for each in field]) for field in fields]
        df = np.asarray(bases[0].df + count - 1)
        return bases[0]._replace(
            mean=np.hstack([base.mean for base in bases]),  # type: ignore[arg-type]
            rate=rate,  # type: ignore[arg-type]
            df=df,  # type: ignore[arg-type]
            hyper=Hyperparameter._make(hyper),
            log_constants=priors.tabulate_log_constants((df - np.arange(count)) / 2, max_count),  # type: ignore[arg-type]
        )

    def sample_atoms(self, scaling: Scaling, base: LinearGaussianBase) -> Sites:
        alone, scale = _split_by_response(scaling), scaling.scale[-base.num_outputs :]
        scatter = base.build_prior_matrices()[1] * np.outer(scale, scale)
        noise = numpyro.sample("noise_covariance", dist.InverseWishart(base.df, scatter))
        pairs = zip(alone, base.mean.T, strict=True)
        mean = jnp.column_stack([to_data_units(*pair) for pair in pairs])
        factor = Gaussian().coef_prior(alone[0], base, jnp.ones(())).scale_tril
        coef = numpyro.sample("coef", dist.MatrixNormal(mean, factor, jnp.linalg.cholesky(noise)))
        return {"noise_covariance": noise, "coef": coef}

    def list_hyper_sites(self, scaling: Scaling) -> list[priors.HyperSite]:
        first_rate = -scaling.num_responses
        unit = scaling.scale[first_rate:] ** 2
        return [
            priors.HyperSite("coef_precision", slice(first_rate), 1.0, self.coef_precision is None),
            priors.HyperSite("noise_rate", slice(first_rate, None), unit, self.rate is None),
        ]

    def get_site_values(self, scaling: Scaling, atoms: Array) -> Sites:
        inputs, outputs = jnp.split(atoms, [scaling.num_covariates + 1], axis=-1)
        factor = apply_in_batches(jnp.linalg.inv, outputs)
        pairs = zip(
            _split_by_response(scaling), jnp.unstack(-factor @ inputs, axis=-2), strict=True
        )
        factor *= scaling.scale[-scaling.num_responses :, None]
        return {
            "noise_covariance": factor @ factor.mT,
            "coef": jnp.stack([to_data_units(*pair) for pair in pairs], axis=-1),
        }

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        return dist.MultivariateNormal(
            compute_linear_predictors(sites["coef"], x), sites["noise_covariance"]
        )

    def compute_noise_factor(self, sites: Sites) -> Array:
        return apply_in_batches(jnp.linalg.cholesky, sites["noise_covariance"])

    def response(self, base: LinearGaussianBase) -> MultivariateResponse:
        return MultivariateResponse.from_base(base)


def _split_by_response(scaling: Scaling) -> list[Scaling]:
    every = tuple(range(scaling.num_covariates))
    return [scaling.select(every, slice(n, n + 1)) for n in range(scaling.num_responses)]
