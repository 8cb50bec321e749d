"""The probability that a new row belongs to each cluster of a point partition."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from numpyro_bnp.posterior.partitions.labels import Labels
from numpyro_bnp.posterior.prediction.chunks import Chunks


def compute_cluster_fractions(
    labels: Labels, partition: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "draws regressions clusters"]:
    """Return the fraction of each drawn regression's rows in each cluster of `partition`."""
    shape = int(labels.max()) + 1, int(partition.max()) + 1
    codes = (np.ravel_multi_index((draw, partition), shape) for draw in labels)
    counts = np.reshape(
        [np.bincount(each, minlength=np.prod(shape)) for each in codes], (-1, *shape)
    )
    return counts / np.maximum(counts.sum(-1, keepdims=True), 1)


def compute_cluster_probabilities(
    chunks: Chunks, fractions: np.ndarray, points: Any
) -> Float[np.ndarray, "rows clusters"]:
    """Given standardized responses as `points`, condition on them too."""
    result, draws = np.empty((len(chunks), fractions.shape[-1])), np.arange(len(fractions))
    for rows, count, (mixtures, log_draw_weights) in chunks:
        with jax.enable_x64(True):
            old_logs, new_logs = mixtures.log_weights, mixtures.new_log_weight
            if points is not None:
                old_logs += mixtures.components.log_prob(points[rows, None])
                new_logs += mixtures.new_integrated.log_prob(points[rows, None])
        logs = np.concatenate([chunks.join_blocks(old_logs), chunks.join_blocks(new_logs)[None]])
        logs += chunks.join_blocks(log_draw_weights)
        weights = np.exp(logs - np.nanmax(logs, axis=(0, 2), keepdims=True))
        weights = np.nan_to_num(weights) / np.nansum(weights, axis=(0, 2), keepdims=True)
        indices = np.arange(len(logs) - 1)[:, None, None]
        if mixtures.regressions is not None:
            indices = chunks.join_blocks(mixtures.regressions)
        total = sum(
            (weight[..., None] * fractions[draws, index.clip(max=fractions.shape[1] - 1)]).sum(-2)
            for weight, index in zip(weights[:-1], indices, strict=True)
        )
        result[rows[:count]] = np.asarray(total)[:count]
    return result
