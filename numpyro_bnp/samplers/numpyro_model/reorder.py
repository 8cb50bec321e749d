"""Label swaps: moves that change the order of the sticks, and take atoms and rows along."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from numpyro_bnp.mcmc.moves import MoveInfo, count_move
from numpyro_bnp.samplers.numpyro_model.codings import to_logits
from numpyro_bnp.samplers.numpyro_model.components import Components
from numpyro_bnp.samplers.numpyro_model.metropolis import Point, sample_acceptance
from numpyro_bnp.samplers.numpyro_model.program import Program, subtract_terms, sum_terms
from numpyro_bnp.utils.pytrees import tree_where

_SWAP_PROBABILITY = 0.25


def sample_size_biased_order(
    key: PRNGKeyArray, log_weights: Float[Array, "sets size"], before: Float[Array, "sets size"]
) -> tuple[Int[Array, "sets size"], Float[Array, " sets"]]:
    """Draw an order by size-biased sampling; give the log Hastings factor from `before`.

    This is the order's own distribution under a DP or Pitman-Yor prior, but for the truncation.
    """
    order = jnp.argsort(-log_weights - jax.random.gumbel(key, log_weights.shape), axis=-1)
    both = jnp.stack([before, jnp.take_along_axis(log_weights, order, -1)])
    old, new = jax.nn.log_sigmoid(to_logits(both))
    return order, (old - new).sum(-1)


def _swap_neighbours(key: PRNGKeyArray, grid: tuple[int, int], num_movable: int) -> Array:
    """Swap one pair of neighbours, favouring low indices, which hold most of the rows."""
    first = (num_movable ** jax.random.uniform(key, (grid[0], 1))).astype(int) - 1
    indices = jnp.arange(grid[1])
    return indices + (indices == first) - (indices == first + 1)


def can_reorder(components: Components) -> bool:
    short = any(component_site.short for component_site in components.sites)
    min_size = 2 if components.sticks and not short else 3
    ordered = components.truncates or short
    return ordered and bool(components.sites) and components.grid[1] >= min_size


def reorder(
    key: PRNGKeyArray,
    program: Program,
    components: Components,
    point: Point,
    early: Array | bool = False,
) -> tuple[Point, MoveInfo]:
    """Test each set's new order against its sticks' prior, and then all against the other terms.

    `early` in the warm-up, size-biased orders skip the first test. A cluster that grew at the last
    index would otherwise shape the other weights so that it can hardly leave.
    """
    swap_key, order_key, kind_key, sticks_key, test_key = jax.random.split(key, 5)
    position, sticks, (num_sets, size) = point.position, components.sticks, components.grid
    short = any(component_site.short for component_site in components.sites)
    order = _swap_neighbours(swap_key, components.grid, size - short)
    tested = jnp.zeros(num_sets)
    if sticks is not None and not short:
        log_weights = components.log_weights(position)
        sized, log_factor = sample_size_biased_order(order_key, log_weights, log_weights)
        swap = jax.random.uniform(kind_key, (num_sets,)) < _SWAP_PROBABILITY
        order = jnp.where(swap[:, None], order, sized)
        logits = sticks.unview(jnp.take_along_axis(log_weights, order, -1)[..., None])
        distribution = program.at(position).priors[sticks.name]
        tested = (distribution.log_prob(logits) - point.terms[sticks.name]).sum(-1).ravel()
        is_accepted = sample_acceptance(sticks_key, tested + jnp.where(swap, 0.0, log_factor))
        is_accepted |= early & ~swap & jnp.isfinite(tested)
        order = jnp.where(is_accepted[:, None], order, jnp.arange(size))
        tested = jnp.where(is_accepted, tested, 0.0)
    position = components.permute(position, order)
    proposed = Point(position, program.terms(position))
    log_ratio = sum_terms(subtract_terms(proposed.terms, point.terms)) - tested.sum()
    accept = sample_acceptance(test_key, log_ratio)
    info = count_move(num_sets, accept * jnp.any(order != jnp.arange(size), axis=-1).sum())
    return tree_where(accept, proposed, point), info
