"""Split-merge of components, with whole groups as the items.

Two random groups in one component propose to split it, and the second one's half may go to any
parent, old or new. Two in different components propose the reverse.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.coef_and_noise import build_whitener, compute_natural_parameters
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.grouped.state import compute_component_statistics, get_nesting
from numpyro_bnp.samplers.joint.reparent import (
    compute_parent_log_scores,
    compute_parent_log_weights,
)
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.variates import Key, log_uniform, split, uniform

# The fraction of proposals that ignore the data; these merge near-identical components.
_UNINFORMED_FRACTION = 0.3


def _allocate(
    key: Key, data: Data, state: State, anchors: Int[Array, "2"]
) -> tuple[Float[Array, "2 block"], Bool[Array, " padded"], Float[Array, ""]]:
    """Propose halves for a split, or retrace those of a merge, in batches that double in size.

    Returns the halves, which groups are in the second, and the log-probability of that.
    """
    nesting, components = get_nesting(state.prior), state.labels[anchors]
    groups = jnp.arange(len(state.labels))
    waiting = (state.labels[:, None] == components).any(1) & (groups[:, None] != anchors).all(1)
    waiting &= data.rows[:, 0] > 0
    informed_key, key = split(key)
    is_informed = uniform(informed_key) > _UNINFORMED_FRACTION
    order, coin = uniform(key, (2, len(groups)))
    batch = jnp.where(waiting, jnp.maximum(jnp.frexp(order * waiting.sum())[1], 0), -1)
    # A group goes second if its log-odds pass the threshold.
    retraced = jnp.where(state.labels == components[1], -jnp.inf, jnp.inf)
    threshold = jnp.where(components[0] == components[1], jnp.log(coin / (1 - coin)), retraced)

    def allocate_batch(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        halves, odds = carry
        fit = nesting.fit_approximately(halves)
        precision = nesting.noise.precision(nesting.noise.shape + halves[:, 1] / 2, fit.scatter)
        natural = is_informed * compute_natural_parameters(build_whitener(fit.mean, precision))
        sides = jnp.column_stack([jnp.log(halves[:, 0]), natural])
        odds = jnp.where(batch == index, data.rows @ (sides[1] - sides[0]), odds)
        membership_mask = jnp.stack([odds <= threshold, odds > threshold]) & (batch == index)
        return halves + membership_mask.astype(float) @ data.rows, odds

    start = data.rows[anchors], jnp.zeros(len(groups))
    halves, odds = lax.fori_loop(0, batch.max() + 1, allocate_batch, start)
    second = odds > threshold
    log_probability = jnp.sum(jax.nn.log_sigmoid(jnp.where(second, odds, -odds)), where=waiting)
    return halves, (waiting & second) | (groups == anchors[1]), log_probability


def _propose_split_or_merge(
    key: Key, data: Data, state: State, statistics: Array
) -> tuple[tuple[State, Array], Array]:
    anchor_key, allocation_key, precision_key, parent_key, accept_key = split(key, 5)
    prior, nesting = state.prior, get_nesting(state.prior)
    steps = uniform(anchor_key, (2,)) * (data.num_rows - jnp.arange(2))
    anchors = jnp.cumsum(steps.astype(jnp.int32) + 1) % data.num_rows
    first, second = components = state.labels[anchors]
    merging, current_parent = first != second, state.parent[first]
    halves, goes_second, log_probability = _allocate(allocation_key, data, state, anchors)

    blocks = jnp.concatenate([halves, halves.sum(0, keepdims=True)])
    exists = jnp.stack([merging, merging, ~merging])
    proposed = nesting.propose_precision(precision_key, blocks)
    precision = jnp.where(exists, state.latent[jnp.append(components, first)], proposed)
    block_statistics, log_factors = nesting.compute_component_statistics(blocks, precision)
    log_factors += gammaln(blocks[:, 0])
    rest = statistics.at[components].set(0.0)
    inner = jnp.full(2, prior.inner_concentration.value[current_parent])
    in_current_parent = compute_parent_log_scores(
        prior, state.sum_by_parent(rest)[current_parent] + block_statistics[::2], inner
    )
    others = state._replace(moments=rest.at[first].set(block_statistics[0]))
    parent_log_weights = compute_parent_log_weights(others, block_statistics[1])
    log_split = (
        log_factors[0] + in_current_parent[0] + log_factors[1] + logsumexp(parent_log_weights)
    )
    log_split_ratio = log_split - log_probability - log_factors[2] - in_current_parent[1]
    has_capacity = merging | jnp.any(state.component_counts == 0)
    accept = log_uniform(accept_key) < jnp.where(merging, -log_split_ratio, log_split_ratio)
    accept &= has_capacity & (data.num_rows > 1)

    other = jnp.where(merging, second, jnp.argmin(state.component_counts)).astype(jnp.int32)
    slots = jnp.where(accept, jnp.stack([first, other]), state.capacity)

    def stored(by_component: Array, by_block: Array) -> Array:
        merged = jnp.stack([by_block[2], jnp.zeros_like(by_block[2])])
        return by_component.at[slots].set(jnp.where(merging, merged, by_block[:2]), mode="drop")

    state = state._replace(
        labels=jnp.where(accept & goes_second, jnp.where(merging, first, other), state.labels),
        parent=state.parent.at[slots[1]].set(
            sample_categorical(parent_key, parent_log_weights), mode="drop"
        ),
        moments=stored(state.moments, blocks),
        latent=stored(state.latent, precision),
    )
    capacity_exceeded = jnp.all(others.parent_counts > 0), ~has_capacity
    state = state.with_capacity_flags(*capacity_exceeded)
    return (state, stored(statistics, block_statistics)), accept


def split_and_merge(key: Key, data: Data, state: State, num_tries: Array) -> tuple[State, MoveInfo]:
    (state, _), info = repeat_proposal(
        key,
        lambda key, carry: _propose_split_or_merge(key, data, *carry),
        (state, compute_component_statistics(state)),
        num_tries,
    )
    return state, info
