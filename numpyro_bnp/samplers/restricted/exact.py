"""Independent draws of the restricted model, in the form that the chains would leave."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from numpyro_bnp.data.memory import check_memory
from numpyro_bnp.posterior.partitions.labels import Partitions
from numpyro_bnp.posterior.samples import Exact
from numpyro_bnp.samplers.restricted import recursion
from numpyro_bnp.samplers.restricted.draws import RestrictedDraw
from numpyro_bnp.samplers.restricted.runs import build_scorer, double_capacity
from numpyro_bnp.samplers.restricted.sweep import RestrictedTarget, sample_collapsed_parameters
from numpyro_bnp.samplers.sampler import MAX_STORED_LABELS, Record
from numpyro_bnp.utils.pytrees import count_bytes
from numpyro_bnp.utils.variates import Key, Keys, fold_in

DEFAULT_DRAWS = 1000  # for each chain
MAX_UNITS = 6000
_MAX_WORK = 20_000  # units x width
_NEGLIGIBLE = 1e-14
_FIRST_SLOTS = 32
_BATCH = 250  # draws in one compiled call
_NUM_COPIES = 2  # of the draws, while their batches are joined


class ExactDraws(NamedTuple):
    records: Record
    partitions: Partitions
    exact: Exact


def is_solvable(target: RestrictedTarget) -> bool:
    size = int(target.num_units)
    affordable = size <= MAX_UNITS and size * target.base.width <= _MAX_WORK
    return affordable and not (target.is_generic or target.divides_ties)


@partial(jax.jit, static_argnums=1)
def _run_forward(target: RestrictedTarget, num_slots: int) -> recursion.Forward:
    score, log_weights = build_scorer(target.base, target.totals), target.log_weights[:num_slots]
    return recursion.run_forward(score, log_weights, target.num_units, len(target.bounds))


@jax.jit
def _draw(keys: Keys, sampler: Any, sums: recursion.Forward) -> tuple:
    def one(key: Key) -> tuple:
        target = sampler.target
        cuts = recursion.draw_cuts(fold_in(key, 0), sums, target.num_units)
        draw = RestrictedDraw.from_state(
            sample_collapsed_parameters(fold_in(key, 1), target, target.totals, cuts)
        )
        return draw, sampler.summarize(draw)

    return lax.map(one, keys)


@jax.jit
def _compute_labels(sampler: Any, cuts: Array) -> Array:
    return lax.map(lambda cuts: sampler.labels(cuts).astype(jnp.int16), cuts)


def draw_exactly(sampler: Any, seed: int, num_chains: int, num_samples: int | None) -> ExactDraws:
    """Draw from the posterior of a `RestrictedSampler` whose target `is_solvable`."""
    num_samples = num_samples or DEFAULT_DRAWS
    num_units, num_rows = int(sampler.target.num_units), int(sampler.data.num_rows)
    total, num_slots = num_chains * num_samples, _FIRST_SLOTS
    with jax.enable_x64(True):
        sampler = jax.device_put(sampler)
        while (
            np.asarray((sums := _run_forward(sampler.target, num_slots)).fractions)[-1, num_units]
            > _NEGLIGIBLE
        ):
            num_slots = double_capacity(num_slots)
        shapes = _draw.eval_shape(np.zeros(_BATCH, np.uint64), sampler, sums)
        num_values = _NUM_COPIES * total * count_bytes(shapes) / _BATCH / 8
        check_memory(f"{num_samples:,} draws a chain", num_values, "lower num_samples")
        keys = np.random.SeedSequence(seed).generate_state(total + -total % _BATCH, np.uint64)
        batches = jax.device_get(
            [_draw(batch, sampler, sums) for batch in keys.reshape(-1, _BATCH)]
        )
        # Dealt to the chains in turn, so that a longer run starts with a shorter one's draws.
        dealt = np.arange(total).reshape(num_samples, num_chains).T.ravel()
        draws, summaries = jax.tree.map(lambda *parts: np.concatenate(parts)[dealt], *batches)
        retained = np.arange(total)[:: -(-total // max(32, MAX_STORED_LABELS // num_rows))]
        labels = np.asarray(_compute_labels(sampler, draws.cuts[retained]))[:, :num_rows]
    counts = np.array(np.asarray(sums.fractions)[:, num_units])
    exact = Exact(
        float(np.asarray(sums.log_evidence)),
        counts,
        recursion.compute_cut_probabilities(sums, num_units),
    )
    records = jax.tree.map(
        lambda array: array.reshape(num_chains, num_samples, *array.shape[1:]),
        Record(draws.trim_padding(), summaries, np.zeros(total, bool), {}),  # type: ignore[arg-type]
    )
    return ExactDraws(records, Partitions(labels, None, np.divmod(retained, num_samples)), exact)
