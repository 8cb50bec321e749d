"""The group `sampler_state`, from which `extend` continues. It has a version of its own.

Each of its subgroups holds a batch of chains that advance together, and so share a capacity.
"""

from typing import Any

import jax
import numpy as np
import xarray as xr

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.infer.chains import Progress
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.conditional import ConditionalModel
from numpyro_bnp.models.grouped import GroupedEDP
from numpyro_bnp.models.nested_prior import Prior
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.samplers.conditional.state import ConditionalState, HMCTuning
from numpyro_bnp.samplers.grouped.sampler import round_up_row_count
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.restricted.sweep import RestrictedState
from numpyro_bnp.storage.draw_schema import build_weights_template, list_suffixes
from numpyro_bnp.storage.groups import (
    Datasets,
    Group,
    Groups,
    flatten_by_template,
    read_integer,
    require,
    unflatten_by_template,
)

STATE_VERSION = 1
_CAPACITY_FLAGS = "capacity_exceeded level"
_RESTRICTED_STATE = RestrictedState._make(
    ["cut component", "atom component ...", "concentration", "row_order? slot", _CAPACITY_FLAGS]
)
_WEIGHT_PREFIXES = "weight_", "shared_", "log_scale_weight_", "log_scale_shared_"


def _build_conditional_template(*names: Any) -> ConditionalState:
    """`names` has the parameters' names for each of `_WEIGHT_PREFIXES`."""
    pairs = zip(_WEIGHT_PREFIXES[2:], names[2:], strict=True)
    log_scales = tuple({name: f"{prefix}{name} ..." for name in each} for prefix, each in pairs)
    return ConditionalState._make(
        [
            *["label slot", build_weights_template(*names[:2]), "atom stick ..."],
            *["response_hyperparameter ...", "basis_hyperparameter ..."],
            HMCTuning._make(["log_step_size", log_scales]),
            *["tail_weight_sum", "tail_sweep_count", _CAPACITY_FLAGS],
        ]
    )


def _build_partition_template(hyperparameter_count: int) -> State:
    """In place of the prior it has the hyperparameters' values; the model gives the rest."""
    values = [f"hyperparameter{index} ..." for index in range(hyperparameter_count)]
    return State._make(
        [
            *["label slot", "component_parent component", "moments component moment", values],
            *[_CAPACITY_FLAGS, "noise_precision? component", "atom? ...", "imputed_value? ..."],
        ]
    )


def _is_hyperparameter(node: Any) -> bool:
    return isinstance(node, Hyperparameter)


def _encode_batch(keys: np.ndarray, state: Any) -> xr.Dataset:
    template: Any = _RESTRICTED_STATE
    if isinstance(state, ConditionalState):
        template = _build_conditional_template(*state.parameters[:2], *state.tuning.log_scales)
    elif isinstance(state, State):
        nodes = jax.tree.leaves(state.prior, _is_hyperparameter)
        values: Any = [node.value for node in nodes if _is_hyperparameter(node)]
        template, state = _build_partition_template(len(values)), state._replace(prior=values)
    return xr.Dataset(flatten_by_template(("key", template), (keys, state), ("chain",)))


def _restore_prior(prior: Prior, values: list[np.ndarray]) -> Prior:
    """Repeat `prior` for each chain, with the chains' own hyperparameter values."""
    remaining = iter(values)

    def restore(node: Any) -> Any:
        if not _is_hyperparameter(node):
            return node
        require((value := next(remaining)).shape == node.value.shape, "hyperparameter")
        return node._replace(value=value)

    repeated = jax.tree.map(lambda array: np.stack([array] * len(values[0])), prior)
    return jax.tree.map(restore, repeated, is_leaf=_is_hyperparameter)


def _decode_batch(group: Group, model: Any, training: TrainingSet) -> tuple[np.ndarray, Any]:
    template: Any = _build_partition_template(len(list_suffixes(group.arrays, "hyperparameter")))
    if isinstance(model, RestrictedDPMixture):
        template = _RESTRICTED_STATE
    elif isinstance(model, ConditionalModel):
        names = (list_suffixes(group.arrays, prefix) for prefix in _WEIGHT_PREFIXES)
        template = _build_conditional_template(*names)
    keys, state = unflatten_by_template(("key", template), group, group.arrays["key"].shape)
    if isinstance(state, State):
        is_grouped, values = isinstance(model, GroupedEDP), list[Any](state.prior)
        max_count = round_up_row_count(len(training.y)) if is_grouped else state.labels.shape[1]
        model = model if is_grouped else model.simplify()
        prior = model.prior(model.scaling, max_count, values[-1].shape[1])
        state = state._replace(prior=_restore_prior(prior, values))
    return keys, state


def encode_progress(progress: Progress) -> Datasets:
    attributes = {
        "version": STATE_VERSION,
        "batch_count": len(progress.batches),
        "sweep_count": progress.num_sweeps,
        "first_saved_sweep": progress.first_saved_sweep,
        "thinning": progress.thinning,
        "label_thinning": progress.strides,
    }
    datasets = {"sampler_state": xr.Dataset({"sweep": ("draw", progress.sweeps)}, attrs=attributes)}
    for index, batch in enumerate(progress.batches):
        datasets[f"sampler_state/batch{index}"] = _encode_batch(*batch)
    return datasets


def decode_progress(groups: Groups, resolved: BuiltInModel, training: TrainingSet) -> Progress:
    attributes, arrays = groups["sampler_state"]
    batches = [
        _decode_batch(groups[f"sampler_state/batch{index}"], resolved, training)
        for index in range(attributes["batch_count"])
    ]
    counts = (read_integer(attributes[k]) for k in ("sweep_count", "first_saved_sweep", "thinning"))
    strides = [*map(read_integer, attributes["label_thinning"])]
    return Progress._make([batches, *counts, arrays["sweep"], strides])
