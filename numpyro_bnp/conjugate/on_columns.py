"""A base measure on a subset of the columns, and a product of several on one partition."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.conjugate.base import Independent, build_packed_index
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.utils.pytrees import pytree, static
from numpyro_bnp.utils.variates import Key, fold_in


@pytree
class OnColumns:
    base: Any
    columns: tuple[int, ...] = static()

    @property
    def hyper(self) -> Hyperparameter:
        return self.base.hyper

    def with_hyper(self, hyper: Hyperparameter) -> "OnColumns":
        return OnColumns(self.base.with_hyper(hyper), self.columns)

    def select_columns(self, rows: Array) -> Array:
        return rows[..., np.array(self.columns)]

    def condition(self, moments: Array) -> Any:
        first, second = np.array(self.columns)[np.array(np.tril_indices(len(self.columns)))]
        return self.base.condition(
            moments[..., build_packed_index(max(self.columns) + 1)[first, second]]
        )

    def log_evidence(self, posterior: Any) -> Array:
        return self.base.log_evidence(posterior)

    def log_predictive(self, posterior: Any, row: Array, sign: Array | int) -> Array:
        return self.base.log_predictive(posterior, self.select_columns(row), sign)

    def absorb(self, posterior: Any, row: Array, sign: Array) -> Any:
        return self.base.absorb(posterior, self.select_columns(row), sign)

    def draw(self, key: Key, posterior: Any) -> Any:
        return self.base.draw(key, posterior)

    def log_likelihood(self, atoms: Any, columns: Array) -> Array:
        return self.base.log_likelihood(atoms, columns[np.array(self.columns)])

    def compute_hyper_statistics(self, atoms: Any) -> tuple[Array, Array]:
        return self.base.compute_hyper_statistics(atoms)


def restrict_to_columns(base: Any, columns: tuple[int, ...]) -> Any:
    """A base measure reads a row from its start, so a prefix needs no selecting."""
    return base if columns == tuple(range(len(columns))) else OnColumns(base, columns)


def unwrap_base(base: Any) -> Any:
    return base.base if isinstance(base, OnColumns) else base


def select_base_columns(base: Any, rows: Array) -> Array:
    return base.select_columns(rows) if isinstance(base, OnColumns) else rows


class Product(NamedTuple):
    """`Independent` kernels as one base measure; only the first may have hyperparameters."""

    parts: tuple

    @property
    def hyper(self) -> Hyperparameter:
        return self.parts[0].hyper

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self._replace(parts=(self.parts[0].with_hyper(hyper), *self.parts[1:]))

    def condition(self, moments: Array) -> tuple:
        return Independent(self.parts).condition(moments)

    def log_evidence(self, posterior: tuple) -> Array:
        return jax.tree.reduce(jnp.add, Independent(self.parts).each("log_evidence", posterior))

    def log_predictive(self, posterior: tuple, row: Array, sign: Array | int) -> Array:
        return Independent(self.parts).log_predictive(posterior, row, sign)

    def absorb(self, posterior: tuple, row: Array, sign: Array) -> tuple:
        return Independent(self.parts).absorb(posterior, row, sign)

    def draw(self, key: Key, posterior: tuple) -> tuple:
        pairs = enumerate(zip(self.parts, posterior, strict=True))
        return tuple(part.draw(fold_in(key, index), each) for index, (part, each) in pairs)

    def log_likelihood(self, atoms: tuple, columns: Array) -> Array:
        return Independent(self.parts).log_likelihood(atoms, columns)

    def compute_hyper_statistics(self, atoms: tuple) -> tuple[Array, Array]:
        return self.parts[0].compute_hyper_statistics(atoms[0])
