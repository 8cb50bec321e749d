"""Random-walk and neighbour-swap Metropolis steps."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from numpyro_bnp.utils.pytrees import tree_where
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, standard_normal, uniform


def run_random_walk(
    key: Key, log_density: Callable[[Any], Array], start: Any, num_steps: int, widest: float
) -> tuple[Any, Array]:
    """Run `num_steps` Metropolis steps on a pytree, at random scales that need no tuning.

    Scales are log-uniform from `widest` / 50 to `widest`. If `log_density` returns a vector, the
    entries along the pytree's first axis are updated independently. Also returns the acceptances.
    """
    shape = jax.eval_shape(log_density, start).shape
    leaves, structure = jax.tree.flatten(start)

    def step(step_index: Array, carry: tuple) -> tuple:
        (value, density), acceptances = carry
        scale_key, test_key, *keys = split(fold_in(key, step_index), 2 + len(leaves))
        # Step 0 has length zero: it evaluates the start without a second compilation.
        scale = widest * 0.02 ** uniform(scale_key, shape) * (step_index > 0)
        proposal = jax.tree.map(
            lambda key, leaf: leaf + (scale * standard_normal(key, leaf.shape[::-1])).T,
            jax.tree.unflatten(structure, keys),
            value,
        )
        proposed = log_density(proposal)
        accept = log_uniform(test_key, shape) < proposed - density
        return tree_where(accept, (proposal, proposed), carry[0]), acceptances + (
            accept & (step_index > 0)
        )

    initial = (start, jnp.full(shape, -jnp.inf)), jnp.zeros(shape, jnp.int32)
    (value, _), acceptances = lax.fori_loop(0, num_steps + 1, step, initial)
    return value, acceptances


def swap_neighbours(
    key: Key, size: int, log_gains: Callable[[Array], Array]
) -> Int[Array, " components"]:
    """Propose swaps of alternate pairs of neighbours but the last, and return the new order.

    `log_gains` takes the order with all swaps made. Its two entries for a pair sum to the pair's
    log ratio.
    """
    parity_key, key = split(key)
    indices = jnp.arange(size, dtype=jnp.int32)
    partner = indices + jnp.where((indices % 2 == 0) == (uniform(parity_key) < 0.5), 1, -1)
    paired = (partner >= 0) & (jnp.maximum(indices, partner) < size - 1)
    partner = jnp.where(paired, partner, indices).astype(jnp.int32)
    gains = log_gains(partner)
    accept = log_uniform(key, (size,))[jnp.minimum(indices, partner)] < gains + gains[partner]
    return jnp.where(accept, partner, indices)
