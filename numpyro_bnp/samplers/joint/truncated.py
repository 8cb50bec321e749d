"""The sweep for a model cut off at a fixed truncation, as NumPyro's `MCMC` needs it.

Here a slot is an index in the order of the sticks: parent j owns components j * L to j * L + L - 1.
The collapsed moves still run on the bare partition. Each proposes a partition under the untruncated
distribution, with stick indices drawn from their untruncated conditional; a Metropolis test then
accounts for the truncation, and always accepts unless a cluster reaches the last stick.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.distributions.sticks import log_weights_from_sticks
from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.mcmc.moves import Move, MoveInfo, MoveInfos, count_move, run_moves
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.schedules import JointSchedule
from numpyro_bnp.samplers.joint.concentrations import Statistics, redraw_concentrations
from numpyro_bnp.samplers.joint.generic_atoms import update_regressions
from numpyro_bnp.samplers.joint.impute import MissingData
from numpyro_bnp.samplers.joint.labels import relabel_rows
from numpyro_bnp.samplers.joint.measure import Atoms, Weights, draw_atoms, learn_hyperparameters
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.sweep import list_collapsed_moves
from numpyro_bnp.utils.log_space import log_beta
from numpyro_bnp.utils.pytrees import take, tree_where
from numpyro_bnp.utils.variates import Key, fold_in, log_gammas, log_uniform, split, uniform


class GridDraw(NamedTuple):
    """One joint draw of everything in the truncated model."""

    state: State
    log_weights: Float[Array, " parents"]
    inner_log_weights: Float[Array, "parents sticks"]
    atoms: Atoms

    @property
    def component_log_weights(self) -> Float[Array, "parents sticks"]:
        return self.log_weights[:, None] + self.inner_log_weights

    @property
    def weights(self) -> Weights:
        """The weights with those of the unoccupied components pooled, as in a `Snapshot`."""
        occupied, has_rows = _get_grid_counts(self.state) > 0, self.state.parent_counts > 0
        return Weights(
            jnp.where(occupied, self.component_log_weights, -jnp.inf).ravel(),
            logsumexp(self.component_log_weights, axis=1, where=~occupied & has_rows[:, None]),
            logsumexp(self.log_weights, where=~has_rows),
        )


def _get_grid_counts(state: State) -> Int[Array, "parents sticks"]:
    return state.component_counts.reshape(state.num_parents, -1)


def is_full(state: State) -> Bool[Array, ""]:
    """Whether a last component, which takes all the truncated weight, has rows."""
    counts = _get_grid_counts(state)
    return jnp.any(counts[:, -1] > 0) | (state.prior.nested & jnp.any(counts[-1] > 0))


def _compute_stick_shapes(
    counts: Array, concentration: Array, discount: Any
) -> Float[Array, "2 *sticks"]:
    later = counts.sum(-1, keepdims=True) - jnp.cumsum(counts, axis=-1)
    later += concentration[..., None] + discount * jnp.arange(1, counts.shape[-1] + 1)
    return jnp.stack([1.0 - discount + counts, later])[..., :-1]


def draw_sticks(key: Key, state: State) -> tuple[Array, Array]:
    counts, prior = _get_grid_counts(state), state.prior
    levels = (counts.sum(1), prior.concentration.value), (counts, prior.inner_concentration.value)
    discounts = prior.parent_discount, prior.inner_discount
    shapes = [
        _compute_stick_shapes(*level, discount)
        for level, discount in zip(levels, discounts, strict=True)
    ]
    outer, inner = (
        log_weights_from_sticks(*(pair - jnp.logaddexp(*pair))) for pair in log_gammas(key, *shapes)
    )
    return outer, inner


def _sample_stick_statistics(key: Key, state: State) -> Statistics:
    """Condition on the sticks up to the last occupied one; later ones would only slow mixing."""

    def statistics(counts: Array, log_weights: Array) -> tuple[Array, Array]:
        stick_indices = jnp.arange(counts.shape[-1])
        num_sticks = jnp.minimum(
            jnp.where(counts > 0, stick_indices + 1, 0).max(-1), stick_indices[-1]
        )
        return num_sticks, -logsumexp(
            log_weights, axis=-1, where=stick_indices >= num_sticks[..., None]
        )

    outer, inner = draw_sticks(key, state)
    counts = _get_grid_counts(state)
    return [statistics(counts.sum(1), outer), statistics(counts, inner)]


def _redraw_concentrations(key: Key, state: State) -> State:
    """Pitman-Yor sticks have no conjugate prior, so theirs takes Metropolis steps instead."""
    redrawn, prior = redraw_concentrations(key, state, _sample_stick_statistics), state.prior
    if prior.discount is None:
        return redrawn
    hyper = prior.concentration if prior.nested else take(prior.inner_concentration, 0)
    counts = state.parent_counts if prior.nested else state.component_counts

    def log_density(log_value: Array) -> Array:
        value = jnp.exp(log_value)
        after, before = (
            _compute_stick_shapes(each, value, prior.discount) for each in (counts, 0 * counts)
        )
        return (
            (log_beta(*after) - log_beta(*before)).sum()
            + hyper.shape * log_value
            - hyper.rate * value
        )

    moved = jnp.exp(run_random_walk(fold_in(key, 2), log_density, jnp.log(hyper.value), 3, 3.0)[0])
    value = jnp.where(hyper.learned, moved, hyper.value)
    if prior.nested:
        return redrawn.with_concentrations(value, redrawn.prior.inner_concentration.value)
    return state.with_concentrations(prior.concentration.value, value[None])


def _draw_discounted_stick_indices(
    key: Key, counts: Array, concentration: Array, discount: Array, size: int
) -> Array:
    """Draw one group's stick indices under Pitman-Yor weights, where later sticks are emptier."""
    arrival_key, key = split(key)
    masses = jnp.where(counts > 0, counts - discount, 0)
    order = jnp.argsort(-log_uniform(arrival_key, counts.shape) / masses)
    waiting = lax.cumsum(counts[order], reverse=True)

    def fill(placed: Array, each: tuple) -> tuple[Array, Array]:
        mass, left = concentration + each[0] * discount, jnp.sum(counts > 0) - placed
        is_taken = (left > 0) & (each[1] * (mass + waiting[placed]) > mass + left * discount)
        return placed + is_taken, placed + is_taken

    _, placed = lax.scan(fill, jnp.int32(0), (jnp.arange(size), uniform(key, (size,))))
    stick_indices = jnp.sum(placed <= jnp.arange(len(counts))[:, None], axis=1, dtype=jnp.int32)
    return jnp.zeros_like(stick_indices).at[order].set(stick_indices)


