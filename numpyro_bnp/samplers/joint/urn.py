"""The collapsed Gibbs update of one row at a time (thesis 4.17, with the atoms integrated out).

Small clusters with many parameters hold on to their rows once the atoms are drawn, so this
mixes where the blocked update does not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array

from numpyro_bnp.conjugate.base import Independent
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, count_move
from numpyro_bnp.mcmc.rows import Data, accumulate_moments
from numpyro_bnp.models.schedules import MAX_VISITS
from numpyro_bnp.samplers.joint.generic_atoms import with_free_atoms
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, fold_in, uniform


class _Level(NamedTuple):
    """The clusters of one level, with posteriors that are updated as rows move."""

    counts: Array
    posterior: tuple

    def without(self, base: Independent, row: Array, current_slot: Array) -> tuple[Array, Array]:
        """Return each slot's count and predictive log density, with the row left out."""
        holds = (jnp.arange(len(self.counts)) == current_slot).astype(jnp.int32)
        return self.counts - holds, base.log_predictive(self.posterior, row, 1 - 2 * holds)

    def moved(self, base: Independent, empty: tuple, row: Array, slots: Array) -> "_Level":
        """Move a row from slots[0] to slots[1]; `empty` is the posterior given no rows."""
        sign = jnp.array([-1, 1], jnp.int32)
        counts = self.counts.at[slots].add(sign)
        updated = base.absorb(take(self.posterior, slots), row, sign)

        def store(old: Array, new: Array, prior: Array) -> Array:
            left = jnp.where(counts[slots[0]] == 0, prior[0], new[0])
            pair = jnp.where(slots[0] == slots[1], old[slots], jnp.stack([left, new[1]]))
            return old.at[slots].set(pair)

        return _Level(counts, jax.tree.map(store, self.posterior, updated, empty))


class _Urn(NamedTuple):
    visit: Array
    labels: Array  # of the visited rows
    parent: Array
    components: _Level
    parents: _Level
    fewest_free: Array


