"""From the user's table or array of covariates to a matrix, the same way for new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from numpyro_bnp.data import checks, formulas, tables
from numpyro_bnp.data.factors import FactorState
from numpyro_bnp.data.formulas import INTERCEPT, Term
from numpyro_bnp.data.model_matrix import MatrixEncoder
from numpyro_bnp.data.sources import read_new_column, read_sources


class Design(Protocol):
    """How the covariates were encoded."""

    @property
    def names(self) -> list[str]: ...

    @property
    def variables(self) -> list[str]:
        """The variable, or the formula's term, behind each column."""

    def encode(self, values: Any) -> np.ndarray:
        """Return a matrix with NaN where a value is missing."""


class ArrayDesign(NamedTuple):
    names: list[str]

    @property
    def variables(self) -> list[str]:
        return self.names

    def encode(self, values: Any) -> np.ndarray:
        if not self.names:
            return np.empty((len(values), 0))
        x = checks.as_covariates(values)
        if np.ndim(values) == 1 and len(x) == len(self.names) > 1:
            x = x.T
        if x.shape[1] != len(self.names):
            raise ValueError(f"x has {x.shape[1]} columns, but the fit has {len(self.names)}")
        checks.check_finite(x, self.names, may_miss=True)
        return x


@dataclass(frozen=True, eq=False)
class TableDesign:
    """Plain data, so that it can be saved. The transforms' state is recomputed from `sources`.

    The matrix has the columns of `terms`, and then any other columns of `weight_terms`.
    """

    terms: tuple[Term, ...]
    weight_terms: tuple[Term, ...]
    sources: pd.DataFrame  # the table's columns that the terms read, as floats or categories
    time_types: dict[str, str]  # of the columns whose floats are seconds
    is_legacy: bool = False  # whether it comes from a file of format version 1 or 2
    # What the factors learned, if `sources` no longer has the rows to learn it from.
    factor_states: dict[str, FactorState] = field(default_factory=dict)

    @classmethod
    def from_frame(
        cls,
        terms: Sequence[Term],
        weight_terms: Sequence[Term],
        frame: pd.DataFrame,
        is_fitted: np.ndarray,
    ) -> Self:
        # So that a:b and b:a give the same columns.
        spellings = {frozenset(term): term for term in terms}
        weight_terms = [spellings.get(frozenset(term), term) for term in weight_terms]
        usages = formulas.get_usages([*terms, *weight_terms], list(frame))
        design = cls(tuple(terms), tuple(weight_terms), *read_sources(frame, usages, is_fitted))
        if variables := design.variables:
            widest = pd.Series(variables).value_counts()
            checks.check_num_covariates(len(variables), len(frame), widest.index[0], widest.iloc[0])
        return design

    def without_rows(self) -> Self:
        """Return an equal design whose `sources` is a single row of medians."""
        states = {k: v for encoder in self._encoders for k, v in encoder.get_states().items()}
        medians = {name: [tables.get_median(self.sources[name])] for name in self.sources}
        sources = pd.DataFrame(medians, [0]).astype(self.sources.dtypes)
        design = replace(self, sources=sources, factor_states=states)
        # A term of several columns can be undefined at their medians, which this reports.
        actual, expected = (each.encode_sources(self.sources) for each in (design, self))
        if not np.array_equal(actual, expected, equal_nan=True):
            raise ValueError("the formula cannot be saved without the rows; use include_data=True")
        return design

    @cached_property
    def _encoders(self) -> list[MatrixEncoder]:
        table = self.sources
        if self.is_legacy and table.shape[1]:  # its transforms learned from the imputed medians
            medians = {name: tables.get_median(table[name]) for name in table}
            table = table.dropna(how="all").fillna(medians).reset_index(drop=True)
        term_lists = [self.terms, self.weight_terms] if self.weight_terms else [self.terms]
        return [
            MatrixEncoder(
                [INTERCEPT, *terms], table, self.time_types, self.is_legacy, self.factor_states
            )
            for terms in term_lists
        ]

    @cached_property
    def _validated_encoders(self) -> list[MatrixEncoder]:
        for encoder in self._encoders:
            encoder.validate_row_independence()
        return self._encoders

    @cached_property
    def _columns(self) -> list[tuple[int, int]]:
        """For each column, the index of its encoder and its index in that encoder's matrix."""
        first, *others = self._encoders
        columns = [(0, index) for index in range(len(first.names))]
        for other in others:
            columns += [(1, i) for i, name in enumerate(other.names) if name not in first.names]
        return columns

    @cached_property
    def names(self) -> list[str]:
        return [self._encoders[encoder].names[index] for encoder, index in self._columns]

    @property
    def variables(self) -> list[str]:
        terms = (self._encoders[encoder].column_terms[index] for encoder, index in self._columns)
        return [formulas.format_term(term) for term in terms]

    @property
    def regression_columns(self) -> tuple[int, ...]:
        return tuple(range(len(self._encoders[0].names)))

    @property
    def weight_columns(self) -> tuple[int, ...]:
        names = self._encoders[-1].names if self.weight_terms else []
        return tuple(index for index, name in enumerate(self.names) if name in names)

    def get_sources(self, column: int) -> list[str]:
        encoder, index = self._encoders[self._columns[column][0]], self._columns[column][1]
        return encoder.get_sources(encoder.column_terms[index])

    def encode(self, values: Any) -> np.ndarray:
        frame = tables.as_frame(values if tables.is_table(values) else self._as_table(values))
        columns = {
            name: read_new_column(
                name,
                tables.get_column(frame, name),
                self.sources[name],
                self.time_types.get(name),
                self.is_legacy,
            )
            for name in self.sources
        }
        return self.encode_sources(pd.DataFrame(columns, index=frame.index))

    def encode_sources(self, table: pd.DataFrame) -> np.ndarray:
        """Encode a table whose columns have the dtypes of `sources`."""
        matrix, *others = (encoder.encode(table) for encoder in self._validated_encoders)
        extra = [others[0][:, index] for encoder, index in self._columns if encoder]
        return np.column_stack([matrix, *extra])

    def _as_table(self, values: Any) -> pd.DataFrame:
        """Read an array as the source columns, in the order in which the fit names them."""
        columns = list(self.sources)
        if isinstance(values, pd.Series) and set(columns) <= set(map(str, values.index)):
            return values.to_frame().T.infer_objects()
        if len(columns) == 1 and np.ndim(values) <= 1:
            return pd.DataFrame({columns[0]: tables.as_series("x", values)})
        if self.time_types or any(tables.is_categorical(self.sources[name]) for name in columns):
            raise TypeError(f"new rows must be a table with the columns {columns}")
        return pd.DataFrame(ArrayDesign(columns).encode(values), columns=columns)


def read_new_rows(design: Design, values: Any) -> np.ndarray:
    x = design.encode(values)
    if len(x) == 0:
        raise ValueError("x has no rows")
    return x


def describe_missing(design: Design, x: np.ndarray, rows: np.ndarray | None = None) -> str:
    """Name each variable with missing values, their number, and the first such of the `rows`."""
    rows, missing = np.arange(len(x)) if rows is None else rows, np.isnan(x).T
    parts = {
        name: f"{name!r} ({blank.sum():,} missing, first at row {rows[blank.argmax()]})"
        for name, blank in zip(design.variables, missing, strict=True)
        if blank.any()
    }
    return ", ".join(parts.values())
