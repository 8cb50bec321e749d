"""Prediction for a response with classes, in the data's labels."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from numpyro_bnp.data.responses import Classes
from numpyro_bnp.posterior.prediction import functionals
from numpyro_bnp.posterior.prediction.mixture import Predictor
from numpyro_bnp.posterior.prediction.univariate import Integers, Prediction


class ClassPrediction(Prediction):
    """The predictive distribution of a class at each of m rows.

    It has the methods of `Prediction`, whose arguments, samples and quantiles are labels here. With
    two classes `mean` is the probability of the second. With more it is the mean of the labels if
    they are numbers, and otherwise of their indices from 0. For unordered classes the mean,
    variance, CDF and quantiles raise TypeError, unless there are only two classes.

    Example:
        >>> data = bnp.datasets.mcycle()
        >>> options = {"num_warmup": 100, "num_samples": 100, "progress_bar": False}
        >>> fit = bnp.fit(data[["times"]], data["accel"] < -25, **options)
        >>> prediction = fit.predict(data[:3])
        >>> prediction.classes.tolist()
        [False, True]
    """

    def __init__(
        self, predictor: Predictor, draws: Any, rows: np.ndarray, classes: Classes
    ) -> None:
        super().__init__(predictor, draws, rows, integers=Integers(len(classes.labels)))
        self._classes = classes

    @property
    def classes(self) -> pd.Index:
        """The labels, in the order of the columns of `probabilities`."""
        return self._classes.labels.copy()

    def probabilities(self) -> np.ndarray:
        """Return the probability of each of the `classes`.

        Returns:
            An array of shape (m, num_classes).

        Example:
            >>> prediction.probabilities().shape
            (3, 2)
        """
        return self.pdf(self.classes)

    def probability_band(self, level: float = 0.95) -> np.ndarray:
        """Return credible intervals for the `probabilities`.

        Args:
            level: the probability of the credible intervals.

        Returns:
            Lower and upper bounds, with shape (m, num_classes, 2).

        Example:
            >>> prediction.probability_band().shape
            (3, 2, 2)
        """
        return self.pdf_band(self.classes, level)

    def mode(self) -> np.ndarray:
        """Return the most probable class at each row.

        Returns:
            Labels of shape (m,).

        Example:
            >>> prediction.mode().shape
            (3,)
        """
        return self._as_values(self.probabilities().argmax(1))

    def _sample_numeric_draws(self, seed: int) -> np.ndarray:
        """Return the classes' codes."""
        return self._sample_raw_draws(seed)

    def _as_values(self, values: np.ndarray) -> np.ndarray:
        return self._classes.labels.to_numpy()[
            np.clip(values, 0, len(self.classes) - 1).astype(int)
        ]

    def _as_points(self, name: str, values: ArrayLike) -> np.ndarray:
        return self._classes.codes(name, values)

    def _check_ordered(self, what: str) -> None:
        if not self._classes.has_order:
            raise TypeError(f"classes with no order have no {what}; use probabilities() or mode()")

    def _moments(self) -> Any:
        self._check_ordered("mean or variance")
        labels = self._classes.labels
        if len(labels) == 2 or not pd.api.types.is_numeric_dtype(labels):
            return super()._moments()
        return functionals.LabelMoments(tuple(labels.astype(float).tolist()))
