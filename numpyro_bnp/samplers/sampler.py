"""The protocol through which `fit` and `PartitionGibbs` run a built-in model's sampler."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Int

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.posterior.diagnostics import MonitoredRows, Summaries
from numpyro_bnp.posterior.draws import Draw
from numpyro_bnp.posterior.prediction.mixture import Predictor
from numpyro_bnp.utils.variates import Key


class Sampler(Protocol):
    """A model with its data, as a pytree, so that compiled code takes it as an argument."""

    @classmethod
    def set_up(cls, model: Any, training: TrainingSet) -> "Setup":
        """Resolve the model's priors, and build the sampler on the host."""

    @staticmethod
    def build_predictor(model: Any, training: TrainingSet) -> Predictor:
        """Return what turns a draw into a mixture. Only the restricted model's needs the rows."""

    @property
    def data(self) -> Data: ...

    @property
    def predictor(self) -> Predictor: ...

    @property
    def monitored(self) -> MonitoredRows: ...

    def name_summaries(self, rows: np.ndarray) -> list[str]:
        """Name the row behind each entry of the summaries, given the user's row numbers."""

    def initialize_state(
        self, key: Key, prior: Any, init_dispersion: Array, capacity: int, truncated: bool
    ) -> Any:
        """Return a first state: one cluster at an `init_dispersion` of 0, and many at 1."""

    def run_sweep(
        self, key: Key, state: Any, iteration: Array, num_warmup: int, truncated: bool
    ) -> tuple[Any, Any, MoveInfos]:
        """Return the next state, which may be `capacity_exceeded`, a snapshot, and move counts."""

    def is_full(self, snapshot: Any, truncated: bool) -> Array:
        """Whether a truncation shapes this draw."""

    def grow_capacity(self, keys: np.ndarray, states: Any, capacity_exceeded: np.ndarray) -> Any:
        """Give more slots to a batch of chains, on the host."""

    def record(self, snapshot: Any) -> tuple[Draw, Summaries, "ByRow"]:
        """Return what to keep of a sweep."""


class SiteSampler(Sampler, Protocol):
    """A sampler that also runs under NumPyro's `MCMC`, at a fixed truncation."""

    @classmethod
    def set_up_traced(cls, model: Any, rows: Array) -> "Setup":
        """Like `set_up`, for a resolved model and traced rows. The result cannot `record`."""

    def refresh_state(self, state: Any) -> Any:
        """Recompute what `state` caches of the data, which the caller may have changed."""

    def get_sites(self, model: Any, snapshot: Any, row_count: int) -> tuple[Sites, Array, Array]:
        """Return the model's sites, and the numbers of response and of covariate clusters."""


class Setup(NamedTuple):
    """A model and its data in the sampler's form, on the host."""

    model: BuiltInModel  # resolved
    sampler: Sampler
    prior: Any
    capacity: int
    min_warmup: int = 200
    # (seed, num_chains, num_samples) -> (Record, Partitions, Exact), if the model needs no MCMC
    draw_exactly: Callable[[int, int, int | None], tuple] | None = None


class Record(NamedTuple):
    """What is saved of a sweep."""

    draw: Draw
    summaries: Summaries
    truncation_full: Bool[Array, ""]
    moves: MoveInfos


class ByRow(NamedTuple):
    """Per-row values, which are saved for only some sweeps."""

    labels: Int[Array, " padded"]  # indices into the draw's components
    imputed_values: Any = None  # the missing covariates


MAX_STORED_LABELS = 2**23  # for each chain
