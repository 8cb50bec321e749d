"""From the arguments of `fit` to checked arrays."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd

from numpyro_bnp.data import checks, extras, formulas, responses, tables
from numpyro_bnp.data.design import ArrayDesign, Design, TableDesign
from numpyro_bnp.data.formulas import Term
from numpyro_bnp.data.groups import Groups
from numpyro_bnp.data.layout import Indices, Layout
from numpyro_bnp.data.responses import Classes, Response, ResponseKind

# A formula with no response, or the names or positions of covariates.
Weights = str | Sequence[str | int] | None


class TrainingSet(NamedTuple):
    """The rows that have a response."""

    x: np.ndarray  # NaN where a value is missing
    y: np.ndarray  # codes for classes, and a typical value for a censored row
    design: Design
    response_name: str
    layout: Layout
    rows: np.ndarray  # their positions in the user's data
    num_given: int
    response_columns: tuple[str, ...] = ()  # if y is a matrix
    classes: Classes | None = None
    groups: Groups | None = None
    exposure: np.ndarray | None = None
    exposure_column: str | None = None
    bounds: np.ndarray | None = None  # of each y, if some are censored

    @property
    def has_rows(self) -> bool:
        return True

    def raise_if_invalid_responses(self, bad: np.ndarray, rule: str) -> None:
        checks.raise_if_invalid_rows(
            self.response_name, self.observed.tolist(), bad, rule, self.rows
        )

    @property
    def observed(self) -> np.ndarray:
        """The responses in the user's terms."""
        return (
            self.y if self.classes is None else self.classes.labels.to_numpy()[self.y.astype(int)]
        )

    def find_response_index(self, name: str | None) -> int | None:
        """Return the index of one of several responses, or None if there is only one."""
        names = self.response_columns
        if name not in (names or (None, self.response_name)):
            raise ValueError(
                f"response must be one of {[*names] or [self.response_name]}, not {name!r}"
            )
        return names.index(name) if names else None  # type: ignore[arg-type]

    def subset(self, retained: np.ndarray) -> "TrainingSet":
        """Keep some rows, with the same design and classes."""
        by_row = {name: getattr(self, name) for name in ("x", "y", "rows", "exposure", "bounds")}
        parts = {name: values[retained] for name, values in by_row.items() if values is not None}
        return self._replace(**parts, groups=self.groups and self.groups.subset(retained))


def raise_for_omitted_rows(*_: Any) -> NoReturn:
    raise ValueError(
        "this needs the fitted rows, but the fit was saved with include_data=False. It has "
        "predict(x) at complete rows, summary(), diagnostics() and num_clusters()"
    )


class TrainingSetWithoutRows(TrainingSet):
    """The description of the columns alone. Any use of the rows raises ValueError."""

    x = y = rows = property(raise_for_omitted_rows)  # type: ignore[assignment]

    @property
    def has_rows(self) -> bool:
        return False

    @classmethod
    def from_training_set(cls, training: TrainingSet) -> Self:
        """The fields that had a value for each row are empty, unless they were None."""
        if isinstance(design := training.design, TableDesign):
            design = design.without_rows()
        empty = training.subset(np.zeros(0, int))._replace(design=design, bounds=None)
        groups = training.groups and training.groups._replace(codes=np.zeros(0, int))
        return cls(*empty._replace(groups=groups))


class _Covariates(NamedTuple):
    x: np.ndarray
    design: Design
    regressors: Indices
    weight_covariates: Indices


def find_column_indices(name: str, response_kind: Sequence[str | int], design: Design) -> Indices:
    """Find covariates by name or by position."""
    indices: list[int] = []
    for each in response_kind:
        if isinstance(each, numbers.Integral) and 0 <= each < len(design.names):
            indices.append(int(each))
            continue
        pairs = enumerate(zip(design.names, design.variables, strict=True))
        found = [index for index, names in pairs if each in names]
        if not found:
            known = list(dict.fromkeys(design.variables))
            raise ValueError(f"{name} has {each!r}, but the covariates are {known}")
        indices += found
    return tuple(sorted(set(indices)))


def _from_table(
    frame: pd.DataFrame, terms: Sequence[Term], weights: Weights, retained: np.ndarray
) -> _Covariates:
    weight_terms: Sequence[Term] = ()
    if isinstance(weights, str):
        weight_terms = formulas.parse_one_side(weights, formulas.get_columns(terms, list(frame)))
    design = TableDesign.from_frame(terms, weight_terms, frame, retained)
    weight_covariates = design.regression_columns if weights is None else design.weight_columns
    if not isinstance(weights, str | None):
        weight_covariates = find_column_indices("weights", weights, design)
    x = design.encode_sources(design.sources)
    return _Covariates(x, design, design.regression_columns, weight_covariates)


