"""The Gibbs update of one group at a time, given the atoms of the occupied clusters.

A new component's atom is integrated out, so a group unlike the rest opens one at once, where an
atom from the prior would seldom fit it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from numpyro_bnp.conjugate.coef_and_noise import compute_natural_parameters, get_precision
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, count_move
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.samplers.grouped.state import get_nesting, with_labels
from numpyro_bnp.samplers.joint.measure import Atoms
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, fold_in, split, uniform


class _Urn(NamedTuple):
    labels: Array  # of the visited groups
    parent: Array
    component_counts: Array
    parent_counts: Array
    component_atoms: Array
    natural: Array  # the components' natural parameters
    parent_atoms: Array
    capacity_exceeded: Array


def resample_group_assignments(
    key: Key, data: Data, state: State, atoms: Atoms, num_visits: int
) -> tuple[State, Atoms, MoveInfo]:
    """Redraw the clusters of some groups; return the atoms too, right where they are occupied."""
    start_key, precision_key, parent_key, proposal_key, key = split(key, 5)
    prior, nesting = state.prior, get_nesting(state.prior)
    inner, visits = prior.inner_concentration.value, jnp.arange(num_visits)
    visited = data.get_shuffled_indices(
        (uniform(start_key) * data.num_rows).astype(jnp.int32) + visits
    )
    blocks, proposals = data.rows[visited], nesting.propose(proposal_key, data.rows[visited])
    # A new parent is weighed at a proposed precision, or at the group's own if it is alone now.
    precisions = (
        nesting.propose_precision(precision_key, blocks),
        state.latent[state.labels[visited]],
    )
    statistics, log_alone = nesting.compute_component_statistics(
        jnp.tile(blocks, (2, 1)), jnp.concatenate(precisions)
    )
    log_alone += prior.parents.log_evidence(statistics)
    new_parents = nesting.draw_parents(parent_key, statistics)

    def resample_assignment(visit: Array, urn: _Urn) -> _Urn:
        old, proposal = urn.labels[visit], take(proposals, visit)
        component_counts = urn.component_counts.at[old].add(-1)
        counts = urn.parent_counts.at[urn.parent[old]].add(-1)
        alone = visit + num_visits * (counts[urn.parent[old]] == 0)
        # The free parents share the weight of a new one, each with its own concentration.
        opening = prior.concentration.value / jnp.sum(counts == 0)
        fraction = jnp.where(counts > 0, counts, opening) / (inner + counts)
        fit = jnp.where(
            counts > 0, proposal.log_evidence(nesting.noise, urn.parent_atoms), log_alone[alone]
        )
        joining = jnp.log(fraction[urn.parent] * component_counts) + urn.natural @ blocks[visit, 1:]
        assignment = sample_categorical(
            fold_in(key, visit), joining, jnp.log(fraction * inner) + fit
        )

        is_new = assignment >= state.capacity
        component = jnp.where(is_new, jnp.argmin(component_counts), assignment).astype(jnp.int32)
        parent = jnp.where(is_new, assignment - state.capacity, urn.parent[component])
        parent_atom = jnp.where(counts[parent] > 0, urn.parent_atoms[parent], new_parents[alone])
        atom = jnp.where(
            is_new, proposal.atoms(nesting.noise, parent_atom), urn.component_atoms[component]
        )
        return _Urn(
            urn.labels.at[visit].set(component),
            urn.parent.at[component].set(parent),
            component_counts.at[component].add(1),
            counts.at[parent].add(1),
            urn.component_atoms.at[component].set(atom),
            urn.natural.at[component].set(compute_natural_parameters(atom)),
            urn.parent_atoms.at[parent].set(parent_atom),
            urn.capacity_exceeded | jnp.stack([counts.min() > 0, component_counts.min() > 0]),
        )

    (components,), (parents,) = atoms
    counts = state.component_counts, state.parent_counts
    slots = components, compute_natural_parameters(components), parents
    urn = _Urn(state.labels[visited], state.parent, *counts, *slots, state.capacity_exceeded)
    visit_count = jnp.minimum(num_visits, data.num_rows)
    urn = lax.fori_loop(0, visit_count, resample_assignment, urn)
    info = count_move(visit_count, jnp.sum(urn.labels != state.labels[visited]))
    targets = jnp.where(visits < data.num_rows, visited, len(state.labels))
    state = with_labels(state, data, state.labels.at[targets].set(urn.labels, mode="drop"))
    state = state._replace(
        parent=urn.parent,
        latent=get_precision(urn.component_atoms),
        capacity_exceeded=urn.capacity_exceeded,
    )
    return state, Atoms((urn.component_atoms,), (urn.parent_atoms,)), info
