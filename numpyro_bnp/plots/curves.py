"""Curves along one covariate: the regression, quantiles, weights, effects and prior draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numpyro_bnp.plots.axes import (
    Axes,
    CovariateAxis,
    ResponseAxis,
    add_legend,
    build_legend_style,
    get_thinned_samples,
    set_tick_labels,
)
from numpyro_bnp.posterior.effects.averages import InfiniteMeanError
from numpyro_bnp.posterior.prediction.classes import ClassPrediction
from numpyro_bnp.results.fit import Fit
from numpyro_bnp.results.prior_draws import sample_prior_responses

MAX_COLORS = 10


def regression(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    at: Mapping | None = None,
    level: float = 0.95,
    response: str | None = None,
) -> Axes:
    """Draw the mean of y with its credible band, and the central prediction interval for y.

    If y has no finite mean, the median is drawn. For classes, their probabilities are drawn.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        at: a dict of values for the other covariates.
        level: the probability of the band and of the prediction interval.
        response: the name of the response, if the fit has several.

    Returns:
        The matplotlib axes.

    Example:
        >>> bnp.plots.regression(fit).get_ylabel()
        'accel'
    """
    samples = get_thinned_samples(fit)
    along, y = (
        CovariateAxis.from_samples(samples, covariate, at),
        ResponseAxis.from_samples(samples, response),
    )
    prediction = samples.predict_one(along.x, response)
    if isinstance(prediction, ClassPrediction):
        ax = along.axes(ax, "probability")
        probabilities, bands = prediction.probabilities(), prediction.probability_band(level)
        is_binary = len(prediction.classes) == 2
        for index, label in list(enumerate(prediction.classes))[is_binary:]:
            along.draw_curve(
                ax, probabilities[:, index], bands[:, index], **build_legend_style(label)
            )
        if is_binary:
            along.draw_points(ax, y.values)
        return add_legend(ax, y.name)
    ax = along.axes(ax, y.name)
    if np.isfinite(means := prediction.mean()).all():
        label, middle, band = "mean", means, prediction.mean_band(level)
    else:
        label, middle, band = (
            "median",
            prediction.quantile(0.5),
            prediction.quantile_band(0.5, level),
        )
    along.draw_curve(
        ax, middle, band, color="C0", **build_legend_style(f"{label}, with a {level:.0%} band")
    )
    low, high = prediction.quantile([(1 - level) / 2, (1 + level) / 2]).T
    along.draw_curve(
        ax, low, color="C1", linewidth=1, **build_legend_style(f"{level:.0%} of new values")
    )
    along.draw_curve(ax, high, color="C1", linewidth=1)
    along.draw_points(ax, y.values)
    return add_legend(ax)


def quantiles(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    probabilities: Sequence[float] = (0.05, 0.25, 0.5, 0.75, 0.95),
    at: Mapping | None = None,
    level: float | None = None,
    response: str | None = None,
) -> Axes:
    """Draw quantiles of y given x.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        probabilities: the quantiles to draw, each in (0, 1).
        at: a dict of values for the other covariates.
        level: the probability of the credible bands; by default none are drawn.
        response: the name of the response, if the fit has several.

    Returns:
        The matplotlib axes.

    Raises:
        ValueError: if the response has classes.

    Example:
        >>> len(bnp.plots.quantiles(fit, probabilities=[0.1, 0.5, 0.9]).lines)
        3
    """
    from matplotlib import colormaps

    samples, levels = get_thinned_samples(fit), np.ravel(probabilities)
    if samples.training.classes is not None:
        raise ValueError("classes have no quantile curves; use plots.regression")
    along, y = (
        CovariateAxis.from_samples(samples, covariate, at),
        ResponseAxis.from_samples(samples, response),
    )
    prediction = samples.predict_one(along.x, response)
    curves = prediction.quantile(levels)
    bands = None if level is None else prediction.quantile_band(levels, level)
    ax = along.axes(ax, y.name)
    for index in np.argsort(-levels):
        band, color = (
            None if bands is None else bands[:, index],
            colormaps["viridis"](0.9 * levels[index]),
        )
        along.draw_curve(
            ax,
            curves[:, index],
            band,
            color=color,
            **build_legend_style(f"{100 * levels[index]:g}%"),
        )
    along.draw_points(ax, y.values, "0.6")
    return add_legend(ax, "quantile")


def weights(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    at: Mapping | None = None,
) -> Axes:
    """Draw the weight of each cluster of `partition()`. Clusters after the tenth are grey.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        at: a dict of values for the other covariates.

    Returns:
        The matplotlib axes.

    Raises:
        TypeError: if `fit` is a `GroupedFit`.

    Example:
        >>> bnp.plots.weights(fit).get_ylabel()
        'weight'
    """
    along = CovariateAxis.from_samples(get_thinned_samples(fit), covariate, at)
    curves = fit._compute_cluster_probabilities(along.x)
    ax = along.axes(ax, "weight")
    for cluster, curve in enumerate(curves.T):
        style = build_legend_style(cluster) if cluster < MAX_COLORS else {}
        along.draw_curve(ax, curve, color=get_cluster_color(cluster), **style)
    ax.set_ylim(-0.02, 1.02)
    return add_legend(ax, "cluster")


def get_cluster_color(cluster: int) -> str:
    return f"C{cluster}" if cluster < MAX_COLORS else "0.8"


def effect(
    fit: Fit, covariate: str | int | None = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw `Fit.effect` with its credible band. If y has no finite mean, the median is drawn.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        **options: keyword arguments of `Fit.effect`.

    Returns:
        The matplotlib axes.

    Example:
        >>> bnp.plots.effect(fit, "times", values=[10.0, 30.0]).get_ylabel()
        'mean of accel'
    """
    samples = get_thinned_samples(fit)
    name = CovariateAxis.from_samples(samples, covariate, None).name
    try:
        table = fit.effect(name, **options)
    except InfiniteMeanError:
        options["quantile"] = 0.5
        table = fit.effect(name, **options)
    along, y = (
        CovariateAxis.from_samples(samples, name, None, table.index),
        ResponseAxis.from_samples(samples, options.get("response")).name,
    )
    labels = {"quantile": "{1:g} quantile of {0}", "exceeds": "P({} > {})", "equals": "P({} = {})"}
    given = (text.format(y, options[k]) for k, text in labels.items() if options.get(k) is not None)
    ax = along.axes(ax, next(given, f"mean of {y}"))
    along.draw_curve(ax, table["estimate"].to_numpy(), table[["low", "high"]].to_numpy())
    return ax


