"""The probit families, whose classes are intervals of a linear predictor plus normal noise."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erfc
from jaxtyping import Array
from scipy import stats

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.linear_likelihood import LinearLikelihood
from numpyro_bnp.families.linked import ClassFamily, DataStatistics
from numpyro_bnp.utils.normal_tails import OPEN, log_between, log_standard_cdf
from numpyro_bnp.utils.pytrees import pytree

# The factor on the distances between cuts if the predictor explains half the latent variance.
_GAP_GROWTH = 2**0.5
_GAP_SCALE = 0.75


@pytree
class ProbitLikelihood(LinearLikelihood):
    @staticmethod
    def log_prob(scores: Array, shapes: Array, extra: Array, y: Array) -> Array:
        return log_standard_cdf(None, (2 * y - 1) * scores[:, 0])

    @staticmethod
    def build_distribution(scores: Array, shapes: Array, extra: Any) -> dist.Distribution:
        for_one, for_zero = (log_standard_cdf(None, sign * scores[..., 0]) for sign in (1, -1))
        return dist.BernoulliLogits(for_one - for_zero)


def _compute_cuts(log_gaps: Array) -> Array:
    """Return the class boundaries, including both outer bounds; the first inner cut is zero."""
    far = jnp.full(
        (*log_gaps.shape[:-1], 1), min(OPEN, float(jnp.finfo(log_gaps.dtype).max) ** 0.4)
    )
    return jnp.concatenate([-far, 0 * far, jnp.cumsum(jnp.exp(log_gaps), axis=-1), far], axis=-1)


@pytree
class OrdinalLikelihood(LinearLikelihood):
    @staticmethod
    def log_prob(scores: Array, shapes: Array, extra: Array, y: Array) -> Array:
        cuts, is_class = _compute_cuts(shapes), 1.0 * (y[:, None] == np.arange(len(shapes) + 2))
        return log_between(None, *(is_class @ end - scores[:, 0] for end in (cuts[:-1], cuts[1:])))

    @staticmethod
    def build_distribution(scores: Array, shapes: Array, extra: Any) -> dist.Distribution:
        cuts = _compute_cuts(shapes) - scores
        tails = erfc(jnp.abs(cuts) * 0.5**0.5) / 2
        lower, upper = tails[..., :-1], tails[..., 1:]
        is_middle = (cuts[..., :-1] < 0) & (cuts[..., 1:] >= 0)
        return dist.CategoricalProbs(
            jnp.where(is_middle, 1 - lower - upper, jnp.abs(upper - lower))
        )


class Probit(ClassFamily):
    r"""Probit regression for a response with two classes.

    In each cluster, with p covariates and the prior in the data's units:

    .. math::
        P(y = \text{second class} \mid x) = \Phi(\beta^\top (1, x)), \qquad
        \beta \sim N(\beta_0, C^{-1})

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). Zero by default.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> bnp.EDPMixture(family=bnp.Probit(coef_precision=[0.5, 1.0])).family
        Probit(coef_mean=None, coef_precision=[0.5, 1.0])
    """

    likelihood = ProbitLikelihood

    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        assert training.classes is not None
        if len(labels := training.classes.labels) > 2:
            two = [labels.get_loc(0), labels.get_loc(1)] if 0 in labels and 1 in labels else None
            two = two or list(dict.fromkeys(training.y))[:2]
            rule = "Probit needs two classes; for more, use OrdinalProbit or Multinomial"
            training.raise_if_invalid_responses(~np.isin(training.y, two), rule)
        # The surrogate is the likelihood's quadratic expansion about a linear predictor of zero.
        return DataStatistics(0.0, 1.0, np.pi / 2, np.sqrt(np.pi / 2) * np.array([-1.0, 1.0]))


class OrdinalProbit(ClassFamily):
    r"""Probit regression for ordered classes.

    In each cluster, with p covariates and the prior in the data's units:

    .. math::
        P(y \le \text{class } k \mid x) = \Phi(c_k - \beta^\top (1, x)), \qquad
        \beta \sim N(\beta_0, C^{-1})

    The first cut c is zero. Each cluster has its own distances between adjacent cuts, with a
    lognormal prior whose median is computed from the class frequencies.

    Args:
        coef_mean: The prior mean, as a number or with shape (1 + p,). By default the slopes are
            zero, and the intercept is computed from the frequency of the first class.
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.

    Raises:
        ValueError: If an argument is not finite or has too many dimensions, or if one other than
            the mean is not positive (for a matrix, symmetric positive definite).

    Example:
        >>> x = np.linspace(0, 1, 21)
        >>> grade = pd.Series(pd.cut(x, 3, labels=["low", "medium", "high"]))  # ordered
        >>> bnp.EDPMixture().with_priors_from(x, grade).family
        OrdinalProbit(coef_mean=None, coef_precision=None)
    """

    likelihood = OrdinalLikelihood
    shape_site = "cut_gaps"

    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        assert training.classes is not None
        labels, ordered = training.classes
        if not ordered and len(labels) > 2:
            raise ValueError(
                f"OrdinalProbit needs the order of {labels.tolist()}: make "
                f"{training.response_name!r} a pandas.Categorical with ordered=True"
            )
        counts = np.bincount(training.y.astype(int), minlength=len(labels)) + 0.5
        below = np.cumsum(counts) / counts.sum()
        cuts = _GAP_GROWTH * stats.norm.ppf(below[:-1])
        scores = _GAP_GROWTH * stats.norm.ppf(below - counts / counts.sum() / 2) - cuts[0]
        return DataStatistics(-float(cuts[0]), 1.0, 1.0, scores, np.log(np.diff(cuts)), _GAP_SCALE)
