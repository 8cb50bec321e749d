"""One step of NUTS, in coordinates that are scaled afresh each time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    velocity_verlet,
)

from numpyro_bnp.samplers.numpyro_model.plan import Plan
from numpyro_bnp.samplers.numpyro_model.program import Position
from numpyro_bnp.samplers.numpyro_model.scales import (
    Scales,
    compute_step_scales,
    initialize_scales,
    learn_scales,
)
from numpyro_bnp.utils.pytrees import tree_where

_FIRST_STEP_SIZE = 0.25
_start_averaging, _average = dual_averaging()


class NutsOptions(NamedTuple):
    target_accept_prob: float = 0.8
    max_tree_depth: int = 10


class NutsTuning(NamedTuple):
    step_size: Array
    averaging: Any
    scales: Scales

    @classmethod
    def initial(cls, plan: Plan, position: Position) -> "NutsTuning":
        step_size = jnp.full((), _FIRST_STEP_SIZE, float)
        averaging = _start_averaging(jnp.log(2 * step_size))
        return cls(step_size, averaging, initialize_scales(plan, position))


class Trajectory(NamedTuple):
    diverging: Array
    num_steps: Array
    accept_prob: Array

    @classmethod
    def none(cls) -> "Trajectory":
        return cls(jnp.array(False), jnp.zeros((), int), jnp.ones(()))


class IterationInfo(NamedTuple):
    step: Array
    num_warmup: Array

    @property
    def is_early(self) -> Array:
        """Whether enough of the warm-up is left to make up for an inexact step."""
        return self.step < 0.7 * self.num_warmup


def run_nuts_step(
    key: PRNGKeyArray,
    potential: Callable[[Position], Array],
    plan: Plan,
    position: Position,
    held: dict[str, Array],
    tuning: NutsTuning,
    iteration_info: IterationInfo,
    options: NutsOptions,
) -> tuple[Position, NutsTuning, Trajectory]:
    """Move the plan's `by_nuts`, but for the `held` elements, and tune during the warm-up."""
    start = {name: position[name] for name in plan.by_nuts}
    energy, gradient = jax.value_and_grad(potential)(start)
    scales = lax.cond(
        iteration_info.step < iteration_info.num_warmup.clip(1),
        lambda: learn_scales(plan, tuning.scales, position, gradient, iteration_info.step),
        lambda: tuning.scales,
    )
    lengths, fractions = compute_step_scales(plan, scales, position)
    # A masked element that nothing depends on is flat, and would never let the path turn.
    flat = {name: gradient[name] == 0 for name in plan.masked}
    for name, mask in (held | flat).items():
        lengths[name] = jnp.where(mask, 0.0, lengths[name])
    (origin, unravel), fraction = ravel_pytree(start), ravel_pytree(fractions)[0]
    length = ravel_pytree(lengths)[0] * fraction

    # The mass is one. NumPyro's inverse mass then serves only to weight the test for a U-turn,
    # where elements that were slowed on purpose would otherwise keep the path going.
    def kinetic_energy(_: Array, momentum: Array) -> Array:
        return jnp.square(momentum).sum() / 2

    _, leapfrog = velocity_verlet(
        lambda offset: potential(unravel(origin + length * offset)), kinetic_energy
    )
    momentum_key, tree_key = jax.random.split(key)
    momentum = jnp.where(length > 0, jax.random.normal(momentum_key, origin.shape), 0.0)
    tree = build_tree(
        leapfrog,
        kinetic_energy,
        IntegratorState(0 * length, momentum, energy, length * ravel_pytree(gradient)[0]),
        fraction**4,
        tuning.step_size,
        tree_key,
        max_tree_depth=options.max_tree_depth,
    )
    accept_prob = tree.sum_accept_probs / tree.num_proposals
    averaging = _average(options.target_accept_prob - accept_prob, tuning.averaging)
    log_step_size = jnp.where(
        iteration_info.step == iteration_info.num_warmup - 1, averaging[1], averaging[0]
    )
    tuned = tree_where(
        iteration_info.step < iteration_info.num_warmup,
        (jnp.exp(log_step_size), averaging),
        tuning[:2],
    )
    return (
        unravel(origin + length * tree.z_proposal),
        NutsTuning(tuned[0], tuned[1], scales),
        Trajectory(tree.diverging, tree.num_proposals, accept_prob),
    )
