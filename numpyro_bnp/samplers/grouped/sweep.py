"""One sweep of the sampler for the grouped model."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.mcmc.moves import Move, MoveInfo, MoveInfos, run_moves
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.grouped.blocked import draw_atoms, relabel_followers, relabel_groups
from numpyro_bnp.samplers.grouped.split_merge import split_and_merge
from numpyro_bnp.samplers.grouped.state import compute_component_statistics
from numpyro_bnp.samplers.grouped.urn import resample_group_assignments
from numpyro_bnp.samplers.joint.concentrations import (
    redraw_concentrations,
    sample_partition_statistics,
)
from numpyro_bnp.samplers.joint.measure import draw_weights, learn_hyperparameters
from numpyro_bnp.samplers.joint.regroup import regroup_components
from numpyro_bnp.samplers.joint.reparent import reparent_components
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.sweep import CollapsedMove, Snapshot, bind_move
from numpyro_bnp.samplers.joint.truncated import GridDraw, draw_sticks, run_corrected_moves
from numpyro_bnp.utils.variates import Key, split, uniform


def wrap_parent_move(move: CollapsedMove) -> CollapsedMove:
    """Wrap a move that changes only parents, so that it reads the components' statistics."""

    def adapted(key: Key, data: Data, state: State, repeats: Array) -> tuple[State, MoveInfo]:
        summarized = state._replace(moments=compute_component_statistics(state))
        moved, info = move(key, data, summarized, repeats)
        return moved._replace(moments=state.moments), info

    return adapted


def _list_collapsed_moves(data: Data, num_regroupings: Array) -> dict[str, Move]:
    return {
        "split_merge": bind_move(split_and_merge, data, jnp.int32(2)),
        "reparent": bind_move(wrap_parent_move(reparent_components), data, jnp.int32(4)),
        "regroup": bind_move(wrap_parent_move(regroup_components), data, num_regroupings),
    }


def run_sweep(key: Key, data: Data, state: State) -> tuple[State, Snapshot, MoveInfos]:
    """Run one sweep. It is exact unless the returned state has `capacity_exceeded`."""
    schedule_key, key = split(key)
    # A regrouping visits the components one by one, so with many slots it runs in few sweeps.
    num_regroupings = (min(1.0, 128 / state.capacity) + uniform(schedule_key)).astype(jnp.int32)

    def run_blocked_update(key: Key, state: State) -> tuple[tuple[State, Snapshot], None]:
        keys = split(key, 3)
        state, atoms = draw_atoms(keys[0], state)
        # One parent must be free, because predictions use its prior draw.
        state = state.with_capacity_flags(jnp.all(state.parent_counts > 0), False)
        snapshot = Snapshot(state, draw_weights(keys[1], state), atoms)
        state = relabel_followers(keys[2], data, state, snapshot.weights.components, atoms)
        return (state, snapshot), None

    def run_urn_move(key: Key, pair: tuple[State, Snapshot]) -> tuple[tuple, MoveInfo]:
        """Update some groups, and then the hyperparameters given the resulting atoms."""
        keys, (state, snapshot) = split(key, 3), pair
        num_visits = int(np.clip(len(state.labels) // 8, 32, 128))
        state, atoms, info = resample_group_assignments(
            keys[0], data, state, snapshot.atoms, num_visits
        )
        state = learn_hyperparameters(keys[1], state, atoms)
        return (redraw_concentrations(keys[2], state, sample_partition_statistics), snapshot), info

    moves = _list_collapsed_moves(data, num_regroupings)
    moves |= {"blocked": run_blocked_update, "urn": run_urn_move}
    (state, snapshot), infos = run_moves(key, moves, state)
    return state, snapshot, infos


def run_truncated_sweep(key: Key, data: Data, state: State) -> tuple[State, GridDraw, MoveInfos]:
    def run_blocked_update(key: Key, state: State) -> tuple[tuple[State, GridDraw], None]:
        keys = split(key, 4)
        state, atoms = draw_atoms(keys[0], state)
        draw = GridDraw(state, *draw_sticks(keys[1], state), atoms)
        state = relabel_groups(keys[2], data, state, draw.component_log_weights.ravel(), atoms)
        return (learn_hyperparameters(keys[3], state, atoms), draw), None

    collapsed_moves = _list_collapsed_moves(data, jnp.int32(1))
    moves: dict[str, Move] = {
        "collapsed": lambda key, state: run_corrected_moves(key, state, collapsed_moves),
        "blocked": run_blocked_update,
    }
    (state, draw), infos = run_moves(key, moves, state)
    return state, draw, infos
