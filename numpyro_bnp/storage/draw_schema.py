"""The groups `posterior`, `diagnostics`, `partitions` and `exact`: what the chains produced."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from numpyro_bnp.conjugate.diagonal_normal import DiagonalAtoms, DiagonalNormalBase
from numpyro_bnp.conjugate.discrete_kernels import CountsBase, LevelsBase
from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase
from numpyro_bnp.conjugate.on_columns import Product, unwrap_base
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.mcmc.moves import MoveInfo
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.posterior.diagnostics import Summaries
from numpyro_bnp.posterior.partitions.labels import OmittedPartitions, Partitions
from numpyro_bnp.posterior.samples import Exact, Samples
from numpyro_bnp.samplers.conditional.draws import ConditionalDraw, ConditionalPredictor
from numpyro_bnp.samplers.grouped.draws import GroupedDraw
from numpyro_bnp.samplers.joint.draws import (
    CovariateComponents,
    JointDraw,
    JointPredictor,
    Regressions,
)
from numpyro_bnp.samplers.registry import SAMPLERS
from numpyro_bnp.samplers.restricted.draws import RestrictedDraw, RestrictedPredictor
from numpyro_bnp.storage.groups import (
    Datasets,
    Groups,
    flatten_by_template,
    read_integer,
    require,
    unflatten_by_template,
)
from numpyro_bnp.weights.process import Parameters

_DRAWS = "chain", "draw"
# The templates come from `_make`, which accepts strings in place of arrays.
_KERNEL_ATOMS: dict[type, Any] = {
    DiagonalNormalBase: DiagonalAtoms._make(
        f"covariate_{name} component normal_covariate" for name in ("mean", "precision")
    ),
    LinearGaussianBase: "covariate_whitener component ...",
    LevelsBase: "level_log_probability component level",
    CountsBase: "count_log_mean component count_covariate",
}
_RESTRICTED_DRAW = RestrictedDraw._make(
    ["cut component", "atom component ...", "concentration", "num_components"]
)
_GROUPED_DRAW = GroupedDraw._make(
    [
        *["log_weight component", "coef component input", "noise_precision component"],
        *["group_component group_slot", "inner_cluster_parent inner_cluster"],
        *["new_cluster_log_weight", "prior_atom ...", ("response_hyperparameter ...",)],
        *["concentration", "mean_inner_concentration", "num_inner_clusters", "num_outer_clusters"],
    ]
)
_DIAGNOSTICS = (
    Summaries._make(
        [
            "log_likelihood",
            *(f"{n} monitored_row" for n in ("mean", "log_density", "log_draw_weight")),
        ]
    ),
    "truncation_full",
)
_PARTITIONS = Partitions._make(
    [
        *["label row", "component_parent? component"],
        *[("chain_index", "draw_index"), "imputed_value? missing_value"],
    ]
)
_EXACT = Exact._make(["log_evidence", "count_probability count", "cut_probability gap"])


def build_weights_template(component_names: Iterable[str], shared_names: Iterable[str]) -> Any:
    """A conditional model's weights have the parameters that the model itself names."""
    return Parameters._make(
        [
            {name: f"weight_{name} stick ..." for name in component_names},
            {name: f"shared_{name} ..." for name in shared_names},
            "num_sticks",
        ]
    )


