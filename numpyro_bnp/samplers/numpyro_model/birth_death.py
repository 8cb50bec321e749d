"""Proposals that split, merge, create and delete components, judged with the labels summed out.

A truncated model keeps all its components, so no dimension changes: a *dead* component is one
whose weight is too small to hold rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray

from numpyro_bnp.samplers.numpyro_model.components import Components, ComponentSite
from numpyro_bnp.samplers.numpyro_model.metropolis import Point
from numpyro_bnp.samplers.numpyro_model.program import Position, Program, Terms, where_leading
from numpyro_bnp.samplers.numpyro_model.reorder import sample_size_biased_order
from numpyro_bnp.samplers.numpyro_model.scales import Information, Scales

# The initial distances between a split's halves, in posterior deviations given one row.
_OFFSET_SCALES = 0.02 * 2.0 ** np.arange(9)
# The logistic distribution of the log-ratio of their weights.
_LOG_RATIO_PROPOSAL = -1.5, 1.2


def can_resample(components: Components) -> bool:
    component_sites = [
        component_site for component_site in components.sites if component_site != components.sticks
    ]
    movable = all(
        component_site.drawable and not component_site.is_sticks
        for component_site in component_sites
    )
    return (
        movable
        and any(component_site.private for component_site in component_sites)
        and len(components.labels) == 1
    )


def can_split(components: Components) -> bool:
    whole = not any(component_site.short for component_site in components.sites)
    return components.sticks is not None and whole and components.grid[1] > 1


def _list_atom_sites(components: Components) -> list[ComponentSite]:
    return [
        component_site for component_site in components.sites if component_site != components.sticks
    ]


def _log_prior(terms: Terms, masks: dict[str, Array]) -> Array:
    parts = (where_leading(~mask, 0.0, terms[name]).sum() for name, mask in masks.items())
    return sum(parts, jnp.zeros(()))


def _build_masks(components: Components, row: Array | int, index: Array) -> dict[str, Array]:
    cell = jnp.zeros(components.grid, bool).at[row, index].set(True)
    return {
        component_site.name: component_site.mask(cell)
        for component_site in _list_atom_sites(components)
    }


def propose_birth_or_death(
    key: PRNGKeyArray, point: Point, program: Program, components: Components
) -> tuple[Position, Array]:
    """Replace one component, with its own weight parameters, by a draw from the prior."""
    index_key, redraw_key = jax.random.split(key)
    row, index = jax.random.uniform(index_key, (2,))
    num_sets, size = components.grid
    masks = _build_masks(
        components, (row * num_sets).astype(int), ((size + 1) ** index).astype(int) - 1
    )
    run = program.redraw(redraw_key, point.position, masks)
    return run.position, _log_prior(point.terms, masks) - _log_prior(run.terms, masks)


def _log_offset_density(offsets: Float[Array, "size width"], scale: Array) -> Array:
    squares, width = ((offsets / scale) ** 2).sum(-1, keepdims=True), len(scale)
    by_reach = -0.5 * squares / _OFFSET_SCALES**2 - width * np.log(
        _OFFSET_SCALES * np.sqrt(2 * np.pi)
    )
    return logsumexp(by_reach, -1) - np.log(len(_OFFSET_SCALES)) - jnp.log(scale).sum()


def _log_rows(log_weight: Array, log_num_rows: Array) -> Array:
    return jax.nn.softplus(log_weight + log_num_rows)


def _score_partners(
    log_weights: Array, atoms: Array, first: Array, scale: Array, log_num_rows: Array
) -> Float[Array, "2 size"]:
    """Score each other component as a dead one for a split of `first`, and as its other half.

    The scores are the densities with which a merge and a split would have made it.
    """
    log_ratios = log_weights - log_weights[first]
    dead = log_ratios + _log_rows(jnp.logaddexp(log_weights, log_weights[first]), log_num_rows)
    half = stats.logistic.logpdf(log_ratios, *_LOG_RATIO_PROPOSAL) + _log_offset_density(
        atoms - atoms[first], scale
    )
    scores = jnp.stack([dead - jnp.exp(dead), half])
    return jnp.where((jnp.arange(len(log_ratios)) == first) | jnp.isnan(scores), -jnp.inf, scores)


def _log_choice(log_weights: Array) -> Array:
    return jax.nn.log_softmax(log_weights / 2)


def split_or_merge(
    key: PRNGKeyArray,
    point: Point,
    program: Program,
    components: Components,
    outer: Components | None,
    scales: Scales,
) -> tuple[Position, Array]:
    """Give part of a component to a dead one, keeping their mean atom; or do the reverse."""
    gumbel_key, uniform_key, offset_key, order_key, redraw_key = jax.random.split(key, 5)
    position, component_sites, (num_sets, size) = (
        point.position,
        _list_atom_sites(components),
        components.grid,
    )
    gumbels = jax.random.gumbel(gumbel_key, (3, max(num_sets, size)))
    coin, reach, ratio_uniform = jax.random.uniform(uniform_key, (3,), minval=1e-30)
    set_weights = jnp.full(num_sets, -np.log(num_sets))
    if outer is not None and outer.sticks is not None:
        set_weights = outer.log_weights(position)[0]
    row, merging = jnp.argmax(set_weights + gumbels[0, :num_sets]), coin < 0.5
    log_num_rows = np.log(components.num_rows.size) + set_weights[row]

    views = [
        component_site.view(position[component_site.name]) for component_site in component_sites
    ]
    atoms = jnp.concatenate([view[row] for view in views], axis=-1)
    scale = jnp.concatenate(
        [
            _get_row_scale(scales.get(m.name), view.shape[-1])
            for m, view in zip(component_sites, views, strict=True)
        ]
    )
    all_weights = components.log_weights(position)
    weights = all_weights[row]
    first = jnp.argmax(_log_choice(weights) + gumbels[1, :size])
    forward = _score_partners(weights, atoms, first, scale, log_num_rows)[merging.astype(int)]
    second = jnp.argmax(forward + gumbels[2, :size])

    both = jnp.logaddexp(weights[first], weights[second])
    new_log_ratio = jnp.where(
        merging,
        jnp.log(-jnp.log(ratio_uniform)) - _log_rows(both, log_num_rows),
        _LOG_RATIO_PROPOSAL[0] + _LOG_RATIO_PROPOSAL[1] * jax.scipy.special.logit(ratio_uniform),
    )
    pair = jnp.stack([first, second])
    new_weights = weights.at[pair].set(
        both + jax.nn.log_sigmoid(jnp.array([-1, 1]) * new_log_ratio)
    )
    offset = jax.random.normal(offset_key, scale.shape) * scale
    offset *= jnp.asarray(_OFFSET_SCALES)[(reach * len(_OFFSET_SCALES)).astype(int)]
    halves = atoms[first] + (jnp.array([[0], [1]]) - jax.nn.sigmoid(new_log_ratio)) * offset
    merged = atoms[first] + jnp.exp(weights[second] - both) * (atoms[second] - atoms[first])
    new_atoms = atoms.at[pair].set(jnp.where(merging, merged, halves))
    backward = _score_partners(new_weights, new_atoms, first, scale, log_num_rows)[1 - merging]
    log_ratio = logsumexp(forward) - logsumexp(backward)
    log_ratio += _log_choice(new_weights)[first] - _log_choice(weights)[first]

    order = jnp.arange(size)
    if components.truncates:
        (order,), (log_factor,) = sample_size_biased_order(
            order_key, new_weights[None], weights[None]
        )
        log_ratio += log_factor
    parts = jnp.split(new_atoms[order], np.cumsum([view.shape[-1] for view in views])[:-1], axis=-1)
    position = position | {
        component_site.name: component_site.unview(view.at[row].set(part))
        for component_site, view, part in zip(component_sites, views, parts, strict=True)
    }
    assert components.sticks is not None
    sticks = components.sticks.unview(all_weights.at[row].set(new_weights[order])[..., None])
    position[components.sticks.name] = sticks

    # The dead component's atom is a draw from the prior, on the merged side of the move.
    fresh = _build_masks(components, row, jnp.argmax(order == second))
    run = program.redraw(redraw_key, position, {k: mask & merging for k, mask in fresh.items()})
    dropped = _log_prior(point.terms, _build_masks(components, row, second))
    return run.position, log_ratio + jnp.where(merging, -_log_prior(run.terms, fresh), dropped)


def _get_row_scale(information: Information | Array | None, width: int) -> Array:
    if isinstance(information, Information):
        return jnp.exp(-information.of_one_row / 2)
    return jnp.ones(width)
