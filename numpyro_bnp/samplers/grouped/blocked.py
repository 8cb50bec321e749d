"""The atoms given the partition, and the labels of all groups given the atoms and weights."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.coef_and_noise import compute_natural_parameters, get_precision
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.grouped.state import (
    compute_component_statistics,
    get_nesting,
    with_labels,
)
from numpyro_bnp.samplers.joint.labels import draw_labels
from numpyro_bnp.samplers.joint.measure import Atoms
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key, split, uniform

_LOG_ZERO = -1e300  # finite, since it may hold for a whole block of components


def draw_atoms(key: Key, state: State) -> tuple[State, Atoms]:
    """Draw every slot's coefficients and noise. A parent's atom is that of a new child."""
    parent_key, component_key = split(key)
    nesting = get_nesting(state.prior)
    parents = nesting.draw_parents(
        parent_key, state.sum_by_parent(compute_component_statistics(state))
    )
    proposal = nesting.propose(
        component_key, jnp.pad(state.moments, ((0, state.num_parents), (0, 0)))
    )
    atoms = proposal.atoms(nesting.noise, jnp.concatenate([parents[state.parent], parents]))
    components, parents = jnp.split(atoms, [state.capacity])
    return state._replace(latent=get_precision(components)), Atoms((components,), (parents,))


def relabel_groups(
    key: Key, data: Data, state: State, log_weights: Float[Array, " components"], atoms: Atoms
) -> State:
    """Let every group choose among all the components of a truncated measure."""
    natural = compute_natural_parameters(*atoms.components)
    labels = draw_labels(key, data, log_weights, natural, lambda block, tile: block @ tile[1:])
    return with_labels(state, data, labels)


def relabel_followers(
    key: Key, data: Data, state: State, log_weights: Float[Array, " components"], atoms: Atoms
) -> State:
    """Move groups among the occupied components, without opening or closing any.

    Groups arrive in a random order, and the first in each component stays. Given those groups, the
    others choose independently among the components that opened before they came: an exact Gibbs
    step.
    """
    order_key, key = split(key)
    arrival = jnp.where(data.rows[:, 0] > 0, uniform(order_key, state.labels.shape), 2.0)
    opening = jnp.full(state.capacity, 2.0).at[state.labels].min(arrival)

    def log_likelihood(block: tuple[Array, Array], tile: Array) -> Array:
        natural, opened = block
        return jnp.where(opened[:, None] < tile[0], natural @ tile[1:], _LOG_ZERO)

    timed = data._replace(tiles=data.tiles.at[:, 0].set(arrival.reshape(-1, data.tile_rows)))
    components = compute_natural_parameters(*atoms.components), opening
    drawn = draw_labels(key, timed, log_weights, components, log_likelihood)
    return with_labels(state, data, jnp.where(arrival > opening[state.labels], drawn, state.labels))
