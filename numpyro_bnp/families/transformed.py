"""Families for a positive or a bounded response, whose log or logit is Gaussian."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro.distributions import transforms

from numpyro_bnp.families import priors
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.links import Link
from numpyro_bnp.families.protocols import Sites


class LogNormal(Gaussian):
    r"""Linear regression of the logarithm of a positive response.

    In each cluster, with p covariates:

    .. math::
        \log y \mid x \sim N(\beta^\top (1, x), \sigma^2)

    The priors are those of `Gaussian`, in the units of log y. Predictions are of y itself. The
    family supports `censoring=`.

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
        >>> bnp.EDPMixture(family=bnp.LogNormal(shape=2.0)).family
        LogNormal(coef_mean=None, coef_precision=None, shape=2.0, rate=None)
    """

    @property
    def link(self) -> Link:
        return Link()

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        return dist.LogNormal(
            self._compute_linear_predictor(sites, x), jnp.sqrt(sites["noise_variance"])
        )


@dataclass(frozen=True, eq=False)
class LogitNormal(Gaussian):
    r"""Linear regression of the logit of a bounded response.

    In each cluster, with p covariates:

    .. math::
        \log \frac{y - \text{low}}{\text{high} - y} \mid x \sim N(\beta^\top (1, x), \sigma^2)

    The priors are those of `Gaussian`, in the units of the logit. Predictions are of y itself. The
    family supports `censoring=`.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is the center of the response.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.
        shape: The shape a of the inverse gamma prior; 1.5 by default.
        rate: The rate b of the inverse gamma prior. Learned by default.
        low: The exclusive lower bound of y; 0 by default. Keyword only.
        high: The exclusive upper bound of y; 1 by default. Keyword only.

    Raises:
        ValueError: If the bounds are not finite with `low < high`, or a prior is invalid as for
            `Gaussian`.

    Example:
        >>> bnp.EDPMixture(family=bnp.LogitNormal(high=100.0)).family  # for percentages
        LogitNormal(..., low=0.0, high=100.0)
    """

    low: float = field(default=0.0, kw_only=True)
    high: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_numbers("LogitNormal's low", self.low, 0, positive=False)
        priors.check_numbers("LogitNormal's high - low", self.high - self.low, 0)

    @property
    def link(self) -> Link:
        return Link(float(self.low), float(self.high))

    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        stretch = transforms.AffineTransform(self.low, self.high - self.low)
        steps = [transforms.SigmoidTransform(), stretch]
        return dist.TransformedDistribution(super().distribution(sites, x), steps)
