"""The compiled unit of `fit`: a run of sweeps for a batch of chains, with all data as arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.samplers.sampler import ByRow, Record, Sampler
from numpyro_bnp.utils.pytrees import count_bytes
from numpyro_bnp.utils.variates import Key, Keys, fold_in

_MAX_SWEEPS = 128
_MAX_ROW_VISITS = 2**22  # so that a chunk ends soon enough to show progress
_MAX_BUFFER_BYTES = 2**26


class SweepRange(NamedTuple):
    """Sweeps `start` to `stop` - 1; every `thinning`-th from `first_saved_sweep` on is recorded."""

    start: int
    stop: int
    first_saved_sweep: int
    thinning: int


def _map_over_chains(function: Callable, *batches: Any) -> Any:
    """Map over chains. One chain skips `vmap`, under which both sides of every branch would run."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    result = function(*jax.tree.map(lambda array: array[0], batches))
    return jax.tree.map(lambda array: array[None], result)


def start_chains(
    keys: Keys,
    init_dispersions: Array,
    sampler: Sampler,
    prior: Any,
    capacity: int,
    truncated: bool,
) -> Any:
    return _map_over_chains(
        lambda key, init_dispersion: sampler.initialize_state(
            key, prior, init_dispersion, capacity, truncated
        ),
        keys,
        init_dispersions,
    )


def run_chunk(
    keys: Keys, states: Any, sampler: Sampler, span: SweepRange, truncated: bool
) -> tuple[Array, Any, Array, tuple[Record, ByRow]]:
    """Run sweeps until `span.stop`, a full buffer, or a sweep that exceeds the capacity.

    Random keys depend on the sweep's index alone, so results do not depend on the chunk boundaries.

    Returns the next sweep's index, the states, whether each level's capacity was exceeded, and
    buffers (sweep, chain, ...) of records and labels, filled from index 0.
    """

    def advance(iteration: Array, key: Key, state: Any) -> tuple[Any, Any, MoveInfos]:
        with jax.default_matmul_precision("highest"):  # a GPU would round single precision
            return sampler.run_sweep(
                fold_in(key, iteration), state, iteration, span.first_saved_sweep, truncated
            )

    def record(snapshot: Any, moves: MoveInfos) -> tuple[Record, ByRow]:
        draw, summaries, by_row = sampler.record(snapshot)
        small = jnp.int16 if states.capacity < 2**15 else jnp.int32
        by_row = by_row._replace(labels=by_row.labels.astype(small))
        return Record(draw, summaries, sampler.is_full(snapshot, truncated), moves), by_row

    # Jitted so that the trace that finds the buffers' shapes is reused.
    advance_all = jax.jit(
        lambda iteration, states: _map_over_chains(partial(advance, iteration), keys, states)
    )
    record_all = jax.jit(partial(_map_over_chains, record))

    def step(carry: tuple) -> tuple:
        iteration, states, _, count, buffers = carry
        advanced, *outputs = advance_all(iteration, states)
        capacity_exceeded = advanced.capacity_exceeded.any(0)
        since = iteration - span.first_saved_sweep
        keep = (since >= 0) & (since % span.thinning == 0)
        recorded = lax.cond(keep, record_all, lambda *_: blank, *outputs)
        buffers = jax.tree.map(lambda buffer, new: buffer.at[count].set(new), buffers, recorded)
        states = jax.tree.map(partial(jnp.where, capacity_exceeded.any()), states, advanced)
        return (
            iteration + ~capacity_exceeded.any(),
            states,
            capacity_exceeded,
            count + keep,
            buffers,
        )

    start = jnp.asarray(span.start, jnp.int64)
    shapes = record_all.eval_shape(*advance_all.eval_shape(start, states)[1:])
    blank = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)
    length = max(
        1,
        min(
            _MAX_SWEEPS,
            _MAX_ROW_VISITS // len(sampler.data.order),
            _MAX_BUFFER_BYTES // count_bytes(shapes),
        ),
    )
    buffers = jax.tree.map(lambda one: jnp.zeros((length, *one.shape), one.dtype), blank)
    stop = jnp.minimum(span.stop, start + length)
    iteration, states, capacity_exceeded, _, buffers = lax.while_loop(
        lambda carry: (carry[0] < stop) & ~carry[2].any(),
        step,
        (start, states, jnp.zeros(2, bool), jnp.int32(0), buffers),
    )
    return iteration, states, capacity_exceeded, buffers
