"""The leapfrog integrator for a unit mass matrix, and the Metropolis test of its result."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array
from numpyro.infer.hmc_util import IntegratorState

from numpyro_bnp.mcmc.moves import MoveInfo, count_move
from numpyro_bnp.utils.pytrees import tree_where
from numpyro_bnp.utils.variates import Key, log_uniform

_MAX_ENERGY_ERROR = 1000.0  # beyond which a trajectory is divergent, as in NumPyro and Stan

# position -> (log density, its gradient)
ValueAndGradient = Callable[[Array], tuple[Any, Array]]


def compute_kinetic_energy(_: Array | None, momentum: Array) -> Array:
    """Take the arguments that NumPyro's `build_tree` passes."""
    return momentum @ momentum / 2


def run_leapfrog_step(evaluate: ValueAndGradient, step_size: Any, state: tuple) -> IntegratorState:
    """Advance by one step. `step_size` may have an entry for each coordinate."""
    position, momentum, _, potential_gradient = state
    momentum = momentum - step_size / 2 * potential_gradient
    position = position + step_size * momentum
    log_density, force = evaluate(position)
    return IntegratorState(position, momentum + step_size / 2 * force, -log_density, -force)


def integrate_trajectory(
    evaluate: ValueAndGradient, position: Array, momentum: Array, step_size: Array, num_steps: Any
) -> tuple[IntegratorState, IntegratorState]:
    """Return the states before and after `num_steps` leapfrog steps."""

    def step(index: Array, carry: tuple) -> tuple:
        # Step 0 has length zero: it evaluates the start without a second compilation.
        current = run_leapfrog_step(evaluate, step_size * (index > 0), carry[1])
        return tree_where(index == 0, current[2:], carry[0]), current

    blank = IntegratorState(position, momentum, jnp.zeros(()), jnp.zeros_like(position))
    evaluated, end = lax.fori_loop(0, num_steps + 1, step, (blank[2:], blank))
    return IntegratorState(position, momentum, *evaluated), end


def decide_trajectory(key: Key, log_ratio: Array) -> MoveInfo:
    """Accept or reject a trajectory whose total energy fell by `log_ratio`; NaN is divergent."""
    return count_move(1, log_uniform(key) < log_ratio, ~(log_ratio > -_MAX_ENERGY_ERROR))
