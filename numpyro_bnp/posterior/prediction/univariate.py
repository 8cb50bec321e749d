"""The posterior predictive distribution of y at new rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numpyro_bnp.data import extras
from numpyro_bnp.data.checks import as_numbers, as_response, check_finite, validate_count
from numpyro_bnp.posterior.prediction import functionals
from numpyro_bnp.posterior.prediction.chunks import Chunks, Compute, sample_given
from numpyro_bnp.posterior.prediction.functionals import Chunk
from numpyro_bnp.posterior.prediction.mixture import Predictor

_PDF, _CDF = (partial(functionals.estimate, each) for each in (functionals.pdf, functionals.cdf))
_PDFS, _CDFS = (
    partial(functionals.evaluate_by_draw, each) for each in (functionals.pdf, functionals.cdf)
)
_SAMPLE_BATCH_VALUES = 2**17  # each sample needs about 20 temporary values


class Integers(NamedTuple):
    """Marks a response as integer-valued, so that its density is a probability mass."""

    num_classes: int | None  # if it runs from 0 to a limit


class Prediction:
    """The posterior predictive distribution of y at each of m rows, from `Fit.predict`.

    Results are NumPy arrays in the data's units. For a discrete response, densities are
    probabilities.

    A new x is itself data for a joint model, so there each draw is weighted by its density of that
    x; see `draw_weights`. Estimates integrate over the atom of a new cluster. `*_draws` and
    `*_band` use one drawn from the prior, so the two agree up to Monte Carlo error.

    Example:
        >>> fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)
        >>> prediction = fit.predict(pd.DataFrame({"times": [10.0, 30.0]}))
        >>> len(prediction)
        2
    """

    def __init__(
        self,
        predictor: Predictor,
        draws: Any,
        rows: np.ndarray,
        center: float = 0.0,
        scale: float = 1.0,
        integers: Integers | None = None,
        x64: bool = True,
    ) -> None:
        """`rows` are in the predictor's form, and its distributions are of (y - center) / scale."""
        self._chunks = Chunks(predictor, draws, rows, x64)
        self._center, self._scale, self._integers = center, scale, integers

    def __len__(self) -> int:
        return len(self._chunks)

    def mean(self) -> np.ndarray:
        """Return the predictive mean E[y | x].

        Returns:
            An array of shape (m,).

        Example:
            >>> prediction.mean().shape
            (2,)
        """
        moments = self._moments()
        compute = partial(
            functionals.estimate, functionals.Mean(moments), drawn=moments.needs_atoms
        )
        return self._as_means(self._chunks.map(compute))[:, 0, 0]

    def variance(self) -> np.ndarray:
        """Return the predictive variance Var[y | x].

        Returns:
            An array of shape (m,).

        Example:
            >>> prediction.variance().shape
            (2,)
        """
        moments = self._moments()
        estimate = partial(functionals.estimate, drawn=moments.needs_atoms)

        def compute(chunk: Chunk, points: np.ndarray) -> Any:
            mean = estimate(functionals.Mean(moments), chunk, points)
            return estimate(functionals.SecondMoment(moments), chunk, mean)

        return self._scale ** (2 * moments.is_standardized) * self._chunks.map(compute)[:, 0, 0]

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
        return self._chunks.map(_PDF, self._grid(grid))[..., 0] * np.exp(self._log_slopes(grid))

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
        self._check_ordered("cdf")
        return self._chunks.map(_CDF, self._grid(grid))[..., 0].clip(0, 1)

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
        levels = _validate_probabilities(probabilities)
        quantiles = self._chunks.map(self._search_quantiles(functionals.quantile), levels)[..., 0]
        return self._as_values(quantiles if np.ndim(probabilities) else quantiles[:, 0])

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
        functions = functionals.log_prob, functionals.log_interval_prob
        return self._log_probs(
            lambda *args: self._chunks.map(*args)[..., 0], *functions, y, censoring
        )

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
        self._chunks.check_size(size)
        samples = np.empty((size, len(self)), self._as_values(np.zeros(1)).dtype)
        for rows, count, chunk in self._chunks:
            weights = np.exp(self._chunks.join_blocks(chunk.log_draw_weights), dtype=float)
            batch_size = _SAMPLE_BATCH_VALUES // len(rows)
            for start in range(0, size, batch_size):
                stop = min(start + batch_size, size)
                draws = [rng.choice(len(row), stop - start, p=row / row.sum()) for row in weights]
                values = sample_given(rng, chunk, np.array(draws)).T[:, :count]
                samples[start:stop, rows[:count]] = self._as_values(values)
        return samples

    def probabilities(self) -> np.ndarray:
        """Return P(y = 0), P(y = 1) and so on, for a response with a fixed set of classes.

        Returns:
            An array of shape (m, num_classes).

        Raises:
            TypeError: if the response is continuous, or is an unbounded count.

        Example:
            >>> prediction.probabilities()
            Traceback (most recent call last):
            TypeError: probabilities() needs a discrete response, ...
        """
        if self._integers is None:
            raise TypeError(
                "probabilities() needs a discrete response, but this one is continuous; "
                "use cdf(grid) for the probability of an interval"
            )
        if self._integers.num_classes is None:
            raise TypeError("this response has no fixed list of classes; use pdf(values)")
        return self.pdf(np.arange(self._integers.num_classes))

    def mean_draws(self) -> np.ndarray:
        """Return each draw's regression function.

        Returns:
            An array of shape (chain, draw, m).

        Example:
            >>> prediction.mean_draws().shape
            (4, ..., 2)
        """
        compute = partial(functionals.evaluate_by_draw, functionals.Mean(self._moments()))
        return self._as_means(self._chunks.map_draws(compute)[..., 0])

    def pdf_draws(self, grid: ArrayLike) -> np.ndarray:
        """Return each draw's density.

        Args:
            grid: values of y, the same for every row.

        Returns:
            An array of shape (chain, draw, m, len(grid)).

        Example:
            >>> prediction.pdf_draws([-50, 0, 50]).shape
            (4, ..., 2, 3)
        """
        draws = self._chunks.map_draws(_PDFS, self._grid(grid))
        draws *= np.exp(self._log_slopes(grid))
        return draws

    def cdf_draws(self, grid: ArrayLike) -> np.ndarray:
        """Return each draw's CDF.

        Args:
            grid: values of y, the same for every row.

        Returns:
            An array of shape (chain, draw, m, len(grid)).

        Example:
            >>> prediction.cdf_draws([-50, 0, 50]).shape
            (4, ..., 2, 3)
        """
        self._check_ordered("cdf")
        return self._chunks.map_draws(_CDFS, self._grid(grid)).clip(0, 1)

    def quantile_draws(self, probabilities: ArrayLike) -> np.ndarray:
        """Return each draw's quantiles.

        Args:
            probabilities: a scalar or a one-dimensional array, in (0, 1).

        Returns:
            An array of shape (chain, draw, m, len(probabilities)), or (chain, draw, m) for a
            scalar.

        Example:
            >>> prediction.quantile_draws([0.05, 0.5, 0.95]).shape
            (4, ..., 2, 3)
        """
        levels = _validate_probabilities(probabilities)
        draws = self._chunks.map_draws(self._search_quantiles(functionals.quantile_by_draw), levels)
        return self._as_values(draws if np.ndim(probabilities) else draws[..., 0])

    def log_prob_draws(self, y: ArrayLike, censoring: Any = None) -> np.ndarray:
        """Return each draw's `log_prob`.

        Args:
            y: the response, with shape (m,).
            censoring: as for `bnp.fit`, but arrays rather than column names.

        Returns:
            An array of shape (chain, draw, m).

        Example:
            >>> prediction.log_prob_draws([0.0, 20.0]).shape
            (4, ..., 2)
        """
        functions = functionals.log_prob_by_draw, functionals.log_interval_prob_by_draw
        return self._log_probs(self._chunks.map_draws, *functions, y, censoring)

    def sample_draws(self, seed: int = 0) -> np.ndarray:
        """Draw one y at each row from each draw's mixture.

        Args:
            seed: the random seed.

        Returns:
            An array of shape (chain, draw, m).

        Example:
            >>> prediction.sample_draws().shape
            (4, ..., 2)
        """
        return self._as_values(self._sample_raw_draws(seed))

    def _sample_numeric_draws(self, seed: int) -> np.ndarray:
        return self.sample_draws(seed)

    def _sample_raw_draws(self, seed: int) -> np.ndarray:
        rng, chunks = np.random.default_rng(seed), self._chunks
        chunks.check_size(chunks.num_draws)

        def compute(chunk: Chunk, points: np.ndarray) -> np.ndarray:
            every_draw = np.tile(np.arange(chunks.num_draws), (points.shape[1], 1))
            return sample_given(rng, chunk, every_draw)[None]

        return chunks.map(compute)[:, 0].T.reshape(*chunks.draws_shape, len(self))

    def draw_weights(self) -> np.ndarray:
        """Return each draw's weight at each row.

        Returns:
            An array of shape (chain, draw, m), which sums to one for each row.

        Example:
            >>> np.allclose(prediction.draw_weights().sum((0, 1)), 1)
            True
        """
        logs = self._chunks.map_draws(lambda chunk, _: np.asarray(chunk.log_draw_weights)[:, None])
        return np.exp(logs[..., 0])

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
        compute = partial(functionals.evaluate_by_draw, functionals.Mean(self._moments()))
        return self._as_means(self._chunks.band(compute, level))[:, 0]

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
        band = self._chunks.band(_PDFS, level, self._grid(grid))
        return band * np.exp(self._log_slopes(grid))[:, None]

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
        self._check_ordered("cdf")
        return self._chunks.band(_CDFS, level, self._grid(grid)).clip(0, 1)

    def survival_band(self, grid: ArrayLike, level: float = 0.95) -> np.ndarray:
        """Return pointwise credible intervals for `survival`.

        Args:
            grid: values of y, the same for every row.
            level: the probability of the credible intervals.

        Returns:
            Lower and upper bounds, with shape (m, len(grid), 2).

        Example:
            >>> prediction.survival_band([-50, 0, 50]).shape
            (2, 3, 2)
        """
        return 1 - self.cdf_band(grid, level)[..., ::-1]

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
        levels = _validate_probabilities(probabilities)
        band = self._chunks.band(
            self._search_quantiles(functionals.quantile_by_draw), level, levels
        )
        return self._as_values(band if np.ndim(probabilities) else band[:, 0])

    def _evaluate_cdf(self, values: np.ndarray, by_draw: bool = False) -> np.ndarray:
        """Return the CDF at per-row `values` of shape (m, points)."""
        points = self._as_points("y", values.ravel()).reshape(values.shape)
        if by_draw:
            return self._chunks.map_draws(_CDFS, points)
        return self._chunks.map(_CDF, points)[..., 0]

    # Subclasses override the next five methods to convert to the data's units or labels.

    def _as_values(self, values: np.ndarray) -> np.ndarray:
        return self._center + self._scale * values

    def _as_points(self, name: str, values: ArrayLike) -> np.ndarray:
        return (as_response(np.atleast_1d(values), name) - self._center) / self._scale

    def _log_slopes(self, values: ArrayLike) -> np.ndarray:
        """Return the log derivative of `_as_points`."""
        return np.array([-np.log(self._scale)])

    def _moments(self) -> functionals.Moments:
        return functionals.Moments()

    def _check_ordered(self, what: str) -> None:
        pass

    def _as_means(self, values: np.ndarray) -> np.ndarray:
        return self._center + self._scale * values if self._moments().is_standardized else values

    def _search_quantiles(self, search: Callable) -> Compute:
        self._check_ordered("quantiles")
        if self._integers:
            return lambda chunk, levels: np.floor(search(1.0, chunk, levels))
        return partial(search, 0.0)

    def _grid(self, grid: ArrayLike) -> np.ndarray:
        points = self._as_points("grid", grid)
        if np.isnan(points).any():
            raise ValueError(f"grid is NaN at position {np.isnan(points).argmax()}")
        return points[None]

    def _check_length(self, y: Any) -> None:
        if (count := len(np.atleast_1d(y))) != len(self):
            raise ValueError(f"y has {count} rows but the prediction has {len(self)}")

    def _validate_points(self, y: Any) -> np.ndarray:
        self._check_length(y)
        points = self._as_points("y", y)
        check_finite(points[:, None], ["y"])
        return points

    def _log_probs(
        self, gather: Callable, density: Compute, interval: Compute, y: Any, censoring: Any
    ) -> np.ndarray:
        """`gather` returns an array whose last two axes are rows and points."""
        self._check_length(y)
        if censoring is not None:
            if self._integers:
                raise ValueError("censoring needs a continuous response, but this one is discrete")
            bounds = extras.read_bounds(censoring, None, as_response(np.atleast_1d(y)))
            y = extras.compute_representative_value(bounds)
        logs = gather(density, self._validate_points(y)[:, None])[..., 0]
        logs += self._log_slopes(y)
        if censoring is None:
            return logs
        ends = self._as_points("censoring", bounds.ravel()).reshape(-1, 2)
        return np.where(bounds[:, 0] == bounds[:, 1], logs, gather(interval, ends)[..., 0])


def _validate_probabilities(probabilities: ArrayLike) -> np.ndarray:
    levels = np.atleast_1d(as_numbers("probabilities", probabilities))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"probabilities must lie strictly between 0 and 1, not {levels}")
    return levels[None]
