"""Calibration of held-out predictions, by the probability integral transform (PIT)."""

import numpy as np
from scipy.stats import kstwo

from numpyro_bnp.comparison.compare import Comparison, compare
from numpyro_bnp.plots.axes import Axes, add_legend, build_legend_style, create_axes
from numpyro_bnp.results.fit import Fit


def calibration(scored: Fit | Comparison, ax: Axes | None = None) -> Axes:
    """Draw the empirical CDF of each model's held-out PIT values, minus the uniform CDF.

    A calibrated model's whole curve stays in the grey band with probability at least 95%.

    Args:
        scored: a `Comparison`, or a `Fit`, which is first scored by `bnp.compare`.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The matplotlib axes.

    Raises:
        ValueError: if there are several responses, or more than two unordered classes.

    Example:
        >>> model = bnp.RestrictedDPMixture()
        >>> exact = bnp.fit("accel ~ times", bnp.datasets.mcycle(), model, progress_bar=False)
        >>> comparison = bnp.compare({"restricted": exact}, max_refits=2, progress_bar=False)
        >>> bnp.plots.calibration(comparison).get_xlabel()
        'predicted quantile'
    """
    comparison = compare({scored.model.title: scored}) if isinstance(scored, Fit) else scored
    pits = comparison.pointwise["pit"]
    if pits.isna().all(axis=None):
        raise ValueError(
            "calibration needs one response, whose values have an order; "
            "scored has several responses or unordered classes"
        )
    levels, reach = np.linspace(0, 1, 201), kstwo(len(pits)).ppf(0.95)
    ax = create_axes(ax, "predicted quantile", "share of rows below it, less that quantile")
    ax.fill_between(levels, -np.minimum(reach, levels), np.minimum(reach, 1 - levels), color="0.9")
    ax.axhline(0, color="0.5", linewidth=1)
    for name, values in pits.items():
        fractions = np.searchsorted(np.sort(values), levels, "right") / len(values)
        ax.plot(levels, fractions - levels, **build_legend_style(name))
    return add_legend(ax)
