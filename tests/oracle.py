"""Exact posteriors of tiny problems by enumeration, in plain NumPy and SciPy and raw units.

Nothing here shares code with the package. Evidences are multivariate Student-t densities.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, roots_genlaguerre

import numpyro_bnp as bnp

X = np.array([[0.2, 3.0], [0.6, 3.9], [1.7, 3.4], [2.1, 5.0], [2.4, 4.4], [3.6, 5.6]])
Y = np.array([1.1, 1.9, 0.4, 3.2, 2.6, 0.9])
NEW_X, NEW_Y = np.array([[1.0, 3.6], [3.0, 5.2], [2.8, 3.4]]), np.array([0.7, 1.5, 2.6])

COEF_MEAN = np.array([1.0, 0.3, -0.1])
COEF_PRECISION = np.array([[0.5, 0.2, 0.4], [0.2, 2.0, 0.3], [0.4, 0.3, 6.0]])
SHAPE, RATE = 2.5, 0.4
X_MEAN, X_PRECISION, X_SHAPE = np.array([1.5, 4.0]), 0.4, 2.0
X_RATE = np.array([[0.6, 0.2], [0.2, 0.4]])


def set_partitions(items):
    if not items:
        yield ()
        return
    for rest in set_partitions(items[1:]):
        yield ((items[0],), *rest)
        for index, block in enumerate(rest):
            yield (*rest[:index], (items[0], *block), *rest[index + 1 :])


def log_regression_evidence(design, y, mean, precision, shape, rate):
    scale = rate / shape * (np.eye(len(y)) + design @ np.linalg.solve(precision, design.T))
    return stats.multivariate_t(design @ mean, scale, df=2 * shape).logpdf(y)


def log_diagonal_evidence(x):
    ones, precision = np.ones((len(x), 1)), np.array([[X_PRECISION]])
    return sum(
        log_regression_evidence(ones, column, X_MEAN[[h]], precision, X_SHAPE, X_RATE[h, h])
        for h, column in enumerate(x.T)
    )


def log_full_evidence(x):
    mean, count, df, scatter, total = X_MEAN, X_PRECISION, 2 * X_SHAPE, 2 * X_RATE, 0.0
    for row in x:
        total += stats.multivariate_t(mean, scatter * (count + 1) / (count * df), df=df).logpdf(row)
        scatter = scatter + count / (count + 1) * np.outer(row - mean, row - mean)
        mean, count, df = (count * mean + row) / (count + 1), count + 1, df + 1
    return total


@cache
def log_partition_prior(sizes, concentration, truncation, discount=0.0):
    """The concentration is a number or a Gamma's (shape, rate)."""
    if isinstance(concentration, tuple):
        nodes, weights = roots_genlaguerre(60, concentration[0] - 1)
        alpha, weights = nodes / concentration[1], weights / weights.sum()
    else:
        alpha, weights = np.array([concentration]), np.ones(1)
    if truncation is None:
        terms = np.log(alpha + discount * np.arange(len(sizes))[:, None]).sum(0)
        terms += gammaln(alpha) - gammaln(alpha + sum(sizes))
        of_sizes = gammaln(np.array(sizes) - discount) - gammaln(1 - discount)
        return logsumexp(terms, b=weights) + of_sizes.sum()
    total, first, second = (
        0.0,
        1 - discount,
        alpha + discount * np.arange(1, truncation + 1)[:, None],
    )
    for indices in itertools.permutations(range(truncation), len(sizes)):
        counts = np.bincount(indices, sizes, truncation)[:, None]
        later = counts.sum() - counts.cumsum(0)
        total += weights @ np.exp(
            (betaln(first + counts, second + later) - betaln(first, second))[:-1].sum(0)
        )
    return np.log(total) if total else -np.inf


