"""One sweep of the sampler for the untruncated process."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from numpyro_bnp.mcmc.moves import Move, MoveInfo, MoveInfos, count_move, run_moves
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.schedules import URN_RUN, JointSchedule
from numpyro_bnp.samplers.joint.concentrations import (
    redraw_concentrations,
    sample_partition_statistics,
)
from numpyro_bnp.samplers.joint.generic_atoms import update_regressions
from numpyro_bnp.samplers.joint.impute import MissingData
from numpyro_bnp.samplers.joint.labels import compute_log_cutoff, relabel_rows
from numpyro_bnp.samplers.joint.measure import (
    Atoms,
    Weights,
    add_new_atoms,
    draw_atoms,
    draw_weights,
    learn_hyperparameters,
)
from numpyro_bnp.samplers.joint.regroup import regroup_components
from numpyro_bnp.samplers.joint.reparent import reparent_components
from numpyro_bnp.samplers.joint.split_merge import split_and_merge
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.urn import resample_assignments
from numpyro_bnp.utils.variates import Key, split, uniform

# Each is reversible, with the measure integrated out, and repeats a given number of times.
CollapsedMove = Callable[[Key, Data, State, Array], tuple[State, MoveInfo]]


class Snapshot(NamedTuple):
    """One joint draw of the partition, the hyperparameters and the measure."""

    state: State
    weights: Weights
    atoms: Atoms


def _run_urn_move(key: Key, data: Data, state: State, num_visits: Array) -> tuple[State, MoveInfo]:
    return lax.cond(
        num_visits > 0,
        lambda: resample_assignments(key, data, state, num_visits),
        lambda: (state, count_move(0, 0)),
    )


def bind_move(move: CollapsedMove, data: Data, repeats: Array) -> Move:
    return lambda key, state: move(key, data, state, repeats)


def list_collapsed_moves(
    key: Key, data: Data, state: State, schedule: JointSchedule
) -> dict[str, Move]:
    """Return the moves that apply, each with its number of repeats rounded at random."""
    units = np.array([URN_RUN, 1, 1, 1], np.int32)
    repeats = units * jnp.floor(jnp.array(schedule) / units + uniform(key)).astype(jnp.int32)
    moves: dict[str, CollapsedMove | None] = {
        "urn": None if data.is_sharded.value else _run_urn_move,  # it would exchange at every row
        "split_merge": split_and_merge,
        "reparent": reparent_components if state.prior.nested else None,
        "regroup": regroup_components if state.prior.nested else None,
    }
    return {
        name: bind_move(move, data, repeats[index])
        for index, (name, move) in enumerate(moves.items())
        if move is not None
    }


def run_blocked_update(
    key: Key, data: Data, state: State, missing_data: MissingData | None = None
) -> tuple[State, Snapshot]:
    """Draw the measure given the labels, then labels and hyperparameters given the measure."""
    keys = split(key, 6)
    weights = draw_weights(keys[0], state)
    state, log_weights = add_new_atoms(keys[1], state, weights, compute_log_cutoff(data))
    snapshot = Snapshot(state, weights, draw_atoms(keys[2], state, log_weights > -jnp.inf))
    state = relabel_rows(keys[3], data, state, log_weights, snapshot.atoms, missing_data)
    state = learn_hyperparameters(keys[4], state, snapshot.atoms)
    # Not optional: a parent that has just lost its rows needs a concentration from the prior.
    return redraw_concentrations(keys[5], state, sample_partition_statistics), snapshot


def run_sweep(
    key: Key,
    data: Data,
    state: State,
    schedule: JointSchedule,
    missing_data: MissingData | None = None,
) -> tuple[State, Snapshot, MoveInfos]:
    """Run one sweep. It is exact unless the returned state has `capacity_exceeded`."""
    schedule_key, key = split(key)
    data = data if missing_data is None else missing_data.write_values(data, state.imputed_values)
    moves: dict[str, Move] = {
        "atom_hmc": lambda key, state: update_regressions(key, data, state),
        **list_collapsed_moves(schedule_key, data, state, schedule),
        "blocked": lambda key, state: (run_blocked_update(key, data, state, missing_data), None),
    }
    (state, snapshot), infos = run_moves(key, moves, state)
    return state, snapshot, infos
