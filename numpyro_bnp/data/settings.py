"""The fitted rows' covariates as the user knows them, and rows made by changing some."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from numpyro_bnp.data import tables, times
from numpyro_bnp.data.design import TableDesign
from numpyro_bnp.data.training import TrainingSet


class Covariates:
    """A table's own columns, so that all the terms made from one move together."""

    def __init__(self, training: TrainingSet) -> None:
        self._design = design = training.design
        self.table = pd.DataFrame(training.x, columns=design.names)
        if isinstance(design, TableDesign):
            self.table = design.sources.iloc[training.rows].reset_index(drop=True)
            for name, time_type in design.time_types.items():
                self.table[name] = times.convert_from_seconds(self.table[name], time_type, True)

    def name(self, covariate: str | int | None) -> str:
        """Find a covariate by name or position; by default the first numeric one."""
        names = list(self.table)
        if not names:
            raise ValueError("the fit has no covariates")
        if covariate is None:
            many_valued = (name for name in names if not self.is_category(name))
            return next(many_valued, names[0])
        if isinstance(covariate, int | np.integer) and 0 <= covariate < len(names):
            return names[covariate]
        if tables.get_column_name(covariate) not in names:
            raise ValueError(f"there is no covariate {covariate!r}; the fit has {names}")
        return tables.get_column_name(covariate)

    def is_category(self, name: str) -> bool:
        column = self.table[name]
        if tables.is_categorical(column) or column.nunique() <= 2:
            return True
        try:
            self.encode(
                self.apply_changes(
                    self.build_reference_row(),
                    {name: column.dropna().drop_duplicates().nsmallest(2).mean()},
                )
            )
        except ValueError:
            return True  # the formula takes the numbers for codes
        return False

    def build_grid(self, name: str, count: int, keeps_integers: bool = False) -> Any:
        """Return a category's levels, or `count` evenly spaced values over the range.

        With `keeps_integers`, a column of whole numbers gets up to `count` whole numbers.
        """
        column = self.table[name].dropna()
        if self.is_category(name):
            return np.asarray(column.drop_duplicates().sort_values())
        if column.dtype.kind in "mM":
            make_range = pd.date_range if column.dtype.kind == "M" else pd.timedelta_range
            return make_range(column.min(), column.max(), periods=count)
        values = np.linspace(column.min(), column.max(), count)
        return np.unique(values.round()) if keeps_integers and (column % 1 == 0).all() else values

    def build_reference_row(self) -> pd.DataFrame:
        """Return one row of medians, and of the commonest levels."""
        row = {
            name: column.mode()[0] if tables.is_categorical(column) else tables.get_median(column)
            for name, column in self.table.items()
        }
        return pd.DataFrame(row, index=[0]).astype(self.table.dtypes)

    def apply_changes(self, rows: pd.DataFrame, setting: Mapping[Any, Any] | None) -> pd.DataFrame:
        """Give some covariates one value each in all the rows."""
        if not isinstance(setting, Mapping | pd.Series | None):
            raise TypeError(f"a setting must be a dict of covariates' values, not {setting!r}")
        rows = rows.copy()
        for key, value in ({} if setting is None else setting).items():
            if np.size(value) != 1:
                raise ValueError(f"give one value of {key!r}, not {np.size(value)}")
            rows[self.name(key)] = np.ravel(value)[0] if np.ndim(value) else value
        return rows

    def build_cross_product(self, name: str, values: Any, rows: pd.DataFrame) -> pd.DataFrame:
        """Repeat all the rows at each value of one covariate."""
        repeated = rows.iloc[np.tile(np.arange(len(rows)), len(values))].reset_index(drop=True)
        repeated[name] = pd.Series(values).repeat(len(rows)).array
        return repeated

    def encode(self, rows: pd.DataFrame) -> np.ndarray:
        return self._design.encode(rows if isinstance(self._design, TableDesign) else rows.values)
