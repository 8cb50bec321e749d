"""`ConditionalFit`: a `Fit` that also describes its weights."""

from typing import Any

import numpy as np
import pandas as pd

from numpyro_bnp.results.fit import Fit
from numpyro_bnp.samplers.conditional.weight_importance import compute_weight_importance


class ConditionalFit(Fit):
    """The result of `bnp.fit` for `NormalizedWeights` and the other conditional models.

    It has the methods of `Fit`, and two that describe the covariate-dependent weights.

    Example:
        >>> fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)
        >>> isinstance(fit, bnp.ConditionalFit)
        True
    """

    def weight_curves(self, x: Any = None) -> np.ndarray:
        """Return the posterior mean weight w_j(x) of each cluster of `partition()`.

        Args:
            x: m rows, as for `predict`.

        Returns:
            An array of shape (m, num_clusters). One minus a row's sum is the weight of a new
            cluster.

        Example:
            >>> fit.weight_curves().shape
            (133, ...)
        """
        return self.cluster_probabilities(x)

    def weight_importance(self, level: float = 0.95) -> pd.DataFrame:
        """Return how much the weights depend on each covariate.

        The importance is the fraction of a row's weight that moves to other components when the
        covariate takes another row's value. It is 0 if the weights ignore the covariate, and at
        most 1.

        Args:
            level: the probability of the credible intervals.

        Returns:
            A table indexed by covariate, with the columns `mean`, `low` and `high`.

        Raises:
            ValueError: if no covariate of the weights varies.

        Example:
            >>> list(fit.weight_importance().index)
            ['times']
        """
        return compute_weight_importance(self._samples, level)

    def _choose_truncation(self) -> str:
        return f"automatic, at up to {self._samples.draws.parameters.size.max()} components"
