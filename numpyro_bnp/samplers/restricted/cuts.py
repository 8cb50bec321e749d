"""The split, merge and shuffle moves on runs (thesis 5.4), with the regressions integrated out."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.mcmc.moves import MoveInfos, count_move
from numpyro_bnp.samplers.restricted.runs import Score
from numpyro_bnp.utils.variates import Key, uniform

_SPLIT_PROBABILITY = 0.2  # and as many merges; the other moves are shuffles


class Span(NamedTuple):
    """The units that a move changes: one run for a split, and otherwise two adjacent runs."""

    first: Int[Array, ""]  # the index of the cut at `start`
    start: Int[Array, ""]
    stop: Int[Array, ""]
    merged_count: Int[Array, ""]  # the number of runs if the span is one run

    @classmethod
    def select(cls, cuts: Array, count: Array, splits: Array, fraction: Array) -> Self:
        merged_count = count - 1 + splits
        first = (fraction * merged_count).astype(jnp.int32)
        return cls(first, cuts[first], cuts[first + 2 - splits], merged_count)

    @property
    def num_cut_positions(self) -> Float[Array, ""]:
        return (self.stop - self.start - 1).astype(float)

    def locate_cut(self, fraction: Array) -> Int[Array, ""]:
        return self.start + 1 + (fraction * self.num_cut_positions).astype(jnp.int32)

    def compute_log_split_ratios(self, score: Score, log_weights: Array, *cuts: Array) -> Array:
        """Return the log acceptance ratio of a split at each cut; a merge has its negative."""
        starts = jnp.array([self.start] * (1 + len(cuts)) + [*cuts])
        scores = score(starts, jnp.array([self.stop, *cuts] + [self.stop] * len(cuts)))
        log_prior_ratio = log_weights[self.merged_count + 1] - log_weights[self.merged_count]
        log_gains = scores[1 : 1 + len(cuts)] + scores[1 + len(cuts) :] - scores[0]
        return log_gains + log_prior_ratio + jnp.log(self.num_cut_positions)


def move_cuts(
    key: Key, score: Score, log_weights: Array, cuts: Int[Array, " slots"], num_moves: int
) -> tuple[Int[Array, " slots"], Bool[Array, ""], MoveInfos]:
    """Return the cuts, whether a split lacked a slot, and the counts of both kinds of move."""
    indices = jnp.arange(len(cuts), dtype=jnp.int32)

    def move(carry: tuple, draws: Float[Array, "4"]) -> tuple[tuple, Array]:
        (cuts, count, capacity_exceeded), (kind, which, where, test) = carry, draws
        splits, merges = kind < _SPLIT_PROBABILITY, kind > 1 - _SPLIT_PROBABILITY
        span = Span.select(cuts, count, splits, which)
        first, old = span.first, cuts[span.first + 1]
        # A shuffle steps at every scale, since a cut may be sharp or vague.
        step = jnp.where(kind < 0.5, 1, -1) * jnp.floor((span.num_cut_positions + 1) ** where)
        new = jnp.where(splits, span.locate_cut(where), old + step.astype(jnp.int32))
        possible = (splits | (count > 1)) & (merges | ((span.start < new) & (new < span.stop)))
        new = jnp.clip(new, span.start, span.stop)

        # A shuffle is a merge followed by a split.
        before, after = span.compute_log_split_ratios(score, log_weights, old, new)
        log_ratio = jnp.where(merges, 0, after) - jnp.where(splits, 0, before)
        accept, change = possible & (jnp.log(test) < log_ratio), splits.astype(jnp.int32) - merges
        capacity_exceeded |= accept & (count + change == len(cuts))
        accept &= ~capacity_exceeded

        moved = cuts[jnp.where(indices > first, indices - change, indices)]
        moved = jnp.where((indices == first + 1) & ~merges, new, moved)
        return (jnp.where(accept, moved, cuts), count + accept * change, capacity_exceeded), accept

    start = cuts, jnp.sum(cuts < cuts[-1], dtype=jnp.int32), jnp.array(False)
    draws = uniform(key, (num_moves, 4))
    (cuts, _, capacity_exceeded), accepted = lax.scan(move, start, draws)
    is_shuffle = (draws[:, 0] >= _SPLIT_PROBABILITY) & (draws[:, 0] <= 1 - _SPLIT_PROBABILITY)
    masks = {"split_merge": ~is_shuffle, "shuffle": is_shuffle}
    infos = {name: count_move(mask.sum(), jnp.sum(mask & accepted)) for name, mask in masks.items()}
    return cuts, capacity_exceeded, infos
