"""Re-parenting: a Gibbs draw of the parent of a whole component."""

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.nested_prior import Prior
from numpyro_bnp.samplers.joint.generic_atoms import (
    compute_component_log_likelihoods,
    with_free_atoms,
)
from numpyro_bnp.samplers.joint.state import State, compute_log_cluster_prior
from numpyro_bnp.utils.variates import Key, fold_in, split


def _log_priors(prior: Prior, counts: Array, inner: Array) -> Float[Array, " parents"]:
    of_components = gammaln(jnp.stack([inner, inner + counts]))
    return (
        compute_log_cluster_prior(counts, prior.parent_discount)
        + of_components[0]
        - of_components[1]
    )


def compute_parent_log_scores(
    prior: Prior, moments: Array, inner: Array
) -> Float[Array, " parents"]:
    """Return each parent's factor in the posterior (thesis, Proposition 4.3.3); zero if it is free.

    This leaves out one concentration for the parent, and one inner concentration for each
    component.
    """
    return _log_priors(prior, moments[:, 0], inner) + prior.parents.log_evidence(moments)


def compute_parent_log_weights(
    others: State, block: Float[Array, " packed"], log_likelihoods: Array | None = None
) -> Float[Array, " parents"]:
    """Return each parent's log-weight for a component with moments `block`, not in `others`.

    `log_likelihoods`, the block's log-likelihood under each parent's atom, replaces the evidence.
    """
    prior = others.prior
    inner, moments = prior.inner_concentration.value, others.sum_by_parent(others.moments)
    stacked, inners = jnp.concatenate([moments + block, moments]), jnp.tile(inner, 2)
    if log_likelihoods is None:
        both = compute_parent_log_scores(prior, stacked, inners)
    else:
        both = (
            _log_priors(prior, stacked[:, 0], inners)
            .at[: len(log_likelihoods)]
            .add(log_likelihoods)
        )
    with_block, without = both.reshape(2, -1)
    # The free parents share the weight of a new one, each with its own concentration.
    is_free = moments[:, 0] == 0
    opening = jnp.where(is_free, prior.compute_new_parent_mass(moments[:, 0]) / is_free.sum(), 1.0)
    return jnp.log(opening * inner) + with_block - without


def reparent_components(
    key: Key, data: Data, state: State, num_updates: Array
) -> tuple[State, MoveInfo]:
    """Redraw the parents of `num_updates` components, chosen at random with replacement."""
    occupied = jnp.where(state.component_counts > 0, 0.0, -jnp.inf)
    log_likelihoods = None
    if state.atoms is not None and state.prior.response_on_parents:
        state = with_free_atoms(fold_in(key, -2), state)
        log_likelihoods = compute_component_log_likelihoods(data, state)

    def reparent(key: Key, current: State) -> tuple[State, Array]:
        component_key, parent_key = split(key)
        component = sample_categorical(component_key, occupied)
        others = current._replace(moments=state.moments.at[component].set(0.0))
        component_log_likelihoods = None if log_likelihoods is None else log_likelihoods[component]
        parent = sample_categorical(
            parent_key,
            compute_parent_log_weights(others, state.moments[component], component_log_likelihoods),
        )
        # A component that is its parent's only child may just change slots.
        is_free = others.parent_counts == 0
        previous = current.parent[component]
        is_changed = (parent != previous) & ~(is_free[parent] & is_free[previous])
        current = current._replace(parent=current.parent.at[component].set(parent))
        return current.with_capacity_flags(jnp.all(current.parent_counts > 0), False), is_changed

    return repeat_proposal(key, reparent, state, num_updates)
