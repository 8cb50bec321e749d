"""The local regression of each row, in the data's units (thesis Tables 4.1 and 4.2)."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from numpyro_bnp.posterior.intervals import build_interval_table
from numpyro_bnp.posterior.samples import Samples


def _get_site_values(samples: Samples, num_features: int) -> dict[str, np.ndarray]:
    """Return the regressions' parameters, with leading axes (draw, regression)."""
    draws, scaling = samples.draws, samples.scaling.select_regressors().with_features(num_features)
    atoms = getattr(draws, "regressions", draws).atoms[0]
    with jax.enable_x64(True):
        flat = atoms.reshape(-1, *atoms.shape[2:])
        sites = jax.device_get(
            samples.model.family.get_site_values(scaling, jax.numpy.asarray(flat))
        )
    return {name: each.reshape(*atoms.shape[:2], *each.shape[1:]) for name, each in sites.items()}


def _compute_tangents(samples: Samples, basis: Any) -> Float[np.ndarray, "rows features coefs"]:
    """Return the intercept and the slopes of each feature's tangent at each row."""
    scaling = samples.scaling.select_regressors()
    x, width = (
        samples.training.x[:, list(samples.scaling.layout.regressors)],
        scaling.num_covariates,
    )

    def features(row: Any) -> Any:
        return basis.features(((row - scaling.center[:width]) / scaling.scale[:width])[None])[0]

    # The curves are constant outside the data's range, so slopes are evaluated just inside it.
    margin = 1e-9 * (scaling.high - scaling.low)[:width]
    inside = x.clip(scaling.low[:width] + margin, scaling.high[:width] - margin)
    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(lambda row: (features(row), jax.jacfwd(features)(row))))(inside)
    values, slopes = jax.device_get(both)
    return np.dstack([values - (slopes * x[:, None]).sum(-1), slopes])


def _build_names(samples: Samples, site: str, shape: tuple[int, ...]) -> list[str]:
    training = samples.training
    if site != "coef" or type(samples.model.family).__name__ == "CustomFamily":
        return [site + (str(list(index)) if index else "") for index in np.ndindex(shape)]
    names = ["Intercept", *(training.design.names[n] for n in samples.scaling.layout.regressors)]
    if len(shape) == 1:
        return names
    outputs = training.response_columns or training.classes.labels[-shape[1] :]  # type: ignore[union-attr]
    return [f"{name} [{line}]" for name in names for line in outputs]


def _iterate_row_parameters(
    samples: Samples,
) -> tuple[list[str], Iterator[Float[np.ndarray, "rows values"]]]:
    """Return the parameters' names, and their values at each row for one draw after another."""
    samples, labels = samples.with_labels()
    basis = getattr(getattr(samples.predictor, "target", None), "basis", None)
    num_features = 0 if basis is None else basis.num_features
    sites = _get_site_values(samples, num_features)
    if num_features:
        sites["coef"], curves = np.split(sites["coef"], [-num_features], axis=2)
        tangents = _compute_tangents(samples, basis)
    order = sorted(sites, key=lambda name: name != "coef")

    def at_rows(draw: int) -> np.ndarray:
        values = {name: sites[name][draw, labels[draw]] for name in order}
        if num_features:
            values["coef"] += np.einsum("rf...,rfc->rc...", curves[draw, labels[draw]], tangents)
        return np.hstack([each.reshape(len(each), -1) for each in values.values()])

    names = [name for site in order for name in _build_names(samples, site, sites[site].shape[2:])]
    return names, map(at_rows, range(len(labels)))


def compute_row_coefficients(samples: Samples) -> pd.DataFrame:
    names, draws = _iterate_row_parameters(samples)
    total, count = next(draws), 1
    for values in draws:
        total, count = total + values, count + 1
    return pd.DataFrame(total / count, pd.Index(samples.training.rows, name="row"), names)


def compute_cluster_coefficients(
    samples: Samples, partition: Int[np.ndarray, " rows"], level: float
) -> pd.DataFrame:
    names, draws = _iterate_row_parameters(samples)
    sizes = np.bincount(partition)
    average = sparse.csr_array((1 / sizes[partition], (partition, np.arange(len(partition)))))
    means = np.array([(average @ values).ravel() for values in draws])
    index = pd.MultiIndex.from_product([range(len(sizes)), names], names=["cluster", "parameter"])
    return build_interval_table(means[None], index, level)
