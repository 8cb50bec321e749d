"""One sweep over a user's model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.mcmc.moves import Move, MoveInfos, count_move, run_moves
from numpyro_bnp.samplers.numpyro_model import birth_death
from numpyro_bnp.samplers.numpyro_model.blocks import Block
from numpyro_bnp.samplers.numpyro_model.labels import (
    JUMP_PREFIX,
    LABELS_PREFIX,
    MarginalProposal,
    relabel_block,
    relabel_one_by_one,
)
from numpyro_bnp.samplers.numpyro_model.metropolis import Point
from numpyro_bnp.samplers.numpyro_model.nuts import (
    IterationInfo,
    NutsOptions,
    NutsTuning,
    Trajectory,
)
from numpyro_bnp.samplers.numpyro_model.parameters import update_parameters
from numpyro_bnp.samplers.numpyro_model.plan import Plan
from numpyro_bnp.samplers.numpyro_model.program import Position, Program
from numpyro_bnp.samplers.numpyro_model.reorder import can_reorder, reorder
from numpyro_bnp.samplers.numpyro_model.reparent import can_reparent, reparent
from numpyro_bnp.samplers.numpyro_model.scales import Scales
from numpyro_bnp.utils.variates import to_splitmix_key

# The parameters get this long to fit the starting labels, which would otherwise mean nothing.
_SETTLING_SWEEPS = 50


class Chain(NamedTuple):
    position: Position
    plan: Plan
    tuning: NutsTuning


class Outcome(NamedTuple):
    trajectory: Trajectory
    checks_passed: Array
    num_jumps: Array
    moves: MoveInfos


def list_marginal_proposals(
    program: Program, plan: Plan, block: Block, scales: Scales
) -> list[MarginalProposal]:
    """List the birth, death, split and merge proposals. Outer components get none.

    Two outer components rarely have similar inner ones, so such proposals would be rejected.
    """
    holders, found = {components.outer for components in plan.components}, list[MarginalProposal]()
    for level in block:
        components = plan.find_components(level.name)
        if level.name in holders or not birth_death.can_resample(components):
            continue
        known: dict[str, Any] = {"program": program, "components": components}
        if birth_death.can_split(components):
            outer = plan.find_components(components.outer) if components.outer else None
            found.append(partial(birth_death.split_or_merge, **known, outer=outer, scales=scales))
        else:
            found.append(partial(birth_death.propose_birth_or_death, **known))
    return found


def list_label_moves(program: Program, plan: Plan, scales: Scales, early: Array) -> dict[str, Move]:
    """Return the moves on a `Point`, each named after its label site."""

    def bind_move(move: Callable, *arguments: Any, **options: Any) -> Move:
        return lambda key, point: move(key, program, *arguments, point, **options)

    moves: dict[str, Move] = {}
    for block in plan.blocks:
        proposals = list_marginal_proposals(program, plan, block, scales)
        moves[LABELS_PREFIX + block[0].name] = bind_move(relabel_block, block, proposals=proposals)
    for name, size in plan.linked:
        moves[LABELS_PREFIX + name] = bind_move(relabel_one_by_one, name, size)
    for components in plan.components:
        name = components.labels[0]
        if can_reorder(components):
            moves[f"reorder_{name}"] = bind_move(reorder, components, early=early)
        outer = plan.find_components(components.outer) if components.outer else None
        if outer is not None and can_reparent(outer, components):
            moves[f"reparent_{name}"] = bind_move(reparent, outer, components)
    return moves


def build_empty_infos(program: Program, chain: Chain) -> MoveInfos:
    """Return zero counts for the moves that report, without tracing them."""
    plan, scales = chain.plan, chain.tuning.scales
    names = [*list_label_moves(program, plan, scales, jnp.array(False))]
    names += [
        JUMP_PREFIX + block[0].name
        for block in plan.blocks
        if list_marginal_proposals(program, plan, block, scales)
    ]
    return dict.fromkeys(names, count_move(0, 0))


def run_sweep(
    key: PRNGKeyArray,
    program: Program,
    chain: Chain,
    iteration_info: IterationInfo,
    options: NutsOptions,
) -> tuple[Chain, Outcome]:
    parameter_key, label_key = jax.random.split(to_splitmix_key(key))
    position, plan, tuning = chain
    if plan.by_nuts or plan.conjugates.sticks:
        point, tuning, trajectory, passed = update_parameters(
            parameter_key, program, plan, position, tuning, iteration_info, options
        )
        settling = iteration_info.step < jnp.minimum(
            _SETTLING_SWEEPS, iteration_info.num_warmup // 5
        )
    else:
        point, trajectory = Point(position, program.terms(position)), Trajectory.none()
        passed, settling = jnp.array(True), jnp.array(False)
    moves = list_label_moves(program, plan, tuning.scales, iteration_info.is_early)
    point, infos = lax.cond(
        settling & point.is_possible,
        lambda: (point, build_empty_infos(program, chain)),
        lambda: run_moves(label_key, moves, point, jax.random.fold_in),
    )
    num_jumps = jnp.zeros((), int)
    for name, info in infos.items():
        if name.startswith(LABELS_PREFIX):
            passed &= info.acceptances == info.attempts
        elif name.startswith(JUMP_PREFIX):
            num_jumps += info.acceptances
    return Chain(point.position, plan, tuning), Outcome(trajectory, passed, num_jumps, infos)
