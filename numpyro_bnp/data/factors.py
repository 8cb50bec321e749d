"""One factor of a formula, with the state that its transforms learn from the fitted rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.utils.stateful_transforms import stateful_eval

from numpyro_bnp.data import sources, times
from numpyro_bnp.data.expressions import Expression, build_namespace, find_stateful_calls
from numpyro_bnp.data.formulas import Factor

_NUM_TEST_ROWS = 256
_MAX_EXTREME_COLUMNS = 8
_TOLERANCE = 1e-9  # as a fraction of a column's range


class FactorState(NamedTuple):
    """What a factor has learned from the fitted rows."""

    transforms: list[dict]  # formulaic's state for each call of a stateful transform
    levels: list | None  # if the factor is a category


class FittedFactor:
    """Transforms such as `center` and `bs` learn from the rows at which all `columns` are known.

    Given the `transform_states` of an earlier instance, they learn nothing.

    Attributes:
        columns: the source columns that it reads.
        fitted_values: its value at the rows of `table`.
    """

    def __init__(
        self,
        factor: Factor,
        table: pd.DataFrame,
        time_types: Mapping[str, str],
        is_legacy: bool,
        transform_states: list[dict] | None = None,
    ) -> None:
        self._text, self._time_types, self._state = factor[0], time_types, dict[str, Any]()
        self._namespace, self._expression = build_namespace(is_legacy), None
        self.columns = [self._text]
        if factor[1] == "python":
            self._expression = Expression(self._text, list(table))
            self._source = self._expression.source
            self.columns = list({name: None for name, _ in self._expression.references.values()})
            if transform_states is not None:
                calls = find_stateful_calls(self._source, self._namespace)
                self._state = dict(zip(calls, transform_states, strict=True))
        self._observed = table[self.columns].dropna()
        if len(self._observed) == 0:
            raise ValueError(f"{self._text!r} is missing at every row that has a response")
        self.fitted_values = self._observed_values = self._evaluate_complete(self._observed)
        if len(self._observed) < len(table):
            self.fitted_values = self.evaluate(table)

    def get_transform_states(self) -> list[dict]:
        calls = find_stateful_calls(self._source, self._namespace) if self._expression else []
        if set(calls) != set(self._state):
            raise ValueError(
                f"the state of the term {self._text!r} cannot be saved without the rows"
            )
        return [self._state[call] for call in calls]

    def evaluate(self, table: pd.DataFrame) -> Any:
        """Return a value for each row. An incomplete row gets that of the first fitted row."""
        table = table[self.columns]
        if not (is_complete := table.notna().all(axis=1)).all():
            first = self._observed.iloc[:1]
            table = pd.DataFrame(
                {name: table[name].where(is_complete, first[name].iloc[0]) for name in table}
            )
        return self._evaluate_complete(table)

    def _evaluate_complete(self, table: pd.DataFrame) -> Any:
        if self._expression is None:
            return table[self._text]
        aliases = {
            alias: sources.convert_for_usage(name, table[name], usage, self._time_types.get(name))
            for alias, (name, usage) in self._expression.references.items()
        }
        try:
            with np.errstate(all="ignore"):
                values = stateful_eval(
                    self._source, self._namespace | aliases, {}, self._state, None
                )
        except NameError as error:
            raise ValueError(
                f"the term {self._text!r} reads {error.name!r}, "
                "but the table has no such column, and formulas have no such function"
            ) from None
        except Exception as error:  # the user's code can raise anything
            raise ValueError(
                f"the term {self._text!r} cannot be evaluated: {type(error).__name__}: {error}"
            ) from error
        if _convert_to_matrix(values).shape[:1] != (len(table),):
            raise ValueError(self._describe_dependence("does not give one value for each row"))
        return _convert_dtype(values)

    def validate_row_independence(self) -> None:
        """Raise ValueError if its value at a row changes with the rows beside it.

        Statistics of a column show at its extremes, and ranks and lags in a change of order.
        """
        if self._expression is None:
            return
        expected = _convert_to_matrix(self._observed_values)
        shuffled = np.random.default_rng(0).permutation(len(expected))[:_NUM_TEST_ROWS]
        columns = [*expected.T, *self._observed.select_dtypes("number").to_numpy().T]
        codes = [c if c.dtype.kind in "biuf" else pd.factorize(c)[0] for c in columns]
        extremes = {f(c) for c in codes[-_MAX_EXTREME_COLUMNS:] for f in (np.argmin, np.argmax)}
        subsets = [shuffled, np.sort(shuffled)[::-2], *([i] for i in {*extremes, *shuffled[:4]})]
        for indices in subsets:
            try:
                table = self._observed.iloc[indices].reset_index(drop=True)
                actual = _convert_to_matrix(self._evaluate_complete(table))
            except ValueError:
                actual = np.empty(0)
            if not _are_equal(actual, expected, indices):
                raise ValueError(
                    self._describe_dependence("depends on the other rows of the table")
                )

    def _describe_dependence(self, problem: str) -> str:
        return (
            f"the term {self._text!r} {problem}, so a prediction would change with the rows beside "
            "it. Use center(...) or scale(...), which keep the fitted rows' statistics, or compute "
            "the column before the fit"
        )


def _unwrap(values: Any) -> Any:
    return _unwrap(values.__wrapped__) if isinstance(values, FactorValues) else values


def _convert_to_matrix(values: Any) -> np.ndarray:
    """Return an array (rows, columns), or one with no axes if `values` is not a table."""
    values = _unwrap(values)
    if isinstance(values, dict):
        values = pd.DataFrame({k: v for k, v in values.items() if not str(k).startswith("__")})
    if not isinstance(values, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical | list):
        return np.empty(())
    array = np.asarray(values)
    return array[:, None] if array.ndim == 1 else array


def _convert_dtype(values: Any) -> Any:
    """Turn a single column into floats, or into text that formulaic encodes as categories."""
    if isinstance(values, FactorValues) or np.ndim(values) != 1:
        return values
    column = times.convert_to_seconds(pd.Series(values).infer_objects())
    return column.astype(float) if column.dtype.kind in "biu" else column


def _are_equal(actual: np.ndarray, whole: np.ndarray, indices: Any) -> bool:
    expected = whole[indices]
    if actual.shape != expected.shape:
        return False
    if not (actual.dtype.kind == whole.dtype.kind == "f"):
        return bool(((actual == expected) | (pd.isna(actual) & pd.isna(expected))).all())
    finite = np.where(np.isfinite(whole), whole, 0)
    tolerance = _TOLERANCE * np.ptp(finite, axis=0)
    return np.allclose(actual, expected, rtol=1e-14, atol=tolerance, equal_nan=True)


def count_levels(values: Any) -> int:
    """Return the number of categories of a factor's values, or 1 if they are numbers."""
    kind = values.__formulaic_metadata__.kind.value if isinstance(values, FactorValues) else None
    column = _unwrap(values)
    is_category = isinstance(column, pd.Series) and column.dtype.kind == "O"
    return len(pd.unique(np.ravel(column))) if is_category or kind == "categorical" else 1
