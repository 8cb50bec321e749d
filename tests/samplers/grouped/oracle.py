"""Exact posteriors of five groups by enumeration, in plain NumPy and SciPy and raw units.

With noise outside, evidences are multivariate Student-t densities. With lines outside, each
component's noise integrates out in closed form, and the line on a grid.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
import numpyro.distributions as dist
from scipy import linalg, stats
from scipy.special import gammaln, logsumexp

import numpyro_bnp as bnp
from tests.oracle import (
    compute_partition_features,
    log_partition_prior,
    log_regression_evidence,
    set_partitions,
)

NUM_GROUPS = 5
GROUPS = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 3, 4, 4])
X = np.array([0.2, 1.1, 2.3, 3.0, 0.5, 1.6, 2.8, 0.1, 0.9, 2.0, 3.2, 1.4, 0.7, 2.5])
Y = np.array([1.0, 1.4, 1.7, 2.0, 1.6, 0.9, 2.9, 2.3, 1.8, 1.9, 1.2, 3.0, 0.2, 1.9])
# Rows to predict: two in groups of the data, and two in a new group.
NEW_GROUPS = np.array([0, 3, 5, 5])
NEW_X, NEW_Y = np.array([1.5, 2.5, 0.5, 3.0]), np.array([1.8, 2.2, 1.2, 3.3])

COEF_MEAN, COEF_PRECISION = np.array([1.2, 0.2]), np.array([[0.4, 0.2], [0.2, 1.1]])
SHAPE, RATE = 1.5, 0.25  # another shape than the default would compile anew


def _log_evidence_sharing_noise(components):
    """Independent lines with one noise variance are one regression with a block-diagonal design."""
    design = linalg.block_diag(*(np.column_stack([np.ones(len(x)), x]) for x, _ in components))
    y, count = np.concatenate([y for _, y in components]), len(components)
    precision = np.kron(np.eye(count), COEF_PRECISION)
    return log_regression_evidence(design, y, np.tile(COEF_MEAN, count), precision, SHAPE, RATE)


@cache
def _line_grid():
    nodes = np.stack(np.meshgrid(*[np.linspace(-6, 6, 121)] * 2)).reshape(2, -1)
    root = np.linalg.cholesky(RATE / SHAPE * np.linalg.inv(COEF_PRECISION))
    return COEF_MEAN[:, None] + root @ nodes, stats.norm.logpdf(nodes).sum(0) + 2 * np.log(0.1)


@cache
def _log_evidence_given_lines(x, y):
    (intercept, slope), _ = _line_grid()
    scatter = ((np.c_[list(y)] - intercept - slope * np.c_[list(x)]) ** 2).sum(0)
    power = SHAPE + len(y) / 2
    constant = gammaln(power) - gammaln(SHAPE) + SHAPE * np.log(RATE)
    return constant - len(y) / 2 * np.log(2 * np.pi) - power * np.log(RATE + scatter / 2)


@cache
def _log_evidence(outer, components):
    if outer == "noise":
        return _log_evidence_sharing_noise(components)
    return logsumexp(
        _line_grid()[1] + sum(_log_evidence_given_lines(*component) for component in components)
    )


def _labels(partition):
    indices = {group: label for label, block in enumerate(partition) for group in block}
    return [indices[group] for group in range(NUM_GROUPS)]


@dataclass(frozen=True)
class Case:
    outer: str
    concentrations: tuple = ((2.0, 1.5), (1.5, 0.8))  # numbers, or Gammas' (shape, rate)
    truncation: tuple = (None, None)

    def model(self):
        outer, inner = (dist.Gamma(*c) if isinstance(c, tuple) else c for c in self.concentrations)
        return bnp.GroupedEDP(
            family=bnp.Gaussian(COEF_MEAN, COEF_PRECISION, SHAPE, RATE),
            outer=self.outer,
            concentration=outer,
            inner_concentration=inner,
            truncation=self.truncation if self.truncation[0] else None,
        )

    def _log_prior(self, partition, level):
        sizes = tuple(sorted(map(len, partition)))
        return log_partition_prior(sizes, self.concentrations[level], self.truncation[level])

    def _enumerate(self, x, y, groups):
        """Yield every nested partition, and the log of its joint density with y."""

        def rows_of(component):
            return tuple(x[np.isin(groups, component)]), tuple(y[np.isin(groups, component)])

        @cache
        def refinements(block):
            return {
                inner: self._log_prior(inner, 1)
                + _log_evidence(self.outer, tuple(map(rows_of, inner)))
                for inner in set_partitions(block)
            }.items()

        for outer in set_partitions(tuple(range(groups.max() + 1))):
            for choice in itertools.product(*map(refinements, outer)):
                components = [component for inner, _ in choice for component in inner]
                yield outer, components, self._log_prior(outer, 0) + sum(term for _, term in choice)

    def _log_marginal(self, x, y, groups):
        return logsumexp([term for *_, term in self._enumerate(x, y, groups)])

    @cache  # noqa: B019
    def posterior(self):
        """Return every nested partition's outer labels, inner labels and probability."""
        *levels, terms = zip(*self._enumerate(X, Y, GROUPS), strict=True)
        outer, inner = (np.array([_labels(partition) for partition in level]) for level in levels)
        return outer, inner, np.exp(terms - logsumexp(terms))

    def expected_features(self):
        *levels, probabilities = self.posterior()
        return probabilities @ compute_partition_features(*levels)

    def predictive_density(self):
        """Return the density of each new row, as a ratio of marginal likelihoods."""
        joint = [
            self._log_marginal(*map(np.append, (X, Y, GROUPS), row))
            for row in zip(NEW_X, NEW_Y, NEW_GROUPS, strict=True)
        ]
        return np.exp(joint - self._log_marginal(X, Y, GROUPS))
