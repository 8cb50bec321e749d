"""Each covariate kernel's density and imputation of an incomplete row, given one atom.

A row is (1, covariates, ...), with any finite value where `missing` is true.
"""

from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, ndtr
from jaxtyping import Array, Bool, Float

from numpyro_bnp.conjugate.diagonal_normal import DiagonalAtoms, DiagonalNormalBase
from numpyro_bnp.conjugate.discrete_kernels import CountsBase, LevelsBase
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.conjugate.on_columns import OnColumns, Product
from numpyro_bnp.utils.variates import as_jax_key

Row = Float[Array, " width"]
Mask = Bool[Array, " width"]


@singledispatch
def log_observed(base: Any, atom: Any, row: Row, missing: Mask, is_new: bool = False) -> Array:
    """Return the density of the observed values, with the others integrated out.

    If `is_new`, the atom is a draw from the prior, and is integrated out too where that is cheap.
    """
    raise NotImplementedError


@singledispatch
def impute_row(base: Any, atom: Any, row: Row, missing: Mask, noise: Row) -> Row:
    """Draw the missing values given the others, as a function of standard normal noise."""
    raise NotImplementedError


def find_normal_columns(base: Any, width: int) -> np.ndarray:
    """Mark the columns in which `impute_row` is linear in the noise."""
    marks = np.zeros(width, bool)
    if isinstance(base, OnColumns):
        marks[list(base.columns)] = find_normal_columns(base.base, len(base.columns))
    elif isinstance(base, Product):
        marks = np.any([find_normal_columns(part, width) for part in base.parts], axis=0)
    elif isinstance(base, DiagonalNormalBase | LinearGaussianBase):
        marks[1 : 1 + base.mean.size] = True
    return marks


def _with_values(row: Row, missing: Mask, values: Array) -> Row:
    columns_slice = slice(1, 1 + len(values))
    return row.at[columns_slice].set(jnp.where(missing[columns_slice], values, row[columns_slice]))


@log_observed.register
def _(base: OnColumns, atom: Any, row: Row, missing: Mask, is_new: bool = False) -> Array:
    return log_observed(
        base.base, atom, base.select_columns(row), base.select_columns(missing), is_new
    )


@impute_row.register
def _(base: OnColumns, atom: Any, row: Row, missing: Mask, noise: Row) -> Row:
    values = impute_row(base.base, atom, *map(base.select_columns, (row, missing, noise)))
    return row.at[np.array(base.columns)].set(values)


@log_observed.register
def _(base: Product, atom: tuple, row: Row, missing: Mask, is_new: bool = False) -> Array:
    pairs = zip(base.parts, atom, strict=True)
    return jax.tree.reduce(jnp.add, [log_observed(*pair, row, missing, is_new) for pair in pairs])


@impute_row.register
def _(base: Product, atom: tuple, row: Row, missing: Mask, noise: Row) -> Row:
    for part, columns_slice in zip(base.parts, atom, strict=True):
        row = impute_row(part, columns_slice, row, missing, noise)
    return row


@log_observed.register
def _(
    base: DiagonalNormalBase, atom: DiagonalAtoms, row: Row, missing: Mask, is_new: bool = False
) -> Array:
    columns_slice, rounding = slice(1, 1 + base.mean.size), base.rounding / 2
    if not is_new:
        terms = (
            jnp.log(atom.precision / (2 * np.pi))
            - atom.precision * (row[columns_slice] - atom.mean) ** 2
        )
        return (jnp.where(missing[columns_slice], 0, terms / 2) - atom.precision * rounding).sum()
    fraction, rate = base.precision / (1 + base.precision), base.rate + rounding
    terms = (
        gammaln(base.shape + 0.5) - gammaln(base.shape) + jnp.log(fraction / (2 * np.pi * rate)) / 2
    )
    terms -= (base.shape + 0.5) * jnp.log1p(
        fraction * (row[columns_slice] - base.mean) ** 2 / (2 * rate)
    )
    return (
        jnp.where(missing[columns_slice], 0, terms) + base.shape * jnp.log(base.rate / rate)
    ).sum()


