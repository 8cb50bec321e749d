"""The scale of each coordinate given the labels, which NUTS uses in place of a mass matrix.

A component's precision is its number of rows times the information in one. That is learned for each
row in the warm-up, so it follows the rows when components are permuted or differ in width.
Afterwards the scales depend on the labels alone, and NUTS stays exact.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from numpyro_bnp.samplers.numpyro_model.components import Components
from numpyro_bnp.samplers.numpyro_model.plan import Plan
from numpyro_bnp.samplers.numpyro_model.program import Position

# At equilibrium, a squared gradient is the precision times a chi-square, whose log has this mean.
_MEAN_LOG_CHI_SQUARE = -1.27
_MIN_LOG_ERROR = -10.0
_MEMORY = 8
# A component with a row or two is a funnel, where steps must be shorter than its scale suggests.
_FEW_ROWS = 30
# A stick's scale is learned by index, but is capped at this whenever rows pass the stick.
_PASSED_STICK = 0.5


class Information(NamedTuple):
    """Log-precisions of the entries of a `ComponentSite`."""

    of_one_row: Float[Array, " width"]
    of_empty: Float[Array, " width"]
    by_label: Float[Array, " elements"]  # how each label's rows differ from the average


# A coordinate that belongs to no component has its log-precisions.
Scales = dict[str, Information | Array]


def initialize_scales(plan: Plan, position: Position) -> Scales:
    scales: Scales = {}
    for name in plan.by_nuts:
        scales[name] = jnp.zeros(position[name].shape)
        if location := plan.find_site(name):
            parts = jnp.zeros(location[1].view(position[name]).shape[-1])
            scales[name] = Information(parts, parts, jnp.zeros(location[0].num_rows.shape))
    return scales


def _compute_offsets(information: Information, components: Components, position: Position) -> Array:
    sums = components.sum_by_cell(components.num_rows * information.by_label, position)
    return sums / components.counts(position).clip(1)


def _log_precision(information: Information, components: Components, position: Position) -> Array:
    counts = components.counts(position)[..., None]
    offsets = _compute_offsets(information, components, position)
    occupied = information.of_one_row + offsets[..., None] + jnp.log(counts)
    return jnp.where(counts > 0, occupied, information.of_empty)


def compute_step_scales(
    plan: Plan, scales: Scales, position: Position
) -> tuple[Position, Position]:
    """Return each element's scale, and the fraction of it that a unit step covers."""
    lengths, fractions = {}, {}
    for name, known in scales.items():
        fractions[name] = jnp.ones_like(position[name])
        if isinstance(known, Information) and (location := plan.find_site(name)):
            components, component_site = location
            counts = components.counts(position)[..., None]
            fraction = jnp.where(counts > 0, counts / jnp.hypot(counts, _FEW_ROWS), 1.0)
            known = _log_precision(known, components, position)
            fractions[name] = component_site.unview(jnp.broadcast_to(fraction, known.shape))
            known = component_site.unview(known)
        lengths[name] = jnp.exp(-jnp.asarray(known) / 2)
    for components in plan.components:
        if (sticks := components.sticks) and sticks.name in lengths:
            counts = components.counts(position)
            passed = (counts.cumsum(1) < counts.sum(1, keepdims=True))[:, :-1]
            limits = jnp.where(passed, _PASSED_STICK, jnp.inf).reshape(sticks.shape)
            lengths[sticks.name] = jnp.minimum(lengths[sticks.name], limits)
    return lengths, fractions


def learn_scales(
    plan: Plan, scales: Scales, position: Position, gradient: Position, step: Array
) -> Scales:
    """Update the scales from one gradient, at a decaying rate. Zero gradients are ignored."""
    rate, learned = _MEMORY / (_MEMORY + step), dict(scales)

    def compute_error(gradient: Array, expected: Array) -> tuple[Array, Array]:
        error = 2 * jnp.log(jnp.abs(gradient)) - _MEAN_LOG_CHI_SQUARE - expected
        known = jnp.isfinite(error)
        return rate * jnp.where(known, error.clip(_MIN_LOG_ERROR), 0.0), known

    def average(values: Array, weights: Array, axis: int | tuple[int, ...]) -> Array:
        return (values * weights).sum(axis) / weights.sum(axis).clip(1)

    for name, known in scales.items():
        if not isinstance(known, Information):
            learned[name] = known + compute_error(gradient[name], known)[0]
            continue
        location = plan.find_site(name)
        assert location is not None
        components, component_site = location
        counts = components.counts(position)[..., None]
        expected = _log_precision(known, components, position)
        error, seen = compute_error(component_site.view(gradient[name]), expected)
        common = average(error, seen * counts, (0, 1))
        # Rows also move towards their cluster's mean, and so forget the clusters that they left.
        by_cell = average(error - common, seen, -1) + rate * _compute_offsets(
            known, components, position
        )
        learned[name] = Information(
            known.of_one_row + common,
            known.of_empty + average(error, seen * (counts == 0), (0, 1)),
            (1 - rate) * known.by_label + by_cell.ravel()[components.cells(position)],
        )
    return learned
