"""The Gaussian family: a local linear regression with normal noise."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpy.typing import ArrayLike

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families import priors
from numpyro_bnp.families.family import Family, compute_linear_predictors
from numpyro_bnp.families.gaussian_response import GaussianResponse
from numpyro_bnp.families.location_scale import LocationScale, as_whiteners, encode_bounds
from numpyro_bnp.families.protocols import ResponseModel, Sites
from numpyro_bnp.utils.pytrees import build_on_host

# Heavy-tailed, so that noise can differ widely among clusters, with a finite predictive variance.
_DEFAULT_SHAPE = 1.5


@dataclass(frozen=True, eq=False)
class Gaussian(Family):
    r"""Linear regression with normal noise and a normal-inverse-gamma prior.

    In each cluster, with beta listing the intercept and then the slopes of p covariates:

    .. math::
        y \mid x \sim N(\beta^\top (1, x), \sigma^2), \qquad
        \beta \mid \sigma^2 \sim N(\beta_0, \sigma^2 C^{-1}), \qquad
        \sigma^2 \sim \text{InverseGamma}(a, b)

    Priors are in the data's units. The family supports `censoring=`.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is the center of the response.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.
        shape: The shape a of the inverse gamma prior; 1.5 by default.
        rate: The rate b of the inverse gamma prior. Learned by default.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> family = bnp.Gaussian(coef_mean=[2.0, 0.5], shape=2.0, rate=0.1)
        >>> bnp.EDPMixture(family=family).family
        Gaussian(coef_mean=[2.0, 0.5], coef_precision=None, shape=2.0, rate=0.1)
    """

    coef_mean: ArrayLike | None = None
    coef_precision: ArrayLike | None = None
    shape: float | None = None
    rate: float | None = None
    _censoring: str = field(default="none", repr=False, kw_only=True)

    takes_censoring = True

    def __post_init__(self) -> None:
        priors.check_numbers(f"{self.name}'s coef_mean", self.coef_mean, 1, positive=False)
        priors.check_numbers(f"{self.name}'s coef_precision", self.coef_precision, 2)
        priors.check_numbers(f"{self.name}'s shape", self.shape, 0)
        priors.check_numbers(f"{self.name}'s rate", self.rate, 0)

    @property
    def _df(self) -> float | None:
        return None

    @property
    def is_generic(self) -> bool:
        return self._censoring != "none" or self._df is not None

    def resolve(self, training: TrainingSet) -> Self:
        if (link := self.link) is not None:
            span = (
                f"strictly between {link.low:g} and {link.high:g}"
                if link.is_bounded
                else "positive"
            )
            training.raise_if_invalid_responses(
                ~link.holds(training.y), f"for {self.name} it must be {span}"
            )
        widths = np.zeros(0) if training.bounds is None else np.diff(training.bounds)
        kind = "intervals" if np.isfinite(widths[widths > 0]).any() else "open"
        return replace(self, _censoring=kind if widths.any() else "none")

    def to_working_response(self, y: Any, exposure: Any) -> Any:
        return y if self.link is None else self.link(y)

    def units(self, scaling: Scaling) -> tuple[float, float]:
        return scaling.center[-1], scaling.scale[-1]

    def outcomes(self, scaling: Scaling, y: Any, exposure: Any, bounds: Any) -> list[Any]:
        values = self.to_working_response(y if bounds is None else bounds, None)
        values = (values - scaling.center[-1]) / scaling.scale[-1]
        return [0 * values, values] if bounds is None else encode_bounds(values)

    def base(self, scaling: Scaling, max_count: int) -> Any:
        normal = self._build_normal_base(scaling, max_count)
        if not self.is_generic:
            return normal
        return GenericBase(normal, LocationScale.from_surrogate(normal, self._df, self._censoring))

    def _build_normal_base(self, scaling: Scaling, max_count: int) -> LinearGaussianBase:
        size = scaling.num_covariates + 1
        mean, precision = np.zeros(size), np.eye(size)
        if self.coef_mean is not None:
            raw = priors.as_vector(f"{self.name}'s coef_mean", self.coef_mean, size)
            at_center = raw[0] + raw[1:] @ scaling.center[:-1] - scaling.center[-1]
            mean = np.append(at_center, raw[1:] * scaling.scale[:-1]) / scaling.scale[-1]
        if self.coef_precision is not None:
            raw = priors.as_matrix(f"{self.name}'s coef_precision", self.coef_precision, size)
            standardizer = np.diag(np.append(1, 1 / scaling.scale[:-1]))
            standardizer[1:, 0] = -scaling.center[:-1] / scaling.scale[:-1]
            precision = standardizer @ raw @ standardizer.T
        shape = _DEFAULT_SHAPE if self.shape is None else float(self.shape)
        hyper = priors.build_hyperparameters(
            scaling,
            None if self.coef_precision is None else np.ones(size),
            _compute_default_precision(scaling.num_covariates),
            None if self.rate is None else self.rate / scaling.scale[-1:] ** 2,
            priors.compute_rate_floor(scaling)[-1:],
        )
        constants = priors.tabulate_log_constants(np.array([shape]), max_count)
        return build_on_host(
            LinearGaussianBase,
            mean[:, None],
            precision,
            np.eye(1),
            np.float64(2 * shape),
            hyper,
            constants,
        )

    def list_hyper_sites(self, scaling: Scaling) -> list[priors.HyperSite]:
        return [
            priors.HyperSite("coef_precision", slice(-1), 1.0, self.coef_precision is None),
            priors.HyperSite(
                "noise_rate", slice(-1, None), scaling.scale[-1] ** 2, self.rate is None
            ),
        ]

    def sample_atoms(self, scaling: Scaling, base: Any) -> Sites:
        base = base.surrogate if self.is_generic else base
        variance = numpyro.sample("noise_variance", self.noise_prior(scaling, base))
        coef = numpyro.sample("coef", self.coef_prior(scaling, base, variance))
        return {"noise_variance": variance, "coef": coef}

    def noise_prior(self, scaling: Scaling, base: LinearGaussianBase) -> dist.InverseGamma:
        scale = base.build_prior_matrices()[1]
        return dist.InverseGamma(base.df / 2, scale[0, 0] / 2 * scaling.scale[-1] ** 2)

    def coef_prior(
        self, scaling: Scaling, base: LinearGaussianBase, variance: Any
    ) -> dist.MultivariateNormal:
        root = jnp.linalg.inv(jnp.linalg.cholesky(base.build_prior_matrices()[0]))
        # A QR step finds the Cholesky factor without squaring its condition number.
        upper = jnp.linalg.qr(_unscale(scaling, root), mode="r")
        factor = upper.T * jnp.sign(jnp.diag(upper))
        return dist.MultivariateNormal(
            to_data_units(scaling, base.mean[:, 0]),
            scale_tril=jnp.sqrt(variance)[..., None, None] * factor,
        )

    def get_reference_variance(self, scaling: Scaling) -> float:
        """Return the variance that replaces s2 in the prior of coefficients with no single s2."""
        if self.rate is None:
            return scaling.scale[-1] ** 2
        return self.rate / (self.shape or _DEFAULT_SHAPE)

    def get_site_values(self, scaling: Scaling, atoms: Array) -> Sites:
        atoms = as_whiteners(atoms) if self.is_generic else atoms
        root_precision = atoms[..., 0, -1]
        coef = -atoms[..., 0, :-1] / root_precision[..., None]
        return {
            "noise_variance": (scaling.scale[-1] / root_precision) ** 2,
            "coef": to_data_units(scaling, coef),
        }

    def _compute_linear_predictor(self, sites: Sites, x: Array) -> Array:
        return compute_linear_predictors(sites["coef"][..., None], x)[..., 0]

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        return dist.Normal(
            self._compute_linear_predictor(sites, x), jnp.sqrt(sites["noise_variance"])
        )

    def compute_noise_factor(self, sites: Sites) -> Array:
        return jnp.sqrt(sites["noise_variance"])[:, None, None]

    def response(self, base: Any) -> ResponseModel:
        return super().response(base) if self.is_generic else GaussianResponse.from_base(base)


def _compute_default_precision(num_covariates: int) -> np.ndarray:
    """Return the mean precisions of the intercept and slopes; more slopes are shrunk more.

    With few covariates, strong shrinkage adds a second posterior mode: a step function of many
    clusters with slopes near zero. It predicts worse, and chains leave it slowly.
    """
    return np.append(0.1, np.full(num_covariates, min(num_covariates**2 / 20, 5.0)))


def _unscale(scaling: Scaling, coef: Any) -> Any:
    """Convert coefficients of the standardized covariates to those of the raw covariates."""
    slopes = coef[..., 1:] / scaling.scale[:-1]
    intercept = coef[..., :1] - (slopes * scaling.center[:-1]).sum(-1, keepdims=True)
    return coef.__array_namespace__().concatenate([intercept, slopes], axis=-1)


def to_data_units(scaling: Scaling, coef: Any) -> Any:
    """Convert standardized `coef` to the data's units. NumPy input stays NumPy, in its dtype."""
    is_intercept = np.arange(coef.shape[-1]) == 0
    return _unscale(scaling, coef) * scaling.scale[-1] + is_intercept * scaling.center[-1]
