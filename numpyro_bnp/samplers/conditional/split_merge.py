"""Splits and merges under normalized weights, given the labels.

Two random rows are the anchors: their component splits if they share one, and otherwise the
second's merges into the first's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.base import get_counts
from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.mcmc.reclustering import run_delayed_acceptance
from numpyro_bnp.samplers.conditional.state import ConditionalState, Observed
from numpyro_bnp.utils.pytrees import take, tree_where
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, uniform
from numpyro_bnp.weights import kernel_splits
from numpyro_bnp.weights.normalized import Normalized
from numpyro_bnp.weights.process import Parameters, gather_by_label, tree_insert, tree_remove

_REFITS = 3


class _Labelled(NamedTuple):
    parameters: Parameters
    labels: Int[Array, " padded"]
    moments: Float[Array, "components packed"]
    atoms: Array  # stale, unless the family is generic


def _sample_sides(
    key: Key, log_odds: Array, membership_mask: Array, anchors: Array
) -> Bool[Array, "2 padded"]:
    second = log_odds > logit(uniform(key, log_odds.shape).astype(jnp.float32))
    second = second.at[anchors].set(jnp.array([False, True]))
    return jnp.stack([~second, second]) & membership_mask


def _compute_side_moments(observed: Observed, sides: Array) -> Float[Array, "2 packed"]:
    return jnp.concatenate([observed.moments(side) for side in sides])


def _compute_launch_odds(
    key: Key, base: LinearGaussianBase, observed: Observed, membership_mask: Array, anchors: Array
) -> Float[Array, " padded"]:
    """Return the log odds of the second half, from two regressions fitted around the anchors."""
    keys, rows = split(key, 3), observed.data.rows
    # Nearness in y alone parts branches, and nearness in x too parts stretches.
    counted = jnp.full(rows.shape[1], uniform(keys[0]) < 0.5).at[base.num_inputs :].set(True)
    counted &= observed.data.comparable
    first, second = (counted * (rows - rows[anchor]) ** 2 for anchor in anchors)
    near = (first - second).sum(1) * 1000 ** uniform(keys[1])

    def refit(attempt: Array, log_odds: Array) -> Array:
        sides = _sample_sides(fold_in(keys[2], attempt), log_odds, membership_mask, anchors)
        posteriors = base.condition(_compute_side_moments(observed, sides))
        first, second = (
            base.log_predictive(take(posteriors, slice(side, side + 1)), rows, 1)
            + jnp.log(posteriors.size[side].astype(float))
            for side in (0, 1)
        )
        return second - first

    return lax.fori_loop(0, _REFITS, refit, near)


def _propose_split_or_merge(
    key: Key, process: Normalized, base: LinearGaussianBase, observed: Observed, now: _Labelled
) -> tuple[_Labelled, Array]:
    keys, rows, (parameters, labels, moments, atoms) = split(key, 9), observed.rows, now
    num_rows, last = observed.data.num_rows, len(moments) - 1
    first, step = (uniform(keys[0], (2,)) * jnp.array([num_rows, num_rows - 1])).astype(jnp.int32)
    anchors = jnp.array([first, (first + 1 + step) % num_rows])
    retained_index, other = indices = labels[anchors]
    splitting, membership_mask = (
        retained_index == other,
        rows.valid_mask & ((labels == retained_index) | (labels == other)),
    )

    launched = _compute_launch_odds(keys[1], base, observed, membership_mask, anchors)
    guessed = _sample_sides(keys[2], launched, membership_mask, anchors).astype(float)
    split_proposal = kernel_splits.SplitProposal.from_sides(keys[3], guessed, rows.inputs)
    selected = parameters.reorder(indices)
    parent = tree_where(
        splitting,
        selected.reorder(slice(1)),
        kernel_splits.merge_kernels(process, selected, split_proposal),
    )
    halves = tree_where(
        splitting, kernel_splits.split_kernel(keys[4], process, parent, split_proposal), selected
    )

    log_odds = jnp.diff(process.scores(halves, rows.inputs), axis=0)[0]
    log_odds += launched - jnp.diff(jnp.log(split_proposal.counts))
    sides = _sample_sides(keys[5], log_odds, membership_mask, anchors)
    sides = jnp.where(splitting, sides, (labels == indices[:, None]) & membership_mask)
    log_probabilities = jax.nn.log_sigmoid(jnp.where(sides[1], log_odds, -log_odds))
    log_allocation = jnp.where(membership_mask.at[anchors].set(False), log_probabilities, 0).sum()
    parts = _compute_side_moments(observed, sides)
    evidence = base.log_evidence(base.condition(jnp.vstack([parts, parts.sum(0)])))

    merged = process.without(
        keys[6], parameters.with_component(retained_index, take(parent.component_params, 0)), other
    ).small
    small = tree_where(splitting, parameters, merged)
    others = small.with_component(
        retained_index - (retained_index > other), take(halves.component_params, 0)
    )
    new_component = take(halves.component_params, 1)
    index = sample_categorical(
        keys[7], process.log_prior_by_birth_index(others, new_component["log_weight"])
    )
    after_split = _Labelled(
        others._replace(
            component_params=tree_insert(others.component_params, index, new_component)
        ),
        jnp.where(sides[1], index, jnp.minimum(labels + (labels >= index), last)),
        tree_insert(moments.at[retained_index].set(parts[0]), index, parts[1]),
        atoms,
    )
    labels = jnp.where(membership_mask, retained_index, labels)
    after_merge = _Labelled(
        merged,
        labels - (labels > other),
        tree_remove(moments.at[retained_index].set(parts.sum(0)), other, 0),
        atoms,
    )
    proposal = tree_where(splitting, after_split, after_merge)

    log_split_ratio = (
        process.log_stick_ratio(small, others, new_component["log_weight"])
        + kernel_splits.log_split_ratio(process, parent, halves, split_proposal)
        + evidence @ jnp.array([1.0, 1.0, -1.0])
        - log_allocation
    )
    before, after = (
        rows.total(gather_by_label(process.log_weights(each.parameters, rows.inputs), each.labels))
        for each in (now, proposal)
    )
    log_ratio = after - before + jnp.where(splitting, log_split_ratio, -log_split_ratio)
    # A split pushes the last component out, and a new component is never last.
    possible = jnp.where(splitting, get_counts(moments)[-1] == 0, other < last)
    log_ratio = jnp.where(possible, log_ratio, -jnp.inf)
    if not isinstance(base, GenericBase):
        accept = log_uniform(keys[8]) < log_ratio
        return tree_where(accept, proposal, now), accept

    def before_and_after() -> Array:
        whole = jnp.stack([membership_mask, jnp.zeros_like(membership_mask)])
        return jnp.where(splitting, jnp.vstack([whole, sides]), jnp.vstack([sides, whole]))

    accept, pair = run_delayed_acceptance(
        keys[8], base, observed.data.rows, atoms[indices], before_and_after, log_ratio
    )
    atoms = atoms.at[retained_index].set(pair[0])
    atoms = jnp.where(
        splitting, tree_insert(atoms, index, pair[1]), tree_remove(atoms, other, pair[1])
    )
    return tree_where(accept, proposal._replace(atoms=atoms), now), accept


def split_or_merge(
    key: Key,
    process: Normalized,
    base: LinearGaussianBase,
    observed: Observed,
    state: ConditionalState,
    moments: Array,
    num_tries: Array,
) -> tuple[ConditionalState, Array, MoveInfo]:
    """Also return the moments of the state's components."""
    after, info = repeat_proposal(
        key,
        lambda key, now: _propose_split_or_merge(key, process, base, observed, now),
        _Labelled(state.parameters, state.labels, moments, state.atoms),
        num_tries,
    )
    state = state._replace(parameters=after.parameters, labels=after.labels, atoms=after.atoms)
    return state, after.moments, info
