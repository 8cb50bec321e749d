"""Conversion of the user's arrays to checked float64 copies."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from numpyro_bnp.data.memory import format_size

MAX_COVARIATES = 200
MAX_MAGNITUDE = 1e150


def validate_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but is {value}")
    return int(value)


def check_level(value: Any, name: str = "level") -> None:
    if not isinstance(value, numbers.Real) or not 0 < value < 1:  # type: ignore[operator]
        raise ValueError(f"{name} must be a number between 0 and 1, not {value}")


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Copy to float64, with NaN for what is missing."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None
    if array.dtype.kind in "biuf":
        return array.astype(float)
    if array.dtype.kind not in "OUS":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    parsed = pd.to_numeric(pd.Series(array.ravel(), dtype=object), errors="coerce")
    parsed = parsed.to_numpy(float, na_value=np.nan, copy=True).reshape(array.shape)
    unreadable = np.argwhere(np.atleast_1d(np.isnan(parsed) & ~pd.isna(array)))
    if len(unreadable):
        value = np.atleast_1d(array)[tuple(unreadable[0])]
        raise ValueError(f"{name} must hold numbers, but row {unreadable[0][0]} is {str(value)!r}")
    return parsed


def as_covariates(values: Any, name: str = "x") -> np.ndarray:
    x = as_numbers(name, values)
    if x.ndim > 2:
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns), not {x.shape}")
    return x if x.ndim == 2 else x.reshape(-1, 1)


def as_response(values: Any, name: str = "y") -> np.ndarray:
    y = as_numbers(name, values)
    if y.shape not in ((y.size,), (y.size, 1)):
        raise ValueError(f"{name} must have shape (rows,), not {y.shape}")
    return y.ravel()


def build_default_names(num_covariates: int) -> list[str]:
    return ["x"] if num_covariates == 1 else [f"x[{index}]" for index in range(num_covariates)]


def raise_if_invalid_rows(
    name: str, values: Any, bad: np.ndarray, rule: str, rows: np.ndarray | None = None
) -> None:
    """Name the first bad value. `rows` has the user's row numbers, which count from 0."""
    if bad.any():
        first = int(bad.argmax())
        row = first if rows is None else rows[first]
        raise ValueError(
            f"{name!r} is {_format_value(values[first])} at row {row} "
            f"({bad.sum():,} such in all); {rule}"
        )


def _format_value(value: Any) -> str:
    if pd.isna(value):
        return "missing (NaN)"
    return f"{value:.15g}" if isinstance(value, float) else repr(value)


def check_finite(columns: np.ndarray, names: Sequence[str], may_miss: bool = False) -> None:
    """Reject the first row with an infinite or overflowing value, or a missing one."""
    bad = np.abs(columns) > MAX_MAGNITUDE if may_miss else ~(np.abs(columns) <= MAX_MAGNITUDE)
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        is_large = np.isfinite(columns[row, column])
        rule = f"at most {MAX_MAGNITUDE:g} in size" if is_large else "finite"
        raise_if_invalid_rows(
            names[column], columns[:, column], bad[:, column], f"values must be {rule}"
        )


def check_num_covariates(count: int, num_rows: int, widest: str = "", its_count: int = 1) -> None:
    if count > MAX_COVARIATES:
        cause, remedy = "", "use fewer"
        if its_count > 1:
            cause = f", {its_count:,} of them from '{widest}',"
            remedy = "merge rare levels, or give such a column to GroupedEDP as groups="
        raise ValueError(
            f"{count:,} covariates{cause} exceed the limit of {MAX_COVARIATES}: their matrix would "
            f"take {format_size(count * num_rows)}, and each cluster {format_size(count**2)}; "
            + remedy
        )


def check_lengths(x: np.ndarray, y: np.ndarray, response: str) -> None:
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows but {response} has {len(y)}")
    if len(y) == 0:
        raise ValueError(f"x and {response} have no rows")


def check_varies(name: str, y: np.ndarray, first: Any, first_row: int) -> None:
    if np.ptp(y) == 0:
        raise ValueError(
            f"{name!r} is constant: {_format_value(first)} from row {first_row} on, "
            "so it has no density"
        )
