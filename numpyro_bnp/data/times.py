"""Dates and durations, which the models see as seconds."""

import re

import numpy as np
import pandas as pd
from pandas.api import types

# A time type is DURATION, DATE, or DATE and the name of a time zone, as in "date Europe/Paris".
DATE, DURATION = "date", "duration"
# pandas would open any path that follows "dateutil/".
_ZONE_NAME = re.compile(r"(?!dateutil)[A-Za-z][\w+-]*(/[\w+-]+)*|UTC[+-]\d\d:\d\d", re.ASCII)


def is_zone_name(name: str) -> bool:
    return bool(_ZONE_NAME.fullmatch(name))


def _convert_objects(column: pd.Series) -> pd.Series:
    """Give periods, and Python's date and timedelta objects, one of pandas' two time dtypes."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    match types.infer_dtype(column) if column.dtype == object else None:
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(column)
        case "timedelta" | "timedelta64":
            return pd.to_timedelta(column)
        case "period":
            return pd.Series(pd.PeriodIndex(column).to_timestamp(), column.index)
    return column


def get_time_type(column: pd.Series) -> str | None:
    column = _convert_objects(column)
    if types.is_datetime64_any_dtype(column):
        return DATE if column.dt.tz is None else f"{DATE} {column.dt.tz}"
    return DURATION if types.is_timedelta64_dtype(column) else None


def describe_type(time_type: str | None) -> str:
    """Name the kind of value; two kinds can be compared only if their names are equal."""
    names = {None: "numbers", DURATION: "durations", DATE: "dates with no time zone"}
    return names.get(time_type, "dates with a time zone")


def convert_to_seconds(column: pd.Series) -> pd.Series:
    """Count dates from 1970, and return a column that holds no times as it is."""
    column = _convert_objects(column)
    if types.is_datetime64_any_dtype(column):
        column = column - pd.Timestamp(0, unit="s", tz=column.dt.tz)
    return column.dt.total_seconds() if types.is_timedelta64_dtype(column) else column


def convert_from_seconds(seconds: pd.Series, time_type: str, in_utc: bool = False) -> pd.Series:
    kind, _, zone = time_type.partition(" ")
    dtype = "timedelta64[us]" if kind == DURATION else "datetime64[us]"
    column = pd.Series(np.round(seconds.to_numpy() * 1e6).astype(dtype), seconds.index)
    if not zone:
        return column
    if not (in_utc or is_zone_name(zone)):
        raise ValueError(
            f"the time zone {zone!r} has no IANA name; convert it, as with .dt.tz_convert('UTC')"
        )
    return column.dt.tz_localize("UTC").dt.tz_convert("UTC" if in_utc else zone)
