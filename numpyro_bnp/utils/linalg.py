"""Batched LAPACK calls that are safe while several chains run at once."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jaxtyping import Array, Float

from numpyro_bnp.utils.hardware import is_on_cpu

_MAX_WORK = 20_000  # matrices x size**3


def apply_in_batches(function: Callable, matrices: Float[Array, "*batch size size"]) -> Any:
    """Apply a batched function of matrices, on a CPU to a few at a time.

    jaxlib spreads a large batch over XLA's thread pool and blocks until it is done. With a chain
    blocking in every thread of that pool, nothing is left to do the work, and the process hangs.
    """
    max_count = max(1, _MAX_WORK // matrices.shape[-1] ** 3)
    if matrices.ndim < 3 or len(matrices) <= max_count or not is_on_cpu():
        return function(matrices)
    size = max(divisor for divisor in range(1, max_count + 1) if len(matrices) % divisor == 0)
    results = lax.map(function, matrices.reshape(-1, size, *matrices.shape[1:]))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), results)
