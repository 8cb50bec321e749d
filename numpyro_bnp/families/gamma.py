"""The gamma family, for a positive response."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array

from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase, LinearPosterior
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.linear_likelihood import LinearLikelihood
from numpyro_bnp.families.linked import DataStatistics, LogLinkFamily
from numpyro_bnp.utils.pytrees import pytree

_LOG_SHAPE_SCALE = 1.5
_NOISE_FRACTION = 0.25  # a cluster's prior median noise, as a fraction of var(log y)


@pytree
class GammaLikelihood(LinearLikelihood):
    @staticmethod
    def log_prob(scores: Array, shapes: Array, extra: Array, y: Array) -> Array:
        shape, log_y = jnp.exp(shapes[0]), jnp.log(jnp.where(y > 0, y, 1))  # the padding is zero
        excess = log_y - scores[:, 0]
        return shape * (shapes[0] + excess - jnp.exp(excess)) - gammaln(shape) - log_y

    @staticmethod
    def build_distribution(scores: Array, shapes: Array, extra: Any) -> dist.Distribution:
        log_rate = jnp.clip(shapes[..., 0] - scores[..., 0], -300, 300)
        return dist.Gamma(jnp.exp(shapes[..., 0]), jnp.exp(log_rate))

    def start(self, surrogate: LinearGaussianBase, posterior: LinearPosterior) -> Array:
        log_shape = jnp.log(surrogate.df + posterior.size) - posterior.log_det_outputs
        return super().start(surrogate, posterior).at[-1].set(log_shape)


class Gamma(LogLinkFamily):
    r"""Gamma regression for a positive response, with a log link.

    In each cluster, with p covariates and the prior in the data's units:

    .. math::
        y \mid x \sim \text{Gamma}(r, \text{rate} = r / \mu), \qquad
        \mu = \exp(\beta^\top (1, x)), \qquad \beta \sim N(\beta_0, C^{-1})

    Each cluster has its own shape r, whose logarithm has a normal prior with mean
    log(4 / min(var(log y), 4)) and standard deviation 1.5.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is the center of the response on the log scale.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            By default it is computed from the standard deviation of the log response.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> bnp.EDPMixture(family=bnp.Gamma(coef_precision=2.0)).family
        Gamma(coef_mean=None, coef_precision=2.0)
    """

    likelihood = GammaLikelihood
    shape_site = "noise_shape"

    def to_working_response(self, y: Any, exposure: Any) -> Any:
        return y.__array_namespace__().log(y)

    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        training.raise_if_invalid_responses(training.y <= 0, "Gamma needs a positive response")
        variance = _NOISE_FRACTION * min(float(np.log(training.y).var()), 4.0)
        return self.build_statistics(training, variance, -np.log(variance), _LOG_SHAPE_SCALE)
