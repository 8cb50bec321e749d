"""The conditional models' `SiteSampler`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.conditional import ConditionalModel
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.posterior.diagnostics import MonitoredRows, Summaries
from numpyro_bnp.samplers.conditional import sweep
from numpyro_bnp.samplers.conditional.draws import ConditionalDraw, ConditionalPredictor
from numpyro_bnp.samplers.conditional.state import ConditionalState, Observed
from numpyro_bnp.samplers.sampler import ByRow, Setup
from numpyro_bnp.utils.variates import Key

_MIN_WARMUP = 600  # the step size is fixed after it


class ConditionalSampler(NamedTuple):
    data: Data
    observed: Observed
    schedule: ConditionalSchedule
    predictor: ConditionalPredictor
    monitored: Any = None  # absent under `MCMC`

    @classmethod
    def set_up(cls, model: ConditionalModel, training: TrainingSet) -> Setup:
        model = model.resolve_priors(training)
        rows = model.rows(training)
        data = Data.from_rows(rows, True, model.family.is_generic)
        target = model.target(len(data.order))
        with jax.enable_x64(True):
            observed = jax.device_get(_build_observed(target, data))
        predictor = cls.build_predictor(model, training)._replace(target=target)
        monitored = MonitoredRows.from_rows(rows, len(data.order))
        sampler = cls(data, observed, model.build_schedule(len(rows)), predictor, monitored)
        return Setup(model, sampler, None, model.num_components, _MIN_WARMUP)

    @classmethod
    def set_up_traced(cls, model: ConditionalModel, rows: Array) -> Setup:
        data = Data.from_rows(rows, True, model.family.is_generic)
        host_target = model.target(len(rows))
        target = jax.tree.map(jnp.asarray, host_target)
        predictor = ConditionalPredictor(target, model.family.response(host_target.base))
        observed, schedule = Observed.from_data(target, data), model.build_schedule(len(rows))
        return Setup(model, cls(data, observed, schedule, predictor), None, model.num_components)

    @staticmethod
    def build_predictor(model: ConditionalModel, training: TrainingSet) -> ConditionalPredictor:
        return ConditionalPredictor(target := model.target(0), model.family.response(target.base))

    def name_summaries(self, rows: np.ndarray) -> list[str]:
        return self.monitored.names(rows)

    def initialize_state(
        self, key: Key, prior: None, init_dispersion: Array, capacity: int, truncated: bool
    ) -> ConditionalState:
        return sweep.initialize_state(
            key, self.predictor.target, self.data, init_dispersion, capacity
        )

    def run_sweep(
        self, key: Key, state: ConditionalState, iteration: Array, num_warmup: int, truncated: bool
    ) -> tuple[ConditionalState, ConditionalState, MoveInfos]:
        target, adapting = self.predictor.target, iteration < num_warmup
        state, infos = sweep.run_sweep(key, target, self.observed, state, self.schedule, adapting)
        if not truncated and state.capacity < sweep.MAX_COMPONENTS:
            state = state._replace(capacity_exceeded=jnp.array([False, self.is_full(state, False)]))
        return state, state, infos

    def refresh_state(self, state: ConditionalState) -> ConditionalState:
        return state

    def get_sites(
        self, model: ConditionalModel, snapshot: ConditionalState, row_count: int
    ) -> tuple[Sites, Array, Array]:
        counts = self.observed.rows.counts(snapshot.labels, snapshot.capacity)
        cluster_count = jnp.sum(counts > 0, dtype=jnp.int32)
        sites = model.get_site_values(snapshot._replace(labels=snapshot.labels[:row_count]))
        return sites, cluster_count, cluster_count

    def is_full(self, snapshot: ConditionalState, truncated: bool) -> Array:
        if truncated:
            return self.observed.rows.counts(snapshot.labels, snapshot.capacity)[-1] > 0
        return sweep.needs_more_components(snapshot)

    def record(self, snapshot: ConditionalState) -> tuple[ConditionalDraw, Summaries, ByRow]:
        draw, labels = ConditionalDraw.from_state(snapshot, self.observed.rows)
        mixture = self.predictor.compute_mixture(draw, jnp.asarray(self.monitored.rows))
        return draw, self.monitored.summarize(mixture), ByRow(labels)

    def grow_capacity(self, keys: np.ndarray, states: Any, capacity_exceeded: np.ndarray) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(
                _grow_states(keys + np.uint64(states.capacity), self.predictor.target, states)
            )


_build_observed = jax.jit(Observed.from_data)
_grow_states = jax.jit(jax.vmap(sweep.grow_state, (0, None, 0)))
