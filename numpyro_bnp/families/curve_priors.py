"""A fixed base measure for piecewise regression, from rough estimates of noise and slope."""

import numpy as np
from jaxtyping import Float

from numpyro_bnp.conjugate.linear_gaussian import LinearGaussianBase

_CLASS_SLOPE = 1.5
_OTHER_SLOPE = 1.0


def _fit_pieces(rows: np.ndarray, column: int, num_inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Fit blocks of sorted rows; return their noise variances and the slopes between blocks."""
    size = max(int(len(rows) ** 0.5), 2 * num_inputs + 2)
    # Tied rows are sorted by response, so splitting them between blocks would bias the variances.
    _, firsts = np.unique(rows[:, column], return_index=True)
    ends = np.unique(
        firsts[np.searchsorted(firsts, range(0, len(rows) - size + 1, size), "right") - 1]
    )
    variances, centers = [], []
    for piece in np.split(rows, ends[1:]):
        inputs, outputs = np.hsplit(piece, [num_inputs])
        coef, _, rank, _ = np.linalg.lstsq(inputs, outputs)
        squares = ((outputs - inputs @ coef) ** 2).sum(0)
        variances.append(squares / (len(piece) - rank) if len(piece) > rank else 1 + 0 * squares)
        centers.append(np.median(piece, axis=0))
    steps = np.diff(centers, axis=0)
    return np.array(variances), np.abs(steps[:, num_inputs:] / steps[:, column, None])


def fix_hyperparameters(
    base: LinearGaussianBase, rows: Float[np.ndarray, "sorted width"], column: int, has_noise: bool
) -> LinearGaussianBase:
    """Replace learned hyperparameters by estimates; the forward recursion needs fixed values."""
    hyper, size = base.hyper, base.num_inputs
    if not has_noise:
        noise, rate, slope = 1.0, np.ones(1), _CLASS_SLOPE
    else:
        variances, slopes = _fit_pieces(rows, column, size)
        minimum = np.asarray(hyper.floor[size:])
        # The prior is heavy-tailed above its rate and light below, so use a low quantile.
        rate = np.quantile(variances, 0.25, axis=0) + minimum
        noise = float(np.mean(np.median(variances, axis=0) + minimum))
        slope = max(1.0, float(np.quantile(slopes, 0.75))) if len(slopes) else 1.0
    scales = np.full(size, _OTHER_SLOPE)
    scales[0], scales[column] = np.hypot(1, slope), slope
    values = np.maximum(
        np.append(noise / scales**2, rate), np.where(np.arange(base.width) < size, hyper.floor, 0)
    )
    fixed = {
        "value": np.where(hyper.learned, values, hyper.value),
        "learned": np.zeros(base.width, bool),
    }
    return base.with_hyper(hyper._replace(**fixed))  # type: ignore[arg-type]
