"""Split-merge moves on several disjoint pairs of anchor rows at once.

Anchors in one component propose to split it, and the second anchor's half may go to any parent, old
or new: that is how a response cluster is cut along a line that runs through its covariate clusters.
Anchors in two components propose the reverse. Rows are allocated to the halves in batches of
growing size, each given the batches before it, so the cost is about one pass over the data.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.base import Independent, compute_row_moments
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, count_move
from numpyro_bnp.mcmc.rows import Data, accumulate_moments, sum_by_slot
from numpyro_bnp.samplers.joint.generic_atoms import accept_reclustering
from numpyro_bnp.samplers.joint.reparent import compute_parent_log_weights
from numpyro_bnp.samplers.joint.state import State, compute_log_cluster_prior
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, fold_in, split, uniform

NUM_PAIRS = 14
_NUM_PROPOSALS = 64
_MAX_CANDIDATES = 64
# The fraction of rounds that may change parents; they cost more, and mostly fail.
_ACROSS_PARENTS = 0.2


class _Pairs(NamedTuple):
    anchors: Int[Array, "pairs 2"]
    components: Int[Array, "pairs 2"]
    live: Bool[Array, " pairs"]
    of_row: Int[Array, " padded"]  # the live pair whose components hold the row, else NUM_PAIRS


class _Allocation(NamedTuple):
    position: Array
    halves: Float[Array, "2*pairs packed"]
    second: Bool[Array, " padded"]  # whether a row goes with its pair's second anchor
    log_probability: Float[Array, " pairs"]


def _choose_pairs(key: Key, data: Data, state: State) -> _Pairs:
    """Pair random rows with the nearest of a few others, since merges need neighbours.

    The candidate pairs do not depend on the partition. One is selected unless it shares a component
    with an earlier selected pair. No split or merge by a selected pair changes that, so the
    selection cancels from the ratio.
    """
    rows_key, reach_key = split(key)
    drawn = (uniform(rows_key, (_NUM_PROPOSALS + _MAX_CANDIDATES,)) * data.num_rows).astype(
        jnp.int32
    )
    first, candidates = jnp.split(drawn, [_NUM_PROPOSALS])
    points = data.rows[candidates] * data.comparable
    distance = (points**2).sum(1) - 2 * data.rows[first] @ points.T
    considered = jnp.arange(_MAX_CANDIDATES) <= _MAX_CANDIDATES * uniform(
        reach_key, (_NUM_PROPOSALS, 1)
    )
    considered &= candidates != first[:, None]
    second = candidates[jnp.argmin(jnp.where(considered, distance, jnp.inf), axis=1)]
    proposals = jnp.stack(
        [first, jnp.where(second == first, first + 1, second) % data.num_rows], axis=1
    )
    proposed = state.labels[proposals]
    touches = (proposed[:, None, :, None] == proposed[None, :, None, :]).any((2, 3))

    def take_next(still_open: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        proposal = jnp.argmax(still_open)
        return still_open & ~touches[proposal], (proposal, still_open[proposal])

    _, (selected, live) = lax.scan(take_next, jnp.ones(_NUM_PROPOSALS, bool), length=NUM_PAIRS)
    # One shard chooses for all, and the others have no anchors.
    chooses = data.is_drawn(uniform(key))
    anchors = jnp.where(chooses, proposals[selected], len(state.labels))
    components, live = (
        data.all_reduce_sum(proposed[selected] * chooses),
        data.all_reduce_sum(1 * live * chooses) > 0,
    )
    holds = (components[..., None] == jnp.arange(state.capacity)).any(1) & live[:, None]
    of_component = jnp.where(holds, jnp.arange(NUM_PAIRS)[:, None], NUM_PAIRS).min(0)
    return _Pairs(anchors, components, live, of_component[state.labels])


def _allocate(key: Key, data: Data, state: State, pairs: _Pairs, across: Array) -> _Allocation:
    """Propose halves for a split, or retrace the present ones for a merge."""
    key, max_rows = data.get_shard_key(key), data.all_reduce_max(data.num_rows)
    start = (uniform(key) * data.num_rows).astype(jnp.int32)
    padded = len(state.labels)
    max_batch = min(max(32, padded // 16), data.tile_rows)
    # Until the halves' sizes are known, each row halves the reverse probability of an uneven split.
    first_batch = 2 * pairs.live.sum(dtype=jnp.int32)
    merging = pairs.components[:, 0] != pairs.components[:, 1]

    def log_odds(base: Independent, halves: Array, pair: Array, rows: Array) -> Array:
        posterior = take(base.condition(halves), 2 * pair[:, None] + jnp.arange(2))
        fit = base.log_predictive(posterior, rows[:, None], 1)
        return fit[:, 1] - fit[:, 0]

    def allocate_batch(current: _Allocation) -> _Allocation:
        size = jnp.minimum(first_batch + current.position // 2, max_batch)
        end = jnp.minimum(current.position + size, max_rows)
        positions = current.position + jnp.arange(max_batch, dtype=jnp.int32)
        index = data.get_shuffled_indices(start + positions)
        rows, pair = data.rows[index], jnp.minimum(pairs.of_row[index], NUM_PAIRS - 1)
        is_anchor = (pairs.anchors[pair] == index[:, None]).any(1)
        in_batch = positions < jnp.minimum(end, data.num_rows)
        takes_part = in_batch & (pairs.of_row[index] < NUM_PAIRS) & ~is_anchor

        sizes = current.halves[:, 0].reshape(-1, 2)
        odds = jnp.log(sizes[:, 1] / sizes[:, 0])[pair]
        odds += log_odds(state.prior.components, current.halves, pair, rows)
        if state.prior.nested:
            # The response guides a split between parents, and only disturbs one within a parent.
            odds += lax.cond(
                across,
                lambda: log_odds(state.prior.parents, current.halves, pair, rows),
                lambda: jnp.zeros_like(odds),
            )
        uniforms = uniform(fold_in(key, current.position), (max_batch,))
        second = jnp.where(
            merging[pair],
            state.labels[index] == pairs.components[pair, 1],
            uniforms < jax.nn.sigmoid(odds),
        )
        log_probability = jnp.where(
            takes_part, jax.nn.log_sigmoid(jnp.where(second, odds, -odds)), 0.0
        )
        half = jnp.where(takes_part, 2 * pair + second, 2 * NUM_PAIRS)
        return _Allocation(
            end,
            current.halves + data.all_reduce_sum(accumulate_moments(rows, half, 2 * NUM_PAIRS)),
            current.second.at[jnp.where(takes_part, index, padded)].set(second, mode="drop"),
            current.log_probability + sum_by_slot(log_probability, pair, NUM_PAIRS),
        )

    second_anchors = jnp.where(pairs.live, pairs.anchors[:, 1], padded)
    initial = _Allocation(
        jnp.int32(0),
        data.all_reduce_sum(
            compute_row_moments(data.rows.at[pairs.anchors.ravel()].get(mode="fill", fill_value=0))
        ),
        jnp.zeros(padded, bool).at[second_anchors].set(True, mode="drop"),
        jnp.zeros(NUM_PAIRS),
    )
    done = lax.while_loop(lambda at: at.position < max_rows, allocate_batch, initial)
    return done._replace(log_probability=data.all_reduce_sum(done.log_probability))


def _propose_splits_and_merges(key: Key, data: Data, state: State) -> tuple[State, MoveInfo]:
    pairs_key, allocation_key, accept_key = split(key, 3)
    across = uniform(key) < _ACROSS_PARENTS
    pairs = _choose_pairs(pairs_key, data, state)
    allocation = _allocate(allocation_key, data, state, pairs, across)
    halves = allocation.halves.reshape(NUM_PAIRS, 2, -1)
    blocks = jnp.concatenate([halves[:, 0], halves[:, 1], halves.sum(1)])
    scores = compute_log_cluster_prior(blocks[:, 0], state.prior.inner_discount)
    scores = (scores + state.prior.components.log_evidence(blocks)).reshape(3, -1)
    log_gain = scores[0] + scores[1] - scores[2] - allocation.log_probability
    uniforms = uniform(accept_key, (NUM_PAIRS, 2))
    # Pairs may share parents, so they are decided in turn; a random order keeps that reversible.
    turns = jnp.argsort(uniforms[:, 1] - pairs.live)

    def relabelled(destinations: Array) -> Array:
        return jnp.where(allocation.second, destinations[pairs.of_row], state.labels)

    def decide(turn: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        current, destinations = carry
        pair = turns[turn]
        first, second = pairs.components[pair]
        current_parent = current.parent[first]
        others = current._replace(
            moments=current.moments.at[second].set(0.0).at[first].set(halves[pair, 0])
        )
        log_inner = jnp.log(
            state.prior.compute_new_component_masses(others.component_counts)[current_parent]
        )
        in_current_parent = jnp.where(
            jnp.arange(state.num_parents) == current_parent, log_inner, -jnp.inf
        )
        parent_log_weights = in_current_parent
        if state.prior.nested:
            parent_log_weights = lax.cond(
                across,
                lambda: compute_parent_log_weights(others, halves[pair, 1]),
                lambda: in_current_parent,
            )
        staying = parent_log_weights[current_parent] - log_inner
        log_split_ratio = log_gain[pair] + logsumexp(parent_log_weights) - staying
        merging = first != second
        has_capacity = merging | jnp.any(current.component_counts == 0)
        log_ratio = jnp.where(merging, -log_split_ratio, log_split_ratio)
        reversible = across | (current.parent[second] == current_parent)
        log_ratio = jnp.where(has_capacity & reversible, log_ratio, -jnp.inf)
        accept = jnp.log(uniforms[pair, 0]) < log_ratio

        target = jnp.where(merging, first, jnp.argmin(current.component_counts)).astype(jnp.int32)
        new_parent = jnp.where(
            merging,
            current_parent,
            sample_categorical(fold_in(accept_key, pair), parent_log_weights),
        )
        proposal = current._replace(
            moments=others.moments.at[target].add(halves[pair, 1]),
            parent=current.parent.at[target].set(new_parent),
        )
        if state.atoms is not None:
            slots = jnp.stack([first, jnp.where(merging, second, target)])
            if state.prior.response_on_parents:
                slots = jnp.stack(
                    [current_parent, jnp.where(merging, current.parent[second], new_parent)]
                )
            within = slots[0] == slots[1]
            confirmed, atoms = accept_reclustering(
                fold_in(accept_key, NUM_PAIRS + pair),
                data,
                (current, proposal),
                lambda: (relabelled(destinations), relabelled(destinations.at[pair].set(target))),
                slots,
                jnp.where(within, -jnp.inf, log_ratio),
            )
            accept, current = jnp.where(within, accept, confirmed), current._replace(atoms=atoms)
        current = current._replace(
            moments=jnp.where(accept, proposal.moments, current.moments),
            parent=jnp.where(accept, proposal.parent, current.parent),
        ).with_capacity_flags(jnp.all(others.parent_counts > 0), ~has_capacity)
        return current, destinations.at[pair].set(jnp.where(accept, target, second))

    decided, destinations = lax.fori_loop(
        0, pairs.live.sum(), decide, (state, pairs.components[:, 1])
    )
    acceptances = jnp.sum(destinations != pairs.components[:, 1])
    return decided._replace(labels=relabelled(destinations)), count_move(
        pairs.live.sum(), acceptances
    )


def split_and_merge(
    key: Key, data: Data, state: State, num_rounds: Array
) -> tuple[State, MoveInfo]:
    """Try `num_rounds` rounds of up to `NUM_PAIRS` splits and merges each."""

    def run_round(index: Array, carry: tuple[State, MoveInfo]) -> tuple[State, MoveInfo]:
        state, info = _propose_splits_and_merges(fold_in(key, index), data, carry[0])
        return state, jax.tree.map(jnp.add, carry[1], info)

    return lax.fori_loop(0, num_rounds, run_round, (state, count_move(0, 0)))