@impute_row.register
def _(base: DiagonalNormalBase, atom: DiagonalAtoms, row: Row, missing: Mask, noise: Row) -> Row:
    deviation = noise[1 : 1 + base.mean.size] * lax.rsqrt(atom.precision)
    return _with_values(row, missing, atom.mean + deviation)


def _eliminate_missing(whitener: Array, missing: Mask) -> tuple[Array, Array]:
    """Complete the square in each missing value in turn.

    Returns the quadratic form of what is left, and a row of a triangular whitener for each column.
    """

    def eliminate(form: Array, column: Array) -> tuple[Array, Array]:
        pivot_row = jnp.where(missing[column], form[column] * lax.rsqrt(form[column, column]), 0)
        return form - jnp.outer(pivot_row, pivot_row), pivot_row

    return lax.scan(eliminate, whitener.T @ whitener, jnp.arange(whitener.shape[1]))


@log_observed.register
def _(
    base: LinearGaussianBase, atom: Array, row: Row, missing: Mask, is_new: bool = False
) -> Array:
    row, missing = row[: base.width], missing[: base.width]
    form, pivot_rows = _eliminate_missing(atom, missing)
    known = jnp.where(missing, 0, row)
    volume = jnp.where(missing, jnp.log(jnp.diagonal(pivot_rows) / np.sqrt(2 * np.pi)), 0).sum()
    log_normalizer = jnp.log(jnp.diagonal(atom, 1) / np.sqrt(2 * np.pi)).sum()
    return log_normalizer - volume - known @ form @ known / 2


@impute_row.register
def _(base: LinearGaussianBase, atom: Array, row: Row, missing: Mask, noise: Row) -> Row:
    pivot_rows = _eliminate_missing(atom, missing[: base.width])[1]

    def solve(values: Array, column: Array) -> tuple[Array, None]:
        change = (noise[column] - pivot_rows[column] @ values) / pivot_rows[column, column]
        return values.at[column].add(jnp.where(missing[column], change, 0)), None

    values, _ = lax.scan(solve, row[: base.width], jnp.arange(base.width), reverse=True)
    return _with_values(row, missing, values[1:])


def _find_missing_levels(base: LevelsBase, missing: Mask) -> Bool[Array, " levels"]:
    return 1.0 * missing[1 : len(base.reading)] @ jnp.abs(base.reading[1:]) > 0


@log_observed.register
def _(base: LevelsBase, atom: Array, row: Row, missing: Mask, is_new: bool = False) -> Array:
    logs = -jnp.log(base.membership @ base.membership.sum(0)) if is_new else atom
    return jnp.where(_find_missing_levels(base, missing), 0, logs * base.read(row)).sum()


@impute_row.register
def _(base: LevelsBase, atom: Array, row: Row, missing: Mask, noise: Row) -> Row:
    """Invert each category's CDF at the noise of its first column."""
    slopes, siblings = base.reading[1:], base.membership @ base.membership.T
    column = jnp.argmax(siblings @ jnp.abs(slopes.T) > 0, axis=1)
    below = (siblings * np.tri(len(siblings), k=-1)) @ jnp.exp(atom)
    passed = below <= ndtr(noise[1 + column])
    is_drawn = passed & ((siblings * np.tri(len(siblings), k=-1).T) @ passed == 0)
    level = jnp.argmax(slopes, axis=1)  # that each column turns on
    return _with_values(row, missing, (is_drawn - base.reading[0])[level] / slopes.max(1))


@log_observed.register
def _(base: CountsBase, atom: Array, row: Row, missing: Mask, is_new: bool = False) -> Array:
    counts = base.read(row)
    terms = atom * counts - jnp.exp(atom)
    if is_new:
        terms = base.log_normalizers(1.0, counts) - base.log_normalizers(0.0, 0.0)
    return jnp.where(missing[1 : 1 + len(counts)], 0, terms).sum()


@impute_row.register
def _(base: CountsBase, atom: Array, row: Row, missing: Mask, noise: Row) -> Row:
    counts = jax.random.poisson(as_jax_key(noise[1 : 1 + len(atom)].sum()), jnp.exp(atom))
    return _with_values(row, missing, (counts - base.reading[0]) / jnp.diagonal(base.reading, -1))
