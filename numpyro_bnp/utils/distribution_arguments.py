"""Checks of the public distributions' arguments, which also work under `jit`."""

from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def require(condition: Any, message: str) -> None:
    """Raise unless the condition holds everywhere. A traced one cannot be known, and passes."""
    if not isinstance(condition, jax.core.Tracer) and not np.all(condition):
        raise ValueError(message)


def require_discount(discount: Any) -> None:
    require((discount >= 0) & (discount < 1), "discount must be at least 0 and less than 1")


def as_size(name: str, value: Any) -> int:
    """Return an argument that fixes an array's shape."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} sets a shape, so it must be a Python integer, but is {value!r}")
    require(int(value) >= 1, f"{name} must be at least 1, but is {value}")
    return int(value)


def as_size_pair(name: str, value: Any) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (outer, inner), but is {value!r}")
    return as_size(name, value[0]), as_size(name, value[1])


def as_floats(name: str, value: Any, *trailing: int | None) -> Array:
    """Return a float array whose last axes have the given sizes; None stands for any size."""
    array = jnp.asarray(value, float)
    sizes = zip(array.shape[::-1], trailing[::-1], strict=False)
    if array.ndim < len(trailing) or any(expected not in (None, size) for size, expected in sizes):
        expected = ", ".join("any" if size is None else str(size) for size in trailing)
        raise ValueError(f"{name} must have shape (..., {expected}), but has shape {array.shape}")
    return array


def as_matrix(name: str, value: Any, size: int) -> Array:
    """Return square matrices; a number stands for that multiple of the identity."""
    array = jnp.asarray(value, float)
    return as_floats(name, array * jnp.eye(size) if array.ndim == 0 else array, size, size)


def as_counts(value: Any, shape: tuple[int, ...]) -> Array:
    counts = as_floats("counts", value, *shape)
    require(counts >= 0, "counts must not be negative")
    return counts


def as_row_mask(mask: Any, num_rows: int) -> Array:
    """Return which rows count; None stands for all."""
    return as_floats("mask", np.ones(num_rows) if mask is None else mask, num_rows) != 0


def broadcast_last_axis(name: str, value: Any, size: int) -> Array:
    """Return a float array with a last axis of `size`; a single number is repeated."""
    array = jnp.asarray(value, float)
    if array.shape[-1:] in ((), (1,)):
        return jnp.broadcast_to(array, (*array.shape[:-1], size))
    return as_floats(name, array, size)
