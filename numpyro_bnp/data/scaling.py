"""The location, scale and resolution of each column, which the default priors follow."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float
from scipy.spatial import KDTree

from numpyro_bnp.data.layout import Indices, Layout

_OUTLIER_SCALES = 10
_NUM_QUERIES = 101
_MAX_REPEATS = 4


class Scaling(NamedTuple):
    """Facts about the covariates and then the responses, one entry for each column."""

    center: np.ndarray
    scale: np.ndarray
    step: np.ndarray  # the typical gap between distinct values, in standardized units
    num_distinct: np.ndarray
    tied_scatter: np.ndarray  # the sum of squares that ties may have hidden in one cluster
    low: np.ndarray  # in the data's units
    high: np.ndarray
    num_rows: int
    layout: Layout

    @property
    def num_covariates(self) -> int:
        return self.layout.num_covariates

    @property
    def num_responses(self) -> int:
        return self.center.shape[-1] - self.num_covariates

    @classmethod
    def from_data(
        cls, x: Float[np.ndarray, "rows covariates"], y: np.ndarray, layout: Layout | None = None
    ) -> Self:
        """`x` may have NaN for missing values."""
        table = np.column_stack([x, y])
        descriptions = [_describe(column[~np.isnan(column)]) for column in table.T]
        center, scale, step, num_distinct, largest_tie = map(
            np.array, zip(*descriptions, strict=True)
        )
        # Rounding to a step hides a variance of step**2 / 12.
        tied_scatter = step**2 / 12 * (largest_tie - 1)
        if table.shape[1] > 1 and (largest_tie[:-1] > 1).all():
            complete = table[~np.isnan(table).any(1)]
            if len(complete):
                repeated = _compute_repeat_scatter((complete - center) / scale)
                tied_scatter = np.maximum(tied_scatter, repeated)
        ends = np.nanmin(table, 0), np.nanmax(table, 0)
        layout = layout or Layout.from_data(x)
        return cls(center, scale, step, num_distinct, tied_scatter, *ends, len(y), layout)

    def select(self, covariates: Indices, responses: slice = slice(-1, None)) -> "Scaling":
        """Return the facts about some of the covariates and, by default, the last response."""
        others = np.arange(self.num_covariates, len(self.center))[responses]
        index = np.append(np.array(covariates, int), others)
        descriptions: Any = [field[index] for field in self[:-2]]  # type: ignore[index]
        return Scaling._make([*descriptions, self.num_rows, self.layout.select(covariates)])

    def select_regressors(self) -> "Scaling":
        return self.select(self.layout.regressors, slice(None))

    def select_weight_covariates(self) -> "Scaling":
        return self.select(self.layout.weight_covariates)

    def with_features(self, count: int) -> "Scaling":
        """Add covariates that are in standardized units already."""
        indices, width = [self.num_covariates] * count, self.num_covariates + count
        pairs = zip(self[:-2], (0, 1, 0, 0, 0, 0, 0), strict=True)
        descriptions: Any = [np.insert(field, indices, value) for field, value in pairs]  # type: ignore[call-overload]
        return Scaling._make([*descriptions, self.num_rows, Layout(width, tuple(range(width)), ())])

    def standardize(self, x: np.ndarray | Array, y: np.ndarray | Array) -> np.ndarray | Array:
        """Return (1, x, y) in standardized units."""
        numeric = x.__array_namespace__()
        columns = (
            numeric.concatenate([x, y.reshape(len(y), -1)], axis=1) - self.center
        ) / self.scale
        return numeric.concatenate([numeric.ones((len(y), 1)), columns], axis=1)


def _describe(column: np.ndarray) -> tuple[float, float, float, int, int]:
    """Use the mean and deviation of all but outliers, which would flatten the other rows."""
    distinct, ties = np.unique(column, return_counts=True)
    if len(distinct) == 1:
        return distinct[0], abs(distinct[0]) or 1.0, 1.0, 1, len(column)
    distance = np.abs(column - np.median(column))
    robust_scale = np.quantile(distance[distance > 0], 0.75, method="lower")
    inliers = column[distance <= _OUTLIER_SCALES * robust_scale]
    scale = inliers.std() if np.ptp(inliers) > 0 else robust_scale
    step = np.quantile(np.diff(distinct), 0.5, method="lower") / scale
    return inliers.mean(), scale, step, len(distinct), int(ties.max())


def _find_distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the first index of each distinct row, and how many more copies many of them have."""
    _, first, copies = np.unique(rows, axis=0, return_index=True, return_counts=True)
    return first, min(int(np.quantile(copies, 0.9, method="lower")) - 1, _MAX_REPEATS)


def _compute_repeat_scatter(rows: np.ndarray) -> np.ndarray:
    """Bound the widths of clusters by the gaps between rows, if rows recur as in a bootstrap.

    A cluster could otherwise shrink onto copies of one x, or a regression pass exactly through
    copies of a few rows. With several columns, the steps within each are too fine to prevent it.
    """
    scatter = np.zeros(rows.shape[1])
    rows = rows[np.lexsort(rows.T)]  # so that their order does not matter
    first, repeats = _find_distinct_rows(rows[:, :-1])
    if repeats == 0 or len(first) == 1:
        return scatter
    x, y = rows[first, :-1], rows[first, -1]
    query_indices = np.arange(len(x))[:: -(-len(x) // _NUM_QUERIES)]
    distances, neighbours = (found[:, 1] for found in KDTree(x).query(x[query_indices], k=2))
    scatter[:-1] = 2 * repeats * min(np.median(distances), 1.0) ** 2
    design = np.column_stack([np.ones(len(x)), x])
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    # For normal noise, the median size of a difference is about one standard deviation.
    noise = min(np.median(np.abs(v[query_indices] - v[neighbours])) for v in (y, residuals))
    scatter[-1] = 2 * _find_distinct_rows(rows)[1] * noise**2
    return scatter