@dataclass(frozen=True)
class Case:
    nested: bool
    full: bool = False
    concentration: float | tuple = 0.8
    inner_concentration: float | tuple = 1.3
    truncation: tuple = (None, None)
    models_x: bool = True
    discount: float = 0.0
    outer: str = "response"
    generic: bool = False  # whether the sampler is to ignore that the family is conjugate

    def model(self):
        import numpyro.distributions as dist

        def prior(value):
            return dist.Gamma(*value) if isinstance(value, tuple) else value

        kernel = bnp.FullGaussian if self.full else bnp.DiagonalGaussian
        shared = {
            "family": bnp.Gaussian(COEF_MEAN, COEF_PRECISION, SHAPE, RATE),
            "covariates": kernel(
                X_MEAN, X_PRECISION, X_SHAPE, X_RATE if self.full else np.diag(X_RATE)
            ),
            "concentration": prior(self.concentration),
            "discount": self.discount,
        }
        if not self.models_x:
            del shared["covariates"]
            return bnp.SingleWeightsDDP(**shared, truncation=self.truncation[0])
        if not self.nested:
            return bnp.JointDPMixture(**shared, truncation=self.truncation[0])
        return bnp.EDPMixture(
            **shared,
            outer=self.outer,
            inner_concentration=prior(self.inner_concentration),
            truncation=self.truncation if self.truncation[0] else None,
        )

    def _log_prior(self, partition, level):
        concentration = (self.concentration, self.inner_concentration)[level]
        sizes = tuple(sorted(map(len, partition)))
        return log_partition_prior(
            sizes, concentration, self.truncation[level], self.discount * (1 - level)
        )

    def _evidences(self, x, y):
        design = np.column_stack([np.ones(len(x)), x])

        @cache
        def of_x(block):
            return (log_full_evidence if self.full else log_diagonal_evidence)(x[list(block)])

        @cache
        def of_y(block):
            rows = [row for row in block if row < len(y)]
            prior = COEF_MEAN, COEF_PRECISION, SHAPE, RATE
            return log_regression_evidence(design[rows], y[rows], *prior) if rows else 0.0

        of_outer, of_inner = (of_y, of_x) if self.outer == "response" else (of_x, of_y)

        @cache
        def refinements(block):
            if not self.nested:
                return [((block,), of_x(block) * self.models_x)]
            return [
                (inner, self._log_prior(inner, 1) + sum(map(of_inner, inner)))
                for inner in set_partitions(block)
            ]

        return of_outer, refinements

    @cache  # noqa: B019
    def posterior(self):
        """Return every nested partition's outer labels, inner labels and probability."""
        of_outer, refinements = self._evidences(X, Y)
        outer_labels, inner_labels, log_weights = [], [], []
        for outer in set_partitions(tuple(range(len(Y)))):
            for choice in itertools.product(*map(refinements, outer)):
                outer_labels.append(_enumerate_labels(outer))
                inner_labels.append(
                    _enumerate_labels([block for inner, _ in choice for block in inner])
                )
                log_weight = self._log_prior(outer, 0) + sum(map(of_outer, outer))
                log_weights.append(log_weight + sum(weight for _, weight in choice))
        probabilities = np.exp(log_weights - logsumexp(log_weights))
        return np.array(outer_labels), np.array(inner_labels), probabilities

    def _log_marginal(self, x, y):
        """The last row may lack its y."""
        of_outer, refinements = self._evidences(x, y)

        @cache
        def of_block(block):
            return of_outer(block) + np.logaddexp.reduce(
                [weight for _, weight in refinements(block)]
            )

        partitions = set_partitions(tuple(range(len(x))))
        return logsumexp([self._log_prior(p, 0) + sum(map(of_block, p)) for p in partitions])

    @cache  # noqa: B019
    def predictive_density(self):
        """Return p(y | x, data) for each of NEW_X and NEW_Y, as a ratio of seven-row marginals."""
        rows = []
        for new_x in NEW_X:
            x = np.vstack([X, new_x])
            joint = [self._log_marginal(x, np.append(Y, new_y)) for new_y in NEW_Y]
            rows.append(np.exp(joint - self._log_marginal(x, Y)))
        return np.array(rows)

    def expected_features(self):
        outer, inner, probabilities = self.posterior()
        return probabilities @ compute_partition_features(outer, inner)


def _enumerate_labels(partition):
    labels = np.empty(len(Y), int)
    for label, block in enumerate(partition):
        labels[list(block)] = label
    return labels


def compute_partition_features(*levels):
    """Return, at each level, which pairs share a cluster and the number of clusters."""
    features = []
    for labels in levels:
        first, second = np.triu_indices(labels.shape[-1], 1)
        count = 1 + (np.diff(np.sort(labels), axis=-1) != 0).sum(-1, keepdims=True)
        features += [labels[..., first] == labels[..., second], count]
    return np.concatenate(features, axis=-1).astype(float)
