"""Double precision inside code that the user's JAX traces and compiles in single precision.

`jax.enable_x64` covers tracing but not the lowering that follows, which would truncate. So the
function is exported whole under 64-bit mode, and called across a boundary of 32-bit arrays.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap


def pack(tree: Any) -> Any:
    """Hide each float64 as a pair of uint32, which survives single-precision mode unchanged."""

    def pack_array(array: Any) -> Any:
        if np.dtype(getattr(array, "dtype", type(array))) != np.float64:
            return array
        if isinstance(array, jax.Array):
            return lax.bitcast_convert_type(array, jnp.uint32)
        return np.array(array)[..., None].view(np.uint32)

    return jax.tree.map(pack_array, tree)


def unpack(tree: Any) -> Any:
    def unpack_array(array: Any) -> Any:
        packed = array.dtype == jnp.uint32
        return lax.bitcast_convert_type(array, jnp.float64) if packed else array

    return jax.tree.map(unpack_array, tree)


@functools.lru_cache(maxsize=16)
def _export_function(function: Callable, batch_axes: int, structure: Any, shapes: tuple) -> tuple:
    results = []

    def flat(*leaves: Any) -> list:
        batched = function
        for _ in range(batch_axes):
            batched = jax.vmap(batched)
        outputs, result = jax.tree.flatten(batched(*jax.tree.unflatten(structure, leaves)))
        results.append(result)
        return outputs

    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        return jax.export.export(jax.jit(flat))(*shapes), results[0]


def wrap_in_double_precision(function: Callable, batch_axes: int = 0) -> Callable:
    """Run a hashable function in 64-bit mode; its arguments and results must suit the caller's."""

    @custom_vmap
    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, args))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        exported, result = _export_function(function, batch_axes, structure, shapes)
        return jax.tree.unflatten(result, exported.call(*leaves))

    @call.def_vmap
    def batched_call(size: int, is_batched: list, *args: Any) -> tuple:
        args = jax.tree.map(
            lambda batched, array: (
                array if batched else jnp.broadcast_to(array, (size, *jnp.shape(array)))
            ),
            tuple(is_batched),
            args,
        )
        result = wrap_in_double_precision(function, batch_axes + 1)(*args)
        return result, jax.tree.map(lambda _: True, result)

    return call
