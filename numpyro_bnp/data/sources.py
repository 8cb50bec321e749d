"""The source columns of a formula, as floats or categories, for fitted rows and for new ones."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from numpyro_bnp.data import checks, tables, text, times
from numpyro_bnp.data.expressions import Usage


def read_sources(
    frame: pd.DataFrame, usages: Mapping[str, Collection[Usage]], is_fitted: np.ndarray
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the columns in `usages`, and the time type of those that hold times.

    Rows that are not fitted are blanked, so that they add no levels but keep their indices.
    """
    columns, time_types = {}, {}
    for name, usage in usages.items():
        column = tables.get_column(frame, name)
        if tables.is_text(column) and "level" not in usage:
            text.check_text(name, column[is_fitted])
        is_identifier = {"level", "integer"} & set(usage) and tables.has_large_integers(column)
        if is_identifier or tables.is_text(column) or tables.is_categorical(column):
            column = column.astype(object) if is_identifier else column
            columns[name] = tables.as_categories(name, column.where(is_fitted), may_miss=True)
            continue
        columns[name] = np.where(is_fitted, tables.as_floats(name, column), np.nan)
        if time_type := times.get_time_type(column):
            time_types[name] = time_type
        if "level" in usage:
            is_rounded = np.abs(columns[name]) > tables.MAX_EXACT_INTEGER
            rule = "floats above 2**53 have lost digits, so read the codes as integers or as text"
            checks.raise_if_invalid_rows(name, columns[name], is_rounded, rule)
    return pd.DataFrame(columns, index=frame.index), time_types


def read_new_column(
    name: str, column: pd.Series, fitted: pd.Series, time_type: str | None, is_legacy: bool
) -> np.ndarray | pd.Categorical:
    """Convert `column` as the `fitted` one was converted.

    A legacy fit did not record durations, time zones or, in format version 1, dates.
    """
    if tables.is_categorical(fitted):
        coded = tables.as_categories(name, column, fitted.cat.categories, may_miss=True)
        return coded.set_ordered(fitted.cat.ordered)
    if time_type not in (None, times.DURATION) and tables.is_text(column):
        dates = pd.to_datetime(column, format="ISO8601", errors="coerce")
        rule = "a date that is text must be in ISO format, such as '2020-03-01'"
        checks.raise_if_invalid_rows(
            name, column.tolist(), (dates.isna() & column.notna()).to_numpy(), rule
        )
        column = dates
    expected, actual = map(times.describe_type, (time_type, times.get_time_type(column)))
    is_unknown = is_legacy and (time_type is None or actual.startswith("dates"))
    if actual != expected and not is_unknown and column.notna().any():
        raise ValueError(f"{name!r} has {actual} in the new rows, but the fit had {expected}")
    return tables.as_floats(name, column)


def convert_for_usage(
    name: str, column: pd.Series, usage: Usage, time_type: str | None
) -> pd.Series:
    """Give a complete source column the dtype that an expression expects."""
    if usage == "time" and time_type:
        return times.convert_from_seconds(column, time_type)
    if usage in ("boolean", "integer") and tables.is_categorical(column):
        column = column.astype(column.cat.categories.dtype)
    if usage != "boolean":
        return column
    if (is_invalid := ~column.isin([0, 1])).any():
        raise ValueError(
            f"{name!r} is {column[is_invalid].tolist()[0]!r} at row {is_invalid.idxmax()}, but &, "
            "|, ^ and ~ need booleans, or 0 and 1; put each comparison in parentheses"
        )
    return column.astype(bool)
