"""The point partition, the similarity matrix, and the number of clusters."""

from typing import Any

import numpy as np

from numpyro_bnp.plots.axes import (
    Axes,
    CovariateAxis,
    ResponseAxis,
    add_legend,
    build_legend_style,
    create_axes,
    get_thinned_samples,
    set_tick_labels,
    subsample_rows,
)
from numpyro_bnp.plots.curves import MAX_COLORS, get_cluster_color
from numpyro_bnp.posterior.partitions import labels as partitions
from numpyro_bnp.results.fit import Fit
from numpyro_bnp.results.partitions import PartitionMethods

_MARKERS = "osD^vP*X<>ph"
_MAX_CELLS = 1000  # along a side of the matrix


def partition(
    fit: Fit,
    covariate: str | int | None = None,
    ax: Axes | None = None,
    *,
    response: str | None = None,
) -> Axes:
    """Draw the data with a colour for each cluster, and a marker for each nested cluster.

    Args:
        fit: a result of `bnp.fit`.
        covariate: the name or index of the column on the horizontal axis.
        ax: the axes to draw on; by default those of a new figure.
        response: the name of the response, if the fit has several.

    Returns:
        The matplotlib axes.

    Example:
        >>> bnp.plots.partition(fit).get_xlabel()
        'times'
    """
    samples = get_thinned_samples(fit)
    along, y = (
        CovariateAxis.from_samples(samples, covariate, None),
        ResponseAxis.from_samples(samples, response),
    )
    is_nested = samples.partitions.parent_indices is not None
    outer, inner = fit.nested_partition().to_numpy().T if is_nested else [fit.partition()] * 2
    if (groups := samples.training.groups) is not None:
        outer, inner = outer[groups.codes], inner[groups.codes]
    ax, rows = along.axes(ax, y.name), subsample_rows(len(outer))
    for cluster, part in np.unique(np.column_stack([outer, is_nested * inner])[rows], axis=0):
        selected = rows[(outer[rows] == cluster) & (is_nested * inner[rows] == part)]
        style = build_legend_style(cluster) if part == 0 and cluster < MAX_COLORS else {}
        color, marker = get_cluster_color(cluster), _MARKERS[part % len(_MARKERS)]
        ax.scatter(
            along.observed[selected],
            y.values[selected],
            18,
            color,
            marker=marker,
            linewidths=0,
            **style,
        )
    if samples.training.classes is not None:
        set_tick_labels(ax.yaxis, samples.training.classes.labels)
    return add_legend(ax, f"{fit.model.levels[0]} cluster" if is_nested else "cluster")


def similarity(fit: PartitionMethods, level: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the similarity matrix of up to 1,000 rows, ordered by hierarchical clustering.

    Args:
        fit: a result of `bnp.fit` or `bnp.from_mcmc`.
        level: the name of one of two nested partitions; by default the response clusters.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The matplotlib axes.

    Example:
        >>> bnp.plots.similarity(fit).images[0].get_array().shape
        (133, 133)
    """
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    labels = fit._labels(level)
    matrix = partitions.compute_similarity(labels[:, subsample_rows(labels.shape[1], _MAX_CELLS)])
    if len(matrix) > 2:
        order = hierarchy.leaves_list(hierarchy.average(squareform(1 - matrix, checks=False)))
        matrix = matrix[np.ix_(order, order)]
    label = ("groups" if hasattr(fit, "groups") else "rows") + ", reordered"
    ax = create_axes(ax, label, label)
    image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster")
    return ax


def num_clusters(fit: Any, level: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the posterior of the number of clusters, with a dot for each chain's estimate.

    Args:
        fit: a result of `bnp.fit` or `bnp.from_mcmc`.
        level: the name of one of two nested partitions; by default the response clusters.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The matplotlib axes.

    Example:
        >>> bnp.plots.num_clusters(fit).get_xlabel()
        'number of clusters'
    """
    from matplotlib.ticker import MaxNLocator

    counts = fit.num_clusters(*([level] if level else []))
    values = np.arange(counts.min(), counts.max() + 1)
    fractions = (counts[..., None] == values).mean(1)
    ax = create_axes(ax, f"number of {level + ' ' if level else ''}clusters", "probability")
    ax.bar(values, fractions.mean(0), color="C0", alpha=0.6)
    ax.plot(values, fractions.T, "o", color="0.2", markersize=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax
