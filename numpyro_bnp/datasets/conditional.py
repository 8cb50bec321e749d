"""Simulated problems whose whole conditional density is known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from numpyro_bnp.data.checks import validate_count

Columns = list[np.ndarray]


@dataclass(frozen=True)
class SimulatedProblem:
    """A joint distribution of (x, y) with a known conditional density, from `problem`.

    Example:
        >>> problem = bnp.datasets.problem("quadratic")
        >>> problem.num_rows, problem.num_covariates
        (50, 1)
    """

    num_rows: int  #: The number of rows in the published example.
    num_covariates: int  #: The number of covariates.
    _draw_x: Callable[[np.random.Generator, int], Columns]
    # Maps the covariate columns to the equally weighted SciPy distributions of y.
    _distributions: Callable[..., list[Any]]

    def sample(self, num_rows: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Simulate a data set.

        Args:
            num_rows: the number of rows; by default that of the published example.
            seed: the random seed.

        Returns:
            A table with the columns `x1`, `x2` and so on, and `y`.

        Example:
            >>> problem.sample(10).shape
            (10, 2)
        """
        count = self.num_rows if num_rows is None else validate_count("num_rows", num_rows)
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(dict(zip(self._names, self._draw_x(rng, count), strict=True)))
        options = np.hstack(
            [distribution.rvs((count, 1), random_state=rng) for distribution in self._at(frame)]
        )
        return frame.assign(y=options[np.arange(count), rng.integers(options.shape[1], size=count)])

    def mean(self, x: Any) -> np.ndarray:
        """Return the true mean E[y | x].

        Args:
            x: a table of m rows with the columns `x1`, `x2` and so on.

        Returns:
            An array of shape (m,).

        Example:
            >>> problem.mean({"x1": [1.0, 2.0]})
            array([1., 4.])
        """
        return np.mean([distribution.mean()[:, 0] for distribution in self._at(x)], axis=0)

    def pdf(self, x: Any, grid: ArrayLike) -> np.ndarray:
        """Return the true density of y given x.

        Args:
            x: a table of m rows with the columns `x1`, `x2` and so on.
            grid: values of y, the same for every row.

        Returns:
            An array of shape (m, len(grid)).

        Example:
            >>> problem.pdf({"x1": [1.0, 2.0]}, [0, 1, 4]).shape
            (2, 3)
        """
        return np.mean([distribution.pdf(np.ravel(grid)) for distribution in self._at(x)], axis=0)

    @property
    def _names(self) -> list[str]:
        return [f"x{index + 1}" for index in range(self.num_covariates)]

    def _at(self, x: Any) -> list[Any]:
        return self._distributions(
            *(np.asarray(x[name], float).reshape(-1, 1) for name in self._names)
        )


def _build_uniform_sampler(low: float, high: float, width: int = 1) -> Callable:
    return lambda rng, count: list(rng.uniform(low, high, (width, count)))


def _build_curve_problem(
    num_rows: int, distributions: Callable[[np.ndarray, np.ndarray], list]
) -> SimulatedProblem:
    """Build a problem whose mean is 5 - log(x1 + 2). x2 depends on x1 and is redundant.

    `distributions` takes the mean and x1.
    """

    def draw_x(rng: np.random.Generator, count: int) -> Columns:
        first = rng.uniform(-1, 8, count)
        return [first, rng.normal((first - 3.5) ** 2 / 3 - 1, 0.05)]

    return SimulatedProblem(
        num_rows, 2, draw_x, lambda x1, _: distributions(5 - np.log(x1 + 2), x1)
    )


def _build_skewed_components(mean: np.ndarray, shape: np.ndarray) -> list:
    return [stats.skewnorm(shape, mean - stats.skewnorm.mean(shape, scale=0.1), 0.1)]


def _build_bimodal_components(mean: np.ndarray, x: np.ndarray) -> list:
    return [stats.norm(mean + sign * (x + 2) / 60, 0.05) for sign in (-1, 1)]


def _build_ramp_components(x: np.ndarray) -> list:
    noise = np.select([x <= 2, x <= 5], [0.2, 0.05], (x - 5) ** 2 / 15 + 0.01)
    return [stats.norm(np.clip(2 * (x - 2), 0, 6), noise)]


def _build_checkered_components(x1: np.ndarray, x2: np.ndarray) -> list:
    return [stats.norm(np.where(np.sin(np.pi * x1 * x2 / 2) <= 0, 1, -1), 0.1)]


_PROBLEMS = {
    "ex1": _build_curve_problem(200, lambda mean, _: [stats.norm(mean, 0.05)]),
    "ex1a": _build_curve_problem(800, lambda mean, _: [stats.t(3, mean, 0.1)]),
    "ex1b": _build_curve_problem(800, _build_skewed_components),
    "ex1c": _build_curve_problem(800, _build_bimodal_components),
    "ex2": SimulatedProblem(400, 1, _build_uniform_sampler(-2, 10), _build_ramp_components),
    "ex3": SimulatedProblem(
        600, 2, _build_uniform_sampler(-2, 2, width=2), _build_checkered_components
    ),
    "circle": SimulatedProblem(
        800,
        1,
        lambda rng, count: [np.cos(rng.uniform(0, 2 * np.pi, count))],
        lambda x: [stats.norm(sign * np.sqrt(1 - x**2), 0.05) for sign in (-1, 1)],
    ),
    "quadratic": SimulatedProblem(
        50, 1, _build_uniform_sampler(-5, 5), lambda x: [stats.norm(x**2, 1.0)]
    ),
    "x_sin_x": SimulatedProblem(
        100,
        1,
        _build_uniform_sampler(-2 * np.pi, 2 * np.pi),
        lambda x: [stats.norm(x * np.sin(x), 0.25)],
    ),
    "parabolas": SimulatedProblem(
        200,
        2,
        lambda rng, count: [rng.integers(2, size=count), rng.uniform(-5, 5, count)],
        lambda x1, x2: [stats.norm((2 * x1 - 1) * x2**2, 1.0)],
    ),
    "growing_variance": SimulatedProblem(
        200,
        1,
        _build_uniform_sampler(0, 10),
        lambda x: [stats.norm(x / 2, np.sqrt(0.25 + np.exp((x - 10) / 2)))],
    ),
}


def problem(name: str) -> SimulatedProblem:
    """Return a problem of Wade and Inácio's survey (2025), or of 5.6 or 6.6 in Wade's thesis.

    Args:
        name: "ex1", "ex1a", "ex1b", "ex1c", "ex2", "ex3", "circle", "quadratic", "x_sin_x",
            "parabolas" or "growing_variance".

    Returns:
        A `SimulatedProblem`.

    Raises:
        ValueError: if `name` is unknown.

    Example:
        >>> list(bnp.datasets.problem("ex3").sample())
        ['x1', 'x2', 'y']
    """
    if name not in _PROBLEMS:
        raise ValueError(f"name must be one of {list(_PROBLEMS)}, not {name!r}")
    return _PROBLEMS[name]
