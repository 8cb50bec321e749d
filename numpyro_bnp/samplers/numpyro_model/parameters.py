"""The update of every continuous coordinate given the labels.

NUTS runs with the conjugate sticks and the parameters of empty components integrated out. Those
are then drawn exactly, and one test checks that nothing else depended on them.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.samplers.numpyro_model.conjugacy import (
    Counts,
    broadcast_to_sticks,
    count_labels,
    draw_concentrations,
)
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import (
    LogitBeta,
    build_uniform_logits,
    log_kernel,
)
from numpyro_bnp.samplers.numpyro_model.metropolis import Point, passes_check
from numpyro_bnp.samplers.numpyro_model.nuts import (
    IterationInfo,
    NutsOptions,
    NutsTuning,
    Trajectory,
    run_nuts_step,
)
from numpyro_bnp.samplers.numpyro_model.plan import Plan
from numpyro_bnp.samplers.numpyro_model.program import (
    Position,
    Program,
    Terms,
    subtract_terms,
    sum_terms,
    where_leading,
)
from numpyro_bnp.utils.pytrees import tree_where


def _find_empty_parts(plan: Plan, position: Position) -> dict[str, Array]:
    locations = filter(None, map(plan.find_site, plan.by_nuts))
    return {
        component_site.name: component_site.mask(components.counts(position) == 0)
        for components, component_site in locations
        if component_site.private and component_site.drawable
    }


def _reset_collapsed(plan: Plan, position: Position, empty: dict[str, Array]) -> Position:
    """Fix what is integrated out at values that do not depend on the chain."""
    neutral = {name: where_leading(mask, 0.0, position[name]) for name, mask in empty.items()}
    neutral |= {name: build_uniform_logits(position[name].shape) for name in plan.conjugates.sticks}
    neutral |= {name: jnp.zeros_like(position[name]) for name, _ in plan.conjugates.concentrations}
    return position | neutral


def _compute_collapsed_terms(
    program: Program, plan: Plan, position: Position, empty: dict[str, Array], counts: Counts
) -> Terms:
    """Return the terms, less the priors of what is drawn exactly."""
    run = program.at(position)
    terms = run.terms | {k: where_leading(mask, 0.0, run.terms[k]) for k, mask in empty.items()}
    for name in plan.conjugates.sticks:
        coordinate_prior = run.priors[name]
        del terms[name]
        if name in plan.nuts_terms:
            terms[name] = coordinate_prior.log_evidence(*counts[name])
    for name, sticks in plan.conjugates.concentrations:
        del terms[name]
        for each in sticks:
            coordinate_prior = run.priors[each]
            assumed = LogitBeta(
                jnp.ones(coordinate_prior.shape),
                broadcast_to_sticks(run.values[name], coordinate_prior.shape),
                True,
            )
            same = (coordinate_prior.concentration1 == 1) & (
                coordinate_prior.concentration0 == assumed.concentration0
            )
            terms[each] = jnp.where(same, 0.0, run.terms[each] - assumed.log_prob(position[each]))
    return terms


def update_parameters(
    key: PRNGKeyArray,
    program: Program,
    plan: Plan,
    position: Position,
    tuning: NutsTuning,
    iteration_info: IterationInfo,
    options: NutsOptions,
) -> tuple[Point, NutsTuning, Trajectory, Array]:
    """Return the new point, the tuning, NUTS's path, and whether the check passed."""
    nuts_key, concentration_key, redraw_key, check_key = jax.random.split(key, 4)
    empty = _find_empty_parts(plan, position)
    counts = count_labels(program, position, plan.conjugates.sticks)

    def collapsed(position: Position) -> Terms:
        return _compute_collapsed_terms(program, plan, position, empty, counts)

    baseline = collapsed(_reset_collapsed(plan, position, empty))

    def potential(values: Position) -> Array:
        terms = collapsed(_reset_collapsed(plan, position | values, empty))
        finite = {name: jnp.nan_to_num(baseline[name], neginf=0.0) for name in plan.nuts_terms}
        return -sum_terms({name: terms[name] - finite[name] for name in finite})

    proposed, trajectory = position, Trajectory.none()
    if plan.by_nuts:
        values, tuning, trajectory = run_nuts_step(
            nuts_key, potential, plan, position, empty, tuning, iteration_info, options
        )
        proposed = position | values
    run = program.at(position)
    proposed = proposed | draw_concentrations(
        concentration_key, run, plan.conjugates, counts, iteration_info.is_early
    )
    proposed = program.redraw(redraw_key, proposed, empty, counts).position

    before = subtract_terms(collapsed(position), baseline)
    after = subtract_terms(collapsed(proposed), collapsed(_reset_collapsed(plan, proposed, empty)))
    unexplained = subtract_terms(after, before)
    explained = {
        name: log_kernel(proposed[name], *pair) - log_kernel(position[name], *pair)
        for name, pair in counts.items()
    }
    sizes = [log_kernel(position[name], *pair) for name, pair in counts.items()]
    passed = passes_check(
        check_key, sum_terms(unexplained) - sum_terms(explained), unexplained, sizes
    )
    position = tree_where(passed, proposed, position)
    return Point(position, program.terms(position)), tuning, trajectory, passed
