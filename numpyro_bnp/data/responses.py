"""The user's response, as numbers or as the codes of classes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api import types

from numpyro_bnp.data import checks, formulas, tables, text
from numpyro_bnp.data.formulas import Term
from numpyro_bnp.data.model_matrix import MatrixEncoder
from numpyro_bnp.data.sources import read_sources

MAX_CLASSES = 30
_FOR_SEVERAL = "for several, give family=bnp.MultivariateGaussian()"

# What the family takes; None leaves it to the response's type.
ResponseKind = Literal["number", "numbers", "class"] | None
_TOTALS = "total", "totals", "sum", "grand total"


class Classes(NamedTuple):
    labels: pd.Index
    ordered: bool  # whether the order of the labels is the user's, or that of numbers

    @classmethod
    def from_labels(cls, name: str, labels: pd.Index, is_ordered: bool) -> Self:
        if len(labels) > MAX_CLASSES:
            raise ValueError(
                f"{name!r} has {len(labels):,} classes, above the limit of {MAX_CLASSES}; "
                "merge the rare ones, or convert it to numbers"
            )
        return cls(labels, is_ordered)

    @property
    def has_order(self) -> bool:
        return self.ordered or len(self.labels) <= 2

    def codes(self, name: str, values: Any) -> np.ndarray:
        """Return the indices of labels, as floats."""
        values, labels = values if np.ndim(values) else [values], self.labels
        column = tables.as_series(name, values)
        if tables.is_text(column) or column.isna().any():
            if types.is_numeric_dtype(labels):
                column = pd.Series(tables.as_floats(name, column))
            # An estimator's labels may be blank, or differ only in the spaces around them.
            elif (indices := labels.get_indexer(np.ravel(np.array(values, object)))).min() >= 0:
                return indices.astype(float)
        return tables.as_categories(name, column, labels).codes.astype(float)


class Response(NamedTuple):
    y: np.ndarray  # NaN where it is missing
    name: str
    classes: Classes | None = None
    columns: tuple[str, ...] = ()  # if y is a matrix


def _as_classes(name: str, column: pd.Series) -> Response:
    has_order = column.cat.ordered if tables.is_categorical(column) else not tables.is_text(column)
    coded = tables.as_categories(name, column, may_miss=True)
    codes = np.where(coded.codes < 0, np.nan, coded.codes)
    return Response(codes, name, Classes.from_labels(name, coded.categories, bool(has_order)))


def _check_last_label(name: str, column: pd.Series) -> None:
    """One stray label would change the default family."""
    labels = column.dropna().astype(str)
    row, label = labels.index[-1], labels.iloc[-1]
    if text.to_plain_text(label) in _TOTALS and (labels == label).sum() == 1:
        raise ValueError(f"{name!r} is {label!r} at row {row}, as in a row of totals{text.REMEDY}")


def from_column(name: str, values: Any, response_kind: ResponseKind) -> Response:
    column = tables.as_series(name, values)
    is_text = tables.is_text(column) and not tables.is_numeric_text(column)
    if is_text:
        text.check_text(name, column)
        _check_last_label(name, column)
    has_labels = is_text or tables.is_categorical(column) or types.infer_dtype(column) == "boolean"
    if has_labels and response_kind != "number":
        return _as_classes(name, column)
    y = tables.as_floats(name, column)
    is_binary = response_kind is None and np.array_equal(np.unique(y[~np.isnan(y)]), [0, 1])
    if response_kind == "class" or is_binary:
        return _as_classes(name, column if types.is_integer_dtype(column) else pd.Series(y))
    return Response(y, name)


def _read_multiple_responses(y: np.ndarray, names: Sequence[Any]) -> Response:
    if y.shape[1] < 2:
        raise ValueError("MultivariateGaussian needs two responses or more, as in 'y1 + y2 ~ x'")
    columns = tuple(map(str, names))
    checks.check_finite(y, columns, may_miss=True)
    return Response(y, " + ".join(columns), None, columns)


def from_values(values: Any, response_kind: ResponseKind) -> Response:
    if isinstance(values, Response):  # an estimator has encoded the classes already
        if response_kind in (None, "class"):
            return values
        values = values.classes and values.classes.labels[values.y.astype(int)]
    if response_kind != "numbers":
        if tables.is_table(values) and tables.as_frame(values).shape[1] == 1:
            values = tables.as_frame(values).iloc[:, 0]
        if len(np.shape(values)) == 2 and np.shape(values)[1] > 1:
            raise ValueError(f"y must have shape (rows,), not {np.shape(values)}; {_FOR_SEVERAL}")
        return from_column(str(getattr(values, "name", None) or "y"), values, response_kind)
    if tables.is_table(values):
        frame = tables.as_frame(values)
        columns = [tables.as_floats(name, tables.get_column(frame, name)) for name in frame]
        return _read_multiple_responses(np.column_stack(columns), list(frame))
    y = checks.as_covariates(values, "y")
    return _read_multiple_responses(y, [f"y[{index}]" for index in range(y.shape[1])])


def from_terms(terms: Sequence[Term], frame: pd.DataFrame, response_kind: ResponseKind) -> Response:
    name, usages = formulas.format_term(terms[0]), formulas.get_usages(terms, list(frame))
    if response_kind != "numbers":
        if len(terms) > 1:
            raise ValueError(f"the formula must have one response; {_FOR_SEVERAL}")
        for source in usages:
            if name in (source, f"C({source})", f"C(`{source}`)"):
                column = tables.get_column(frame, source)
                values = column if name == source else column.astype("category")
                return from_column(source, values, response_kind)
    frame = pd.DataFrame({source: tables.get_column(frame, source) for source in usages})
    for source, column in frame.items():
        if tables.is_text(column) and tables.is_numeric_text(column):
            frame[source] = pd.to_numeric(column)
    table, time_types = read_sources(frame, usages, np.ones(len(frame), bool))
    encoder = MatrixEncoder(terms, table, time_types)
    if encoder.names != [formulas.format_term(term) for term in terms] and any(
        tables.is_categorical(table[source]) for source in table
    ):
        raise ValueError(f"the response must be numbers, but {name!r} gives {encoder.names[:8]}")
    y = encoder.encode(table)
    return (
        _read_multiple_responses(y, encoder.names)
        if response_kind == "numbers"
        else from_column(name, y, response_kind)
    )
