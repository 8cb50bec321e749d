"""The blocked Gibbs update of all labels at once, given the weights and atoms.

Only components heavier than a cutoff take part: their rows choose among them, and other rows stay.
The set depends on the measure and not on the labels, so this is an exact Gibbs step on a measure
with infinitely many atoms, and its cost is proportional to the number above the cutoff.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.mcmc.rows import Blocks, Data
from numpyro_bnp.samplers.joint.impute import MissingData, impute
from numpyro_bnp.samplers.joint.measure import Atoms
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, fold_in, uniform

_CUTOFF_ROWS = 0.5


def compute_log_cutoff(data: Data) -> Float[Array, ""]:
    """Return the log-weight above which a component takes part."""
    return jnp.log(_CUTOFF_ROWS / data.all_reduce_sum(data.num_rows).astype(float))


def _update_streaming_categorical(
    uniforms: Array, log_weights: Float[Array, "block rows"], max_log_weight: Array, total: Array
) -> tuple[Array, Array, Array]:
    """Update a streaming categorical draw with one block of components.

    The earlier blocks have weight total * exp(max_log_weight). Returns the selected index in the
    block, or -1 to keep the earlier selection, and the new `max_log_weight` and `total`.
    """
    new_max_log_weight = jnp.maximum(max_log_weight, log_weights.max(0))
    # Single precision is enough once the largest term is one.
    weights = jnp.exp((log_weights - new_max_log_weight).astype(jnp.float32))
    running = [total * jnp.exp((max_log_weight - new_max_log_weight).astype(jnp.float32))]
    for weight in weights:
        running.append(running[-1] + weight)
    target = uniforms * running[-1]
    passed = [(partial <= target).astype(jnp.int32) for partial in running[:-1]]
    index = sum(passed[1:], passed[0]) - 1
    return index, new_max_log_weight, running[-1]


def draw_labels(
    key: Key,
    data: Data,
    log_weights: Float[Array, " components"],
    atoms: Any,
    log_likelihood: Callable[[Any, Array], Float[Array, "block rows"]],
) -> Int[Array, " padded"]:
    """Draw a component for every row, among those with a finite log-weight.

    `log_likelihood` takes the atoms of a block of components, and one of the data's tiles.
    """
    slots, num_blocks = Blocks.from_mask(log_weights > -jnp.inf)
    log_weights = log_weights.at[slots].get(mode="fill", fill_value=-jnp.inf)
    key, atoms, tile_rows = data.get_shard_key(key), take(atoms, slots), data.tile_rows

    def label_tile(tile: Array, labels: Array) -> Array:
        columns = data.tiles[tile]

        def uniforms_for(block: Array | int) -> Array:
            return uniform(fold_in(fold_in(key, tile), block), (tile_rows,))

        # The uniforms ride in the carry: drawn where they are used, they stop its vectorization.
        def process_block(block: Array, carry: tuple[Array, Array, Array, Array]) -> tuple:
            choice, max_log_weight, total, uniforms = carry
            fit = log_likelihood(take(atoms, block), columns) + log_weights[block][:, None]
            index, max_log_weight, total = _update_streaming_categorical(
                uniforms, fit, max_log_weight, total
            )
            choice = jnp.where(index < 0, choice, block * slots.shape[1] + index)
            return choice, max_log_weight, total, uniforms_for(block + 1)

        none = jnp.zeros(tile_rows, jnp.int32), jnp.full(tile_rows, -jnp.inf)
        start = *none, jnp.zeros(tile_rows, jnp.float32), uniforms_for(0)
        choice = lax.fori_loop(0, num_blocks, process_block, start)[0]
        return labels.at[tile].set(slots.ravel()[choice])

    blank = jnp.zeros((len(data.tiles), tile_rows), jnp.int32)
    return lax.fori_loop(0, data.num_tiles, label_tile, blank).ravel()


def relabel_rows(
    key: Key,
    data: Data,
    state: State,
    log_weights: Float[Array, " components"],
    atoms: Atoms,
    missing_data: MissingData | None = None,
) -> State:
    def log_likelihood(block: Atoms, columns: Array) -> Array:
        fit = state.prior.components.log_likelihood(block.components, columns)
        return fit + state.prior.parents.log_likelihood(block.parents, columns)

    active = log_weights > compute_log_cutoff(data)
    by_component = atoms._replace(parents=take(atoms.parents, state.parent))
    drawn = draw_labels(
        key, data, jnp.where(active, log_weights, -jnp.inf), by_component, log_likelihood
    )
    state = state.with_labels(data, jnp.where(active[state.labels], drawn, state.labels))
    if missing_data is not None:
        weights = jnp.where(active, log_weights, -jnp.inf)
        state = impute(
            fold_in(key, -2), data, missing_data, state, weights, atoms.by_component(state)
        )
    if state.atoms is None:
        return state
    return state._replace(
        atoms=(atoms.parents if state.prior.response_on_parents else atoms.components)[-1]
    )
