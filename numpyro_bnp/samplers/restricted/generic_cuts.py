"""Moves on runs for a generic family, whose regressions cannot be integrated out."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.moves import MoveInfo, repeat_proposal
from numpyro_bnp.mcmc.reclustering import run_delayed_acceptance
from numpyro_bnp.samplers.restricted.cuts import Span
from numpyro_bnp.samplers.restricted.runs import Score
from numpyro_bnp.utils.pytrees import tree_where
from numpyro_bnp.utils.variates import Key, fold_in, uniform
from numpyro_bnp.weights.process import tree_insert, tree_remove

_NUM_TRIES = 4


def shift_cuts(
    key: Key, base: GenericBase, rows: Array, bounds: Array, cuts: Array, atoms: Array
) -> Int[Array, " slots"]:
    """Draw each cut between its neighbours, given the regressions on its two sides."""
    units, positions = jnp.arange(len(bounds)), jnp.arange(len(rows))

    def shift(index: Array, cuts: Array) -> Array:
        start, stop = cuts[index - 1], cuts[index + 1]
        log_likelihoods = base.log_likelihood(atoms[index + jnp.array([-1, 0])], rows.T)
        log_likelihoods = jnp.where(
            (positions >= bounds[start]) & (positions < bounds[stop]), log_likelihoods, 0
        )
        # Summed from both ends, so that a huge term on one side cannot cancel the other's digits.
        before = jnp.pad(jnp.cumsum(log_likelihoods[0]), (1, 0))
        after = jnp.pad(lax.cumsum(log_likelihoods[1], reverse=True), (0, 1))
        scores = (before + after)[bounds] - jnp.log(1.0 * (units - start) * (stop - units))
        scores = jnp.where((start < units) & (units < stop), scores, -jnp.inf)
        return cuts.at[index].set(sample_categorical(fold_in(key, index), scores))

    return lax.fori_loop(1, jnp.sum(cuts < cuts[-1]), shift, cuts)


def add_or_remove_cuts(
    key: Key,
    base: GenericBase,
    rows: Float[Array, "padded width"],
    bounds: Array,
    score: Score,
    log_weights: Array,
    cuts: Array,
    atoms: Array,
) -> tuple[tuple[Array, Array, Array], MoveInfo]:
    """Return the cuts, the atoms, and whether a split lacked a slot. `score` is the surrogate's."""
    positions = jnp.arange(len(rows))

    def attempt(key: Key, carry: tuple) -> tuple[tuple, Array]:
        cuts, atoms, capacity_exceeded = carry
        kind, which, where = uniform(key, (3,))
        count, splits = jnp.sum(cuts < cuts[-1], dtype=jnp.int32), kind < 0.5
        first, start, stop, _ = span = Span.select(cuts, count, splits, which)
        middle = jnp.where(splits, span.locate_cut(where), cuts[first + 1])
        (log_ratio,) = span.compute_log_split_ratios(score, log_weights, middle)
        possible = jnp.where(splits, span.num_cut_positions > 0, count > 1)
        log_ratio = jnp.where(possible, jnp.where(splits, log_ratio, -log_ratio), -jnp.inf)

        def membership_mask() -> Array:
            whole = jnp.array([[start, stop], [stop, stop]])
            halves = jnp.array([[start, middle], [middle, stop]])
            ends = bounds[
                jnp.where(splits, jnp.vstack([whole, halves]), jnp.vstack([halves, whole]))
            ]
            return (positions >= ends[:, :1]) & (positions < ends[:, 1:])

        pair = atoms[first + jnp.arange(2)]
        accept, (left, right) = run_delayed_acceptance(
            key, base, rows, pair, membership_mask, log_ratio
        )
        capacity_exceeded |= accept & splits & (count + 1 == len(cuts))
        both = cuts, atoms.at[first].set(left)
        moved = tree_where(
            splits,
            tree_insert(both, first + 1, (middle, right)),
            tree_remove(both, first + 1, (cuts[-1], right)),
        )
        accept &= ~capacity_exceeded
        return (*tree_where(accept, moved, (cuts, atoms)), capacity_exceeded), accept

    return repeat_proposal(key, attempt, (cuts, atoms, jnp.array(False)), _NUM_TRIES)
