"""Draws of the weights and atoms given the partition, and of the hyperparameters given those."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from numpyro_bnp.conjugate.base import Independent
from numpyro_bnp.conjugate.hyperprior import (
    Hyperparameter,
    is_any_learned,
    resample_hyperparameters,
)
from numpyro_bnp.mcmc.rows import Blocks
from numpyro_bnp.samplers.joint.generic_atoms import with_free_atoms
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, fold_in, log_gammas, log_uniform, split, uniform

_DISCOUNTED_STICKS = 16  # for each slot
_LOG_NEGLIGIBLE = -20.0


class Weights(NamedTuple):
    """Log-weights of the occupied components (-inf for free slots), and of all the others."""

    components: Float[Array, " components"]
    new_components: Float[
        Array, " parents"
    ]  # of each occupied parent's unoccupied components together
    new_parents: Float[Array, ""]


class Atoms(NamedTuple):
    """Kernel parameters by slot; a free slot's come from the prior."""

    components: tuple
    parents: tuple

    def by_component(self, state: State) -> tuple:
        """Return each component's covariate atom, if any, and then its regression."""
        both = self.components + take(self.parents, state.parent)
        return both[::-1] if state.prior.is_reversed else both


def draw_atoms(
    key: Key, state: State, selection_mask: Bool[Array, " components"] | None = None
) -> Atoms:
    """Draw the atoms of the selected components and their parents; the others are set to 1.

    The last free slot of each level is always drawn, to give predictions an atom from the prior. A
    generic family's occupied atoms stay as they are.
    """

    def draw_level(key: Key, base: Independent, moments: Array, selection_mask: Array) -> tuple:
        if not base.bases:
            return ()
        slots = jnp.arange(len(moments))
        blocks = Blocks.from_mask(
            selection_mask | (slots == jnp.where(moments[:, 0] == 0, slots, -1).max())
        )

        def draw_block(index: Array, atoms: tuple) -> tuple:
            block = blocks.slots[index]
            drawn = base.draw(fold_in(key, index), moments[block])
            return jax.tree.map(lambda old, new: old.at[block].set(new, mode="drop"), atoms, drawn)

        blank = jax.tree.map(jnp.ones_like, jax.eval_shape(base.draw, key, moments))
        return lax.fori_loop(0, blocks.num_used, draw_block, blank)

    component_key, parent_key = split(key)
    components = jnp.ones(state.capacity, bool) if selection_mask is None else selection_mask
    parents = state.sum_by_parent(components.astype(jnp.int32)) >= (selection_mask is not None)
    prior = state.prior
    bases = (prior.components, prior.parents) if state.atoms is None else prior.without_response()
    atoms = Atoms(
        draw_level(component_key, bases[0], state.moments, components),
        draw_level(parent_key, bases[1], state.sum_by_parent(state.moments), parents),
    )
    if state.atoms is None:
        return atoms
    regressions = with_free_atoms(fold_in(key, 2), state).atoms
    if prior.response_on_parents:
        return atoms._replace(parents=(regressions,))
    return atoms._replace(components=(*atoms.components, regressions))


def draw_weights(key: Key, state: State) -> Weights:
    """Draw Dirichlet(counts, concentration) weights at each level."""
    prior, parent_counts = state.prior, state.parent_counts
    parents, new_parents, components, new_components = log_gammas(
        key,
        parent_counts - prior.parent_discount,
        prior.compute_new_parent_mass(parent_counts) * prior.nested,
        state.component_counts - prior.inner_discount,
        prior.compute_new_component_masses(state.component_counts),
    )
    log_total = jnp.log(jnp.exp(parents).sum() + jnp.exp(new_parents))
    inner_totals = state.sum_by_parent(jnp.exp(components)) + jnp.exp(new_components)
    scale = jnp.where(parent_counts > 0, parents - log_total - jnp.log(inner_totals), -jnp.inf)
    return Weights(
        components + scale[state.parent], new_components + scale, new_parents - log_total
    )


class _Births(NamedTuple):
    log_weights: Float[Array, " slots"]  # -inf for a slot that received nothing
    source: Array
    capacity_exceeded: Array


