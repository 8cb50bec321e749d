"""Which columns enter the regressions, which drive the weights, and which form categories."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

Indices = tuple[int, ...]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """Indices refer to the covariates. A sampler's row is (1, covariates, response columns)."""

    num_covariates: int
    regressors: Indices
    weight_covariates: Indices
    categories: tuple[Indices, ...] = ()  # the indicator columns of each
    counts: Indices = ()  # the columns that have a Poisson kernel

    @classmethod
    def from_data(cls, x: np.ndarray, terms: Sequence[Hashable] | None = None) -> Self:
        """Use every column for both. `terms` names the variable behind each, if that is known."""
        every = tuple(range(x.shape[1]))
        return cls(len(every), every, every, _find_categories(x, terms))

    def select(self, columns: Indices) -> "Layout":
        """Return the layout of only these columns."""
        new, every = {old: new for new, old in enumerate(columns)}, tuple(range(len(columns)))
        retained = (tuple(new[old] for old in each if old in new) for each in self.categories)
        counts = tuple(new[old] for old in self.counts if old in new)
        return Layout(len(columns), every, every, tuple(filter(None, retained)), counts)

    def regression_columns(self, width: int) -> Indices:
        """Return the indices, in a sampler's row, of (1, regressors, response columns)."""
        return 0, *(1 + c for c in self.regressors), *range(1 + self.num_covariates, width)

    def for_regression(self, rows: Any) -> Any:
        return take_columns(rows, self.regression_columns(rows.shape[-1]))


def take_columns(rows: Any, columns: Indices) -> Any:
    return rows if columns == tuple(range(rows.shape[-1])) else rows[..., np.array(columns, int)]


def _find_categories(x: np.ndarray, terms: Sequence[Hashable] | None) -> tuple[Indices, ...]:
    """A column with two values is an indicator; neighbours that exclude each other are levels."""
    missing = np.isnan(x)
    on = x == np.where(missing, -np.inf, x).max(0)
    off = x == np.where(missing, np.inf, x).min(0)
    categories: list[Indices] = []
    for column in np.flatnonzero((missing | (on != off)).all(0)).tolist():
        last = categories[-1] if categories else ()
        if (
            column - 1 in last
            and (terms is None or terms[column] == terms[column - 1])
            and (missing[:, column] == missing[:, column - 1]).all()
            and not on[on[:, column]][:, last].any()
        ):
            categories[-1] += (column,)
        else:
            categories.append((column,))
    return tuple(categories)
