"""Births and deaths of components, with the labels summed out.

A birth samples an anchor row, proposes weight parameters near it, and fits a regression to the rows
that the new component is likely to take. A death samples a component, and one of its rows as the
anchor of the reverse move.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logit, logsumexp
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase, LinearPosterior
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.mcmc.reclustering import compute_importance_weight
from numpyro_bnp.models.conditional_prior import ConditionalPrior
from numpyro_bnp.samplers.conditional.state import ConditionalState, Observed
from numpyro_bnp.utils.log_space import LOG_ZERO
from numpyro_bnp.utils.pytrees import take, tree_where
from numpyro_bnp.utils.variates import Key, log_uniform, split, uniform
from numpyro_bnp.weights.process import Parameters, log_total, tree_insert, tree_remove

_REFITS = 1
_MIN_LOG_RESPONSIBILITY = -30.0  # so that a component with no weight at any row can still die


class MarginalState(NamedTuple):
    """The state without labels."""

    parameters: Parameters
    atoms: Array
    log_weights: Float[Array, "components padded"]
    log_densities: Float[Array, " padded"]


def _propose_membership(
    key: Key, base: LinearGaussianBase, observed: Observed, anchor: Array, log_odds: Array
) -> tuple[Array, LinearPosterior]:
    """Propose the new component's rows independently of its atom, so that a death can too.

    `log_odds` is its log-weight minus the other components' log density. The search starts near the
    anchor.
    """
    rows, keys = observed.data.rows, split(key, 3)
    logistic = logit(uniform(keys[0], log_odds.shape).astype(jnp.float32))
    threshold = jnp.where(observed.rows.valid_mask, logistic, jnp.inf)
    width = 0.03 * 30 ** uniform(keys[1])
    y = rows[:, base.width - 1]
    near = -(((y - y[anchor]) / width) ** 2) / 2 - jnp.log(width)

    def refit(_: Array, carry: tuple) -> tuple:
        membership_mask = log_odds + carry[0] > threshold
        posterior = base.condition(observed.moments(membership_mask))
        return base.log_predictive(posterior, rows, 1), membership_mask, posterior

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(refit, 0, (near,))[1:])
    return lax.fori_loop(0, _REFITS + 1, refit, (near, *blank))[1:]


def _propose_birth_or_death(
    key: Key, target: ConditionalPrior, base: Any, observed: Observed, now: MarginalState
) -> tuple[MarginalState, Array]:
    keys, process, rows = split(key, 8), target.weight_process, observed.rows
    num_rows, indices = observed.data.num_rows, now.parameters.indices
    birth = uniform(keys[0]) < 0.5

    def compute_log_responsibilities(
        atom: Array, log_weights: Array, log_densities: Array
    ) -> Array:
        log_responsibilities = (
            log_weights + observed.compute_log_likelihoods(target, atom[None])[0] - log_densities
        )
        return jnp.where(
            rows.valid_mask,
            jnp.maximum(log_responsibilities, _MIN_LOG_RESPONSIBILITY),
            LOG_ZERO,
        )

    removed_index = process.choose_index(keys[1], len(indices))
    removed_log_responsibilities = compute_log_responsibilities(
        now.atoms[removed_index], now.log_weights[removed_index], now.log_densities
    )
    anchor = sample_categorical(
        keys[2], jnp.where(birth & rows.valid_mask, 0.0, removed_log_responsibilities)
    )
    at = rows.inputs[:, anchor, None]
    pair = lax.cond(
        birth,
        lambda: process.propose_birth(keys[3], now.parameters, at),
        lambda: process.without(keys[3], now.parameters, removed_index),
    )
    parameters, stick_index = tree_where(birth, pair.big, pair.small), pair.stick_index
    log_weights = process.log_weights(parameters, rows.inputs)

    # `log_others` excludes the new component, so its atom is not needed yet.
    big_log_weights = jnp.where(birth, log_weights, now.log_weights)
    big_atoms = jnp.where(birth, tree_insert(now.atoms, stick_index, now.atoms[0]), now.atoms)
    terms = big_log_weights + observed.compute_log_likelihoods(target, big_atoms)
    log_others = log_total(jnp.where(indices[:, None] == stick_index, LOG_ZERO, terms))
    log_weight = big_log_weights[stick_index]
    membership_mask, posterior = _propose_membership(
        keys[4], base, observed, anchor, log_weight - log_others
    )
    # A death takes its new last atom from the prior.
    if target.is_generic:
        weighted_atom = compute_importance_weight(
            keys[5], base, observed.data.rows, membership_mask, now.atoms[stick_index], birth
        )
        atom, drawn = weighted_atom.atom, base.draw_prior(keys[7], 1)[0]
    else:
        prior = base.condition(jnp.zeros_like(observed.moments(membership_mask)))
        drawn = take(base.draw(keys[5], tree_where(birth, posterior, prior)), 0)
        atom = jnp.where(birth, drawn, now.atoms[stick_index])
    log_likelihood_of_atom = observed.compute_log_likelihoods(target, atom[None])[0]
    if target.is_generic:
        log_prior_ratio = weighted_atom.log_prior_ratio
    else:
        log_prior_ratio = (
            base.log_evidence(posterior)[0]
            - jnp.where(membership_mask, log_likelihood_of_atom, 0).sum()
        )
    atoms = jnp.where(
        birth, big_atoms.at[stick_index].set(atom), tree_remove(now.atoms, stick_index, drawn)
    )
    log_densities = lax.cond(
        birth,
        lambda: jnp.logaddexp(log_others, log_weight + log_likelihood_of_atom),
        lambda: log_total(log_weights + observed.compute_log_likelihoods(target, atoms)),
    )

    log_responsibilities = compute_log_responsibilities(
        atom, log_weight, jnp.where(birth, log_densities, now.log_densities)
    )
    log_birth_ratio = (
        process.log_birth_ratio(pair, at)
        + log_prior_ratio
        + log_responsibilities[anchor]
        - logsumexp(log_responsibilities)
        + jnp.log(num_rows.astype(float))
    )
    log_ratio = rows.total(log_densities - now.log_densities)
    log_ratio += jnp.where(birth, log_birth_ratio, -log_birth_ratio)
    proposal = MarginalState(parameters, atoms, log_weights, log_densities)
    accept = log_uniform(keys[6]) < log_ratio
    return tree_where(accept, proposal, now), accept


def run_birth_death(
    key: Key,
    target: ConditionalPrior,
    observed: Observed,
    state: ConditionalState,
    num_tries: Array,
) -> tuple[ConditionalState, MoveInfo]:
    """The labels of the result are stale."""
    base = target.build_base(state.hyper)
    log_weights = target.weight_process.log_weights(state.parameters, observed.rows.inputs)
    log_densities = log_total(log_weights + observed.compute_log_likelihoods(target, state.atoms))
    after, info = repeat_proposal(
        key,
        lambda key, now: _propose_birth_or_death(key, target, base, observed, now),
        MarginalState(state.parameters, state.atoms, log_weights, log_densities),
        num_tries,
    )
    parameters = target.weight_process.recenter_parameters(after.parameters)
    return state._replace(parameters=parameters, atoms=after.atoms), info
