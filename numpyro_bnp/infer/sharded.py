"""Rows sharded across devices, which may belong to several processes.

Each device has its own rows and labels, and a copy of the rest of the state. A process gives only
its own rows, and sees only their labels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from numpyro_bnp.data.design import ArrayDesign
from numpyro_bnp.data.layout import Layout
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.infer.chunk import SweepRange, run_chunk, start_chains
from numpyro_bnp.infer.placement import SingleDeviceExecutor
from numpyro_bnp.mcmc.rows import SHARD_AXIS, Data
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.posterior.diagnostics import MAX_LIKELIHOOD_ROWS, MonitoredRows
from numpyro_bnp.samplers.joint.sampler import JointSampler
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.sampler import ByRow, Setup
from numpyro_bnp.utils.pytrees import Static

_SHARED_ROWS = 4096  # from each process, for the scale of the default priors
_REPLICATED = PartitionSpec()


def is_multiprocess(devices: Sequence[Any] | None) -> bool:
    return devices is not None and len({device.process_index for device in devices}) > 1


def has_remote_rows(model: BuiltInModel, states: Any, training: TrainingSet) -> bool:
    """Return whether a batch of states counts rows that belong to another process."""
    return isinstance(model, JointModel) and states.moments[0, :, 0].sum() != len(training.y)


def _all_gather(values: Any) -> np.ndarray:
    with jax.enable_x64(True):
        return process_allgather(np.asarray(values))


def resolve_sharded_priors(
    devices: Sequence[Any], model: BuiltInModel, training: TrainingSet
) -> BuiltInModel:
    """Check that the fit can be sharded, and give it the same priors in every process."""
    if not isinstance(devices, Sequence) or not all(isinstance(d, jax.Device) for d in devices):
        raise TypeError(f"devices must be a list such as jax.devices(), not {devices!r}")
    num_local = sum(device.process_index == jax.process_index() for device in set(devices))
    if len(set(devices)) < len(devices) or not 1 <= num_local <= len(training.y) // 2:
        raise ValueError(
            f"devices must be distinct, with at least one in this process and two rows for each; "
            f"got {devices!r} for {len(training.y)} rows"
        )
    if not isinstance(model, JointModel) or model.is_truncated:
        raise ValueError(
            "devices= needs EDPMixture or JointDPMixture with no truncation, got "
            f"{'a truncated ' * model.is_truncated}{model.title}"
        )
    if (family := model.resolve_family(training)).is_generic or np.isnan(training.x).any():
        raise ValueError(
            "devices= needs a conjugate family, no censoring and no missing covariates, got "
            f"{family.name} with {np.isnan(training.x).sum()} missing values"
        )
    if not is_multiprocess(devices):
        return model.resolve_priors(training)
    if not isinstance(training.design, ArrayDesign):
        raise ValueError(
            "x must be an array when devices span several processes, got a formula or a table, "
            "whose encoding could differ between the processes"
        )
    return _resolve_on_shared_sample(model, training)


def _resolve_on_shared_sample(model: JointModel, training: TrainingSet) -> JointModel:
    x, y = training.x, training.y
    sizes = _all_gather([len(y), x.shape[1], y[0].size])
    if np.ptp(sizes[:, 1:], axis=0).any():
        raise ValueError(
            "x and y must have the same numbers of columns in every process, "
            f"got {sizes[:, 1:].tolist()}"
        )
    selected = np.random.default_rng(0).permutation(len(y))[: min(_SHARED_ROWS, sizes[:, 0].min())]
    x, y = (np.concatenate(_all_gather(values[selected])) for values in (x, y))
    if _all_gather(Layout.from_data(x).categories != training.layout.categories).any():
        raise ValueError(
            "a column of x is binary in some processes only; shuffle the rows among the processes"
        )
    resolved = model.resolve_priors(training._replace(x=x, y=y, rows=np.arange(len(y))))
    if model.scaling is None:
        total, scaling = int(sizes[:, 0].sum()), resolved.scaling
        ties = scaling.tied_scatter * total / len(y)
        resolved.scaling = scaling._replace(num_rows=total, tied_scatter=ties)
    return resolved


def _shard_along(axis: int) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, SHARD_AXIS)


def _build_specs(kind: Any, **sharded: Any) -> Any:
    """Mark some fields of a named tuple as sharded, and the rest as copied."""
    return kind(**dict.fromkeys(kind._fields, _REPLICATED) | sharded)


_SAMPLER, _STATE = (
    _build_specs(JointSampler, data=_shard_along(0)),
    _build_specs(State, labels=_shard_along(1)),
)
_RESULTS = (
    _REPLICATED,
    _STATE,
    _REPLICATED,
    (_REPLICATED, _build_specs(ByRow, labels=_shard_along(2))),
)


def _get_local_sampler(sampler: Any) -> Any:
    return sampler._replace(data=sampler.data._replace(num_rows=sampler.data.num_rows[0]))


@partial(jax.jit, static_argnums=(0, 1))
def _start(mesh: Mesh, capacity: int, sampler: JointSampler, arguments: tuple) -> State:
    @jax.shard_map(mesh=mesh, in_specs=(_SAMPLER, _REPLICATED), out_specs=_STATE, check_vma=False)
    def start(sampler: JointSampler, arguments: tuple) -> State:
        keys, init_dispersions, prior = arguments
        return start_chains(
            keys, init_dispersions, _get_local_sampler(sampler), prior, capacity, False
        )

    return start(sampler, arguments)


@partial(jax.jit, static_argnums=0)
def _run(mesh: Mesh, sampler: JointSampler, states: State, arguments: tuple) -> tuple:
    specs = _SAMPLER, _STATE, _REPLICATED

    @jax.shard_map(mesh=mesh, in_specs=specs, out_specs=_RESULTS, check_vma=False)
    def run(sampler: JointSampler, states: State, arguments: tuple) -> tuple:
        keys, span = arguments
        return run_chunk(keys, states, _get_local_sampler(sampler), span, False)

    return run(sampler, states, arguments)


class ShardedExecutor(SingleDeviceExecutor):
    """The chains take turns, so that the devices' exchanges keep one order.

    On the host, states have the form that one device gives them.
    """

    def __init__(self, setup: Setup, devices: Sequence[Any]) -> None:
        self.num_threads, self.is_vectorized = 1, False
        self._mesh = Mesh(
            np.array(sorted(devices, key=lambda d: (d.process_index, d.id))), SHARD_AXIS
        )
        self._is_shared, sampler = is_multiprocess(devices), setup.sampler
        rows = np.asarray(sampler.data.rows[: sampler.data.num_rows])
        parts = np.array_split(rows, len(self._mesh.local_devices))
        capacity = int(self.all_reduce_max(len(parts[0])))
        shards = [Data.from_rows(part, capacity=capacity) for part in parts]
        self._valid_mask = np.concatenate([np.arange(len(s.order)) < s.num_rows for s in shards])
        data = jax.tree.map(lambda *each: np.concatenate([*map(np.atleast_1d, each)]), *shards)
        total = int(_all_gather(len(rows)).sum()) if self._is_shared else len(rows)
        sampler = sampler._replace(  # type: ignore[attr-defined]
            data=data._replace(is_sharded=Static(True)),
            schedule=setup.model.build_schedule(total),  # type: ignore[attr-defined]
        )
        if self._is_shared:
            num_parents = len(setup.prior.inner_concentration.value)
            prior = setup.model.prior(setup.model.scaling, total, num_parents)  # type: ignore[attr-defined]
            setup = setup._replace(prior=prior)
            sampler = sampler._replace(monitored=MonitoredRows.from_rows(rows, MAX_LIKELIHOOD_ROWS))
        self.setup, self._sampler = setup, self._distribute(_SAMPLER, sampler)

    def _distribute(self, specs: Any, tree: Any) -> Any:
        def distribute(spec: PartitionSpec, array: Any) -> jax.Array:
            sharding = NamedSharding(self._mesh, spec)
            return jax.make_array_from_process_local_data(sharding, np.asarray(array))

        with jax.enable_x64(True):
            return jax.tree.map(
                lambda spec, part: jax.tree.map(partial(distribute, spec), part), specs, tree
            )

    def _fetch(self, specs: Any, tree: Any) -> Any:
        def fetch(spec: PartitionSpec, array: jax.Array) -> np.ndarray:
            if spec == _REPLICATED:
                return np.asarray(array.addressable_data(0))
            shards = sorted(array.addressable_shards, key=lambda shard: shard.index[-1].start or 0)
            labels = np.concatenate([shard.data for shard in shards], axis=-1)[
                ..., self._valid_mask
            ]
            padding = len(self.setup.sampler.data.order) - labels.shape[-1]
            return np.pad(labels, [(0, 0)] * (labels.ndim - 1) + [(0, padding)])

        return jax.tree.map(
            lambda spec, part: jax.tree.map(partial(fetch, spec), part), specs, tree
        )

    def start(self, keys: np.ndarray, init_dispersions: np.ndarray) -> Any:
        arguments = self._distribute(_REPLICATED, (keys, init_dispersions, self.setup.prior))
        with jax.enable_x64(True):
            states = _start(self._mesh, self.setup.capacity, self._sampler, arguments)
        return self._fetch(_STATE, states)

    def run(self, keys: np.ndarray, states: Any, span: SweepRange) -> tuple:
        labels = np.zeros((len(keys), len(self._valid_mask)), np.int32)
        labels[:, self._valid_mask] = states.labels[:, : self._valid_mask.sum()]
        states = self._distribute(_STATE, states._replace(labels=labels))
        arguments = self._distribute(_REPLICATED, (keys, span))
        with jax.enable_x64(True):
            return self._fetch(_RESULTS, _run(self._mesh, self._sampler, states, arguments))

    def all_reduce_max(self, values: Any) -> np.ndarray:
        return _all_gather(values).max(0) if self._is_shared else np.asarray(values)
