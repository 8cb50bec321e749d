"""Categorical draws by inversion of the cumulative weights."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from numpyro_bnp.utils.variates import Key, uniform

_MAX_UNBLOCKED_SIZE = 128  # the triangular product is quadratic in the number of options
_BLOCK_SIZE = 32


def invert_cumulative_weights(
    weights: Float[Array, "options *draws"], fraction: Float[Array, "*draws"]
) -> Int[Array, "*draws"]:
    """Return the first option whose cumulative weight exceeds `fraction` of the total."""
    if weights.ndim > 1 or len(weights) <= _MAX_UNBLOCKED_SIZE:
        # A triangular product is faster than `cumsum`.
        triangle = np.tri(len(weights), dtype=weights.dtype)
        cumulative = jnp.matmul(triangle, weights, precision="highest")
        return jnp.sum(cumulative[:-1] <= fraction * cumulative[-1], axis=0, dtype=jnp.int32)
    blocks = jnp.pad(weights, (0, -len(weights) % _BLOCK_SIZE)).reshape(-1, _BLOCK_SIZE)
    totals = blocks.sum(1)
    block = invert_cumulative_weights(totals, fraction)
    excess = fraction * totals.sum() - totals.sum(where=jnp.arange(len(totals)) < block)
    fraction = jnp.clip(excess / totals[block], 0, 1 - jnp.finfo(weights.dtype).eps)
    return block * _BLOCK_SIZE + invert_cumulative_weights(blocks[block], fraction)


def sample_categorical(key: Key, *log_weights: Float[Array, "_ *draws"]) -> Int[Array, "*draws"]:
    """Draw an index along the first axis of unnormalized log-weights, given in one or more parts.

    Concatenating the parts beforehand would stop XLA from vectorizing the code that computes them.
    """
    maximum = functools.reduce(jnp.maximum, [part.max(0) for part in log_weights])
    shifted = jnp.concatenate(log_weights) - maximum
    # With many draws the exponential dominates; single precision suffices once its maximum is 1.
    weights = jnp.exp(shifted.astype(jnp.float32) if shifted.ndim > 1 else shifted)
    return invert_cumulative_weights(weights, uniform(key, weights.shape[1:]))
