"""The resolution of y when whole groups, and not rows, join clusters."""

import numpy as np
from jaxtyping import Int

from numpyro_bnp.data.scaling import Scaling

_EXACT = 1e-20  # a mean squared residual, in standardized units, that is only rounding error


def compute_grouped_scaling(
    x: np.ndarray, y: np.ndarray, codes: Int[np.ndarray, " rows"]
) -> Scaling:
    """Count only the ties that can collapse a cluster: those in groups that a line fits exactly.

    If such a group has rows to spare, as one with a constant y does, it is taken to hide as much
    scatter as one row of a typical group has. It would otherwise drag the noise's prior to zero.
    """
    scaling = Scaling.from_data(x, y)
    rows = np.asarray(scaling.standardize(x, y))
    membership_mask = np.split(rows[np.argsort(codes)], np.cumsum(np.bincount(codes))[:-1])
    scatter, spare = np.array([_fit_least_squares(group) for group in membership_mask]).T
    exact = (scatter <= _EXACT * np.bincount(codes)) | (spare == 0)
    largest_tie = np.unique(y[exact[codes]], return_counts=True)[1].max(initial=1)
    hidden = scaling.step[-1] ** 2 / 12 * (largest_tie - 1)
    if spare[exact].any() and not exact.all():
        hidden = max(hidden, np.median(scatter[~exact] / spare[~exact]))
    return scaling._replace(tied_scatter=np.append(scaling.tied_scatter[:-1], hidden))


def _fit_least_squares(rows: np.ndarray) -> tuple[float, int]:
    """Return the residual sum of squares and its degrees of freedom."""
    coef, _, rank, _ = np.linalg.lstsq(rows[:, :-1], rows[:, -1])
    return np.sum((rows[:, -1] - rows[:, :-1] @ coef) ** 2), len(rows) - int(rank)
