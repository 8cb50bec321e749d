"""The interface of a conjugate base measure.

A row is the vector (1, x, y) in standardized units, or all zeros for padding. A cluster's
sufficient statistic, its *moments*, is the sum of its rows' outer products, packed as a lower
triangle in row order. So `moments[..., 0]` counts the rows, and the moments of (1, x) are a prefix.
"""

from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.utils.variates import Key, fold_in

Posterior = Any  # a pytree with a leading axis of slots, particular to each base measure
Atoms = Any  # likewise: one draw of the kernel's parameters for each slot

# Keeps a cluster's scatter positive where rounding would cancel it altogether.
RIDGE = 1e-14


def compute_row_moments(rows: Array, axis: int = -1) -> Array:
    """Return each row's contribution to the moments; a row's entries lie along `axis`."""
    first, second = np.tril_indices(rows.shape[axis])
    before = (slice(None),) * (axis % rows.ndim)
    return rows[*before, first] * rows[*before, second]


def build_packed_index(width: int) -> np.ndarray:
    """Return the index in the moments of each entry of the leading `width` x `width` block."""
    low, high = np.sort(np.indices((width, width)), axis=0)
    return high * (high + 1) // 2 + low


def get_counts(moments: Float[Array, "*slots packed"]) -> Int[Array, "*slots"]:
    return moments[..., 0].astype(jnp.int32)


def compute_rowwise_log_likelihood(
    base: Any, atoms: Array, rows: Float[Array, "rows width"]
) -> Array:
    """Return the log density of row i under atom i, for each i."""
    return jax.vmap(lambda atom, row: base.log_likelihood(atom[None], row[:, None])[0, 0])(
        atoms, rows
    )


class ConjugateBase(Protocol):
    """A kernel and its conjugate prior, as a pytree that holds the current hyperparameters."""

    @property
    def hyper(self) -> Hyperparameter: ...

    def condition(self, moments: Float[Array, "slots packed"]) -> Posterior:
        """Return each slot's posterior; an empty slot gets the prior."""

    def log_evidence(self, posterior: Posterior) -> Float[Array, " slots"]:
        """Return the density of each slot's rows with the parameters integrated out."""

    def log_predictive(self, posterior: Posterior, row: Array, sign: Array | int) -> Array:
        """Return a row's density given each slot's other rows.

        `sign` is -1 where the slot already holds the row and 1 elsewhere. Arguments broadcast.
        """

    def absorb(self, posterior: Posterior, row: Array, sign: Int[Array, " slots"]) -> Posterior:
        """Add a row to each slot, or remove it where `sign` is -1."""

    def draw(self, key: Key, posterior: Posterior) -> Atoms: ...

    def log_likelihood(
        self, atoms: Atoms, columns: Float[Array, "width rows"]
    ) -> Float[Array, "slots rows"]: ...

    def compute_hyper_statistics(self, atoms: Atoms) -> tuple[Array, Array]:
        """Return what each atom adds to the shape and to the rate of `hyper`'s Gamma prior."""

    def with_hyper(self, hyper: Hyperparameter) -> Self: ...


class Independent(NamedTuple):
    """Base measures that share a partition and are otherwise independent. There may be none."""

    bases: tuple[ConjugateBase, ...]

    def each(self, method: str, parts: tuple, *args: Any) -> tuple:
        pairs = zip(self.bases, parts, strict=True)
        return tuple(getattr(base, method)(part, *args) for base, part in pairs)

    def condition(self, moments: Array) -> tuple:
        return tuple(base.condition(moments) for base in self.bases)

    def log_evidence(self, moments: Array) -> Array:
        return sum(self.each("log_evidence", self.condition(moments)), jnp.zeros(len(moments)))

    def log_predictive(self, posterior: tuple, row: Array, sign: Array | int) -> Array:
        return sum(self.each("log_predictive", posterior, row, sign), jnp.zeros(()))

    def absorb(self, posterior: tuple, row: Array, sign: Array) -> tuple:
        return self.each("absorb", posterior, row, sign)

    def draw(self, key: Key, moments: Array) -> tuple:
        return tuple(
            base.draw(fold_in(key, index), base.condition(moments))
            for index, base in enumerate(self.bases)
        )

    def log_likelihood(self, atoms: tuple, columns: Array) -> Array:
        return sum(self.each("log_likelihood", atoms, columns), jnp.zeros(()))

    def compute_hyper_statistics(self, atoms: tuple, occupied: Bool[Array, " slots"]) -> tuple:
        """Return each base's `compute_hyper_statistics`, summed over the occupied slots."""
        return jax.tree.map(
            lambda terms: jnp.where(occupied[:, None], terms, 0.0).sum(0),
            self.each("compute_hyper_statistics", atoms),
        )
