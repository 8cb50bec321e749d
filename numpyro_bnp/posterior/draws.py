"""The protocol and helpers for the stored draws of every model."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


class Draw(Protocol):
    """One draw, as a pytree; stored draws add leading axes to every array."""

    @property
    def num_outer(self) -> Int[Array, ""]: ...

    @property
    def num_inner(self) -> Int[Array, ""]: ...

    @property
    def parent_indices(self) -> Int[Array, " components"] | None:
        """Each component's outer cluster, if the clusters nest."""

    @property
    def hyper(self) -> tuple[Array, ...]: ...

    @property
    def concentration(self) -> Float[Array, ""]: ...

    @property
    def inner_concentration(self) -> Float[Array, ""]: ...

    def trim_padding(self) -> Self:
        """Drop the cluster slots beyond `round_up_slot_count` of these draws' cluster counts."""


def round_up_slot_count(counts: Any) -> int:
    """Round the largest count up, so that similar fits share the compiled code of predictions."""
    return 8 * -(-int(counts.max()) // 8)


def order_occupied_first(counts: Array) -> tuple[Array, Array, Array]:
    """Return the slots with the occupied first, the inverse permutation, and the occupied count."""
    occupied = counts > 0
    rank, slots = jnp.cumsum(occupied, dtype=jnp.int32), jnp.arange(len(counts), dtype=jnp.int32)
    index = jnp.where(occupied, rank - 1, rank[-1] + slots - rank)
    return slots.at[index].set(slots), index, rank[-1]


def concatenate_draws(parts: Sequence[Any]) -> Any:
    """Join pytrees along the first axis, widening the second by repeating its last slot.

    `compute_mixture` ignores the slots past the occupied ones, so any finite padding is valid.
    """

    def join(*arrays: np.ndarray) -> np.ndarray:
        if arrays[0].ndim < 2:
            return np.concatenate(arrays)
        slots = np.arange(max(array.shape[1] for array in arrays))
        return np.concatenate([array.take(slots, axis=1, mode="clip") for array in arrays])

    return jax.tree.map(join, *parts)
