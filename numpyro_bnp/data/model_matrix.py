"""A list of terms as a matrix, encoded by formulaic in the same way for fitted and new rows."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import types as formulaic_types

from numpyro_bnp.data import checks, formulas
from numpyro_bnp.data.factors import FactorState, FittedFactor, count_levels
from numpyro_bnp.data.formulas import INTERCEPT, Term


class MatrixEncoder:
    """The intercept has no column, but if it is among the terms, categories omit their baseline.

    Attributes:
        names: of the matrix's columns.
        column_terms: the term of each column.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        table: pd.DataFrame,
        time_types: Mapping[str, str],
        is_legacy: bool = False,
        states: Mapping[str, FactorState] | None = None,
    ) -> None:
        """With the `states` of an earlier instance, `table` needs only one complete row."""
        states = states or {}
        transform_states = {text: state.transforms for text, state in states.items()}
        self._factors = {
            factor[0]: FittedFactor(
                factor, table, time_types, is_legacy, transform_states.get(factor[0])
            )
            for factor in dict.fromkeys(factor for term in terms for factor in term)
            if factor[1] != "literal"
        }
        values = {text: factor.fitted_values for text, factor in self._factors.items()}
        widths = {text: max(count_levels(value) - 1, 1) for text, value in values.items()}
        for term in terms:
            min_width = math.prod(widths.get(text, 1) for text, _ in term)
            checks.check_num_covariates(
                min_width, len(table), formulas.format_term(term), min_width
            )
        known_levels: Any = {
            text: (formulaic_types.Factor.Kind.CATEGORICAL, {"categories": state.levels})
            for text, state in states.items()
            if state.levels is not None
        }
        spec = ModelSpec(_build_formula(terms), encoder_state=known_levels)
        self._spec = _materialize(spec, values, len(table)).model_spec
        indices = list(self._spec.term_indices.values())
        pairs = zip(terms, indices, strict=True)
        self._indices = [index for term, each in pairs if term != INTERCEPT for index in each]
        all_terms = [term for term, each in zip(terms, indices, strict=True) for _ in each]
        self.names = [str(self._spec.column_names[index]) for index in self._indices]
        self.column_terms = [all_terms[index] for index in self._indices]

    def validate_row_independence(self) -> None:
        for factor in self._factors.values():
            factor.validate_row_independence()

    def get_states(self) -> dict[str, FactorState]:
        levels = {text: s.get("categories") for text, (_, s) in self._spec.encoder_state.items()}
        return {
            text: FactorState(factor.get_transform_states(), levels.get(text))
            for text, factor in self._factors.items()
        }

    def get_sources(self, term: Term) -> list[str]:
        factors = (self._factors[text] for text, method in term if method != "literal")
        return list({name: None for factor in factors for name in factor.columns})

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Return the matrix, with NaN in each column whose term reads a missing value."""
        values = {text: factor.evaluate(table) for text, factor in self._factors.items()}
        matrix = _materialize(self._spec, values, len(table))[:, self._indices].toarray()
        matrix = checks.as_numbers("the formula's terms", matrix)
        is_missing, is_blank = np.zeros(matrix.shape, bool), table.isna()
        for index, term in enumerate(self.column_terms if is_blank.any(axis=None) else ()):
            is_missing[:, index] = is_blank[self.get_sources(term)].any(axis=1)
        checks.check_finite(np.where(is_missing, 0, matrix), self.names)
        return np.where(is_missing, np.nan, matrix)


def _build_formula(terms: Sequence[Term]) -> SimpleFormula:
    """Every factor is already evaluated, so formulaic only looks it up by its text."""

    def build_factor(text: str, method: str) -> formulaic_types.Factor:
        return formulaic_types.Factor(text, eval_method=method if method == "literal" else "lookup")

    built = [formulaic_types.Term([build_factor(*factor) for factor in term]) for term in terms]
    return SimpleFormula(built, _ordering="none")


def _materialize(spec: Any, values: Mapping[str, Any], row_count: int) -> Any:
    """Return a sparse matrix, so that one with too many columns is cheap to reject.

    By default formulaic drops rows with NaN, and encodes an unseen level as the baseline.
    """
    no_columns = pd.DataFrame(index=range(row_count))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            return spec.get_model_matrix(
                no_columns, context=values, na_action="ignore", output="sparse"
            )
    except DataMismatchWarning as warning:
        levels = str(warning).partition(": ")[2].partition(". ")[0]
        raise ValueError(f"x has a level that the fit has not seen: {levels}") from None
    except (FormulaicError, TypeError, ValueError) as error:
        raise ValueError(f"the formula cannot be evaluated: {error}") from None