def _draw_stick_indices(key: Key, counts: Array, group: Array, concentration: Array) -> Array:
    """Order each group's clusters by size-biased sampling, with geometric runs of empty sticks."""
    log_arrival, log_gap = log_uniform(key, (2, len(counts)))
    arrival = jnp.where(counts > 0, -log_arrival / counts, jnp.inf)
    siblings = (group[:, None] == group) & (counts > 0)
    waiting = jnp.sum(counts * (siblings & (arrival >= arrival[:, None])), axis=1)
    steps = 1 + jnp.floor(-log_gap / jnp.log1p(waiting / concentration))
    stick_index = jnp.where(siblings & (arrival <= arrival[:, None]), steps, 0.0).sum(1) - 1
    return jnp.minimum(stick_index, 2**20).astype(jnp.int32)


def _log_truncation_ratio(state: State) -> Array:
    """Return the log of the labels' probability with the truncation over that without it."""
    counts, prior = _get_grid_counts(state), state.prior
    last = jnp.append(counts[:, -1], counts[-1].sum() * prior.nested)
    concentration = jnp.append(prior.inner_concentration.value, prior.concentration.value)
    discount = jnp.append(jnp.full(len(counts), prior.inner_discount), prior.parent_discount)
    earlier = np.append(np.full(len(counts), counts.shape[1] - 1), len(counts) - 1)
    shapes = jnp.stack([1 + concentration + earlier * discount, 1 - discount])
    terms = gammaln(shapes + last) - gammaln(shapes)
    return jnp.sum(terms[0] - terms[1])


def _to_pool(state: State) -> tuple[State, Array]:
    """Gather the occupied components in a few slots, since the grid is mostly empty."""
    size = 2 * max(_get_grid_counts(state).shape)
    occupied = state.component_counts > 0
    (slots,) = jnp.nonzero(occupied, size=size, fill_value=state.capacity)
    pool = state._replace(
        labels=jnp.maximum(jnp.cumsum(occupied, dtype=jnp.int32) - 1, 0)[state.labels],
        parent=state.parent.at[slots].get(mode="clip"),
        moments=state.moments.at[slots].get(mode="fill", fill_value=0.0),
        latent=jax.tree.map(lambda array: array.at[slots].get(mode="clip"), state.latent),
    )
    if state.atoms is not None and not state.prior.response_on_parents:
        pool = pool._replace(atoms=state.atoms.at[slots].get(mode="clip"))
    return pool, occupied.sum() <= size


