"""The full conditional of a block of labels, from one evaluation of the model per component."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.mcmc.categorical import invert_cumulative_weights
from numpyro_bnp.samplers.numpyro_model.blocks import Block, Level
from numpyro_bnp.samplers.numpyro_model.program import Position, Terms
from numpyro_bnp.utils.log_space import LOG_ZERO


def clip_log_density(logs: Array) -> Array:
    """Count NaN as impossible too: a vague prior's draws may overflow."""
    return jnp.where(logs > LOG_ZERO, logs, LOG_ZERO)


def sum_assigned_terms(level: Level, terms: Terms) -> Float[Array, " elements"]:
    """Sum the terms that are assigned to each element."""
    total = jnp.zeros(level.num_elements)
    for name, assignment in level.assignments.items():
        if name not in terms:
            continue
        if assignment is None:
            total += terms[name].reshape(level.num_elements, -1).sum(-1)
        else:
            total += jax.ops.segment_sum(
                terms[name].ravel(), assignment.ravel(), level.num_elements
            )
    return total


def _to_parent(level: Level, values: Array, above: Level) -> Array:
    if level.parent is None:
        return values
    return jax.ops.segment_sum(values, level.parent, above.num_elements)


def _fold(
    terms_at: Callable[[Position], Terms],
    block: Block,
    position: Position,
    reduce: Callable[[int, Array, Any], tuple[Array, Any]],
) -> tuple[Array, Any]:
    """Sum out the levels from the innermost.

    `reduce` gets a level's depth, its scores with shape (size, elements), and what it returned for
    the level below at each of those values. It returns the log-sum of the scores, and anything.
    """

    def visit(depth: int, position: Position) -> tuple[list[Array], Array, Any]:
        level, innermost = block[depth], depth == len(block) - 1

        def at(value: Array) -> tuple[list[Array], Any]:
            here = position | {level.name: level.constant(value)}
            if innermost:
                terms = terms_at(here)
                return [sum_assigned_terms(each, terms) for each in block], None
            scores, below, result = visit(depth + 1, here)
            return [*scores[:-1], scores[-1] + _to_parent(block[depth + 1], below, level)], result

        values = jnp.arange(level.size)
        scores, results = jax.vmap(at)(values) if innermost else lax.map(at, values)
        return [score[0] for score in scores[:-1]], *reduce(
            depth, clip_log_density(scores[-1]), results
        )

    return visit(0, position)[1:]


def log_marginal(
    terms_at: Callable[[Position], Terms], block: Block, position: Position
) -> Float[Array, " elements"]:
    """Return the terms of each outermost element, with the block's labels summed out."""
    return _fold(terms_at, block, position, lambda _, s, __: (jax.nn.logsumexp(s, 0), None))[0]


class Choice(NamedTuple):
    """A level's drawn labels, and the log-probabilities of those and of the current ones."""

    drawn: Int[Array, " elements"]
    log_drawn: Float[Array, " elements"]
    log_current: Float[Array, " elements"]


def _gather(table: Array, index: Array) -> Array:
    return jnp.take_along_axis(table, index[None], 0, mode="promise_in_bounds")[0]


def draw_labels(
    key: Array, terms_at: Callable[[Position], Terms], block: Block, position: Position
) -> list[Choice]:
    """Draw the block's labels in a way that does not depend on their current values."""
    sizes = [level.num_elements for level in block]
    # Only one value of an outer label is kept, so its values can share the inner uniforms.
    uniforms = jnp.split(jax.random.uniform(key, (sum(sizes),)), np.cumsum(sizes)[:-1])

    def reduce(depth: int, scores: Array, below: list[Choice] | None) -> tuple[Array, Any]:
        max_log_weight = scores.max(0)
        weights = jnp.exp(scores - max_log_weight)
        drawn = invert_cumulative_weights(weights, uniforms[depth]).astype(int)
        current, log_total = position[block[depth].name].ravel(), jnp.log(weights.sum(0))
        choices = [
            Choice(
                drawn, *(_gather(scores, i) - max_log_weight - log_total for i in (drawn, current))
            )
        ]
        for level, choice in zip(block[depth + 1 :], below or [], strict=True):
            drawn, current = level.from_parent(drawn), level.from_parent(current)
            choices.append(Choice(*map(_gather, choice, (drawn, drawn, current))))
        return max_log_weight + log_total, choices

    return _fold(terms_at, block, position, reduce)[1]
