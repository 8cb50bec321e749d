"""Re-parenting for nested labels: an inner component moves to another outer one, with its rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.samplers.numpyro_model.components import Components
from numpyro_bnp.samplers.numpyro_model.metropolis import Point, sample_acceptance
from numpyro_bnp.samplers.numpyro_model.program import Position, Program, subtract_terms, sum_terms
from numpyro_bnp.samplers.numpyro_model.reorder import sample_size_biased_order
from numpyro_bnp.utils.pytrees import tree_where

_NUM_TRIES = 4


def can_reparent(outer: Components, inner: Components) -> bool:
    whole = not any(component_site.short for component_site in (*outer.sites, *inner.sites))
    return whole and inner.parent is None and None not in (outer.sticks, inner.sticks)


def _propose(
    key: PRNGKeyArray, outer: Components, inner: Components, position: Position
) -> tuple[Position, Array]:
    """Exchange a heavy cell and a nearly dead one, with their joint weights."""
    pair_key, inner_key, outer_key = jax.random.split(key, 3)
    assert outer.sticks is not None and inner.sticks is not None
    old_outer, old_inner = outer.log_weights(position), inner.log_weights(position)
    joint = (old_outer.T + old_inner).ravel()
    log_rows = joint + np.log(inner.num_rows.size)
    # These depend on a cell's weight alone, so the reverse exchange is as likely.
    pair = jax.random.categorical(pair_key, jnp.stack([joint, log_rows / 2 - jnp.exp(log_rows)]))
    exchange = jnp.arange(len(joint)).at[pair].set(pair[::-1])

    def exchanged(view: Array) -> Array:
        return view.reshape(len(joint), -1)[exchange].reshape(*inner.grid, -1)

    rows, columns = jnp.divmod(exchange[inner.cells(position)], inner.grid[1])
    position = position | {
        component_site.name: component_site.unview(
            exchanged(component_site.view(position[component_site.name]))
        )
        for component_site in inner.sites
    }
    weights = exchanged(joint)
    set_weights = logsumexp(weights, axis=1)
    position[inner.sticks.name] = inner.sticks.unview(weights)
    position[outer.sticks.name] = outer.sticks.unview(set_weights[None])
    position = inner.with_labels(outer.with_labels(position, rows), columns)

    sets, log_ratio = pair // inner.grid[1], jnp.zeros(())
    if inner.truncates:
        orders, log_factors = sample_size_biased_order(
            inner_key, weights[sets, :, 0], old_inner[sets]
        )
        unchanged = jnp.broadcast_to(jnp.arange(inner.grid[1]), inner.grid)
        position = inner.permute(position, unchanged.at[sets].set(orders))
        log_ratio += log_factors.sum()
    if outer.truncates:
        order, log_factors = sample_size_biased_order(outer_key, set_weights.T, old_outer)
        position, log_ratio = outer.permute(position, order), log_ratio + log_factors.sum()
    return position, jnp.where(sets[0] == sets[1], -jnp.inf, log_ratio)


def reparent(
    key: PRNGKeyArray, program: Program, outer: Components, inner: Components, point: Point
) -> tuple[Point, MoveInfo]:
    def attempt(key: PRNGKeyArray, point: Point) -> tuple[Point, Array]:
        proposal_key, test_key = jax.random.split(key)
        position, log_ratio = _propose(proposal_key, outer, inner, point.position)
        proposed = Point(position, program.terms(position))
        log_ratio += sum_terms(subtract_terms(proposed.terms, point.terms))
        accept = sample_acceptance(test_key, log_ratio)
        return tree_where(accept, proposed, point), accept

    return repeat_proposal(key, attempt, point, _NUM_TRIES, jax.random.fold_in)
