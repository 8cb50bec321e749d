"""The density of y given x, as a heat map and as slices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from numpyro_bnp.data.settings import Covariates
from numpyro_bnp.plots.axes import (
    Axes,
    CovariateAxis,
    ResponseAxis,
    add_legend,
    build_legend_style,
    create_axes,
    format_value,
    get_thinned_samples,
    set_tick_labels,
)
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.results.fit import Fit

_MAX_DOTS = 600  # more would hide the heat map
_SLICES = 0.1, 0.5, 0.9  # quantiles of the covariate


def _get_unit(samples: Samples) -> str:
    return "probability" if samples.model.family.is_discrete else "density"


def _get_positions(samples: Samples, grid: np.ndarray, axis: Any) -> np.ndarray:
    if samples.training.classes is None:
        return grid
    set_tick_labels(axis, grid)
    return np.arange(len(grid))


def _draw_slices(
    samples: Samples, x: np.ndarray, names: list[str], ax: Axes | None, level: float, response: Any
) -> Axes:
    y, prediction = ResponseAxis.from_samples(samples, response), samples.predict_one(x, response)
    grid = y.grid(samples)
    curves, bands = prediction.pdf(grid), prediction.pdf_band(grid, level)
    ax = create_axes(ax, y.name, _get_unit(samples))
    positions, marker = (
        _get_positions(samples, grid, ax.xaxis),
        "o" * samples.model.family.is_discrete,
    )
    for name, curve, band in zip(names, curves, bands, strict=True):
        (line,) = ax.plot(positions, curve, marker=marker, markersize=3, **build_legend_style(name))
        ax.fill_between(positions, *band.T, color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set_ylim(bottom=0)
    return ax


def slices(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    values: Any = None,
    at: Mapping | None = None,
    level: float = 0.95,
    response: str | None = None,
) -> Axes:
    """Draw the density of y, with a credible band, at several values of one covariate.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column to vary; by default the first numeric one.
        ax: the axes to draw on; by default those of a new figure.
        values: values of the covariate. By default a category's levels, or else the 10%, 50% and
            90% quantiles.
        at: a dict of values for the other covariates.
        level: the probability of the pointwise credible bands.
        response: the name of the response, if the fit has several.

    Returns:
        The matplotlib axes.

    Example:
        >>> len(bnp.plots.slices(fit, values=[10.0, 30.0]).lines)
        2
    """
    samples = get_thinned_samples(fit)
    covariates = Covariates(samples.training)
    name = covariates.name(covariate)
    if values is None and not covariates.is_category(name):
        values = covariates.table[name].quantile(_SLICES, interpolation="nearest").unique()
    along = CovariateAxis.from_samples(samples, name, at, values)
    names = [format_value(value) for value in along.values]
    return add_legend(_draw_slices(samples, along.x, names, ax, level, response), name)


def density(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    at: Mapping | None = None,
    response: str | None = None,
) -> Axes:
    """Draw a heat map of the density of y along one covariate, with the data and the mean.

    With no covariates, draw the density and its 95% band over a histogram.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        at: a dict of values for the other covariates.
        response: the name of the response, if the fit has several.

    Returns:
        The matplotlib axes.

    Example:
        >>> bnp.plots.density(fit).get_ylabel()
        'accel'
    """
    from matplotlib.colors import PowerNorm

    samples = get_thinned_samples(fit)
    y, is_discrete = ResponseAxis.from_samples(samples, response), samples.model.family.is_discrete
    if covariate is None and not samples.training.design.names:
        ax = _draw_slices(samples, samples.training.x[:1], [""], ax, 0.95, response)
        bins: Any = np.arange(y.values.min() - 0.5, y.values.max() + 1) if is_discrete else 30
        ax.hist(y.values, bins if np.size(bins) < 200 else 30, density=True, color="0.85", zorder=0)
        return ax
    along, grid = CovariateAxis.from_samples(samples, covariate, at), y.grid(samples)
    prediction = samples.predict_one(along.x, response)
    ax = along.axes(ax, y.name)
    positions = _get_positions(samples, grid, ax.yaxis)
    mesh = ax.pcolormesh(
        along.positions,
        positions,
        prediction.pdf(grid).T,
        cmap="Blues",
        norm=PowerNorm(0.5, vmin=0),  # keeps low densities visible beside sharp peaks
        shading="nearest" if is_discrete or along.is_category else "gouraud",
        rasterized=True,
    )
    ax.figure.colorbar(mesh, ax=ax, label=_get_unit(samples))
    limits = ax.get_ylim()
    along.draw_points(ax, y.values, "black", _MAX_DOTS)
    if samples.training.classes is None:
        has_mean = np.isfinite(means := prediction.mean()).all()
        middle = means if has_mean else prediction.quantile(0.5)
        along.draw_curve(
            ax, middle, color="C1", **build_legend_style("mean" if has_mean else "median")
        )
        add_legend(ax)
    ax.set_ylim(limits)
    return ax
