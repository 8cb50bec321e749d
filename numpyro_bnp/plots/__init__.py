"""Plots of a fit, each of which returns its matplotlib axes. matplotlib is imported on first use.

`covariate` is a column name or index, by default the first numeric column, and all the terms
derived from it vary together. The other covariates are fixed at their medians or most frequent
levels, unless `at` gives values. `response` names one of several responses.

Example:
    >>> fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)
"""

from numpyro_bnp.plots.clusters import num_clusters, partition, similarity
from numpyro_bnp.plots.curves import effect, prior_predictive, quantiles, regression, weights
from numpyro_bnp.plots.densities import density, slices
from numpyro_bnp.plots.pit import calibration

__all__ = [
    "calibration",
    "density",
    "effect",
    "num_clusters",
    "partition",
    "prior_predictive",
    "quantiles",
    "regression",
    "similarity",
    "slices",
    "weights",
]