def prior_predictive(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    count: int = 5,
    seed: int = 0,
    response: str | None = None,
) -> Axes:
    """Draw data sets from the fit's prior, at its training covariates, with the observed data.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        count: the number of data sets.
        seed: the random seed.
        response: the name of the response, if the fit has several.

    Returns:
        The matplotlib axes.

    Raises:
        ValueError: if every row has a missing covariate.

    Example:
        >>> bnp.plots.prior_predictive(fit, count=3).get_xlabel()
        'times'
    """
    samples = get_thinned_samples(fit)
    along, y = (
        CovariateAxis.from_samples(samples, covariate, None),
        ResponseAxis.from_samples(samples, response),
    )
    rows, replicates = sample_prior_responses(samples, count, seed)
    if (index := samples.training.find_response_index(response)) is not None:
        replicates = replicates[..., index]
    ax = along.axes(ax, y.name)
    along.draw_points(ax, y.values, "black")
    for replicate_index, values in enumerate(replicates):
        ax.scatter(
            along.observed[rows],
            values,
            8,
            f"C{replicate_index}",
            alpha=0.6,
            linewidths=0,
            zorder=1,
        )
    if samples.training.classes is not None:
        set_tick_labels(ax.yaxis, samples.training.classes.labels)
    else:
        # A prior's heavy tails would otherwise dominate the vertical range.
        low, high = np.nanquantile(replicates, [0.05, 0.95], method="nearest")
        low, high = min(low, y.values.min()), max(high, y.values.max())
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    ax.set_title("Data sets from the prior, in colour")
    return ax
