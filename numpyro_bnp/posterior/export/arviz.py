"""The groups that a fit exports to ArviZ."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.posterior.export.datatree import (
    DRAWS,
    as_arviz,
    build_move_statistics,
    sanitize_variable_name,
)
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.posterior.samples import Samples

_CONSTANT_NAMES = "x", "covariate", "exposure", "bounds", "bound", "group_of_row"


def build_posterior(samples: Samples) -> xr.Dataset:
    model, layout, training = samples.model, samples.scaling.layout, samples.training
    names = np.array(training.design.names, object)
    coords: dict[str, Any] = {"coef": ["Intercept", *names[list(layout.regressors)]]}
    dims = {"coef_precision": "coef", "noise_rate": "response"}
    coords["response"] = list(training.response_columns)
    if normal_columns := model.list_normal_columns():
        coords["covariate"] = list(names[normal_columns])
        dims |= dict.fromkeys(["covariate_precision", "covariate_rate"], "covariate")

    def continuous(columns: tuple[int, ...]) -> list[str]:
        return [names[column] for column in columns if samples.scaling.num_distinct[column] > 2]

    coords["continuous_covariate"] = continuous(layout.weight_covariates)
    if continuous(layout.regressors) != continuous(layout.weight_covariates):
        coords["continuous_regressor"] = continuous(layout.regressors)
        dims |= dict.fromkeys(["basis_amplitude", "basis_length_scale"], "continuous_regressor")
    variables: dict[str, Any] = {}
    for name, value in samples.parameters().items():
        dim = dims.get(name, "continuous_covariate")
        if value.shape[2:] == (len(coords[dim]),):
            variables[name] = (*DRAWS, dim), value
        else:
            variables[name] = DRAWS, value.reshape(value.shape[:2])
    coords["monitored_row"], first = np.unique(
        training.rows[samples.monitored_rows], return_index=True
    )
    center, scale = model.family.units(samples.scaling)
    means = center + scale * samples.summaries.mean[..., first]
    variables["predicted_mean"] = (*DRAWS, "monitored_row"), means
    posterior = xr.Dataset(variables)
    return posterior.assign_coords({dim: coords[dim] for dim in coords if dim in posterior.dims})


def _build_constant_data(training: TrainingSet, response: str) -> xr.Dataset:
    """ArviZ plots against the first variable, and reads events under the response's name."""
    variables: dict[str, Any] = {}
    # Continuous covariates first.
    for index in np.argsort([len(pd.unique(column)) <= 2 for column in training.x.T], stable=True):
        name = sanitize_variable_name(
            training.design.names[index], [*_CONSTANT_NAMES, *variables, response]
        )
        variables[name] = "row", training.x[:, index].copy()
    if training.design.names:
        variables["x"] = xr.DataArray(
            training.x.copy(), {"covariate": training.design.names}, ("row", "covariate")
        )
    if training.exposure is not None:
        variables["exposure"] = "row", training.exposure.copy()
    if training.bounds is not None:
        variables["bounds"] = xr.DataArray(
            training.bounds.copy(), {"bound": ["low", "high"]}, ("row", "bound")
        )
        variables[response] = "row", np.isfinite(training.bounds[:, 1]).astype(int)
    return xr.Dataset(variables)


def build_common_groups(
    samples: Samples, name: str, prediction: Prediction, pointwise: xr.DataArray, seed: int
) -> dict[str, xr.Dataset]:
    training, total = samples.training, pointwise.values.sum(-1)
    dims = ("row", "response")[: training.y.ndim]
    coords = {"response": list(training.response_columns)} if training.response_columns else {}
    # ArviZ needs numbers, so classes are their codes.
    labels = (
        {} if training.classes is None else {"classes": list(map(str, training.classes.labels))}
    )
    replicates = prediction._sample_numeric_draws(seed)
    statistics = {"total_log_likelihood": total, "truncation_full": samples.truncation_full}
    statistics |= build_move_statistics(samples.moves)
    groups = {
        "posterior": build_posterior(samples),
        "sample_stats": xr.Dataset(
            {sanitize_variable_name(key): (DRAWS, value) for key, value in statistics.items()}
        ),
        "log_likelihood": xr.Dataset({name: pointwise}),
        "posterior_predictive": xr.Dataset({name: ((*DRAWS, *dims), replicates, labels)}, coords),
        "observed_data": xr.Dataset({name: (dims, training.y.copy(), labels)}, coords),
    }
    constant = _build_constant_data(training, name)
    groups |= {"constant_data": constant} if constant else {}
    return {
        k: g.assign_coords(row=training.rows) if "row" in g.dims else g for k, g in groups.items()
    }


def to_arviz(samples: Samples, seed: int) -> xr.DataTree:
    """Export a fit whose rows are independent given the measure."""
    training = samples.training
    samples = samples.thin_for(training.y.size)
    prediction = samples.predict(training.x, training.exposure)
    reserved = () if training.bounds is None else _CONSTANT_NAMES
    name = (
        "y"
        if training.response_columns
        else sanitize_variable_name(training.response_name, reserved)
    )
    censoring = () if training.bounds is None else (training.bounds,)
    pointwise = xr.DataArray(
        prediction.log_prob_draws(training.observed, *censoring), dims=(*DRAWS, "row")
    )
    return as_arviz(
        build_common_groups(samples, name, prediction, pointwise, seed), samples.thinning
    )
