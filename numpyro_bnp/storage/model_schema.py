"""The groups `model` and `priors`: the model as given, and what its priors took from the data."""

import copy
from dataclasses import replace
from typing import Any

import xarray as xr

from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.data import formulas
from numpyro_bnp.data.layout import Layout
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.linked import DataStatistics, LinkedFamily
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.grouped import GroupedEDP
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.storage.groups import (
    Datasets,
    Groups,
    flatten_by_template,
    read_integer,
    require,
    unflatten_by_template,
)
from numpyro_bnp.storage.values import decode_value, encode_value

_COLUMN_STATISTICS = tuple(
    f"{name} column"
    for name in ("center", "scale", "resolution", "distinct_count", "tied_scatter", "min", "max")
)
_RESPONSE_STATISTICS: Any = DataStatistics(
    "predictor_center",  # type: ignore[arg-type]
    "predictor_scale",  # type: ignore[arg-type]
    "surrogate_variance",  # type: ignore[arg-type]
    "class_score class",  # type: ignore[arg-type]
    "log_shape_mean shape",  # type: ignore[arg-type]
    "log_shape_scale",  # type: ignore[arg-type]
)
_FIXED_HYPERPARAMETERS = Hyperparameter._make(
    f"hyperparameter_{name} hyperparameter"
    for name in ("value", "shape", "rate", "floor", "is_learned")
)


def encode_layout(layout: Layout) -> dict[str, list]:
    return {
        "regression": list(layout.regressors),
        "weights": list(layout.weight_covariates),
        "categories": [*map(list, layout.categories)],
        "counts": list(layout.counts),
    }


def decode_layout(node: dict[str, list], covariate_count: int) -> Layout:
    def read_indices(indices: list) -> tuple[int, ...]:
        require(all(read_integer(index) < covariate_count for index in indices), "column index")
        return tuple(indices)

    regressors, weight_covariates, counts = (
        read_indices(node[k]) for k in ("regression", "weights", "counts")
    )
    categories = tuple(map(read_indices, node["categories"]))
    return Layout(covariate_count, regressors, weight_covariates, categories, counts)


def encode_resolved_model(resolved: BuiltInModel) -> xr.Dataset:
    family, scaling = resolved.family, resolved.scaling
    variables = flatten_by_template(_COLUMN_STATISTICS, scaling[:-2], ())
    attributes = {
        "family": encode_value(family),
        "row_count": scaling.num_rows,
        "covariate_count": scaling.num_covariates,
        "columns": encode_layout(scaling.layout),
    }
    if isinstance(family, Gaussian):
        attributes["censoring"] = family._censoring
    if isinstance(family, LinkedFamily):
        variables |= flatten_by_template(_RESPONSE_STATISTICS, family._statistics, ())
    if isinstance(resolved, RestrictedDPMixture):
        variables |= flatten_by_template(_FIXED_HYPERPARAMETERS, resolved._hyper, ())
        attributes["ordering_column"] = resolved.column
    if isinstance(resolved, GroupedEDP):
        attributes["groups"] = encode_value(resolved.group_labels)
    return xr.Dataset(variables, attrs=attributes)


def encode_model(model: BuiltInModel, resolved: BuiltInModel) -> Datasets:
    attributes = {"model": encode_value(model), "had_resolved_priors": model.scaling is not None}
    return {"model": xr.Dataset(attrs=attributes), "priors": encode_resolved_model(resolved)}


def decode_model(groups: Groups, family: CustomFamily | None) -> tuple[BuiltInModel, BuiltInModel]:
    """Return the model as the user gave it, and a copy with the fit's family and priors."""
    model = decode_value(groups["model"].attributes["model"], family)
    require(isinstance(model, BuiltInModel), "model")
    priors, resolved = groups["priors"], copy.copy(model)
    attributes, resolved.chooses_family = priors.attributes, False
    fitted = decode_value(attributes["family"], family and family.reset())
    require(isinstance(fitted, Family), "family")
    if isinstance(fitted, Gaussian):
        require(attributes["censoring"] in ("none", "open", "intervals"), "censoring")
        fitted = replace(fitted, _censoring=attributes["censoring"])
    if isinstance(fitted, LinkedFamily):
        statistics = unflatten_by_template(_RESPONSE_STATISTICS, priors, ())
        fitted = replace(
            fitted, _statistics=DataStatistics._make(a if a.ndim else a.item() for a in statistics)
        )
    covariate_count = read_integer(attributes["covariate_count"])
    columns = unflatten_by_template(_COLUMN_STATISTICS, priors, ())
    require(len({*map(len, columns)}) == 1 and covariate_count < len(columns[0]), "priors")
    layout = decode_layout(attributes["columns"], covariate_count)
    resolved.family = fitted
    resolved.scaling = Scaling._make([*columns, read_integer(attributes["row_count"]), layout])
    if isinstance(resolved, RestrictedDPMixture):
        resolved._hyper = unflatten_by_template(_FIXED_HYPERPARAMETERS, priors, ())
        resolved.column = read_integer(attributes["ordering_column"])
    if isinstance(resolved, GroupedEDP):
        resolved.group_labels = decode_value(attributes["groups"])
    return resolved if groups["model"].attributes["had_resolved_priors"] else model, resolved


def find_weight_factors(model: BuiltInModel) -> list[formulas.Factor]:
    """Return the factors of a `weights` formula, which a later fit with `model` would evaluate."""
    return formulas.find_factors(model.weights) if isinstance(model.weights, str) else []
