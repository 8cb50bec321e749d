"""The restricted model's `Sampler`."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.mcmc.rows import Data, compute_padded_size
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.posterior.diagnostics import MonitoredRows, Summaries
from numpyro_bnp.samplers.restricted import exact, sweep
from numpyro_bnp.samplers.restricted.draws import RestrictedDraw, RestrictedPredictor
from numpyro_bnp.samplers.restricted.runs import MAX_SLOTS, CountPrior, Totals, double_capacity
from numpyro_bnp.samplers.restricted.sweep import RestrictedState, RestrictedTarget
from numpyro_bnp.samplers.sampler import ByRow, Setup
from numpyro_bnp.utils.pytrees import Static, build_on_host
from numpyro_bnp.utils.variates import Key

MAX_ROWS = 2**24 - 1
_totals = jax.jit(Totals.from_rows)


class RestrictedSampler(NamedTuple):
    data: Data  # sorted
    indices: Int[Array, " padded"]  # of the user's rows among the sorted ones
    target: RestrictedTarget
    predictor: RestrictedPredictor
    monitored: MonitoredRows

    @classmethod
    def set_up(cls, model: RestrictedDPMixture, training: TrainingSet) -> Setup:
        model = model.resolve_priors(training)
        rows, order = model.sort_rows(training)
        data, column = Data.from_rows(rows[order], False, model.family.is_generic), 1 + model.column
        if len(data.rows) > MAX_ROWS:
            raise ValueError(
                f"{len(rows):,} rows exceed the restricted model's limit of 12 million"
            )
        ordered, divisible = rows[order, column], model.ties == "divisible"
        _, firsts, ranks = np.unique(ordered, return_index=True, return_inverse=True)
        starts = np.arange(len(rows)) if divisible else firsts
        padding = np.arange(len(rows), len(data.rows))
        bounds = _pad_units(starts, len(rows)).astype(np.int32)
        counts, base = (
            CountPrior.from_concentration(model.concentration, len(starts)),
            model.base(len(data.rows)),
        )
        with jax.enable_x64(True):
            totals = jax.device_get(_totals(data.rows[:, : base.width], bounds))
        target = build_on_host(
            partial(RestrictedTarget, divides_ties=divisible and len(firsts) < len(rows)),
            data.rows,
            np.append(ranks, padding).astype(np.int32),
            bounds,
            np.int32(len(starts)),
            totals,
            base,
            counts,
            counts.log_weights(MAX_SLOTS + 1),
        )
        predictor = cls.build_predictor(model, training)
        indices: Any = np.append(np.argsort(order), padding).astype(np.int32)
        sampler = cls(
            data, indices, target, predictor, MonitoredRows.from_rows(rows, len(data.rows))
        )
        draw_exactly = partial(exact.draw_exactly, sampler) if exact.is_solvable(target) else None
        capacity = 32 if len(starts) < 10_000 else 128
        return Setup(model, sampler, None, capacity, draw_exactly=draw_exactly)

    @staticmethod
    def build_predictor(model: RestrictedDPMixture, training: TrainingSet) -> RestrictedPredictor:
        column, is_divisible, base = 1 + model.column, model.ties == "divisible", model.base(0)
        values = (np.sort if is_divisible else np.unique)(model.rows(training)[:, column])
        return RestrictedPredictor(
            _pad_units(values, np.inf),
            np.array(column, np.int32),
            base.hyper.value,
            model.family.response(base),
            Static(is_divisible),
        )

    def name_summaries(self, rows: np.ndarray) -> list[str]:
        return self.monitored.names(rows)

    def initialize_state(
        self, key: Key, prior: None, init_dispersion: Array, capacity: int, truncated: bool
    ) -> RestrictedState:
        return sweep.initialize_state(key, self.target, init_dispersion, capacity)

    def run_sweep(
        self, key: Key, state: RestrictedState, iteration: Array, num_warmup: int, truncated: bool
    ) -> tuple[RestrictedState, RestrictedState, MoveInfos]:
        state, infos = sweep.run_sweep(key, self.target, state)
        return state, state, infos

    def is_full(self, snapshot: RestrictedState, truncated: bool) -> Array:
        return jnp.array(False)

    def summarize(self, draw: RestrictedDraw) -> Summaries:
        return self.monitored.summarize(
            self.predictor.compute_mixture(draw, jnp.asarray(self.monitored.rows))
        )

    def labels(self, cuts: Array, order: Array | None = None) -> Int[Array, " padded"]:
        labels = self.target.labels(cuts)
        return (labels if order is None else labels.at[order].set(labels))[self.indices]

    def record(self, snapshot: RestrictedState) -> tuple[RestrictedDraw, Summaries, ByRow]:
        draw = RestrictedDraw.from_state(snapshot)
        return draw, self.summarize(draw), ByRow(self.labels(snapshot.cuts, snapshot.order))

    def grow_capacity(self, keys: np.ndarray, states: Any, capacity_exceeded: np.ndarray) -> Any:
        slots = np.arange(double_capacity(states.capacity))
        cuts, atoms = (array.take(slots, axis=1, mode="clip") for array in states[:2])
        return states._replace(cuts=cuts, atoms=atoms)


def _pad_units(values: np.ndarray, fill_value: float) -> np.ndarray:
    size = compute_padded_size(len(values) + 1, len(values) > 1000)
    return np.append(values, np.full(size - len(values), fill_value))
