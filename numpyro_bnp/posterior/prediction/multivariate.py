"""Prediction for several responses, built from their univariate predictions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numpyro_bnp.data.checks import as_covariates, check_finite
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.posterior.prediction.univariate import Prediction


def _map_over_responses(name: str) -> Callable[..., np.ndarray]:
    def method(self: "MultivariatePrediction", *args: Any, **kwargs: Any) -> np.ndarray:
        return np.stack([getattr(each, name)(*args, **kwargs) for each in self.marginals], axis=-1)

    method.__doc__ = (
        f"Evaluate `Prediction.{name}` for each response, with the same arguments.\n\n"
        "Returns:\n    An array of that method's shape, with an additional last axis of length d."
    )
    return method


class MultivariatePrediction:
    """The predictive distribution of d responses at each of m rows.

    Samples and `log_prob` refer to the joint distribution, and the other methods to the marginal
    ones. `marginals` is a list with a `Prediction` for each response.

    Example:
        >>> data = bnp.datasets.enriched_toy(60, 2)
        >>> options = {"num_warmup": 100, "num_samples": 100, "progress_bar": False}
        >>> model = bnp.EDPMixture(family=bnp.MultivariateGaussian())
        >>> fit = bnp.fit(data[["x1"]], data[["x2", "y"]], model, **options)
        >>> prediction = fit.predict(data[:3])
        >>> prediction.mean().shape, prediction.sample(5).shape
        ((3, 2), (5, 3, 2))
    """

    def __init__(self, predictor: Any, draws: Any, rows: np.ndarray, scaling: Scaling) -> None:
        count = predictor.response.base.num_outputs
        self._predictor, self._draws, self._rows = predictor, draws, rows
        self._center, self._scale = scaling.center[-count:], scaling.scale[-count:]
        views = (
            replace(predictor.response, response_index=np.int32(n), joint=False)
            for n in range(count)
        )
        self.marginals = [
            Prediction(predictor._replace(response=view), draws, rows, center, scale)
            for view, center, scale in zip(views, self._center, self._scale, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._rows)

    mean = _map_over_responses("mean")
    variance = _map_over_responses("variance")
    pdf = _map_over_responses("pdf")
    cdf = _map_over_responses("cdf")
    quantile = _map_over_responses("quantile")
    sample = _map_over_responses("sample")
    mean_draws = _map_over_responses("mean_draws")
    pdf_draws = _map_over_responses("pdf_draws")
    cdf_draws = _map_over_responses("cdf_draws")
    quantile_draws = _map_over_responses("quantile_draws")
    sample_draws = _sample_numeric_draws = _map_over_responses("sample_draws")
    mean_band = _map_over_responses("mean_band")
    pdf_band = _map_over_responses("pdf_band")
    cdf_band = _map_over_responses("cdf_band")
    quantile_band = _map_over_responses("quantile_band")

    def draw_weights(self) -> np.ndarray:
        """Return each draw's weight at each row.

        Returns:
            An array of shape (chain, draw, m), which sums to one for each row.

        Example:
            >>> prediction.draw_weights().shape
            (4, 100, 3)
        """
        return self.marginals[0].draw_weights()

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        """Return the joint log predictive density of the responses.

        Args:
            y: the responses, with shape (m, d).

        Returns:
            An array of shape (m,).

        Raises:
            ValueError: if `y` has another shape, or is not finite.

        Example:
            >>> prediction.log_prob(data[["x2", "y"]][:3]).shape
            (3,)
        """
        return self._at(y).log_prob(np.zeros(len(self))) - np.log(self._scale).sum()

    def log_prob_draws(self, y: ArrayLike) -> np.ndarray:
        """Return each draw's joint log density of the responses.

        Args:
            y: the responses, with shape (m, d).

        Returns:
            An array of shape (chain, draw, m).

        Example:
            >>> prediction.log_prob_draws(data[["x2", "y"]][:3]).shape
            (4, 100, 3)
        """
        return self._at(y).log_prob_draws(np.zeros(len(self))) - np.log(self._scale).sum()

    def _at(self, y: ArrayLike) -> Prediction:
        values, count = as_covariates(y, "y"), len(self._scale)
        if values.shape != (len(self), count):
            raise ValueError(f"y must have shape {(len(self), count)}, not {values.shape}")
        check_finite(values, ["y"] * count)
        rows = np.column_stack([self._rows[:, :-count], (values - self._center) / self._scale])
        return Prediction(self._predictor, self._draws, rows)