def _to_grid(key: Key, pool: State, grid: State) -> tuple[State, Array]:
    """Draw stick indices for the pool's clusters, and return whether they fit in the grid."""
    outer_key, inner_key = split(key)
    num_parents, num_sticks = _get_grid_counts(grid).shape
    prior, parent_counts = pool.prior, pool.parent_counts
    inner_concentration = prior.inner_concentration.value
    outer = same_group = jnp.zeros(num_parents, jnp.int32)
    inner = _draw_stick_indices(
        inner_key, pool.component_counts, pool.parent, inner_concentration[pool.parent]
    )
    if prior.nested and prior.discount is None:
        outer = _draw_stick_indices(outer_key, parent_counts, same_group, prior.concentration.value)
    elif prior.nested:
        outer = _draw_discounted_stick_indices(
            outer_key, parent_counts, prior.concentration.value, prior.discount, num_parents
        )
    elif prior.discount is not None:
        inner = _draw_discounted_stick_indices(
            inner_key, pool.component_counts, inner_concentration[0], prior.discount, num_sticks
        )
    occupied = pool.component_counts > 0
    fits_in_grid = jnp.all(~occupied | ((inner < num_sticks) & (outer[pool.parent] < num_parents)))
    slots = jnp.where(
        occupied & fits_in_grid, outer[pool.parent] * num_sticks + inner, grid.capacity
    )
    moved = jnp.where(parent_counts > 0, outer, num_parents)
    moments, latent = jax.tree.map(
        lambda old, new: jnp.zeros_like(old).at[slots].set(new, mode="drop"),
        (grid.moments, grid.latent),
        (pool.moments, pool.latent),
    )
    placed = grid._replace(
        labels=jnp.minimum(slots, grid.capacity - 1)[pool.labels], moments=moments, latent=latent
    ).with_concentrations(
        prior.concentration.value,
        inner_concentration.at[moved].set(inner_concentration, mode="drop"),
    )
    if pool.atoms is not None:
        stick_indices = moved if prior.response_on_parents else slots
        placed = placed._replace(atoms=grid.atoms.at[stick_indices].set(pool.atoms, mode="drop"))
    return placed, fits_in_grid


def run_corrected_moves(key: Key, state: State, moves: dict[str, Move]) -> tuple[State, MoveInfos]:
    """Run each collapsed move as a proposal, after an update of the concentrations.

    That update also gives the free parents the prior draws that the move relies on.
    """
    branches = [*moves.values(), lambda key, pool: (pool, count_move(0, 0))]

    def step(current: State, index: Array) -> tuple[State, MoveInfo]:
        keys = split(fold_in(key, index), 4)
        current = _redraw_concentrations(keys[0], current)
        pool, pooled = _to_pool(current)
        pool, info = lax.switch(jnp.where(pooled, index, len(moves)), branches, keys[1], pool)
        proposal, fits_in_grid = _to_grid(keys[2], pool, current)
        log_ratio = _log_truncation_ratio(proposal) - _log_truncation_ratio(current)
        accept = pooled & fits_in_grid & (index < len(moves)) & (log_uniform(keys[3]) <= log_ratio)
        info = info._replace(acceptances=info.acceptances * accept)
        return tree_where(accept, proposal, current), info

    # The last step only updates the concentrations: in one loop, that code is compiled once.
    state, infos = lax.scan(step, state, jnp.arange(len(branches)))
    return state, {name: take(infos, index) for index, name in enumerate(moves)}


def run_truncated_sweep(
    key: Key,
    data: Data,
    state: State,
    schedule: JointSchedule,
    missing_data: MissingData | None = None,
) -> tuple[State, GridDraw, MoveInfos]:
    schedule_key, key = split(key)
    data = data if missing_data is None else missing_data.write_values(data, state.imputed_values)
    collapsed_moves = list_collapsed_moves(schedule_key, data, state, schedule)

    def run_blocked_update(key: Key, state: State) -> tuple[tuple[State, GridDraw], None]:
        keys = split(key, 4)
        draw = GridDraw(state, *draw_sticks(keys[0], state), draw_atoms(keys[1], state))
        log_weights = draw.component_log_weights.ravel()
        state = relabel_rows(keys[2], data, state, log_weights, draw.atoms, missing_data)
        return (learn_hyperparameters(keys[3], state, draw.atoms), draw), None

    moves: dict[str, Move] = {
        "atom_hmc": lambda key, state: update_regressions(key, data, state),
        "collapsed": lambda key, state: run_corrected_moves(key, state, collapsed_moves),
        "blocked": run_blocked_update,
    }
    (state, draw), infos = run_moves(key, moves, state)
    return state, draw, infos
