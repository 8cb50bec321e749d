"""The methods on sampled partitions, which every kind of result has."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.posterior.partitions import labels as partitions
from numpyro_bnp.posterior.partitions.credible_ball import CredibleBall, compute_credible_ball
from numpyro_bnp.posterior.partitions.search import Loss, find_inner_partition, find_point_partition


class PartitionMethods(ABC):
    """Summaries of sampled partitions. `level` selects one of two nested partitions."""

    @abstractmethod
    def _labels(self, level: str | None) -> partitions.Labels: ...

    @property
    @abstractmethod
    def _levels(self) -> tuple[str, str]:
        """The names of the outer and of the inner clusters."""

    def similarity(self, level: str | None = None) -> np.ndarray:
        """Return the posterior probability that each pair of rows shares a cluster.

        Args:
            level: the name of one of two nested partitions; by default the response clusters.

        Returns:
            A symmetric array of shape (n, n).

        Raises:
            ValueError: if there are more than 20,000 rows.

        Example:
            >>> fit.similarity().shape
            (133, 133)
        """
        return partitions.compute_similarity(self._labels(level))

    def partition(self, level: str | None = None, *, loss: Loss = "vi") -> np.ndarray:
        """Search for the partition that minimizes the posterior expected loss.

        Args:
            level: the name of one of two nested partitions; by default the response clusters.
            loss: "vi", the variation of information, or "binder".

        Returns:
            Integer labels of shape (n,), numbered by decreasing cluster size from 0.

        Raises:
            ValueError: if `level` or `loss` is unknown.

        Example:
            >>> fit.partition().shape
            (133,)
        """
        return find_point_partition(self._labels(level), loss)

    def nested_partition(self, *, loss: Loss = "vi") -> pd.DataFrame:
        """Return the outer `partition`, and the best inner partition that subdivides its clusters.

        Args:
            loss: "vi", the variation of information, or "binder".

        Returns:
            A table with n rows and a column for each level. Inner clusters are numbered from 0
            within each outer one.

        Example:
            >>> fit.nested_partition().shape
            (133, 2)
        """
        outer, inner = self._levels
        labels = self.partition(outer, loss=loss)
        return pd.DataFrame(
            {outer: labels, inner: find_inner_partition(self._labels(inner), labels, loss)}
        )

    def credible_ball(
        self, level: str | None = None, *, probability: float = 0.95, loss: Loss = "vi"
    ) -> CredibleBall:
        """Return the smallest ball around `partition` that has a given posterior probability.

        Args:
            level: the name of one of two nested partitions; by default the response clusters.
            probability: the fraction of the sampled partitions that the ball contains.
            loss: "vi", the variation of information, or "binder".

        Returns:
            A named tuple with the `radius`, and the partitions `center`, `coarsest`, `finest` and
            `farthest`, each of shape (n,). The last three are the most distant in the ball among
            those with the fewest clusters, with the most, and overall. The radius is in bits for
            "vi", and for "binder" is the fraction of pairs that disagree.

        Example:
            >>> fit.credible_ball().coarsest.shape
            (133,)
        """
        center = self.partition(level, loss=loss)
        return compute_credible_ball(self._labels(level), center, probability, loss)

    def probable_partitions(
        self, count: int = 3, level: str | None = None
    ) -> partitions.ProbablePartitions:
        """Return the most frequently sampled partitions.

        With many rows no partition recurs, and `partition` is more informative.

        Args:
            count: the maximum number of partitions.
            level: the name of one of two nested partitions; by default the response clusters.

        Returns:
            A named tuple of `partitions`, with shape (k, n), and their relative frequencies
            `probabilities`, with shape (k,), where k <= `count`.

        Example:
            >>> fit.probable_partitions(2).partitions.shape
            (2, 133)
        """
        return partitions.find_most_probable(self._labels(level), validate_count("count", count))
