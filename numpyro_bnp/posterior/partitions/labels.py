"""Summaries of the sampled partitions."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from numpyro_bnp.data.training import raise_for_omitted_rows

Level = Literal["response", "covariate"]
Labels = Int[np.ndarray, "draws rows"]

MAX_SIMILARITY_ROWS = 20_000


class Partitions(NamedTuple):
    inner_labels: Int[np.ndarray, "draws rows"]
    # Each component's response cluster, if the clusters are nested.
    parent_indices: Int[np.ndarray, "draws components"] | None
    draws: tuple[np.ndarray, ...]  # the chain and the draw that each comes from
    imputed_values: Float[np.ndarray, "draws cells"] | None = (
        None  # the missing covariates, standardized
    )

    def labels(self, level: Level) -> Labels:
        if level == "covariate" or self.parent_indices is None:
            return self.inner_labels
        return np.take_along_axis(
            self.parent_indices.astype(self.inner_labels.dtype), self.inner_labels, axis=1
        )


class OmittedPartitions:
    """A placeholder for the labels of a fit that was saved without its rows."""

    inner_labels = parent_indices = draws = imputed_values = labels = property(
        raise_for_omitted_rows
    )


def _as_bytes(table: np.ndarray) -> np.ndarray:
    """Whole rows as bytes sort far faster than as records with a field for each number."""
    return np.ascontiguousarray(table).view(f"V{table[0].nbytes}")[:, 0]


def compute_similarity(labels: Labels) -> Float[np.ndarray, "rows rows"]:
    num_rows = labels.shape[1]
    if num_rows > MAX_SIMILARITY_ROWS:
        raise ValueError(
            f"a similarity matrix for {num_rows:,} rows would take {8e-9 * num_rows**2:,.1f} GB "
            f"(the limit is {MAX_SIMILARITY_ROWS:,} rows); use partition() instead"
        )
    # Rows that have the same label in every draw are computed once.
    _, firsts, kinds = np.unique(_as_bytes(labels.T), return_index=True, return_inverse=True)
    clusters = np.arange(labels.max() + 1)
    together = np.zeros((len(firsts), len(firsts)), np.float32)
    step = max(1, 2**26 // (len(firsts) * len(clusters)))
    for start in range(0, len(labels), step):
        membership_mask = labels[start : start + step, firsts].T[..., None] == clusters
        membership_mask = membership_mask[:, membership_mask.any(0)].astype(np.float32)
        together += membership_mask @ membership_mask.T
    return np.divide(together[np.ix_(kinds, kinds)], len(labels), dtype=float)


def select_evenly(total: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced indices in `range(total)`."""
    return np.linspace(0, total - 1, min(total, max_count)).astype(int)


def relabel_by_size(partition: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Number the clusters by decreasing size, breaking ties by first row index."""
    _, firsts, codes, sizes = np.unique(partition, True, True, True)
    return np.argsort(np.lexsort([firsts, -sizes]))[codes]


class ProbablePartitions(NamedTuple):
    """The partitions that were sampled most often, and their relative frequencies."""

    partitions: Int[np.ndarray, "count rows"]
    probabilities: Float[np.ndarray, " count"]


def find_most_probable(labels: Labels, count: int) -> ProbablePartitions:
    named = np.array([relabel_by_size(draw).astype(labels.dtype) for draw in labels])
    _, firsts, repeats = np.unique(_as_bytes(named), return_index=True, return_counts=True)
    best = np.argsort(-repeats, kind="stable")[:count]
    return ProbablePartitions(named[firsts[best]].astype(int), repeats[best] / len(labels))