def resample_assignments(
    key: Key, data: Data, state: State, num_visits: Array
) -> tuple[State, MoveInfo]:
    """Redraw the clusters of up to `MAX_VISITS` rows, one after another."""
    prior = state.prior
    inner = prior.inner_concentration.value
    window = min(MAX_VISITS, len(state.labels))
    num_visits = jnp.minimum(jnp.minimum(num_visits, window), data.num_rows)
    start, direction = uniform(key, (2,))
    # A random start and direction make the scan reversible.
    start = (start * data.num_rows).astype(jnp.int32)
    visited = data.get_shuffled_indices(
        start + jnp.where(direction < 0.5, 1, -1) * jnp.arange(window)
    )
    rows = data.rows[visited]
    no_rows = jnp.zeros_like(state.moments[:1])
    component_base, parent_base, log_likelihoods = prior.components, prior.parents, None
    if state.atoms is not None:
        # A generic family's atoms are fixed here; the free slots' are the candidates for new ones.
        state = with_free_atoms(fold_in(key, -2), state)
        component_base, parent_base = prior.without_response()
        log_likelihoods = prior.response.log_likelihood(state.atoms, rows.T).T
    empty_component, empty_parent = (
        component_base.condition(no_rows),
        parent_base.condition(no_rows),
    )
    log_new_component = jnp.broadcast_to(
        component_base.log_predictive(empty_component, rows, 1), window
    )
    components_have_atoms = log_likelihoods is not None and not prior.response_on_parents

    def get_free_log_likelihoods(component_counts: Array, visit: Array) -> Array:
        return jnp.where(component_counts == 0, log_likelihoods[visit], -jnp.inf)  # type: ignore[index]

    def draw_assignment(urn: _Urn, visit: Array) -> Array:
        """Return a component or, past the last, the parent of a new component."""
        current_slot, new_fit = urn.labels[visit], log_new_component[visit]
        component_counts, component_fit = urn.components.without(
            component_base, rows[visit], current_slot
        )
        counts, parent_fit = urn.parents.without(parent_base, rows[visit], urn.parent[current_slot])
        if log_likelihoods is not None and components_have_atoms:
            component_fit += log_likelihoods[visit]
            new_fit += logsumexp(get_free_log_likelihoods(component_counts, visit)) - jnp.log(
                1.0 * jnp.sum(component_counts == 0)
            )
        elif log_likelihoods is not None:
            parent_fit += log_likelihoods[visit]
        # The free parents share the weight of a new one, each with its own concentration.
        new_parent = prior.compute_new_parent_mass(counts) / jnp.sum(counts == 0)
        fraction = jnp.where(counts > 0, counts - prior.parent_discount, new_parent) / (
            inner + counts
        )
        has_capacity = jnp.any(component_counts == 0)
        log_fraction = jnp.log(fraction) + parent_fit
        log_sizes = jnp.log(component_counts.astype(float) - prior.inner_discount)
        log_masses = jnp.log(prior.compute_new_component_masses(component_counts))
        return sample_categorical(
            fold_in(key, visit),
            jnp.where(
                component_counts > 0, log_fraction[urn.parent] + log_sizes + component_fit, -jnp.inf
            ),
            jnp.where(has_capacity, log_fraction + log_masses + new_fit, -jnp.inf),
        )

    def find_next_move(urn: _Urn) -> tuple[Array, Array]:
        """Skip the rows that stay: they leave the posteriors as they are."""
        return lax.while_loop(
            lambda at: (at[0] + 1 < num_visits) & (at[1] == urn.labels[at[0]]),
            lambda at: (at[0] + 1, draw_assignment(urn, at[0] + 1)),
            (urn.visit - 1, urn.labels[urn.visit - 1]),
        )

    def move_next(urn: _Urn) -> _Urn:
        visit, assignment = find_next_move(urn)
        old = urn.labels[visit]
        is_new = assignment >= state.capacity
        free = jnp.where(urn.components.counts[old] == 1, old, jnp.argmin(urn.components.counts))
        if components_have_atoms:
            proposals = get_free_log_likelihoods(urn.components.counts.at[old].add(-1), visit)
            free = sample_categorical(fold_in(key, window + visit), proposals)
        new = jnp.where(is_new, free, assignment).astype(jnp.int32)
        new_parent = jnp.where(is_new, assignment - state.capacity, urn.parent[new])
        between = jnp.stack([urn.parent[old], new_parent])
        components = urn.components.moved(
            component_base, empty_component, rows[visit], jnp.stack([old, new])
        )
        parents = urn.parents.moved(parent_base, empty_parent, rows[visit], between)
        return _Urn(
            visit + 1,
            urn.labels.at[visit].set(new),
            urn.parent.at[new].set(new_parent),
            components,
            parents,
            jnp.minimum(urn.fewest_free, num_free(parents, components)),
        )

    def num_free(*levels: _Level) -> Array:
        return jnp.stack([jnp.sum(level.counts == 0) for level in levels])

    components = _Level(state.component_counts, component_base.condition(state.moments))
    parents = _Level(state.parent_counts, parent_base.condition(state.sum_by_parent(state.moments)))
    urn = _Urn(
        jnp.int32(0),
        state.labels[visited],
        state.parent,
        components,
        parents,
        num_free(parents, components),
    )
    urn = lax.while_loop(lambda urn: urn.visit < num_visits, move_next, urn)
    targets = jnp.where(jnp.arange(window) < num_visits, visited, len(state.labels))
    labels = state.labels.at[targets].set(urn.labels, mode="drop")
    is_moved = urn.labels != state.labels[visited]
    moved_rows = jnp.where(is_moved[:, None], rows, 0.0)
    moments = state.moments - accumulate_moments(moved_rows, state.labels[visited], state.capacity)
    moments += accumulate_moments(moved_rows, urn.labels, state.capacity)
    moments = jnp.where(urn.components.counts[:, None] > 0, moments, 0.0)
    state = state._replace(labels=labels, parent=urn.parent, moments=moments)
    return state.with_capacity_flags(*(urn.fewest_free == 0)), count_move(
        num_visits, is_moved.sum()
    )
