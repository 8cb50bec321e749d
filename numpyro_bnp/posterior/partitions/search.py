"""The partition with the least expected loss, found by local search with no n x n matrix.

Variation of information and Binder's loss are both sum f(a) + sum f(b) - 2 sum f(a & b), over the
sizes of two partitions' clusters and of their intersections, with f = n log n or n squared.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import xlogy

from numpyro_bnp.posterior.partitions.labels import Labels, relabel_by_size, select_evenly

Loss = Literal["vi", "binder"]

_MIN_DRAWS, _MAX_DRAWS, _MAX_LABELS = 32, 2000, 2**23
_ROUGH_DRAWS, _MAX_STARTS, _FINALISTS = 128, 8, 3
_WORK = 2**25  # labels times descents; large problems get fewer descents
_TOLERANCE, _DIGITS = 1e-12, 10


def tabulate_size_costs(loss: Loss, num_rows: int) -> Float[np.ndarray, " sizes"]:
    """Tabulate f, scaled so that a loss is in bits, or is the fraction of pairs that disagree."""
    sizes = np.arange(num_rows + 2.0)
    if loss == "vi":
        return xlogy(sizes, sizes) / (num_rows * np.log(2))
    if loss == "binder":
        return (sizes / num_rows) ** 2
    raise ValueError(f"loss must be 'vi' or 'binder', not {loss!r}")


def compute_distances(
    labels: Labels, partition: Int[np.ndarray, " rows"], loss: Loss
) -> np.ndarray:
    """Return the loss between the partition and each draw."""
    costs, width = tabulate_size_costs(loss, len(partition)), int(partition.max()) + 1

    def total(codes: np.ndarray) -> float:
        return costs[np.bincount(codes)].sum()

    each = [total(draw) - 2 * total(draw * np.intp(width) + partition) for draw in labels]
    return np.maximum(total(partition) + np.array(each), 0)


class _Candidate(NamedTuple):
    labels: Int[np.ndarray, " rows"]
    sizes: Int[np.ndarray, " slots"]
    shared: Int[np.ndarray, "cells slots"]  # rows in both a sampled cluster and a candidate cluster
    loss: float  # up to a constant


class _Search:
    """A cell is one cluster of one draw."""

    def __init__(self, labels: Labels, loss: Loss, max_clusters: int) -> None:
        self.labels, self.max_clusters = labels, max_clusters
        num_draws, num_rows = labels.shape
        ends = np.cumsum(labels.max(1) + 1, dtype=np.int32)
        self.cells = np.ascontiguousarray(
            (labels + np.insert(ends[:-1], 0, 0)[:, None]).T, np.int32
        )
        self.num_cells, self.costs = int(ends[-1]), tabulate_size_costs(loss, num_rows)
        self.steps = np.diff(self.costs, prepend=0)
        starts = np.arange(num_rows + 1, dtype=np.int32) * num_draws
        fractions = np.full(self.cells.size, 2 / num_draws, np.float32)
        self.membership = sparse.csr_array((fractions, self.cells.ravel(), starts))

    def _count(self, rows: np.ndarray | slice, labels: np.ndarray, slots: int) -> np.ndarray:
        indices = (self.cells[rows] * np.intp(slots) + labels[:, None]).ravel()
        return np.bincount(indices, minlength=self.num_cells * slots).reshape(-1, slots)

    def _score(self, labels: np.ndarray, shared: np.ndarray) -> _Candidate:
        sizes = np.bincount(labels, minlength=shared.shape[1])
        loss = self.costs[sizes].sum() - 2 * self.costs.take(shared).sum() / len(self.labels)
        return _Candidate(labels, sizes, shared, loss)

    def start(self, labels: np.ndarray) -> _Candidate:
        labels = relabel_by_size(labels)
        slots = min(int(labels.max()) + 2, self.max_clusters)
        return self._score(labels, self._count(slice(None), labels, slots))

    def move_rows(self, at: _Candidate, rows: np.ndarray, targets: np.ndarray) -> _Candidate:
        labels, slots = at.labels.copy(), len(at.sizes)
        labels[rows] = targets
        change = self._count(rows, targets, slots) - self._count(rows, at.labels[rows], slots)
        return self._score(labels, at.shared + change)

    def compact(self, at: _Candidate) -> _Candidate:
        """Keep exactly one empty slot, unless the clusters are at their limit."""
        used = at.sizes > 0
        padding = (0, int(used.sum() < self.max_clusters))
        sizes, shared = (
            np.pad(at.sizes[used], padding),
            np.pad(at.shared[:, used], ((0, 0), padding)),
        )
        return _Candidate((np.cumsum(used) - 1)[at.labels], sizes, shared, at.loss)

    def changes(self, at: _Candidate) -> Float[np.ndarray, "rows slots"]:
        """Return what each row would add to the loss in each other cluster, if it moved alone."""
        selected, steps = (np.arange(len(at.labels)), at.labels), self.steps.astype(np.float32)
        both = self.membership @ steps.take(np.hstack([at.shared + 1, at.shared]))
        joining, staying = np.hsplit(self.steps[np.append(at.sizes + 1, at.sizes)] - both, 2)
        changes = joining - staying[selected][:, None]
        changes[selected] = np.inf
        return changes

    def _try_moves(self, at: _Candidate) -> _Candidate | None:
        """Move all rows whose single move lowers the loss, halving the set on failure."""
        changes = self.changes(at)
        targets, gains = changes.argmin(1), changes.min(1)
        rows = np.argsort(gains)[: np.count_nonzero(gains < 0)]
        while len(rows):
            if (new := self.move_rows(at, rows, targets[rows])).loss < at.loss - _TOLERANCE:
                return new
            rows = rows[: len(rows) // 2]
        return None

    def _try_merge(self, at: _Candidate) -> _Candidate | None:
        costs, best, pair = self.costs, -_TOLERANCE, None
        for first in range(1, np.count_nonzero(at.sizes)):

            def growth(sizes: np.ndarray, first: int = first) -> np.ndarray:
                one, others = sizes[:, first, None], sizes[:, :first]
                return (costs.take(one + others) - costs[one] - costs.take(others)).sum(0)

            touched = at.shared[at.shared[:, first] > 0]
            changes = growth(at.sizes[None]) - 2 * growth(touched) / len(self.labels)
            if changes.min() < best:
                best, pair = changes.min(), (first, changes.argmin())
        if pair is None:
            return None
        rows = np.flatnonzero(at.labels == pair[0])
        return self.move_rows(at, rows, np.full(len(rows), pair[1]))

    def perturb(self, at: _Candidate, rng: np.random.Generator) -> Iterator[_Candidate]:
        """Yield multi-row changes that may lower the loss where no single-row move does."""
        changes = self.changes(at)
        for cluster in rng.permutation(np.count_nonzero(at.sizes)):
            selected = np.flatnonzero(at.labels == cluster)
            if at.sizes[-1] == 0:  # copy a cluster from a draw
                draw = self.labels[rng.integers(len(self.labels))]
                rows = np.flatnonzero(draw == draw[rng.choice(selected)])
                yield self.move_rows(at, rows, np.full(len(rows), len(at.sizes) - 1))
            if len(selected) < len(at.labels):  # reassign a cluster's rows
                yield self.move_rows(at, selected, changes[selected][:, at.sizes > 0].argmin(1))

    def find_optima(
        self, starts: Iterable[_Candidate], known: Iterable[_Candidate] = ()
    ) -> list[_Candidate]:
        """Move rows and merge clusters from each start. Return the local optima, best first."""
        ends = {round(end.loss, _DIGITS): end for end in known}
        for at in starts:
            while (name := round(at.loss, _DIGITS)) not in ends:
                if better := self._try_moves(at := self.compact(at)) or self._try_merge(at):
                    at = better
                else:
                    ends[name] = at
        return [ends[loss] for loss in sorted(ends)]


def find_point_partition(labels: Labels, loss: Loss = "vi") -> Int[np.ndarray, " rows"]:
    """Return the best partition found, with at most as many clusters as a draw has.

    The search uses a subset of the draws, and its results are then scored on all of them. Clusters
    are numbered by decreasing size.
    """
    count = np.clip(_MAX_LABELS // labels.shape[1], _MIN_DRAWS, _MAX_DRAWS)
    labels, rng = labels[select_evenly(len(labels), count)], np.random.default_rng(0)
    max_clusters = int(max(np.count_nonzero(np.bincount(draw)) for draw in labels))
    few = labels[select_evenly(len(labels), _ROUGH_DRAWS)]
    starts = [
        *few[select_evenly(len(few), np.clip(_WORK // few.size // 4, 1, _MAX_STARTS))],
        0 * few[0],
    ]
    for draws in [few, labels][: 1 + (len(few) < len(labels))]:
        search = _Search(draws, loss, max_clusters)
        found = search.find_optima(map(search.start, starts))
        found = search.find_optima(
            islice(search.perturb(found[0], rng), _WORK // draws.size // 2), found
        )
        starts = [each.labels for each in found[:_FINALISTS]]
    return relabel_by_size(found[0].labels)


def find_inner_partition(
    labels: Labels, outer: Int[np.ndarray, " rows"], loss: Loss
) -> Int[np.ndarray, " rows"]:
    """Divide each outer cluster, numbering its parts from 0. The loss is a sum over them."""
    inner = np.zeros_like(outer)
    for cluster in range(outer.max() + 1):
        inner[outer == cluster] = find_point_partition(labels[:, outer == cluster], loss)
    return inner
