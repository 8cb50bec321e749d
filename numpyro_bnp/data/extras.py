"""What else a row may have: an exposure, or a response that is known only to lie in a range."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from numpyro_bnp.data import checks, tables

_SIDES = {"none": 0.0, "right": 1.0, "left": -1.0}


def get_column_names(*extras: Any) -> list[str]:
    """Return the columns of the table that these arguments name."""
    parts = [part for each in extras for part in (each if _is_pair(each) else (each,))]
    return [tables.get_column_name(part) for part in parts if isinstance(part, str)]


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def read_exposure(exposure: Any, table: Any, rows: np.ndarray, total: int) -> np.ndarray:
    """Return it at some of the `total` rows; a number serves for all."""
    if not isinstance(exposure, str) and np.ndim(exposure) == 0:
        exposure = np.full(total, exposure)
    name, column = tables.read_row_values("exposure", exposure, table, total)
    values = tables.as_floats(name, column)[rows]
    checks.raise_if_invalid_rows(name, values, ~(values > 0), "an exposure must be positive", rows)
    return values


def read_bounds(censoring: Any, table: Any, y: np.ndarray) -> Float[np.ndarray, "rows 2"]:
    """Return the lower and upper bound of each y: equal if it is exact, NaN if unknown."""
    if not isinstance(censoring, str | tuple) and np.shape(censoring)[1:] == (2,):
        censoring = tuple(checks.as_numbers("censoring", censoring).T)
    if not _is_pair(censoring):
        side = _read_sides(
            *tables.read_row_values("censoring", censoring, table, len(y)), ~np.isnan(y)
        )
        bounds = np.column_stack([np.where(side < 0, -np.inf, y), np.where(side > 0, np.inf, y)])
        return np.where(np.isnan(y)[:, None], np.nan, bounds)
    (name, lows), (other, highs) = (
        tables.read_row_values("censoring", c, table, len(y)) for c in censoring
    )
    low, high = tables.as_floats(name, lows, finite=False), tables.as_floats(other, highs, False)
    reversed_rows = (low > high) | (low == np.inf) | (high == -np.inf)
    checks.raise_if_invalid_rows(
        name, low, reversed_rows, "a lower bound cannot exceed the upper one"
    )
    bounds = np.column_stack([np.fmax(low, -np.inf), np.fmin(high, np.inf)])
    return np.where(np.isinf(bounds).all(1, keepdims=True), y[:, None], bounds)


def _read_sides(name: str, column: pd.Series, needed: np.ndarray) -> np.ndarray:
    sides = column.astype(object).map(
        lambda value: _SIDES.get(value.strip().lower(), value) if isinstance(value, str) else value
    )
    sides = np.asarray(pd.to_numeric(sides, errors="coerce"), float)
    rule = (
        "censoring must be 'none', 'right' or 'left', or else 0, 1 or -1 (True is 'right'); "
        "give intervals as censoring=(low, high)"
    )
    checks.raise_if_invalid_rows(name, column.tolist(), needed & ~np.isin(sides, [-1, 0, 1]), rule)
    return sides


def compute_representative_value(bounds: Float[np.ndarray, "rows 2"]) -> np.ndarray:
    """Return the middle of each range, or its one finite end."""
    return np.where(np.isinf(bounds), bounds[:, ::-1], bounds).mean(1)
