"""The update of the regressions' hyperparameters, given the labels."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.stats import norm
from jaxtyping import Array

from numpyro_bnp.conjugate.base import compute_rowwise_log_likelihood, get_counts
from numpyro_bnp.conjugate.hyperprior import resample_hyperparameters
from numpyro_bnp.mcmc.metropolis import run_random_walk
from numpyro_bnp.models.conditional_prior import ConditionalPrior
from numpyro_bnp.samplers.conditional.state import ConditionalState, Observed
from numpyro_bnp.utils.variates import Key, split


def update_hyper(
    key: Key, target: ConditionalPrior, observed: Observed, moments: Array, state: ConditionalState
) -> ConditionalState:
    """The result's empty atoms are stale, and for a conjugate family so are the others."""
    keys = split(key)
    occupied, base = get_counts(moments) > 0, target.build_base(state.hyper)
    shape, rate = (
        jnp.where(occupied[:, None], terms, 0).sum(0)
        for terms in base.compute_hyper_statistics(state.atoms)
    )
    hyper, basis_hyper = (
        resample_hyperparameters(keys[0], [base.hyper], [(shape, rate)])[0].value,
        state.basis_hyper,
    )
    if len(basis_hyper) and target.is_generic:
        return _update_basis(keys[1], target, observed, occupied, state._replace(hyper=hyper))
    if len(basis_hyper):
        (slots,) = jnp.nonzero(occupied, size=len(occupied))

        def log_density(basis_hyper: Array) -> Array:
            base = target.build_base(target.with_basis_hyper(hyper, basis_hyper))
            return lax.fori_loop(
                0,
                occupied.sum(),
                lambda at, total: total + base.log_evidence(base.condition(moments[slots[at]])),
                norm.logpdf(basis_hyper, *target.basis.get_hyper_prior()).sum(),
            )

        basis_hyper, _ = run_random_walk(keys[1], log_density, basis_hyper, 2, 1.5)
        hyper = target.with_basis_hyper(hyper, basis_hyper)
    return state._replace(hyper=hyper, basis_hyper=basis_hyper)


def _update_basis(
    key: Key, target: ConditionalPrior, observed: Observed, occupied: Array, state: ConditionalState
) -> ConditionalState:
    """Walk with the curves held, and then with their shapes held, since either alone can stick."""
    keys, basis, num_outputs = split(key), target.basis, target.base.likelihood.num_outputs
    curves = slice(num_outputs * target.features.start, num_outputs * target.features.stop)

    def log_hyperprior(basis_hyper: Array) -> Array:
        return norm.logpdf(basis_hyper, *basis.get_hyper_prior()).sum()

    def given_curves(basis_hyper: Array) -> Array:
        base = target.build_base(target.with_basis_hyper(state.hyper, basis_hyper))
        of_atoms = jnp.where(occupied, jax.vmap(base.log_prior)(state.atoms), 0)
        return log_hyperprior(basis_hyper) + of_atoms.sum()

    halfway, _ = run_random_walk(keys[0], given_curves, state.basis_hyper, 3, 0.7)

    def stretched(basis_hyper: Array) -> Array:
        factors = jnp.sqrt(basis.variances(basis_hyper) / basis.variances(halfway))
        return state.atoms.at[:, curves].mul(jnp.repeat(factors, num_outputs))

    def given_shapes(basis_hyper: Array) -> Array:
        log_likelihoods = compute_rowwise_log_likelihood(
            target.base, stretched(basis_hyper)[state.labels], observed.data.rows
        )
        return log_hyperprior(basis_hyper) + observed.rows.total(log_likelihoods)

    moved, _ = run_random_walk(keys[1], given_shapes, halfway, 3, 1.5)
    hyper = target.with_basis_hyper(state.hyper, moved)
    return state._replace(atoms=stretched(moved), hyper=hyper, basis_hyper=moved)
