"""Prediction for a positive or a bounded response, from that for its log or its logit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numpyro_bnp.data.checks import as_response
from numpyro_bnp.families.links import Link
from numpyro_bnp.posterior.prediction import functionals
from numpyro_bnp.posterior.prediction.mixture import Predictor
from numpyro_bnp.posterior.prediction.univariate import Prediction

_FAR = 1e30  # represents a value outside the support


class LinkedPrediction(Prediction):
    """The distribution of y on its own support.

    For `LogNormal` the predictive mean and variance are infinite, as a log-t distribution's are,
    though each draw's are finite.
    """

    def __init__(
        self,
        predictor: Predictor,
        draws: Any,
        rows: np.ndarray,
        center: float,
        scale: float,
        link: Link,
    ) -> None:
        super().__init__(predictor, draws, rows, center, scale)
        self._link = link

    def mean(self) -> np.ndarray:
        return super().mean() if self._link.is_bounded else np.full(len(self), np.inf)

    def variance(self) -> np.ndarray:
        return super().variance() if self._link.is_bounded else np.full(len(self), np.inf)

    def _moments(self) -> functionals.Moments:
        return functionals.LinkedMoments(self._link, float(self._center), float(self._scale))

    def _as_values(self, values: np.ndarray) -> np.ndarray:
        return self._link.inverse(super()._as_values(values))

    def _as_points(self, name: str, values: ArrayLike) -> np.ndarray:
        linked = self._link(as_response(np.atleast_1d(values), name))
        return super()._as_points(name, np.clip(linked, -_FAR, _FAR))

    def _log_slopes(self, values: ArrayLike) -> np.ndarray:
        return self._link.log_slope(as_response(np.atleast_1d(values))) - np.log(self._scale)
