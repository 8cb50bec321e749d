"""The restricted model's exact posterior, by a forward recursion over (units, number of runs)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from numpyro_bnp.mcmc.categorical import invert_cumulative_weights
from numpyro_bnp.samplers.restricted.runs import Score
from numpyro_bnp.utils.variates import Key, fold_in, uniform


class Forward(NamedTuple):
    """Sums over the partitions of the first j units, each scaled to stay within floating point."""

    fractions: Float[
        Array, "counts units"
    ]  # by number of runs; the last entry pools all larger ones
    steps: Float[Array, "units units"]  # [j, i]: the weight of a last run from i to j
    log_evidence: Float[Array, ""]


def run_forward(
    score: Score, log_weights: Float[Array, " counts"], num_units: Array, size: int
) -> Forward:
    """`log_weights` is the prior of the number of runs, and `size` exceeds `num_units`."""
    gains, units = jnp.exp(jnp.diff(log_weights[1:], prepend=log_weights[1])), jnp.arange(size)

    def extend(stop: Array, carry: tuple) -> tuple:
        fractions, steps, log_scales = carry
        terms = jnp.where(units < stop, log_scales + score(units, stop[None]), -jnp.inf)
        step = jnp.exp(terms - terms.max())
        before = fractions @ step
        after = jnp.append(0, gains * before[:-1].at[-1].add(before[-1]))
        return (
            fractions.at[:, stop].set(after / after.sum()),
            steps.at[stop].set(step),
            log_scales.at[stop].set(terms.max() + jnp.log(after.sum())),
        )

    empty = jnp.zeros((len(log_weights), size)).at[0, 0].set(1)
    start = empty, jnp.zeros((size, size)), jnp.zeros(size)
    fractions, steps, log_scales = lax.fori_loop(jnp.int32(1), num_units + 1, extend, start)
    return Forward(fractions, steps, log_scales[num_units] + log_weights[1])


def draw_cuts(key: Key, sums: Forward, num_units: Array) -> Int[Array, " counts"]:
    """Draw the number of runs, and then their starts from the last one back."""
    count = invert_cumulative_weights(sums.fractions[:, num_units], uniform(key))

    def step_back(done: Array, cuts: Array) -> Array:
        index = count - 1 - done
        weights = sums.steps[cuts[index + 1]] * sums.fractions[index]
        return cuts.at[index].set(invert_cumulative_weights(weights, uniform(fold_in(key, done))))

    return lax.fori_loop(jnp.int32(0), count, step_back, jnp.full(len(sums.fractions), num_units))


def compute_cut_probabilities(sums: Forward, num_units: int) -> Float[np.ndarray, " gaps"]:
    """Return the probability of a cut between each unit and the next."""
    fractions, steps = np.asarray(sums.fractions), np.asarray(sums.steps)
    reached, total = np.zeros(len(steps)), np.zeros(len(steps))
    normalizers = np.maximum(fractions @ steps.T, np.finfo(float).tiny)
    for count in range(len(fractions) - 1, 1, -1):
        reached[num_units] = fractions[count, num_units]
        reached = fractions[count - 1] * ((reached / normalizers[count - 1]) @ steps)
        total += reached
    return total[1:num_units].clip(0, 1)
