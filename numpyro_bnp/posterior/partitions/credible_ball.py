"""The uncertainty about a point partition (Wade and Ghahramani 2018)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from numpyro_bnp.data.checks import check_level
from numpyro_bnp.posterior.partitions.labels import Labels, relabel_by_size
from numpyro_bnp.posterior.partitions.search import Loss, compute_distances


class CredibleBall(NamedTuple):
    """The smallest ball around `center` that contains a given fraction of the sampled partitions.

    `farthest` is the most distant of those. `coarsest` and `finest` are the most distant of the
    ones with the fewest and with the most clusters.
    """

    center: Int[np.ndarray, " rows"]
    radius: float
    coarsest: Int[np.ndarray, " rows"]
    finest: Int[np.ndarray, " rows"]
    farthest: Int[np.ndarray, " rows"]


def compute_credible_ball(
    labels: Labels, center: Int[np.ndarray, " rows"], probability: float, loss: Loss
) -> CredibleBall:
    check_level(probability, "probability")
    away = compute_distances(labels, center, loss)
    radius = float(np.quantile(away, probability, method="inverted_cdf"))
    inside = np.flatnonzero(away <= radius)
    counts = np.array([np.count_nonzero(np.bincount(labels[draw])) for draw in inside])
    groups = inside[counts == counts.min()], inside[counts == counts.max()], inside
    bounds = (relabel_by_size(labels[group[away[group].argmax()]]) for group in groups)
    return CredibleBall(center, radius, *bounds)
