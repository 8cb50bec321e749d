"""Helpers for the plots: axes, labels without math parsing, and grids along one covariate."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from numpyro_bnp.data import tables
from numpyro_bnp.data.settings import Covariates
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

_NUM_ROWS, _NUM_POINTS, _NUM_DRAWS = 96, 128, 1024
_MAX_DOTS = 5000
_GOLDEN = (5**0.5 - 1) / 2  # random jitter could share its seed with simulated data


def create_axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    import matplotlib.pyplot as plt

    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax


def add_legend(ax: Axes, title: str | None = None) -> Axes:
    handles = [each for each in ax.get_children() if each.get_gid() == "legend"]
    # Given explicitly, labels that start with an underscore are not dropped.
    labels = [str(each.get_label()) for each in handles]
    # Left implicit, "best" warns whenever a busy machine takes a second to choose a position.
    legend = ax.legend(handles, labels, loc="best", title=title, ncols=1 + (len(labels) > 6))
    for text in *legend.get_texts(), legend.get_title():
        text.set_parse_math(False)
    return ax


def build_legend_style(label: object) -> dict[str, Any]:
    return {"label": str(label), "gid": "legend"}


def set_tick_labels(axis: Any, labels: Any) -> None:
    axis.set_ticks(range(len(labels)), [str(label) for label in labels], parse_math=False)


def subsample_rows(count: int, max_count: int = _MAX_DOTS) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:max_count])


def get_thinned_samples(fit: Fit) -> Samples:
    """Return about `_NUM_DRAWS` draws at most, since more would not change a plot visibly."""
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a result of bnp.fit, not a {type(fit).__name__}")
    return fit._samples.thin_to(_NUM_DRAWS)


class ResponseAxis(NamedTuple):
    name: str
    values: np.ndarray  # codes for classes, and rates for counts with an exposure

    @classmethod
    def from_samples(cls, samples: Samples, name: str | None) -> Self:
        training = samples.training
        index = training.find_response_index(name)
        if index is not None:
            return cls(training.response_columns[index], training.y[:, index])
        if training.exposure is not None:
            return cls(
                f"{training.response_name} per unit of exposure", training.y / training.exposure
            )
        return cls(training.response_name, training.y)

    def grid(self, samples: Samples) -> np.ndarray:
        """Return the classes, whole numbers or evenly spaced values that span the data."""
        low, high = self.values.min(), self.values.max()
        if samples.training.classes is not None:
            return samples.training.classes.labels.to_numpy()
        if samples.model.family.is_discrete:
            return np.unique(np.linspace(min(low, 0), high + 1, _NUM_POINTS).round())
        return np.linspace(low - 0.1 * (high - low), high + 0.1 * (high - low), _NUM_POINTS)


def _to_axis(column: pd.Series) -> np.ndarray:
    """Return values that matplotlib can draw: dates in UTC, and durations in seconds."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None).to_numpy()
    return (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy()


class CovariateAxis(NamedTuple):
    """One covariate as the horizontal axis, with the others at reference values or at `at`."""

    name: str
    values: np.ndarray  # in the data's units or labels
    positions: np.ndarray  # on the axis
    x: np.ndarray  # encoded rows
    observed: np.ndarray  # the fitted rows' positions on the axis
    is_category: bool

    @classmethod
    def from_samples(
        cls, samples: Samples, covariate: str | int | None, at: Mapping | None, values: Any = None
    ) -> Self:
        covariates = Covariates(samples.training)
        name = covariates.name(covariate)
        is_category, observed = covariates.is_category(name), _to_axis(covariates.table[name])
        values = covariates.build_grid(name, _NUM_ROWS) if values is None else values
        values = tables.as_series("values", values)
        rows = covariates.build_cross_product(
            name, values, covariates.apply_changes(covariates.build_reference_row(), at)
        )
        x = covariates.encode(rows)
        if observed.dtype.kind == "M":  # encoding has checked that any text is in ISO format
            values = pd.to_datetime(values)
        positions = values = _to_axis(values)
        if is_category:
            positions, matches = np.arange(len(values)), observed[:, None] == values
            jitter = 0.4 * (np.arange(len(observed)) * _GOLDEN % 1 - 0.5)
            observed = np.where(matches.any(1), matches.argmax(1) + jitter, np.nan)
        return cls(name, values, positions, x, observed, is_category)

    def axes(self, ax: Axes | None, y_label: str) -> Axes:
        ax = create_axes(ax, self.name, y_label)
        if self.is_category:
            set_tick_labels(ax.xaxis, [format_value(value) for value in self.values])
        elif self.observed.dtype.kind == "M":
            from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

            ax.xaxis.set_major_locator(locator := AutoDateLocator())
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return ax

    def draw_curve(
        self, ax: Axes, middle: np.ndarray, band: np.ndarray | None = None, **style: Any
    ) -> None:
        """Draw a line within its band, or for a category a dot on a bar."""
        shape: Any = {"marker": "o", "linestyle": ""} if self.is_category else {}
        color = ax.plot(self.positions, middle, **shape, **style)[0].get_color()
        if band is not None and self.is_category:
            ax.vlines(self.positions, *band.T, color=color)
        elif band is not None:
            ax.fill_between(self.positions, *band.T, color=color, alpha=0.25, linewidth=0)

    def draw_points(
        self, ax: Axes, y: np.ndarray, color: str = "0.25", max_count: int = _MAX_DOTS
    ) -> None:
        rows = subsample_rows(len(y), max_count)
        size = float(np.clip(3000 / len(rows), 2, 10))
        ax.scatter(self.observed[rows], y[rows], size, color, linewidths=0, zorder=1.5)


def format_value(value: Any) -> str:
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return f"{value:.4g}" if isinstance(value, float) else str(value)
