"""Split-merge of response clusters, with whole covariate clusters as the items.

Re-parenting moves one component at a time, and so cannot open or close a regression that is
probable only when several components share it. Like re-parenting, this needs only the moments.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.joint.generic_atoms import accept_reclustering
from numpyro_bnp.samplers.joint.reparent import compute_parent_log_scores
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, uniform


class _Halves(NamedTuple):
    waiting: Bool[Array, " components"]
    second: Bool[Array, " components"]  # the components that go with the second anchor
    moments: Float[Array, "2 packed"]
    scores: Float[Array, "2"]
    log_ratio: Array  # of the halves' posterior to their proposal probability


def _propose_regrouping(key: Key, data: Data, state: State) -> tuple[State, Array]:
    first_key, second_key, free_key, accept_key, key = split(key, 5)
    prior, slots = state.prior, jnp.arange(state.capacity)
    log_sizes = jnp.log(state.moments[:, 0])
    first = sample_categorical(first_key, log_sizes)
    second = sample_categorical(second_key, log_sizes.at[first].set(-jnp.inf))
    current_parent, is_free = state.parent[first], state.parent_counts == 0
    merging = state.parent[second] != current_parent
    other = jnp.where(
        merging, state.parent[second], sample_categorical(free_key, jnp.log(is_free.astype(float)))
    )
    membership_mask = (state.component_counts > 0) & (
        (state.parent == current_parent) | (state.parent == other)
    )
    inner = prior.inner_concentration.value[jnp.stack([current_parent, other])]

    def allocate(step: Array, halves: _Halves) -> _Halves:
        component_key, side_key = split(fold_in(key, step))
        component = sample_categorical(
            component_key, jnp.where(halves.waiting, log_sizes, -jnp.inf)
        )
        component = jnp.where(step == 0, first, jnp.where(step == 1, second, component))
        moments_with_component = halves.moments + state.moments[component]
        scores = compute_parent_log_scores(prior, moments_with_component, inner)
        weights = scores - halves.scores + jnp.log(inner)
        drawn = uniform(side_key) < jax.nn.sigmoid(weights[1] - weights[0])
        side = jnp.where(
            step < 2, step, jnp.where(merging, state.parent[component] == other, drawn)
        )
        selected = jnp.arange(2) == side
        return _Halves(
            halves.waiting & (slots != component),
            halves.second | ((slots == component) & (side == 1)),
            jnp.where(selected[:, None], moments_with_component, halves.moments),
            jnp.where(selected, scores, halves.scores),
            halves.log_ratio + jnp.where(step < 2, weights[side], jnp.logaddexp(*weights)),
        )

    no_rows = jnp.zeros((2, state.moments.shape[1]))
    start = _Halves(
        membership_mask, jnp.zeros_like(membership_mask), no_rows, jnp.zeros(2), jnp.zeros(())
    )
    halves = lax.fori_loop(0, membership_mask.sum(), allocate, start)
    merged = compute_parent_log_scores(prior, halves.moments.sum(0, keepdims=True), inner[:1])[0]
    merged += membership_mask.sum() * jnp.log(inner[0])
    log_opening = jnp.log(prior.compute_new_parent_mass(state.parent_counts.at[other].set(0)))
    log_split_ratio = log_opening + halves.log_ratio - merged
    possible = (jnp.sum(state.component_counts > 0) > 1) & (merging | is_free.any())
    log_ratio = jnp.where(possible, jnp.where(merging, -log_split_ratio, log_split_ratio), -jnp.inf)
    parent = jnp.where(halves.second, jnp.where(merging, current_parent, other), state.parent)
    if state.atoms is None or prior.is_reversed:
        accept = log_uniform(accept_key) < log_ratio
    else:
        states, pair = (state, state._replace(parent=parent)), jnp.stack([current_parent, other])
        accept, atoms = accept_reclustering(
            accept_key, data, states, lambda: (state.labels, state.labels), pair, log_ratio
        )
        state = state._replace(atoms=atoms)
    state = state._replace(parent=jnp.where(accept, parent, state.parent))
    return state.with_capacity_flags(~is_free.any(), False), accept


def regroup_components(
    key: Key, data: Data, state: State, num_tries: Array
) -> tuple[State, MoveInfo]:
    """Propose to split a parent or to merge two, by sequential allocation of components."""
    return repeat_proposal(
        key, lambda key, at: _propose_regrouping(key, data, at), state, num_tries
    )
