"""The multinomial logit family, for classes with no order."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.linear_likelihood import LinearLikelihood
from numpyro_bnp.families.linked import ClassFamily, DataStatistics
from numpyro_bnp.utils.pytrees import pytree


@pytree
class MultinomialLikelihood(LinearLikelihood):
    @staticmethod
    def log_prob(scores: Array, shapes: Array, extra: Array, y: Array) -> Array:
        return (jax.nn.log_softmax(scores) * (y[:, None] == np.arange(scores.shape[1]))).sum(1)

    @staticmethod
    def build_distribution(scores: Array, shapes: Array, extra: Any) -> dist.Distribution:
        return dist.CategoricalLogits(scores)


@dataclass(frozen=True, eq=False)
class Multinomial(ClassFamily):
    r"""Multinomial logit regression for unordered classes.

    In each cluster, with p covariates and the prior in the data's units:

    .. math::
        P(y = \text{class } k \mid x) \propto \exp(\beta_k^\top (1, x)), \qquad
        \beta_k \sim N(0, C^{-1})

    Every class has its own coefficients, so none is a baseline.

    Args:
        coef_precision: C, with shape (1 + p, 1 + p), or a number or a vector for its diagonal.
            Learned by default.

    Raises:
        ValueError: If `coef_precision` is not finite and positive (definite).

    Example:
        >>> x, color = np.linspace(0, 1, 21), np.repeat(["red", "green", "blue"], 7)
        >>> bnp.EDPMixture().with_priors_from(x, color).family
        Multinomial(coef_precision=None)
    """

    coef_mean: None = field(default=None, init=False, repr=False)

    likelihood = MultinomialLikelihood

    @property
    def num_outputs(self) -> int:
        return len(self._statistics.class_scores)

    def compute_statistics(self, training: TrainingSet) -> DataStatistics:
        assert training.classes is not None
        # Classes have no numeric score, so the surrogate only penalizes additional coefficients.
        return DataStatistics(0.0, class_scores=np.zeros(len(training.classes.labels)))
