"""The Python expressions in a formula: the columns that they read, and their evaluation."""

import ast
import functools
import inspect
import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Any, Literal

from formulaic.transforms import TRANSFORMS

from numpyro_bnp.data.checks import MAX_COVARIATES

# The type that an expression expects of one occurrence of a column:
#   "number": floats, with times in seconds, or categories;
#   "boolean": an operand of &, |, ^ or ~;
#   "time": dates and durations as such, before `.dt` or beside a string;
#   "level": the argument of `C`;
#   "integer": exact integers, for %, //, == and != or within the argument of `C`.
type Usage = Literal["number", "boolean", "time", "level", "integer"]

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
MAX_EXPRESSION_LENGTH = 10_000
_MAX_INTEGER_BITS = 1024

_MATH = "abs exp exp2 log log10 log2"
_NUMPY = f"{_MATH} arctan cbrt ceil clip cos expm1 floor log1p maximum minimum power round sign"
_SAFE_NAMES = frozenset(
    [
        *f"{_MATH} C I bs cc cr cs center exp10 poly scale standardize".split(),
        *["Treatment", "Poly", "Sum", "Helmert", "Diff"],
        *(f"contr.{name}" for name in ("treatment", "SAS", "poly", "sum", "helmert", "diff")),
        *(f"np.{name}" for name in f"{_NUMPY} sin sqrt square tan tanh where pi e".split()),
    ]
)
_SAFE_TIME_FIELDS = frozenset(
    [
        *["year", "quarter", "month", "day", "hour", "minute", "second", "days", "seconds"],
        *["weekday", "dayofweek", "day_of_week", "dayofyear", "day_of_year"],
    ]
)
_SAFE_NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def parse_expression(text: str) -> ast.expr:
    """Parse `text` without evaluating it. A quoted column is a `Name` that keeps its backticks."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(
            f"a term has {len(text):,} characters, above the limit of {MAX_EXPRESSION_LENGTH:,}"
        )
    quoted_names: dict[str, str] = {}

    def replace_backticks(match: re.Match) -> str:
        if not match[0].startswith("`"):
            return match[0]
        quoted_names[alias := f"_quoted_{len(quoted_names)}"] = match[0]
        return f" {alias} "

    source = re.sub(QUOTED, replace_backticks, text, flags=re.DOTALL).strip()
    try:
        tree = ast.parse(source, mode="eval").body
        ast.unparse(tree)  # raises RecursionError for a tree that is too deep to traverse
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"the term {text!r} cannot be read as Python: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted_names.get(node.id, node.id)
    return tree


class Expression:
    """An expression in which each occurrence of a column is replaced by an alias.

    Attributes:
        references: the column and the usage of each alias.
    """

    def __init__(self, text: str, columns: Collection[str]) -> None:
        self.references: dict[str, tuple[str, Usage]] = {}
        # Python normalizes identifiers, so that the micro sign becomes a Greek letter.
        self._columns = {unicodedata.normalize("NFKC", name): name for name in columns}
        self._columns |= {name: name for name in columns}
        self._tree = self._replace_columns(parse_expression(text), "number", frozenset())

    @property
    def source(self) -> str:
        """Python code to evaluate among the aliases and `build_namespace()`."""
        return ast.unparse(_PowerGuard().visit(ast.parse(ast.unparse(self._tree), mode="eval")))

    def is_safe(self) -> bool:
        """Whether it has only columns, constants, operators and the allowed functions."""
        return self._is_safe(self._tree)

    def _is_safe(self, node: ast.AST) -> bool:
        match node:
            case ast.Attribute(ast.Attribute(value, "dt"), field):
                return field in _SAFE_TIME_FIELDS and self._is_safe(value)
            case ast.Name() | ast.Attribute():
                return ast.unparse(node) in _SAFE_NAMES or ast.unparse(node) in self.references
            case ast.Constant(value):
                # formulaic pastes a call's text into new source, from which a quote could escape.
                return not set(str(value)) & set("\"'\\")
            case ast.keyword(name) if name is None or name.startswith("_"):  # formulaic's state
                return False
            case ast.Call(function) if ast.unparse(function) not in _SAFE_NAMES:
                return False
        is_allowed = isinstance(node, (ast.Call, *_SAFE_NODES))
        return is_allowed and all(map(self._is_safe, ast.iter_child_nodes(node)))

    def _find_column(self, node: ast.AST, local_names: frozenset[str]) -> str | None:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return name.strip()
            case ast.Name(name) if name.startswith("`"):
                return name[1:-1].strip()
            case ast.Name(name) if name not in local_names:
                return self._columns.get(name)
        return None

    def _replace_columns(self, node: Any, usage: Usage, local_names: frozenset[str]) -> Any:
        if not isinstance(node, ast.AST):
            return node
        if (column := self._find_column(node, local_names)) is not None:
            self.references[alias := f"_column_{len(self.references)}"] = column, usage
            return ast.Name(alias)
        if isinstance(node, ast.Attribute) and ast.unparse(node) in _SAFE_NAMES:
            return node
        outer_names, local_names = local_names, local_names | _get_bound_names(node)

        def replace_child(child: Any) -> Any:
            if isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Name):
                return child
            if isinstance(node, _COMPREHENSIONS) and child is node.generators[0]:
                child.iter = self._replace_columns(child.iter, "number", outer_names)
            return self._replace_columns(child, _get_usage(node, child, usage), local_names)

        for field, value in ast.iter_fields(node):
            is_list = isinstance(value, list)
            setattr(node, field, [*map(replace_child, value)] if is_list else replace_child(value))
        return node


def _get_bound_names(node: ast.AST) -> set[str]:
    """Return the variables of a lambda or a comprehension, which shadow columns."""
    if isinstance(node, ast.Lambda):
        return {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    targets = [each.target for each in node.generators] if isinstance(node, _COMPREHENSIONS) else []
    return {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}


def _has_string(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Constant) and isinstance(n.value, str) for n in ast.walk(node))


def _get_usage(parent: ast.AST, child: Any, inherited: Usage) -> Usage:
    match parent:
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()) | ast.UnaryOp(ast.Invert()):
            return "boolean"
        case ast.Attribute(attr="dt"):
            return "time"
        case ast.Compare() | ast.Call(ast.Attribute(attr="between" | "isin")) if _has_string(
            parent
        ):
            return "time"
        case ast.Call(ast.Name("C"), [first, *_]) if child is first:
            return "level"
        case ast.BinOp(op=ast.Mod() | ast.FloorDiv()) | ast.Compare(ops=[ast.Eq() | ast.NotEq()]):
            return "time" if inherited == "time" else "integer"
    return "integer" if inherited == "level" else "number" if inherited == "boolean" else inherited


class _PowerGuard(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_power = isinstance(node.op, ast.Pow)
        return ast.Call(ast.Name("_power"), [node.left, node.right], []) if is_power else node


def _compute_power(base: Any, exponent: Any) -> Any:
    """Python would spend hours on the digits of 9**9**9."""
    are_integers = isinstance(base, int) and isinstance(exponent, int)
    if are_integers and (base.bit_length() - 1) * exponent > _MAX_INTEGER_BITS:
        raise OverflowError(f"an integer power exceeds 2**{_MAX_INTEGER_BITS}")
    return base**exponent


def _limit_width(transform: Callable) -> Callable:
    """Reject a basis with too many columns before it is computed."""
    parameter_names = list(inspect.signature(transform).parameters)

    @functools.wraps(transform)
    def limited(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
        for name in "df", "degree":
            if (arguments.get(name) or 0) > MAX_COVARIATES:
                raise ValueError(
                    f"{name}={arguments[name]} exceeds the limit of {MAX_COVARIATES} covariates"
                )
        return transform(*args, **kwargs)

    return limited


@functools.cache
def build_namespace(is_legacy: bool) -> dict[str, Any]:
    """Return the functions that expressions can call.

    formulaic 1.2 defines exp10(x) as x**10, which fits of format versions 1 and 2 were made with.
    """
    bases = {name: _limit_width(TRANSFORMS[name]) for name in ("bs", "cc", "cr", "cs", "poly")}
    corrected = {} if is_legacy else {"exp10": lambda x: 10.0**x}
    return {**TRANSFORMS, **bases, **corrected, "_power": _compute_power}


def find_stateful_calls(source: str, namespace: dict[str, Any]) -> list[str]:
    """Return the text of each call of a stateful transform, by which formulaic keys its state."""
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    functions = {ast.unparse(call): namespace.get(ast.unparse(call.func)) for call in calls}
    return [text for text, each in functions.items() if hasattr(each, "__is_stateful_transform__")]
