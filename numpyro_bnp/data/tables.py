"""The columns of a user's table, as numbers or as categories."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api import types

from numpyro_bnp.data import checks, text, times

MAX_EXACT_INTEGER = 2**53  # in a float


class UnseenLevelError(ValueError):
    """New rows have a category that the training rows lacked."""


def is_table(values: Any) -> bool:
    table = (
        values if isinstance(values, pd.DataFrame) else nw.from_native(values, pass_through=True)
    )
    return isinstance(table, Mapping | pd.DataFrame | nw.DataFrame | nw.LazyFrame)


def collect_lazy_table(values: Any) -> Any:
    """Run the query of a lazy table, whose rows could come in another order each time."""
    if isinstance(values, pd.DataFrame):
        return values
    table = nw.from_native(values, pass_through=True)
    return table.collect().to_native() if isinstance(table, nw.LazyFrame) else values


def as_frame(table: Any) -> pd.DataFrame:
    """Read a mapping of columns, or any frame that narwhals knows; rows are numbered from 0."""
    if not isinstance(table, pd.DataFrame):
        if not isinstance(table, Mapping):
            table = nw.from_native(collect_lazy_table(table)).to_dict()
        columns = {name: as_series(repr(name), values) for name, values in table.items()}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = {name: len(column) for name, column in columns.items()}
            raise ValueError(f"the columns differ in length: {lengths}")
        table = pd.DataFrame(columns)
    if len(table) == 0:
        raise ValueError("the table has no rows")
    return table.reset_index(drop=True).rename(columns=get_column_name)


def get_column_name(label: Any) -> str:
    name = str(label).strip()
    # formulaic would take a column named 1 for the intercept, and drop it.
    return "1_" if name == "1" else name


def without_blank_end(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the wholly empty rows that spreadsheets leave below a table; no other row moves."""
    filled = np.flatnonzero(frame.notna().any(axis=1))
    return frame[: filled[-1] + 1] if len(filled) else frame


def _convert_series(series: nw.Series) -> Any:
    """NumPy would lose categories, time zones, and the digits of integers beside a null."""
    dtype = series.dtype
    if isinstance(dtype, nw.Categorical | nw.Enum):
        is_ordered = nw.is_ordered_categorical(series)
        levels = series.cat.get_categories().to_list() if is_ordered else None
        return pd.Categorical(series.to_list(), levels, is_ordered)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(in_utc, tz="UTC").tz_convert(dtype.time_zone).array
    if dtype.is_integer() and series.null_count():
        return pd.array(series.to_list())
    return _as_column(series.to_numpy())


def _as_column(values: Any) -> Any:
    if isinstance(values, pd.Series | pd.Index):
        values = values.array
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = values.__arrow_array__()
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    series = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(series, nw.Series):
        return _convert_series(series)
    if np.ma.isMaskedArray(values):
        return checks.as_numbers("a masked array", values)
    # NumPy would turn a list's numbers and NaNs into text if any value is text.
    array = np.array(values, object if isinstance(values, list | tuple) else None, ndmin=1)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim > 1:
        return array
    series = pd.Series(array)
    return pd.array(array) if has_large_integers(series) else series.infer_objects().array


def as_series(name: str, values: Any) -> pd.Series:
    """Read one column, in which blank text is missing; rows are numbered from 0."""
    column = _as_column(values)
    if column.ndim > 1:
        raise ValueError(f"{name} must have shape (rows,), not {column.shape}")
    return _normalize_text(pd.Series(column))


def _normalize_text(column: pd.Series) -> pd.Series:
    if is_categorical(column) and is_text(labels := pd.Series(column.cat.categories)):
        codes, distinct = pd.factorize(_normalize_text(labels))
        codes = np.append(codes, -1)[column.cat.codes]
        return pd.Series(
            pd.Categorical.from_codes(codes, distinct, column.cat.ordered), column.index
        )
    if not is_text(column):
        return column
    if isinstance(column.dtype, pd.StringDtype):
        column = column.str.strip()
    else:
        column = column.map(lambda value: value.strip() if isinstance(value, str) else value)
    return column.mask(column.isin([""]))


