"""The restricted model by enumeration, in plain NumPy and SciPy and raw units."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import gammaln, roots_genlaguerre, roots_hermitenorm

import numpyro_bnp as bnp
from tests.oracle import log_regression_evidence, set_partitions

X = np.array([2.1, 0.2, 3.6, 1.7, 0.6, 2.4, 4.4, 1.1, 3.0, 5.2])
TIED_X = np.array([1.0, 0.0, 3.0, 1.0, 1.0, 3.0, 4.0])
Y = np.array([3.2, 1.1, 0.9, 2.4, 1.9, 2.6, 1.5, 1.4, 0.4, 2.8])
OTHER = np.array([0.3, -1.0, 0.8, 0.1, -0.4, 1.5, -0.7, 0.9, 0.0, -1.2])
MEAN, PRECISION, SHAPE, RATE = np.array([1.0, 0.3]), np.array([[0.2, 0.1], [0.1, 0.8]]), 2.5, 0.4
MEANS, RATES = np.column_stack([MEAN, [0.2, -0.1]]), np.array([[0.4, 0.2], [0.2, 0.7]])


@cache
def _log_count_prior(concentration, num_clusters, num_units):
    alpha, weights = np.array([concentration]), np.ones(1)
    if isinstance(concentration, tuple):
        nodes, weights = roots_genlaguerre(80, concentration[0] - 1)
        alpha, weights = nodes / concentration[1], weights / weights.sum()
    terms = num_clusters * np.log(alpha) + gammaln(alpha) - gammaln(alpha + num_units)
    return np.log(weights @ np.exp(terms)) + gammaln(num_units + 1) - gammaln(num_clusters + 1)


def prior(x, concentration, ties):
    """Return every allowed partition, as tuples of rows, with its probability."""
    values = np.unique(x)
    if ties == "together":
        for cuts in itertools.product([0, 1], repeat=len(values) - 1):
            runs = np.split(values, np.flatnonzero(cuts) + 1)
            log_prior = _log_count_prior(concentration, len(runs), len(values))
            blocks = tuple(tuple(np.flatnonzero(np.isin(x, run))) for run in runs)
            yield blocks, np.exp(log_prior) / np.prod([len(run) for run in runs])
        return
    for blocks in set_partitions(tuple(range(len(x)))):
        spans = sorted((x[list(block)].min(), x[list(block)].max()) for block in blocks)
        if any(left[1] > right[0] for left, right in itertools.pairwise(spans)):
            continue
        log_prior = _log_count_prior(concentration, len(blocks), len(x))
        for value in values:  # the binomial factors of (5.21) multiply to this multinomial one
            shared = np.array([(x[list(block)] == value).sum() for block in blocks])
            log_prior += gammaln(spans.count((value, value)) + 1)
            log_prior += gammaln(shared + 1).sum() - gammaln(shared.sum() + 1)
        yield blocks, np.exp(log_prior) / np.prod([len(block) for block in blocks])


def _gaussian(design, y):
    return np.exp(log_regression_evidence(design, y, MEAN, PRECISION, SHAPE, RATE))


def _probit(design, y):
    nodes, weights = roots_hermitenorm(200)
    standard = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    coef = MEAN + standard @ np.linalg.cholesky(np.linalg.inv(PRECISION)).T
    probabilities = stats.norm.cdf((2 * y - 1) * (coef @ design.T)).prod(1)
    return np.outer(weights, weights).ravel() @ probabilities / (2 * np.pi)


def _multivariate(design, y):
    among_rows = np.eye(len(y)) + design @ np.linalg.solve(PRECISION, design.T)
    return stats.matrix_t.pdf(y, design @ MEANS, among_rows, 2 * RATES, 2 * SHAPE)


FAMILIES = {
    "gaussian": (bnp.Gaussian(MEAN, PRECISION, SHAPE, RATE), _gaussian, Y),
    "probit": (bnp.Probit(MEAN, PRECISION), _probit, 1.0 * (Y > 1.7)),
    "multivariate": (
        bnp.MultivariateGaussian(MEANS, PRECISION, SHAPE, RATES),
        _multivariate,
        np.column_stack([Y, OTHER]),
    ),
}


@dataclass(frozen=True)
class Case:
    family: str = "gaussian"
    concentration: float | tuple = 1.3
    ties: str | None = None  # for distinct values of x

    @property
    def data(self):
        x = X if self.ties is None else TIED_X
        return x.copy(), FAMILIES[self.family][2][: len(x)].copy()

    def model(self):
        alpha = self.concentration
        return bnp.RestrictedDPMixture(
            family=FAMILIES[self.family][0],
            concentration=dist.Gamma(*alpha) if isinstance(alpha, tuple) else alpha,
            ties=self.ties or "together",
        )

    def joint(self, x, y):
        """Return the partitions and their joint densities with y, which may lack the last row."""
        design = np.column_stack([np.ones(len(x)), x])

        @cache
        def evidence(block):
            rows = [row for row in block if row < len(y)]
            return FAMILIES[self.family][1](design[rows], y[rows]) if rows else 1.0

        partitions, probabilities = zip(
            *prior(x, self.concentration, self.ties or "together"), strict=True
        )
        return partitions, np.array(probabilities) * [
            np.prod([*map(evidence, p)]) for p in partitions
        ]

    def predictive_density(self, new_x, new_y):
        x, y = self.data
        x = np.append(x, new_x)
        return self.joint(x, np.concatenate([y, [new_y]]))[1].sum() / self.joint(x, y)[1].sum()


def convert_to_labels(partitions, num_rows):
    labels = np.zeros((len(partitions), num_rows), int)
    for row, blocks in zip(labels, partitions, strict=True):
        for index, block in enumerate(blocks):
            row[list(block)] = index
    return labels


def compute_features(labels):
    """Which pairs share a cluster, and whether there are 1, 2, 3 or 4 clusters."""
    first, second = np.triu_indices(labels.shape[1], 1)
    counts = 1 + np.count_nonzero(np.diff(np.sort(labels)), axis=1)
    return np.column_stack(
        [labels[:, first] == labels[:, second], counts[:, None] == np.arange(1, 5)]
    )
