"""The mixture of several models' predictions that scores best on held-out rows."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.posterior.intervals import compute_weighted_interval
from numpyro_bnp.posterior.prediction.classes import ClassPrediction
from numpyro_bnp.posterior.prediction.multivariate import MultivariatePrediction

_MAX_STEPS, _TOLERANCE = 20_000, 1e-7
_MIN_WEIGHT = 1e-3
_NUM_PIECES, _NUM_PASSES = 7, 8  # of the search for a quantile


def compute_stacking_weights(log_scores: Float[np.ndarray, "rows models"]) -> np.ndarray:
    """Maximize the mixture's mean log score by EM (Yao, Vehtari, Simpson and Gelman 2018)."""
    densities = np.exp(log_scores - log_scores.max(1, keepdims=True))
    densities = densities[np.isfinite(densities).all(1)]
    weights = np.full(log_scores.shape[1], 1 / log_scores.shape[1])
    for _ in range(_MAX_STEPS):
        gradient = (1 / (densities @ weights)) @ densities / len(densities)
        weights *= gradient
        if gradient.max() - 1 < _TOLERANCE:  # bounds the remaining gain in log score
            break
    # A model that alone explains one row keeps its small weight.
    responsibilities = weights * densities / (densities @ weights)[:, None]
    weights[(weights < _MIN_WEIGHT) & (responsibilities.max(0) < 0.1)] = 0
    return weights / weights.sum()


def _map_over_responses(method: Callable) -> Callable:
    @wraps(method)
    def wrapped(self: "StackedPrediction", *args: Any, **kwargs: Any) -> np.ndarray:
        if not isinstance(self._predictions[0], MultivariatePrediction):
            return method(self, *args, **kwargs)
        marginals = zip(*(prediction.marginals for prediction in self._predictions), strict=True)
        stacks = (StackedPrediction(each, self._weights) for each in marginals)
        return np.stack([method(stack, *args, **kwargs) for stack in stacks], axis=-1)

    return wrapped


