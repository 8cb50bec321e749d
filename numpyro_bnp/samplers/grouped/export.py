"""The export of a grouped fit to ArviZ."""

import xarray as xr

from numpyro_bnp.posterior.export.arviz import build_common_groups
from numpyro_bnp.posterior.export.datatree import DRAWS, as_arviz, sanitize_variable_name
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.grouped import by_group


def export_grouped_fit(samples: Samples, seed: int, is_by_group: bool) -> xr.DataTree:
    """Export the log-likelihood of each row given its group's atom, or that of each group."""
    training, membership = samples.training, by_group.get_groups(samples)
    labels, names = membership.labels.to_numpy(), ["Intercept", *training.design.names]
    samples = samples.thin_for(max(len(training.y), len(labels) * len(names)))
    name, dims = sanitize_variable_name(training.response_name, ["group"]), (*DRAWS, "group")
    prediction = by_group.predict_known(samples, training.x, membership.codes)
    if is_by_group:
        pointwise = xr.DataArray(by_group.log_likelihood(samples), {"group": labels}, dims)
    else:
        pointwise = xr.DataArray(prediction.log_prob_draws(training.y), dims=(*DRAWS, "row"))
    groups = build_common_groups(samples, name, prediction, pointwise, seed)
    coef, noise = by_group.get_coef_and_noise(samples)
    groups["posterior"] = groups["posterior"].assign(
        group_coef=xr.DataArray(coef, {"group": labels, "coef": names}, (*dims, "coef")),
        group_noise_sd=xr.DataArray(noise, {"group": labels}, dims),
    )
    constant = groups.get("constant_data", xr.Dataset())
    groups["constant_data"] = constant.assign(group_of_row=("row", labels[membership.codes]))
    return as_arviz(groups, samples.thinning)
