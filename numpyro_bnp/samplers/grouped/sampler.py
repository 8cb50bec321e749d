"""The grouped model's `Sampler`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.grouped import GroupedEDP
from numpyro_bnp.models.nested_prior import Prior
from numpyro_bnp.posterior.diagnostics import (
    MAX_LIKELIHOOD_ROWS,
    NUM_MONITORED_ROWS,
    MonitoredRows,
    Summaries,
)
from numpyro_bnp.samplers.grouped.draws import GroupedDraw, KnownGroups, NewGroup
from numpyro_bnp.samplers.grouped.state import (
    build_group_data,
    compute_group_moments,
    initialize_state,
)
from numpyro_bnp.samplers.grouped.sweep import run_sweep, run_truncated_sweep
from numpyro_bnp.samplers.joint.start import grow_state
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.sweep import Snapshot
from numpyro_bnp.samplers.joint.truncated import GridDraw, is_full
from numpyro_bnp.samplers.sampler import ByRow, Setup
from numpyro_bnp.utils.variates import Key


class GroupedSampler(NamedTuple):
    data: Data
    predictor: NewGroup
    monitored: MonitoredRows  # each row starts with its group's code

    @classmethod
    def set_up(cls, model: GroupedEDP, training: TrainingSet) -> Setup:
        assert training.groups is not None
        codes = training.groups.codes
        model = model.resolve_priors(training)
        scaling, rows = model.scaling, model.rows(training)
        sampler = cls(
            build_group_data(compute_group_moments(rows, codes)),
            cls.build_predictor(model, training),
            MonitoredRows.from_rows(np.column_stack([codes, rows]), MAX_LIKELIHOOD_ROWS),
        )
        slots = (
            model.grid()
            if model.is_truncated
            else model.choose_initial_slots(len(training.groups.labels))
        )
        max_count = round_up_row_count(len(rows))
        return Setup(
            model, sampler, model.prior(scaling, max_count, slots.parents), slots.components
        )

    @staticmethod
    def build_predictor(model: GroupedEDP, training: TrainingSet) -> NewGroup:
        response = model.family.response(model.family.base(model.scaling, 0))
        return NewGroup(response, np.bool_(model.outer == "noise"))

    def name_summaries(self, rows: np.ndarray) -> list[str]:
        numbers = self.monitored.names(rows)
        return [f"{number}{suffix}" for suffix in ("", " in a new group") for number in numbers]

    def initialize_state(
        self, key: Key, prior: Prior, init_dispersion: Array, capacity: int, truncated: bool
    ) -> State:
        return initialize_state(key, self.data, prior, init_dispersion, capacity, truncated)

    def run_sweep(
        self, key: Key, state: State, iteration: Array, num_warmup: int, truncated: bool
    ) -> tuple[State, Snapshot | GridDraw, MoveInfos]:
        return (run_truncated_sweep if truncated else run_sweep)(key, self.data, state)

    def is_full(self, snapshot: Snapshot, truncated: bool) -> Array:
        return is_full(snapshot.state) if truncated else jnp.array(False)

    def grow_capacity(
        self, keys: np.ndarray, states: State, capacity_exceeded: np.ndarray
    ) -> State:
        return grow_state(states, *capacity_exceeded)

    def record(self, snapshot: Snapshot) -> tuple[GroupedDraw, Summaries, ByRow]:
        draw, monitored = GroupedDraw.from_snapshot(snapshot), self.monitored
        rows, few = jnp.asarray(monitored.rows), slice(NUM_MONITORED_ROWS)
        known = monitored.summarize(
            KnownGroups(self.predictor.response).compute_mixture(draw, rows)
        )
        as_new = monitored._replace(
            rows=monitored.rows[few], in_likelihood=monitored.in_likelihood[few]
        )
        new = as_new.summarize(self.predictor.compute_mixture(draw, rows[few, 1:]))
        by_row = map(jnp.append, known[1:], new[1:])
        return draw, Summaries(known.log_likelihood, *by_row), ByRow(draw.labels)


def round_up_row_count(row_count: int) -> int:
    """Return the largest cluster that the prior's tables cover; similar data share the code."""
    return 2 ** max(12, row_count.bit_length())
