"""The updates of the labels given everything else."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from numpyro_bnp.mcmc.moves import MoveInfo, MoveInfos, count_move
from numpyro_bnp.samplers.numpyro_model.blocks import Block
from numpyro_bnp.samplers.numpyro_model.metropolis import (
    Point,
    passes_check,
    sample_acceptance,
)
from numpyro_bnp.samplers.numpyro_model.program import Position, Program, subtract_terms, sum_terms
from numpyro_bnp.samplers.numpyro_model.table import clip_log_density, draw_labels
from numpyro_bnp.utils.pytrees import tree_where

# Proposes continuous coordinates without looking at the labels; gives the log Hastings factor too.
MarginalProposal = Callable[[PRNGKeyArray, Point], tuple[Position, Array]]

_NUM_TRIES = 5
# Of the names of moves, before the name of a label site.
LABELS_PREFIX, JUMP_PREFIX = "labels_", "jump_"


def relabel_block(
    key: PRNGKeyArray,
    program: Program,
    block: Block,
    point: Point,
    proposals: list[MarginalProposal],
) -> tuple[Point, MoveInfos]:
    """Draw all the block's labels, and then try each proposal with the labels summed out.

    A proposal redraws the labels, so one loop does both. The plain draw counts as accepted if it
    passes its check.
    """

    def stay(key: PRNGKeyArray, point: Point) -> tuple[Position, Array]:
        return point.position, jnp.zeros(())

    def attempt(carry: tuple[Point, Array], index: Array) -> tuple[tuple[Point, Array], Array]:
        point, log_probabilities = carry
        proposal_key, label_key, test_key = jax.random.split(jax.random.fold_in(key, index), 3)
        position, log_ratio = lax.switch(kinds[index], [stay, *proposals], proposal_key, point)
        choices = draw_labels(label_key, program.terms, block, position)
        drawn, log_drawn, log_current = zip(*choices, strict=True)
        position = position | {
            level.name: labels.reshape(level.shape)
            for level, labels in zip(block, drawn, strict=True)
        }
        proposed = Point(position, program.terms(position)), jnp.concatenate(log_drawn)
        log_probabilities = jnp.where(index == 0, jnp.concatenate(log_current), log_probabilities)
        changes, probability_changes = (
            subtract_terms(proposed[0].terms, point.terms),
            proposed[1] - log_probabilities,
        )
        log_ratio += sum_terms(changes) - probability_changes.sum()
        moved = {name: jnp.where(changes[name] == 0, 0, point.terms[name]) for name in changes}
        passed = passes_check(test_key, log_ratio, moved, probability_changes)
        passed |= ~point.is_possible
        accepted = jnp.where(index == 0, passed, sample_acceptance(test_key, log_ratio))
        return tree_where(accepted, proposed, (point, log_probabilities)), accepted

    kinds = jnp.array([0, *_NUM_TRIES * list(range(1, 1 + len(proposals)))])
    start = point, jnp.zeros(sum(level.num_elements for level in block))
    (point, _), accepted = lax.scan(attempt, start, jnp.arange(len(kinds)))
    infos = {f"{LABELS_PREFIX}{block[0].name}": count_move(1, accepted[0])}
    if proposals:
        infos[f"{JUMP_PREFIX}{block[0].name}"] = count_move(len(kinds) - 1, accepted[1:].sum())
    return point, infos


def relabel_one_by_one(
    key: PRNGKeyArray, program: Program, name: str, size: int, point: Point
) -> tuple[Point, MoveInfo]:
    """Gibbs for labels that depend on each other, at one evaluation for each element and value."""
    position, shape = point.position, point.position[name].shape

    def redraw(element: Array, labels: Array) -> Array:
        def terms_with(value: Array) -> dict[str, Array]:
            terms = program.terms(position | {name: labels.at[element].set(value).reshape(shape)})
            return jax.tree.map(clip_log_density, terms)

        table = jax.vmap(terms_with)(jnp.arange(size))
        scores = jax.vmap(sum_terms)({k: terms - terms.max(0) for k, terms in table.items()})
        return labels.at[element].set(jax.random.categorical(keys[element], scores))

    keys = jax.random.split(key, position[name].size)
    labels = lax.fori_loop(0, len(keys), redraw, position[name].ravel())
    position = position | {name: labels.reshape(shape)}
    return Point(position, program.terms(position)), count_move(1, 1)