def _break_sticks(
    key: Key, log_rest: Array, concentration: Array, discount: Any, free: Array, log_cutoff: Array
) -> _Births:
    """Break each remainder by prior sticks, and put the pieces above the cutoff in free slots.

    The slots fill in random order: only as a set are the free parents' concentrations prior draws.
    """
    key, order_key = split(key)
    num_sticks = max(32, len(free)) * (1 if discount is None else _DISCOUNTED_STICKS)
    order = uniform(order_key, free.shape)
    free_rank = jnp.sum(free & (order <= order[:, None]), axis=1)
    if discount is None:
        steps = log_uniform(key, (len(log_rest), num_sticks)) / concentration[:, None]
        log_sticks = jnp.log(-jnp.expm1(steps))
    else:
        later = concentration[:, None] + discount * jnp.arange(1, num_sticks + 1)
        log_first, log_second = log_gammas(key, jnp.full(later.shape, 1 - discount), later)
        log_sticks, steps = (
            -jax.nn.softplus(log_second - log_first),
            -jax.nn.softplus(log_first - log_second),
        )
    left = log_rest[:, None] + jnp.cumsum(steps, axis=1) - steps
    pieces, excess = (left + log_sticks).ravel(), left[:, -1] - log_cutoff
    may_hide_more = excess > 0
    if discount is not None:
        # This remainder shrinks too slowly to wait for, so bound its number of heavy pieces.
        may_hide_more &= excess + later[:, -1] * jnp.log1p(-jnp.exp(-excess)) > _LOG_NEGLIGIBLE
    heavy_rank = jnp.cumsum(pieces > log_cutoff, dtype=jnp.int32)
    piece = jnp.searchsorted(heavy_rank, free_rank, method="scan_unrolled")
    filled = free & (free_rank <= heavy_rank[-1])
    # One slot must be free, because predictions use its prior draw.
    capacity_exceeded = (heavy_rank[-1] >= free.sum()) | jnp.any(may_hide_more)
    return _Births(
        jnp.where(filled, pieces[piece], -jnp.inf), piece // num_sticks, capacity_exceeded
    )


def add_new_atoms(
    key: Key, state: State, weights: Weights, log_cutoff: Array
) -> tuple[State, Float[Array, " components"]]:
    """Give a slot to each unoccupied component of the measure whose weight exceeds the cutoff."""
    parent_key, component_key = split(key)
    prior, log_rest = state.prior, weights.new_components
    if prior.nested:
        parents = _break_sticks(
            parent_key,
            weights.new_parents[None],
            prior.compute_new_parent_mass(state.parent_counts)[None],
            prior.discount,
            state.parent_counts == 0,
            log_cutoff,
        )
        log_rest = jnp.maximum(log_rest, parents.log_weights)
        state = state.with_capacity_flags(parents.capacity_exceeded, False)
    free = state.component_counts == 0
    masses, discount = (
        prior.compute_new_component_masses(state.component_counts),
        None if prior.nested else prior.discount,
    )
    components = _break_sticks(component_key, log_rest, masses, discount, free, log_cutoff)
    parent = jnp.where(components.log_weights > -jnp.inf, components.source, state.parent)
    state = state._replace(parent=parent.astype(jnp.int32)).with_capacity_flags(
        False, components.capacity_exceeded
    )
    return state, jnp.maximum(weights.components, components.log_weights)


def learn_hyperparameters(key: Key, state: State, atoms: Atoms) -> State:
    """Redraw the base measures' hyperparameters given the occupied atoms, all in one call."""
    prior = state.prior
    hypers = [base.hyper for base in prior.bases]

    def learn() -> list[Hyperparameter]:
        statistics = prior.components.compute_hyper_statistics(
            atoms.components, state.component_counts > 0
        )
        statistics += prior.parents.compute_hyper_statistics(atoms.parents, state.parent_counts > 0)
        return resample_hyperparameters(key, hypers, statistics)

    return state.with_hypers(lax.cond(is_any_learned(hypers), learn, lambda: hypers))