def read_row_values(
    argument: str, given: Any, table: Any, num_rows: int, noun: str = "value"
) -> tuple[str, pd.Series]:
    """Read an argument that is the name of a column of `table`, or has a value for each row."""
    if isinstance(given, Mapping | set):
        raise TypeError(f"{argument} must be a {noun} for each row, not a {type(given).__name__}")
    if isinstance(given, pd.Series) and isinstance(table, pd.Series | pd.DataFrame):
        check_aligned(table.index, given.index, argument)
    name = get_column_name(given) if isinstance(given, str) else argument
    if isinstance(given, str):
        if not is_table(table):
            raise TypeError(
                f"{argument}={name!r} names a column, but there is no table; "
                f"give a {noun} for each row"
            )
        given = get_column(as_frame(table), name)
    values = as_series(argument, given)
    # The blank rows below a formula's table have been dropped.
    if len(values) < num_rows or values.iloc[num_rows:].notna().any():
        raise ValueError(f"{argument} has {len(values)} {noun}s, but there are {num_rows} rows")
    return name, values.iloc[:num_rows]


def check_aligned(x_index: pd.Index, y_index: pd.Index, name: str) -> None:
    """Rows pair up by position, which is surely wrong if the same labels come in another order."""
    if len(x_index) == len(y_index) and not x_index.equals(y_index) and x_index.isin(y_index).all():
        row = np.argmax(x_index != y_index)
        raise ValueError(f"x and {name!r} have their index in different orders, from row {row}")


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    matches = list(frame).count(name)
    if matches != 1:
        problem = "more than one column" if matches else "no column"
        raise ValueError(f"the table has {problem} {name!r}; its columns are {list(frame)[:30]}")
    return as_series(repr(name), frame[name])


def as_floats(name: str, column: pd.Series, finite: bool = True) -> np.ndarray:
    """Read numbers, with NaN for what is missing; times become seconds."""
    numbers = checks.as_numbers(repr(name), _normalize_text(times.convert_to_seconds(column)))
    if finite:
        checks.check_finite(numbers[:, None], [name], may_miss=True)
    return numbers


def has_large_integers(column: pd.Series | pd.Index) -> bool:
    """Whether it holds integers that a float cannot represent exactly."""
    if types.infer_dtype(column) != "integer" or len(values := column.dropna()) == 0:
        return False
    return max(int(values.max()), -int(values.min())) > MAX_EXACT_INTEGER


def get_median(column: pd.Series) -> Any:
    """Return the lower median, which is one of the values."""
    present = column.dropna().sort_values()
    return present.iloc[(len(present) - 1) // 2]


def as_categories(
    name: str, column: pd.Series, levels: pd.Index | None = None, may_miss: bool = False
) -> pd.Categorical:
    column = _normalize_text(column)
    if not may_miss and column.isna().any():
        raise ValueError(f"{name!r} is missing at row {column.isna().idxmax()}")
    if levels is None:
        coded = pd.Categorical(column).remove_unused_categories()
        text.check_look_alikes(name, coded.categories)
        return coded
    if has_large_integers(levels) and types.is_float_dtype(column) and column.notna().any():
        raise ValueError(f"{name!r} has levels above 2**53, so it must be integers, not floats")
    # As Python objects, 1 matches 1.0 and True, and large integers keep their digits.
    codes, values = pd.factorize(column)
    level_indices = {level: index for index, level in enumerate(levels.tolist())}
    indices = np.array([*(level_indices.get(value, -1) for value in values.tolist()), -1])[codes]
    if (is_unseen := (indices < 0) & (codes >= 0)).any():
        row = is_unseen.argmax()
        raise UnseenLevelError(
            f"{name!r} is {column.tolist()[row]!r} at row {row}, a level that the fit has not seen"
        )
    return pd.Categorical.from_codes(indices, levels)


def is_text(column: pd.Series) -> bool:
    return types.infer_dtype(column) in ("string", "bytes", "mixed", "mixed-integer")


def is_numeric_text(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column.dropna(), errors="coerce").notna().all())


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)