class StackedPrediction:
    """A weighted mixture of predictions, with the estimates, samples and bands of a `Prediction`.

    `Comparison.predict` creates it, for m rows. A band pools the models' draws by their weights, so
    it includes the disagreement between models. With d responses, results other than `log_prob`
    have an additional last axis of length d.

    Example:
        >>> data = bnp.datasets.mcycle()
        >>> models = {c: bnp.RestrictedDPMixture(concentration=c) for c in (1.0, 5.0)}
        >>> fits = {
        ...     c: bnp.fit("accel ~ times", data, models[c], progress_bar=False) for c in models
        ... }
        >>> comparison = bnp.compare(fits, max_refits=2, progress_bar=False)
        >>> prediction = comparison.predict(data[:2])
    """

    def __init__(self, predictions: Sequence[Any], weights: np.ndarray) -> None:
        self._predictions, self._weights = list(predictions), weights

    def __len__(self) -> int:
        return len(self._predictions[0])

    def _each(self, name: str, *args: Any) -> np.ndarray:
        return np.array([getattr(prediction, name)(*args) for prediction in self._predictions])

    def _average(self, name: str, *args: Any) -> np.ndarray:
        return np.tensordot(self._weights, self._each(name, *args), 1)

    def mean(self) -> np.ndarray:
        """Return the predictive mean E[y | x].

        Returns:
            An array of shape (m,).

        Example:
            >>> prediction.mean().shape
            (2,)
        """
        return self._average("mean")

    def variance(self) -> np.ndarray:
        """Return the predictive variance Var[y | x].

        Returns:
            An array of shape (m,).

        Example:
            >>> prediction.variance().shape
            (2,)
        """
        means, within = self._each("mean"), self._average("variance")
        with np.errstate(invalid="ignore"):
            squares = (means - np.tensordot(self._weights, means, 1)) ** 2
        return np.where(np.isinf(within), within, within + np.tensordot(self._weights, squares, 1))

    def pdf(self, grid: ArrayLike) -> np.ndarray:
        """Return the predictive density at each point of a grid.

        Args:
            grid: values of y, the same for every row.

        Returns:
            An array of shape (m, len(grid)).

        Raises:
            ValueError: if `grid` is empty or contains NaN.

        Example:
            >>> prediction.pdf([-50, 0, 50]).shape
            (2, 3)
        """
        return self._average("pdf", grid)

    def cdf(self, grid: ArrayLike) -> np.ndarray:
        """Return P(y <= t | x) at each point t of a grid.

        Args:
            grid: values of y, the same for every row.

        Returns:
            An array of shape (m, len(grid)).

        Raises:
            TypeError: if the response has more than two classes, with no order.

        Example:
            >>> prediction.cdf([-50, 0, 50]).shape
            (2, 3)
        """
        return self._average("cdf", grid).clip(0, 1)

    def survival(self, grid: ArrayLike) -> np.ndarray:
        """Return P(y > t | x) at each point t of a grid.

        Args:
            grid: values of y, the same for every row.

        Returns:
            An array of shape (m, len(grid)).

        Example:
            >>> np.allclose(prediction.survival([-50, 0, 50]), 1 - prediction.cdf([-50, 0, 50]))
            True
        """
        return 1 - self.cdf(grid)

    def probabilities(self) -> np.ndarray:
        """Return the probability of each class.

        Returns:
            An array of shape (m, num_classes).

        Raises:
            TypeError: if the response has no fixed set of classes.
        """
        return self._average("probabilities")

    @property
    def classes(self) -> Any:
        """For classes, the labels in the order of the columns of `probabilities`."""
        return self._predictions[0].classes

    def mode(self) -> np.ndarray:
        """Return the most probable class at each row, for a response with classes.

        Returns:
            Labels of shape (m,).
        """
        return self.classes.to_numpy()[self.probabilities().argmax(1)]

    def log_prob(self, y: ArrayLike, censoring: Any = None) -> np.ndarray:
        """Return the log predictive density of one y for each row.

        Args:
            y: the response, with shape (m,).
            censoring: as for `bnp.fit`, but arrays rather than column names.

        Returns:
            An array of shape (m,). A censored row gives the log probability of its interval.

        Raises:
            ValueError: if `y` does not have m rows, or a discrete response is censored.

        Example:
            >>> prediction.log_prob([0.0, 20.0]).shape
            (2,)
        """
        logs = self._each("log_prob", y, *(() if censoring is None else (censoring,)))
        return logsumexp(logs, axis=0, b=self._weights[:, None])

    def sample(self, num_samples: int, seed: int = 0) -> np.ndarray:
        """Draw y from the predictive distribution, independently at each row.

        Args:
            num_samples: the number of samples per row.
            seed: the random seed.

        Returns:
            An array of shape (num_samples, m).

        Example:
            >>> prediction.sample(5).shape
            (5, 2)
        """
        rng, size = np.random.default_rng(seed), validate_count("num_samples", num_samples)
        draws = (each.sample(size, int(rng.integers(2**31))) for each in self._predictions)
        samples = next(draws)
        # Each later model overwrites its fraction of the samples, so two arrays are in memory.
        for fraction, other in zip(
            (self._weights / self._weights.cumsum())[1:], draws, strict=True
        ):
            is_replaced = rng.random((size, len(self))) < fraction
            np.copyto(samples.T, other.T, where=is_replaced.T)
        return samples

    @_map_over_responses
    def quantile(self, probabilities: ArrayLike) -> np.ndarray:
        """Return predictive quantiles.

        Args:
            probabilities: a scalar or a one-dimensional array, in (0, 1).

        Returns:
            An array of shape (m, len(probabilities)), or (m,) for a scalar.

        Raises:
            ValueError: if a probability is outside (0, 1).
            TypeError: if the response has more than two classes, with no order.

        Example:
            >>> prediction.quantile([0.05, 0.5, 0.95]).shape
            (2, 3)
        """
        levels = np.atleast_1d(probabilities)
        model_quantiles = self._each("quantile", levels)
        if isinstance(self._predictions[0], ClassPrediction):
            below = self.probabilities().cumsum(1)[:, None, :-1] < levels[:, None]
            quantiles = self.classes.to_numpy()[below.sum(-1)]
        else:
            quantiles = self._search_quantiles(
                model_quantiles.min(0), model_quantiles.max(0), levels
            )
        return quantiles if np.ndim(probabilities) else quantiles[:, 0]

    def _search_quantiles(
        self, low: np.ndarray, high: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """Find mixture quantiles by repeatedly subdividing the range of the models' quantiles."""
        for _ in range(_NUM_PASSES if (low < high).any() else 0):
            points = np.linspace(low, high, _NUM_PIECES + 1, axis=-1)
            points = np.floor(points) if self._predictions[0]._integers else points
            cdf = self._average("_evaluate_cdf", points.reshape(len(self), -1)).reshape(
                points.shape
            )
            first = (cdf[..., :-1] < levels[:, None]).sum(-1, keepdims=True)
            low, high = (
                np.take_along_axis(points, n.clip(0), -1)[..., 0] for n in (first - 1, first)
            )
        return high

    def _band(self, name: str, level: float, *args: Any) -> np.ndarray:
        values, weights = [], []
        for prediction, weight in zip(self._predictions, self._weights, strict=True):
            values.append(np.concatenate(getattr(prediction, name)(*args)))
            weights.append(weight * np.concatenate(prediction.draw_weights()))
        pooled, by_row = np.moveaxis(np.concatenate(values), 0, -1), np.concatenate(weights).T
        return compute_weighted_interval(
            pooled, by_row[:, None] if pooled.ndim > 2 else by_row, level
        )

    @_map_over_responses
    def mean_band(self, level: float = 0.95) -> np.ndarray:
        """Return a central credible interval for the mean.

        Args:
            level: the probability of the credible intervals.

        Returns:
            Lower and upper bounds, with shape (m, 2).

        Example:
            >>> prediction.mean_band(0.9).shape
            (2, 2)
        """
        return self._band("mean_draws", level)

    @_map_over_responses
    def pdf_band(self, grid: ArrayLike, level: float = 0.95) -> np.ndarray:
        """Return pointwise credible intervals for the density.

        Args:
            grid: values of y, the same for every row.
            level: the probability of the credible intervals.

        Returns:
            Lower and upper bounds, with shape (m, len(grid), 2).

        Example:
            >>> prediction.pdf_band([-50, 0, 50]).shape
            (2, 3, 2)
        """
        return self._band("pdf_draws", level, grid)

    @_map_over_responses
    def cdf_band(self, grid: ArrayLike, level: float = 0.95) -> np.ndarray:
        """Return pointwise credible intervals for the CDF.

        Args:
            grid: values of y, the same for every row.
            level: the probability of the credible intervals.

        Returns:
            Lower and upper bounds, with shape (m, len(grid), 2).

        Example:
            >>> prediction.cdf_band([-50, 0, 50]).shape
            (2, 3, 2)
        """
        return self._band("cdf_draws", level, grid)

    @_map_over_responses
    def quantile_band(self, probabilities: ArrayLike, level: float = 0.95) -> np.ndarray:
        """Return credible intervals for quantiles.

        Args:
            probabilities: a scalar or a one-dimensional array, in (0, 1).
            level: the probability of the credible intervals.

        Returns:
            Lower and upper bounds, with shape (m, len(probabilities), 2), or (m, 2) for a scalar.

        Example:
            >>> prediction.quantile_band([0.05, 0.5, 0.95]).shape
            (2, 3, 2)
        """
        return self._band("quantile_draws", level, probabilities)
