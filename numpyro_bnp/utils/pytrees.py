"""Operations on pytrees of arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

STATIC = {"static": True}  # the metadata of a field that is part of a pytree's structure


def count_bytes(tree: Any) -> int:
    return sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(tree))


def build_on_host[Tree](constructor: Callable[..., Tree], *fields: Any) -> Tree:
    """Build a pytree from NumPy values, which stay in double precision until the sampler runs."""
    return constructor(*(f if isinstance(f, tuple) else np.asarray(f) for f in fields))


def take(tree: Any, index: Any) -> Any:
    """Index the leading axis of every array in a pytree."""
    return jax.tree.map(lambda array: array[index], tree)


def tree_where(accept: Array, new: Any, old: Any) -> Any:
    """Select `new` where `accept`, which is aligned with the leading axes of every array."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(accept, range(jnp.ndim(accept), jnp.ndim(new))), new, old)

    return jax.tree.map(choose, new, old)


def static() -> Any:
    """Mark a field of a pytree as part of its structure."""
    return field(metadata=STATIC)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Static:
    """A number or a flag that is part of a pytree's structure."""

    value: int = 0


@dataclass_transform(frozen_default=True)
def pytree[Class](cls: type[Class]) -> type[Class]:
    return jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))
