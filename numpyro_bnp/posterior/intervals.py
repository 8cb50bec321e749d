"""Tables of posterior means and intervals, for values and for their ranks."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import rankdata

from numpyro_bnp.data.checks import check_level


def _compute_tail_probabilities(level: float) -> tuple[float, float]:
    check_level(level)
    return (1 - level) / 2, (1 + level) / 2


def compute_weighted_interval(
    values: Float[np.ndarray, "*items draws"], weights: np.ndarray, level: float
) -> Float[np.ndarray, "*items 2"]:
    order = np.argsort(values, axis=-1)
    running = np.take_along_axis(np.broadcast_to(weights, values.shape), order, -1).cumsum(-1)
    ranks = [
        (running[..., :-1] < tail * running[..., -1:]).sum(-1)
        for tail in _compute_tail_probabilities(level)
    ]
    return np.take_along_axis(values, np.take_along_axis(order, np.stack(ranks, -1), -1), -1)


def build_interval_table(
    draws: Float[np.ndarray, "chain draw items"], index: pd.Index, level: float
) -> pd.DataFrame:
    low, high = np.quantile(draws, _compute_tail_probabilities(level), axis=(0, 1))
    return pd.DataFrame({"mean": draws.mean((0, 1)), "low": low, "high": high}, index)


def build_rank_table(
    draws: Float[np.ndarray, "chain draw items"], index: pd.Index, level: float
) -> pd.DataFrame:
    """Rank the items from the largest in each draw, and sort them by their mean rank.

    Tied items get their midrank, and their intervals extend to both ends of the tie.
    """
    low, high = _compute_tail_probabilities(level)
    first, last = (rankdata(-draws, method, axis=-1) for method in ("min", "max"))
    table = build_interval_table(draws, index, level).assign(
        rank=(first.mean((0, 1)) + last.mean((0, 1))) / 2,
        rank_low=np.quantile(first, low, axis=(0, 1), method="lower").astype(int),
        rank_high=np.quantile(last, high, axis=(0, 1), method="higher").astype(int),
    )
    return table.sort_values("rank", kind="stable")