def list_suffixes(names: Iterable[str], prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _build_kernel_template(kernel: Any) -> Any:
    if isinstance(kernel := unwrap_base(kernel), Product):
        return tuple(map(_build_kernel_template, kernel.parts))
    return None if kernel is None else _KERNEL_ATOMS[type(kernel)]


def _build_joint_template(kernel: Any) -> JointDraw:
    components = [
        *["log_weight component", _build_kernel_template(kernel)],
        *["component_regression? component", "component_parent? component"],
        "new_regression_log_weight? component",
    ]
    hyperparameters = "covariate_hyperparameter ...", "response_hyperparameter ..."
    return JointDraw._make(
        [
            CovariateComponents._make(components),
            Regressions._make(["atom regression ...", "new_component_log_weight? regression"]),
            *["new_cluster_log_weight", "prior_atom ...", hyperparameters[kernel is None :]],
            *["concentration", "mean_inner_concentration"],
            *["num_components", "num_regressions", "num_outer_clusters"],
        ]
    )


def _build_draw_template(predictor: Any, *weight_names: Iterable[str]) -> Any:
    if isinstance(predictor, JointPredictor):
        return _build_joint_template(predictor.covariates)
    if not isinstance(predictor, ConditionalPredictor):
        return _RESTRICTED_DRAW if isinstance(predictor, RestrictedPredictor) else _GROUPED_DRAW
    return ConditionalDraw._make(
        [
            build_weights_template(*weight_names),
            *["stick_index component", "atom component ...", "prior_atom ..."],
            *["response_hyperparameter ...", "basis_hyperparameter ...", "num_components"],
        ]
    )


def _build_diagnostics_template(move_names: Iterable[str]) -> tuple:
    moves = {
        name: MoveInfo(f"attempts_{name}", f"acceptances_{name}", f"divergences_{name}?")
        for name in move_names
    }
    return *_DIAGNOSTICS, moves


def encode_samples(samples: Samples) -> Datasets:
    weight_names = getattr(samples.draws, "parameters", ())[:2]
    template = _build_draw_template(samples.predictor, *weight_names)
    diagnostics = samples.summaries, samples.truncation_full, samples.moves
    datasets = {
        "posterior": xr.Dataset(
            flatten_by_template(template, samples.draws, _DRAWS),
            attrs={"num_warmup": samples.num_warmup, "thinning": samples.thinning},
        ),
        "diagnostics": xr.Dataset(
            flatten_by_template(_build_diagnostics_template(samples.moves), diagnostics, _DRAWS),
            attrs={"rows": samples.monitored_rows.tolist(), "row_names": samples.monitored_names},
        ),
    }
    if samples.training.has_rows:
        variables = flatten_by_template(_PARTITIONS, samples.partitions, ("partition",))
        datasets["partitions"] = xr.Dataset(variables)
    if samples.exact is not None:
        datasets["exact"] = xr.Dataset(flatten_by_template(_EXACT, samples.exact, ()))
    return datasets


def decode_samples(groups: Groups, resolved: BuiltInModel, training: TrainingSet) -> Samples:
    model = resolved.simplify() if isinstance(resolved, JointModel) else resolved
    posterior, diagnostics = groups["posterior"], groups["diagnostics"]
    shape = diagnostics.arrays["truncation_full"].shape
    predictor = SAMPLERS[model.sampler_name].build_predictor(model, training)
    require(len(shape) == 2, "shape of the draws")
    weight_names = (list_suffixes(posterior.arrays, prefix) for prefix in ("weight_", "shared_"))
    draws = unflatten_by_template(_build_draw_template(predictor, *weight_names), posterior, shape)
    partitions: Any = OmittedPartitions()
    exact = None
    if training.has_rows:
        count = groups["partitions"].arrays["label"].shape[:1]
        partitions = unflatten_by_template(_PARTITIONS, groups["partitions"], count)
    if "exact" in groups:
        log_evidence, *probabilities = unflatten_by_template(_EXACT, groups["exact"], ())
        exact = Exact(float(log_evidence), *probabilities)
    template = _build_diagnostics_template(list_suffixes(diagnostics.arrays, "attempts_"))
    summaries, truncation_full, moves = unflatten_by_template(template, diagnostics, shape)
    return Samples(
        model,
        training,
        predictor,
        np.array([*map(read_integer, diagnostics.attributes["rows"])]),
        [*map(str, diagnostics.attributes["row_names"])],
        draws,
        summaries,
        truncation_full,
        moves,
        partitions,
        read_integer(posterior.attributes["num_warmup"]),
        read_integer(posterior.attributes["thinning"]),
        exact,
    )