def _from_matrix(matrix: np.ndarray, weights: Weights, retained: np.ndarray) -> _Covariates:
    checks.check_num_covariates(matrix.shape[1], len(matrix))
    design = ArrayDesign(checks.build_default_names(matrix.shape[1]))
    if isinstance(weights, str):
        raise ValueError("a formula for the weights needs a table; for an array, list positions")
    every = tuple(range(matrix.shape[1]))
    weight_covariates = (
        every if weights is None else find_column_indices("weights", weights, design)
    )
    return _Covariates(design.encode(matrix), design, every, weight_covariates)


def _from_formula(
    text: str, data: Any, reserved_columns: list[str], response_kind: ResponseKind, weights: Weights
) -> tuple[Response, Callable[[np.ndarray], _Covariates]]:
    """Return the response, and how to read the covariates once it is known which rows count."""
    if not tables.is_table(data):
        raise TypeError(f"a formula needs a data frame, not {type(data).__name__}")
    frame = tables.without_blank_end(tables.as_frame(data))
    left, right = formulas.parse_two_sides(
        text, [name for name in frame if name not in reserved_columns]
    )
    response = responses.from_terms(left, frame, response_kind)
    weight_terms = formulas.parse_one_side(weights, []) if isinstance(weights, str) else ()
    covariates = set(formulas.get_columns([*right, *weight_terms], list(frame)))
    for term in left:
        if set(formulas.get_columns([term], list(frame))) <= covariates:
            name = formulas.format_term(term)
            raise ValueError(f"the response {name!r} is also among the covariates of {text!r}")
    return response, partial(_from_table, frame, right, weights)


def _from_arrays(
    x: Any, y: Any, reserved_columns: list[str], response_kind: ResponseKind, weights: Weights
) -> tuple[Response, Callable[[np.ndarray], _Covariates]]:
    response = responses.from_values(y, response_kind)
    if isinstance(x, pd.Series | pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame):
        tables.check_aligned(x.index, y.index, response.name)
    if getattr(x, "name", None) and hasattr(x, "to_frame"):
        x = x.to_frame()
    if tables.is_table(x):
        frame = tables.as_frame(x)
        checks.check_lengths(frame, response.y, response.name)
        terms = [formulas.make_lookup(name) for name in frame if name not in reserved_columns]
        return response, partial(_from_table, frame, terms, weights)
    matrix = np.empty((len(response.y), 0)) if x is None else checks.as_covariates(x)
    checks.check_lengths(matrix, response.y, response.name)
    return response, partial(_from_matrix, matrix, weights)


def read_training_set(
    x: Any,
    y: Any,
    groups: Any = None,
    *,
    exposure: Any = None,
    censoring: Any = None,
    response_kind: ResponseKind = "number",
    weights: Weights = None,
) -> TrainingSet:
    """Read a formula and a table, or covariates and responses, and check them."""
    x, y = tables.collect_lazy_table(x), tables.collect_lazy_table(y)
    reserved_columns = extras.get_column_names(groups, exposure, censoring)
    if response_kind is None and not (exposure is None and censoring is None):
        response_kind = "number"
    reader = _from_formula if isinstance(x, str) else _from_arrays
    (values, name, classes, columns), read_covariates = reader(
        x, y, reserved_columns, response_kind, weights
    )
    table = y if isinstance(x, str) or (x is None and not reserved_columns) else x
    total, bounds = len(values), None
    if censoring is not None:
        if values.ndim > 1:
            raise ValueError("censoring needs a single response")
        bounds = extras.read_bounds(censoring, table, values)
        values = extras.compute_representative_value(bounds)
    retained = ~np.isnan(values.reshape(total, -1)).any(1)
    rows = np.flatnonzero(retained)
    if len(rows) == 0:
        raise ValueError(f"{name!r} is missing at every row")
    read = read_covariates(retained)
    covariates, design = read.x[rows], read.design
    for variable, blank in zip(design.variables, np.isnan(covariates).all(0), strict=True):
        if blank:
            raise ValueError(f"{variable!r} is missing at every row that has a response")
    for each, column in zip(columns or (name,), np.atleast_2d(values[rows].T), strict=True):
        shown = column[0] if classes is None else classes.labels.tolist()[int(column[0])]
        checks.check_varies(each, column, shown, int(rows[0]))
    layout = Layout.from_data(
        covariates, design.variables if isinstance(design, TableDesign) else None
    )
    return TrainingSet(
        covariates,
        values[rows],
        design,
        name,
        replace(layout, regressors=read.regressors, weight_covariates=read.weight_covariates),
        rows,
        total,
        columns,
        classes,
        None if groups is None else Groups.read(groups, table, total, retained=rows),
        None if exposure is None else extras.read_exposure(exposure, table, rows, total),
        tables.get_column_name(exposure) if isinstance(exposure, str) else None,
        None if bounds is None else bounds[rows],
    )
