"""The Poisson and negative binomial families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.linear_likelihood import LinearLikelihood
from numpyro_bnp.families.linked import DataStatistics, LogLinkFamily
from numpyro_bnp.utils.pytrees import pytree

MAX_COUNT = 1e9
_LOG_SHAPE = 2.0, 1.5  # the mean and standard deviation of the log shape's prior
_MAX_LOG_MEAN = 60.0  # keeps the mean and variance finite at outlying covariates


def _log_mean(scores: Array, extra: Any) -> Array:
    return jnp.clip(scores[..., 0] + extra, -_MAX_LOG_MEAN, _MAX_LOG_MEAN)


@pytree
class PoissonLikelihood(LinearLikelihood):
    @staticmethod
    def log_prob(scores: Array, shapes: Array, extra: Array, y: Array) -> Array:
        log_mean = _log_mean(scores, extra)
        return y * log_mean - jnp.exp(log_mean) - gammaln(y + 1)

    @staticmethod
    def build_distribution(scores: Array, shapes: Array, extra: Any) -> dist.Distribution:
        return dist.Poisson(jnp.exp(_log_mean(scores, extra)))


@pytree
class NegativeBinomialLikelihood(LinearLikelihood):
    @staticmethod
    def log_prob(scores: Array, shapes: Array, extra: Array, y: Array) -> Array:
        shape, logit = jnp.exp(shapes[0]), _log_mean(scores, extra) - shapes[0]
        ways = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
        return ways + y * logit - (y + shape) * jax.nn.softplus(logit)

    @staticmethod
    def build_distribution(scores: Array, shapes: Array, extra: Any) -> dist.Distribution:
        log_shape = shapes[..., 0]
        return dist.GammaPoisson(jnp.exp(log_shape), jnp.exp(log_shape - _log_mean(scores, extra)))


class _CountFamily(LogLinkFamily):
    takes_exposure = True

    @property
    def is_discrete(self) -> bool:
        return True

    def to_working_response(self, y: Any, exposure: Any) -> Any:
        return y.__array_namespace__().log(y + 0.5) - (0 if exposure is None else np.log(exposure))

    def _compute_working_variance(self, training: TrainingSet) -> float:
        """Validate the counts, and return the working response's variance under Poisson noise."""
        y, rule = training.y, f"{self.name} needs whole numbers from 0 to {MAX_COUNT:,.0f}"
        training.raise_if_invalid_responses((y < 0) | (y > MAX_COUNT) | (y != np.round(y)), rule)
        return float(np.mean(1 / (y + 1.5)))


class Poisson(_CountFamily):
    r"""Poisson regression for counts, with a log link.

    In each cluster, with p covariates and the prior in the data's units:

    .. math::
        y \mid x \sim \text{Poisson}(t \exp(\beta^\top (1, x))), \qquad
        \beta \sim N(\beta_0, C^{-1})

    The exposure t is 1 unless `bnp.fit` is given `exposure=`.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is the center of the response on the log scale.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            By default it is computed from the standard deviation of the log response.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> bnp.EDPMixture(family=bnp.Poisson(coef_precision=[1.0, 4.0])).family
        Poisson(coef_mean=None, coef_precision=[1.0, 4.0])
    """

    likelihood = PoissonLikelihood

    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        return self.build_statistics(training, self._compute_working_variance(training))


class NegativeBinomial(_CountFamily):
    r"""Negative binomial regression for overdispersed counts, with a log link.

    In each cluster, with p covariates and the prior in the data's units:

    .. math::
        E[y \mid x] = \mu = t \exp(\beta^\top (1, x)), \qquad
        \text{Var}[y \mid x] = \mu + \mu^2 / r, \qquad \beta \sim N(\beta_0, C^{-1})

    The exposure t is 1 unless `bnp.fit` is given `exposure=`. Each cluster has its own shape r,
    whose logarithm has a normal prior with mean 2 and standard deviation 1.5.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is the center of the response on the log scale.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            By default it is computed from the standard deviation of the log response.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> bnp.EDPMixture(family=bnp.NegativeBinomial(coef_mean=[1.0, 0.0])).family
        NegativeBinomial(coef_mean=[1.0, 0.0], coef_precision=None)
    """

    likelihood = NegativeBinomialLikelihood
    shape_site = "noise_shape"

    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        variance = self._compute_working_variance(training) + np.exp(-_LOG_SHAPE[0])
        return self.build_statistics(training, variance, *_LOG_SHAPE)
