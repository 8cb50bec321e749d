"""A generic family's atoms in the joint models' state, where each response cluster has one."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.on_columns import select_base_columns, unwrap_base
from numpyro_bnp.mcmc.atoms import update_atoms, with_prior_draws
from numpyro_bnp.mcmc.moves import MoveInfo
from numpyro_bnp.mcmc.reclustering import run_delayed_acceptance
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key


def _get_assignments(data: Data, state: State, labels: Array) -> Int[Array, " padded"]:
    assignments = state.parent[labels] if state.prior.response_on_parents else labels
    return jnp.where(jnp.arange(len(labels)) < data.num_rows, assignments, -1)


def update_regressions(key: Key, data: Data, state: State) -> tuple[State, MoveInfo | None]:
    if state.atoms is None:
        return state, None
    base, assignments = state.prior.response, _get_assignments(data, state, state.labels)
    atoms, info = update_atoms(
        key, unwrap_base(base), select_base_columns(base, data.rows), assignments, state.atoms
    )
    return state._replace(atoms=atoms), info


def with_free_atoms(key: Key, state: State) -> State:
    """Give the free slots prior draws, as a move must before it looks at them."""
    if state.atoms is None:
        return state
    prior = state.prior
    counts = state.parent_counts if prior.response_on_parents else state.component_counts
    atoms = with_prior_draws(key, unwrap_base(prior.response), state.atoms, counts == 0)
    return state._replace(atoms=atoms)


def compute_component_log_likelihoods(
    data: Data, state: State
) -> Float[Array, "components parents"]:
    """Return the log-likelihood of each component's responses under each parent's atom."""
    labels = jnp.where(jnp.arange(len(state.labels)) < data.num_rows, state.labels, -1)
    tiled = labels.reshape(-1, data.tile_rows)

    def add(tile: Array, total: Array) -> Array:
        log_likelihoods = state.prior.response.log_likelihood(state.atoms, data.tiles[tile])
        return total + (tiled[tile] == jnp.arange(state.capacity)[:, None]) @ log_likelihoods.T

    return lax.fori_loop(0, data.num_tiles, add, jnp.zeros((state.capacity, state.num_parents)))


def accept_reclustering(
    key: Key,
    data: Data,
    states: tuple[State, State],
    labels: Callable[[], tuple[Array, Array]],
    slots: Int[Array, "2"],
    log_ratio: Array,
) -> tuple[Array, Array]:
    """Decide between two states that differ in these response clusters. Also return the atoms."""
    base, atoms = states[0].prior.response, states[0].atoms

    def membership_mask() -> Array:
        pairs = zip(states, labels(), strict=True)
        return jnp.vstack([_get_assignments(data, *pair) == slots[:, None] for pair in pairs])

    rows = select_base_columns(base, data.rows)
    accept, pair = run_delayed_acceptance(
        key, unwrap_base(base), rows, atoms[slots], membership_mask, log_ratio
    )
    return accept, atoms.at[slots].set(pair)
