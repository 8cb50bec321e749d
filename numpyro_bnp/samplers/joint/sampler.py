"""The joint models' `SiteSampler`."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from numpyro_bnp.conjugate.on_columns import unwrap_base
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.models.nested_prior import Prior
from numpyro_bnp.models.schedules import JointSchedule
from numpyro_bnp.posterior.diagnostics import MonitoredRows, Summaries
from numpyro_bnp.samplers.joint.draws import JointDraw, JointPredictor
from numpyro_bnp.samplers.joint.impute import MissingData
from numpyro_bnp.samplers.joint.start import (
    clamp_warmup_hyperparameters,
    grow_state,
    initialize_state,
)
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.sweep import Snapshot, run_sweep
from numpyro_bnp.samplers.joint.truncated import GridDraw, is_full, run_truncated_sweep
from numpyro_bnp.samplers.sampler import ByRow, Setup
from numpyro_bnp.utils.variates import Key

_FEW_COMPONENTS = 8, 16


class JointSampler(NamedTuple):
    data: Data
    schedule: JointSchedule
    predictor: Any = None  # this and `monitored` are absent under `MCMC`
    monitored: Any = None
    missing_data: MissingData | None = None

    @classmethod
    def set_up(cls, model: JointModel, training: TrainingSet) -> Setup:
        model = model.resolve_priors(training).simplify()
        scaling, incomplete = model.scaling, model.rows(training)
        rows = _fill_initial_values(model, incomplete)
        data = Data.from_rows(rows, False, model.family.is_generic)
        slots = model.grid() if model.is_truncated else model.choose_initial_slots(scaling)
        sampler = cls(
            data,
            model.build_schedule(len(rows)),
            cls.build_predictor(model, training),
            MonitoredRows.from_rows(rows, len(data.order)),
            MissingData.from_rows(incomplete, len(data.order)),
        )
        prior = model.prior(scaling, len(data.order), slots.parents)
        return Setup(model, sampler, prior, slots.components)

    @classmethod
    def set_up_traced(cls, model: JointModel, rows: Array) -> Setup:
        model = model.simplify()
        data, slots = Data.from_rows(rows, False, model.family.is_generic), model.grid()
        sampler = cls(data, model.build_schedule(len(rows)))
        prior = model.prior(model.scaling, len(rows), slots.parents)
        return Setup(model, sampler, prior, slots.components)

    @staticmethod
    def build_predictor(model: JointModel, training: TrainingSet) -> JointPredictor:
        *covariates, response = model.bases(scaling := model.scaling, 1)
        kernel = covariates[0] if covariates else None
        return JointPredictor(kernel, model.family.response(unwrap_base(response)), scaling.layout)

    def name_summaries(self, rows: np.ndarray) -> list[str]:
        return self.monitored.names(rows)

    def initialize_state(
        self, key: Key, prior: Prior, init_dispersion: Array, capacity: int, truncated: bool
    ) -> State:
        state = initialize_state(key, self.data, prior, init_dispersion, capacity, truncated)
        return state._replace(
            imputed_values=None if self.missing_data is None else self.missing_data.read(self.data)
        )

    def run_sweep(
        self, key: Key, state: State, iteration: Array, num_warmup: int, truncated: bool
    ) -> tuple[State, Snapshot | GridDraw, MoveInfos]:
        state = clamp_warmup_hyperparameters(state, iteration, num_warmup)
        sweep = run_truncated_sweep if truncated else run_sweep
        return sweep(key, self.data, state, self.schedule, self.missing_data)

    def refresh_state(self, state: State) -> State:
        return state.with_labels(self.data, state.labels)

    def get_sites(
        self, model: JointModel, snapshot: GridDraw, row_count: int
    ) -> tuple[Sites, Array, Array]:
        state = snapshot.state._replace(labels=snapshot.state.labels[:row_count])
        sites = model.get_site_values(model.scaling, snapshot._replace(state=state))
        components = jnp.sum(state.component_counts > 0, dtype=jnp.int32)
        parents = jnp.sum(state.parent_counts > 0, dtype=jnp.int32)
        if state.prior.response_on_parents:
            return sites, parents, components
        return sites, components, parents if state.prior.nested else components

    def is_full(self, snapshot: Snapshot, truncated: bool) -> Array:
        return is_full(snapshot.state) if truncated else jnp.array(False)

    def grow_capacity(
        self, keys: np.ndarray, states: State, capacity_exceeded: np.ndarray
    ) -> State:
        return grow_state(states, *capacity_exceeded)

    def record(self, snapshot: Snapshot) -> tuple[JointDraw, Summaries, ByRow]:
        draw, labels = JointDraw.from_snapshot(snapshot)

        def summarize(size: int) -> Summaries:
            mixture = self.predictor.compute_mixture(
                draw.within(size), jnp.asarray(self.monitored.rows)
            )
            return self.monitored.summarize(mixture)

        # Most slots are empty, and summing them all can cost as much as the sweep.
        sizes = [*_FEW_COMPONENTS[snapshot.state.prior.nested :], len(draw.components.log_weight)]
        branches = [partial(summarize, size) for size in sizes]
        summaries = lax.switch(jnp.sum(draw.num_inner > np.array(sizes)), branches)
        return draw, summaries, ByRow(labels, snapshot.state.imputed_values)


def _fill_initial_values(model: JointModel, rows: np.ndarray) -> np.ndarray:
    """Start a missing value at its column's median, and a missing category at its baseline."""
    if not np.isnan(rows).any():
        return rows
    default = np.nanquantile(rows, 0.5, axis=0, method="lower")
    indicators = [1 + column for category in model.scaling.layout.categories for column in category]
    default[indicators] = np.nanmin(rows[:, indicators], axis=0)
    return np.where(np.isnan(rows), default, rows)
