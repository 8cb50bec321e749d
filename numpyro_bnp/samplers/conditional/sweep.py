"""How a chain of a conditional model starts, advances and grows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from numpyro_bnp.mcmc.atoms import update_atoms, with_prior_draws
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, MoveInfos, count_move, run_moves
from numpyro_bnp.mcmc.rows import Data, compute_slot_moments
from numpyro_bnp.mcmc.start import CLAMPED_SWEEPS, clamp_hyperparameters, sample_initial_partition
from numpyro_bnp.models.conditional_prior import ConditionalPrior
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.samplers.conditional.birth_death import run_birth_death
from numpyro_bnp.samplers.conditional.hamiltonian import run_hmc_step
from numpyro_bnp.samplers.conditional.hyper import update_hyper
from numpyro_bnp.samplers.conditional.random_walk import run_random_walk_metropolis
from numpyro_bnp.samplers.conditional.split_merge import split_or_merge
from numpyro_bnp.samplers.conditional.state import ConditionalState, HMCTuning, Observed
from numpyro_bnp.utils.variates import Key, split, uniform
from numpyro_bnp.weights.normalized import Normalized
from numpyro_bnp.weights.process import Parameters

_MAX_TAIL_WEIGHT = 0.01
MAX_COMPONENTS = 256
_TAIL_DIVISOR = 8  # the weight of the last eighth of the components estimates the truncation error
_WARMUP_MOVE_FACTOR = 4  # more of the occasional moves, to leave a poor start
_IGNORED_SWEEPS = 200  # sweeps whose weights reflect the start, and are not counted
_MIN_TAIL_SWEEPS = 500  # so that a few sweeps do not decide


def _initialize_atoms(target: ConditionalPrior, size: int) -> Array:
    base = target.base
    if target.is_generic:
        return jnp.full((size, base.size), jnp.nan)
    return jnp.tile(3 * jnp.eye(base.num_outputs, base.width, base.num_inputs), (size, 1, 1))


def initialize_state(
    key: Key, target: ConditionalPrior, data: Data, init_dispersion: Array, size: int
) -> ConditionalState:
    """Start with one cluster at `init_dispersion` 0, and a third of the components at 1."""
    keys, process, observed = split(key, 3), target.weight_process, Observed.from_data(target, data)
    labels, _ = sample_initial_partition(keys[0], data, init_dispersion, 1, size, False)
    membership_mask = (labels == jnp.arange(size)[:, None]) & observed.rows.valid_mask
    counts = membership_mask.sum(1).astype(float)
    centers = membership_mask @ observed.rows.inputs.T / jnp.maximum(counts, 1)[:, None]
    shared = process.draw_shared(keys[1])
    drawn = Parameters(
        process.draw_component_params(keys[2], shared, size), shared, jnp.int32(size)
    )
    parameters = process.start(drawn, centers, counts)
    basis_hyper = jnp.asarray(target.basis.get_hyper_prior()[0])
    return ConditionalState(
        labels,
        parameters,
        _initialize_atoms(target, size),
        target.with_basis_hyper(jnp.asarray(target.base.hyper.value), basis_hyper),
        basis_hyper,
        HMCTuning.initial(process, parameters),
        jnp.zeros(()),
        jnp.array(-_IGNORED_SWEEPS, float),
        jnp.zeros(2, bool),
    )


def needs_more_components(state: ConditionalState) -> Array:
    return state.tail_weight_sum > _MAX_TAIL_WEIGHT * jnp.maximum(
        state.tail_sweep_count, _MIN_TAIL_SWEEPS
    )


def grow_state(key: Key, target: ConditionalPrior, state: ConditionalState) -> ConditionalState:
    """Add half as many components again. They have no rows, so a sweep draws their atoms anew."""
    size = min(state.capacity + 8 * -(-state.capacity // 16), MAX_COMPONENTS)
    return state._replace(
        parameters=target.weight_process.extend_components(key, state.parameters, size),
        atoms=state.atoms[np.arange(size) % state.capacity],
        tail_weight_sum=jnp.zeros(()),
        tail_sweep_count=jnp.zeros(()),
    )


class _Workspace(NamedTuple):
    """The state, with the intermediate values that consecutive moves share."""

    state: ConditionalState
    moments: Any = None  # of each component's rows
    log_likelihoods: Any = None  # of each row under each atom

    def with_fields(self, **fields: Any) -> "_Workspace":
        return self._replace(state=self.state._replace(**fields))


def run_sweep(
    key: Key,
    target: ConditionalPrior,
    observed: Observed,
    state: ConditionalState,
    schedule: ConditionalSchedule,
    adapting: Array,
) -> tuple[ConditionalState, MoveInfos]:
    (schedule_key, key), process, rows = split(key), target.weight_process, observed.rows
    rounding, weights_draw = uniform(schedule_key, (2,))
    move_factor = jnp.where(adapting, _WARMUP_MOVE_FACTOR, 1)
    means = jnp.array(
        [move_factor * schedule.birth_deaths, schedule.steps, move_factor * schedule.splits]
    )
    num_birth_deaths, num_steps, num_splits = (means + rounding).astype(jnp.int32)
    has_gradient = any(process.get_gradient_masks(state.parameters))

    def update_weights_given_labels(key: Key, now: _Workspace) -> tuple[_Workspace, None]:
        state = now.state
        parameters, order = process.update_given_labels(key, state.parameters, rows, state.labels)
        labels = jnp.zeros_like(order).at[order].set(parameters.indices)[state.labels]
        state = state._replace(parameters=parameters, labels=labels, atoms=state.atoms[order])
        return _Workspace(state, compute_slot_moments(observed.data, labels, state.capacity)), None

    def update_generic_atoms(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        assignments = jnp.where(rows.valid_mask, now.state.labels, -1)
        base = target.build_base(now.state.hyper)
        atoms, info = update_atoms(key, base, observed.data.rows, assignments, now.state.atoms)
        return now.with_fields(atoms=atoms), info

    def update_hyperparameters(key: Key, now: _Workspace) -> tuple[_Workspace, None]:
        state = update_hyper(key, target, observed, now.moments, now.state)
        # Wide initial clusters would otherwise push the hyperparameters to exclude narrow ones.
        is_clamped = adapting & (state.tail_sweep_count < CLAMPED_SWEEPS - _IGNORED_SWEEPS)
        base, width = target.build_base(state.hyper), target.layout.num_covariates + 2
        hyper = clamp_hyperparameters(base, width, is_clamped).value
        return now._replace(state=state._replace(hyper=hyper)), None

    def propose_splits_and_merges(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        assert isinstance(process, Normalized)
        base = target.build_base(now.state.hyper)
        state, moments, info = split_or_merge(
            key, process, base, observed, now.state, now.moments, num_splits
        )
        return _Workspace(state, moments), info

    def redraw_collapsed_atoms(key: Key, now: _Workspace) -> tuple[_Workspace, None]:
        base = target.build_base(now.state.hyper)
        if target.is_generic:
            atoms = with_prior_draws(key, base, now.state.atoms, now.moments[:, 0] == 0)
        else:
            atoms = base.draw(key, base.condition(now.moments))
        return _Workspace(now.state._replace(atoms=atoms)), None

    def propose_births_and_deaths(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        state, info = lax.cond(
            num_birth_deaths > 0,
            lambda: run_birth_death(key, target, observed, now.state, num_birth_deaths),
            lambda: (now.state, count_move(0, 0)),
        )
        return _Workspace(state), info

    def update_marginal_weights(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        state = now.state
        log_likelihoods = observed.compute_log_likelihoods(target, state.atoms)

        def update() -> tuple[Parameters, HMCTuning, MoveInfo]:
            arguments = key, process, rows, log_likelihoods, state.parameters
            if has_gradient:
                return run_hmc_step(*arguments, state.tuning, num_steps, adapting)
            parameters, info = run_random_walk_metropolis(*arguments, num_steps)
            return parameters, state.tuning, info

        parameters, tuning, info = lax.cond(
            weights_draw < move_factor * schedule.trajectories,
            update,
            lambda: (state.parameters, state.tuning, count_move(*[0] * (2 + has_gradient))),
        )
        state = state._replace(parameters=parameters, tuning=tuning)
        return _Workspace(state, None, log_likelihoods), info

    def redraw_labels(key: Key, now: _Workspace) -> tuple[_Workspace, None]:
        state = now.state
        log_weights = process.log_weights(state.parameters, rows.inputs)
        tail_weights = jnp.exp(log_weights[-max(1, state.capacity // _TAIL_DIVISOR) :]).sum(0)
        is_counted = observed.inlier_mask & (state.tail_sweep_count >= 0)
        return now.with_fields(
            labels=sample_categorical(key, log_weights + now.log_likelihoods),
            tail_weight_sum=state.tail_weight_sum + jnp.where(is_counted, tail_weights, 0).max(),
            tail_sweep_count=state.tail_sweep_count + 1,
        ), None

    can_split = isinstance(process, Normalized) and state.capacity > 1
    moves = {
        "weights_given_labels": update_weights_given_labels,
        "atom_hmc": update_generic_atoms if target.is_generic else None,
        "hyperparameters": update_hyperparameters,
        "split_merge": propose_splits_and_merges if can_split else None,
        "collapsed_atoms": redraw_collapsed_atoms,
        "birth_death": propose_births_and_deaths if state.capacity > 1 else None,
        "weight_hmc" if has_gradient else "weight_random_walk": update_marginal_weights,
        "labels": redraw_labels,
    }
    result, infos = run_moves(key, moves, _Workspace(state))
    return result.state, infos
