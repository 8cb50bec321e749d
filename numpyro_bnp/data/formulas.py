"""Formulas as plain data. Parsing evaluates nothing.

formulaic's parser runs the Python code in a formula's left side. It is therefore given only the
operators, with a placeholder for each factor.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from numpyro_bnp.data.expressions import QUOTED, Expression, Usage, parse_expression

# An expression, and how to evaluate it: "lookup", "python" or "literal".
type Factor = tuple[str, str]
type Term = tuple[Factor, ...]
INTERCEPT: Term = (("1", "literal"),)

_TOKEN = re.compile(rf"{QUOTED}|%in%|[\w.]+|.", re.DOTALL)
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
_OPERATORS = frozenset([*"~+-*/:^|()[].", "%in%"])


def _split_formula(text: str) -> Iterator[Factor | str]:
    """Yield the factors of `text`, and the operators and numbers between them as strings."""
    tokens, index = [*_TOKEN.findall(text), ""], 0

    def skip_brackets(start: int) -> int:
        depth = 0
        for stop in range(start, len(tokens)):
            depth += (tokens[stop] in ("(", "[", "{")) - (tokens[stop] in (")", "]", "}"))
            if depth == 0:
                return stop + 1
        raise ValueError(f"the formula {text!r} cannot be read: {tokens[start]!r} is not closed")

    while token := tokens[index]:
        start, index = index, index + 1
        if token.isspace() or token in _OPERATORS or _NUMBER.fullmatch(token):
            yield token
        elif token == "{":
            index = skip_brackets(start)
            yield "".join(tokens[start + 1 : index - 1]), "python"
        elif token.startswith("`") and len(token) > 1:
            yield token[1:-1].strip(), "lookup"
        elif re.fullmatch(r"[\w.]+", token):
            while tokens[index] in ("(", "["):
                index = skip_brackets(index)
            yield "".join(tokens[start:index]), "python" if index > start + 1 else "lookup"
        else:
            raise ValueError(
                f"the formula {text!r} cannot be read at {token!r}; "
                "put a name with special characters in backticks, and Python code in I(...)"
            )


def find_factors(text: str) -> list[Factor]:
    return [part for part in _split_formula(text) if not isinstance(part, str)]


def _parse_formula(text: str, available: Sequence[str]) -> list[tuple[Term, ...]] | None:
    """Return the terms of each side, or None if `text` has several parts.

    A dot stands for the `available` columns that the left side does not read.
    """
    placeholders: dict[Factor, str] = {}

    def get_placeholder(factor: Factor) -> str:
        expression, method = factor
        if method == "python":
            factor = ast.unparse(parse_expression(expression)), method
        return placeholders.setdefault(factor, f"factor{len(placeholders)}")

    parts = list(_split_formula(text))
    template = "".join(p if isinstance(p, str) else f" {get_placeholder(p)} " for p in parts)
    left_side = parts[: parts.index("~")] if "~" in parts else []
    responses = get_columns([tuple(p for p in left_side if not isinstance(p, str))], available)
    remaining = [get_placeholder((name, "lookup")) for name in available if name not in responses]
    try:
        formula: Any = Formula.from_spec(
            template, ordering="none", context={"__formulaic_variables_available__": remaining}
        )
    except FormulaicError as error:
        reason = str(error).partition("\n")[0]
        for (expression, _), placeholder in placeholders.items():
            reason = reason.replace(f"`{placeholder}`", f"`{expression}`")
        raise ValueError(f"the formula {text!r} cannot be read: {reason}") from None
    sides = [formula.lhs, formula.rhs] if hasattr(formula, "lhs") else [formula]
    if not all(isinstance(side, SimpleFormula) for side in sides):
        return None
    factors = {placeholder: factor for factor, placeholder in placeholders.items()}
    return [
        tuple(tuple(factors.get(f.expr, (f.expr, "literal")) for f in t.factors) for t in side)
        for side in sides
    ]


def parse_two_sides(text: str, available: Sequence[str]) -> tuple[tuple[Term, ...], ...]:
    """Return the responses, and the covariates after the intercept."""
    sides = _parse_formula(text, available)
    if sides is None or len(sides) != 2 or not sides[0]:
        raise ValueError(f"the formula must be like 'y ~ x1 + x2', with one response: {text!r}")
    if sides[1][:1] != (INTERCEPT,):
        raise ValueError(f"every local regression has an intercept, which {text!r} removes")
    return sides[0], sides[1][1:]


def parse_one_side(text: str, available: Sequence[str]) -> tuple[Term, ...]:
    sides = _parse_formula(text.strip().removeprefix("~"), available)
    if sides is None or len(sides) != 1:
        raise ValueError(f"weights must be a formula with no response, like 'a + b': {text!r}")
    return tuple(term for term in sides[0] if term != INTERCEPT)


def make_lookup(column: str) -> Term:
    return ((column, "lookup"),)


def format_term(term: Term) -> str:
    return ":".join(expression for expression, _ in term)


def get_usages(terms: Sequence[Term], columns: Collection[str]) -> dict[str, set[Usage]]:
    """Return the columns that the terms read, in order of appearance, with their usages."""
    usages: dict[str, set[Usage]] = {}
    for expression, method in (factor for term in terms for factor in term):
        if method == "lookup":
            usages.setdefault(expression, set()).add("number")
        elif method == "python":
            for name, usage in Expression(expression, columns).references.values():
                usages.setdefault(name, set()).add(usage)
    return usages


def get_columns(terms: Sequence[Term], columns: Collection[str]) -> list[str]:
    return list(get_usages(terms, columns))


def is_safe(factor: Factor, columns: Collection[str]) -> bool:
    """Whether evaluating `factor` can do nothing but arithmetic on the `columns`."""
    expression, method = factor
    if method == "literal":
        return bool(_NUMBER.fullmatch(expression))
    return method == "lookup" or Expression(expression, columns).is_safe()
