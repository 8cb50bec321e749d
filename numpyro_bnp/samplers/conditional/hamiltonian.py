"""Hamiltonian Monte Carlo on the parameters of the weights, with the labels summed out."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from numpyro_bnp.mcmc.hamiltonian import (
    compute_kinetic_energy,
    decide_trajectory,
    integrate_trajectory,
)
from numpyro_bnp.mcmc.moves import MoveInfo
from numpyro_bnp.samplers.conditional.state import HMCTuning
from numpyro_bnp.utils.variates import Key, split, standard_normal, uniform
from numpyro_bnp.weights.process import Parameters, Rows, WeightProcess, log_total

_TARGET_ACCEPTANCE = 0.7
_LEARNING_RATE = 0.05
_TINY = 1e-30


def _to_float32(tree: Any) -> Any:
    return jax.tree.map(lambda a: a.astype(jnp.float32) if a.dtype == float else a, tree)


def run_hmc_step(
    key: Key,
    process: WeightProcess,
    rows: Rows,
    log_likelihoods: Float[Array, "components padded"],
    parameters: Parameters,
    tuning: HMCTuning,
    num_steps: Array,
    adapting: Array,
) -> tuple[Parameters, HMCTuning, MoveInfo]:
    """Run one HMC transition of `num_steps` leapfrog steps on the weight parameters.

    Gradients use float32; the Metropolis correction uses float64, so the step is exact.
    """
    keys, free = split(key, 3), process.get_gradient_masks(parameters)
    moved = (
        {name: parameters.component_params[name] for name in free[0]},
        {name: parameters.shared[name] for name in free[1]},
    )
    start, unravel = ravel_pytree(moved)
    scales = jax.tree.map(
        lambda value, log_scale, free: jnp.broadcast_to(free * jnp.exp(log_scale), value.shape),
        moved,
        tuning.log_scales,
        free,
    )
    # Varied, since the curvature changes as components come and go.
    step = ravel_pytree(scales)[0] * jnp.exp(tuning.log_step + uniform(keys[0]) - 0.5)
    likelihoods, inputs = (
        jnp.exp(_to_float32(log_likelihoods - log_likelihoods.max(0))),
        _to_float32(rows.inputs),
    )
    ones, valid_mask = jnp.ones(len(likelihoods), jnp.float32), rows.valid_mask.astype(jnp.float32)

    def at(position: Array) -> Parameters:
        params, shared = unravel(position)
        return parameters.with_component_params(**params).with_shared(**shared)

    def evaluate(position: Array) -> tuple[Array, Array]:
        """Return only the gradient; the log density is needed at the two ends alone."""
        scores, pull_back = jax.vjp(lambda p: process.scores(_to_float32(at(p)), inputs), position)
        weights = jnp.exp(scores - scores.max(0))
        with_fit, without = (
            valid_mask / (ones @ (weights * likelihoods) + _TINY),
            valid_mask / (ones @ weights),
        )
        (of_likelihood,) = pull_back(weights * (likelihoods * with_fit - without))
        return jnp.zeros(()), of_likelihood + jax.grad(lambda p: process.log_prior(at(p)))(position)

    def energy(phase: Array) -> Array:
        position, momentum = phase
        scores = process.scores(at(position), rows.inputs)
        log_likelihood = rows.total(log_total(scores + log_likelihoods) - log_total(scores))
        return (
            compute_kinetic_energy(None, momentum)
            - log_likelihood
            - process.log_prior(at(position))
        )

    first, last = integrate_trajectory(
        evaluate, start, standard_normal(keys[1], start.shape), step, num_steps
    )
    before, after = lax.map(energy, jnp.array([first[:2], last[:2]]))
    log_ratio = jnp.nan_to_num(before - after, nan=-jnp.inf)
    info = decide_trajectory(keys[2], log_ratio)
    parameters = process.recenter_parameters(at(jnp.where(info.acceptances, last.z, start)))
    tuning = _adapt_tuning(tuning, unravel(first.z_grad**2), log_ratio, _LEARNING_RATE * adapting)
    return parameters, tuning, info


def _adapt_tuning(tuning: HMCTuning, squares: Any, log_ratio: Array, rate: Array) -> HMCTuning:
    """Estimate curvature by the mean squared gradient, pooled because components are permuted."""

    def adapted(log_scale: Array, squares: Array) -> Array:
        mean = squares.mean(0) if squares.ndim > log_scale.ndim else squares
        excess = jnp.nan_to_num(jnp.minimum((mean + 0.1) * jnp.exp(2 * log_scale), 5), nan=1) - 1
        return log_scale - rate * excess / 2

    acceptance = jnp.exp(jnp.minimum(log_ratio, 0))
    return HMCTuning(
        jnp.minimum(tuning.log_step + 2 * rate * (acceptance - _TARGET_ACCEPTANCE), 0),
        jax.tree.map(adapted, tuning.log_scales, squares),
    )
