"""Regression problems of any size, each with its true density of y given x."""

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import norm

import numpyro_bnp as bnp


class TenRegressions:
    """A fixed mixture of ten regressions, each with its own normal distribution for x."""

    def __init__(self, num_covariates: int = 5) -> None:
        rng, shape = np.random.default_rng(100), (10, num_covariates)
        self.centers, self.widths = rng.normal(0, 2, shape), rng.uniform(0.6, 1.4, shape)
        self.coef = rng.normal(size=(10, 1 + num_covariates))
        self.noise = rng.uniform(0.3, 1, 10)
        self.weights = rng.dirichlet(np.full(10, 4.0))

    def sample(self, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        labels = rng.choice(10, size, p=self.weights)
        x, coef = rng.normal(self.centers[labels], self.widths[labels]), self.coef[labels]
        return x, rng.normal(coef[:, 0] + (coef[:, 1:] * x).sum(1), self.noise[labels])

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        of_x = np.log(self.weights) + norm.logpdf(x[:, None], self.centers, self.widths).sum(2)
        of_y = norm.logpdf(y[:, None], self.coef[:, 0] + x @ self.coef[:, 1:].T, self.noise)
        return logsumexp(of_x + of_y, 1) - logsumexp(of_x, 1)


class EnrichedToy:
    """Two regressions that share one distribution for x, which no finite joint mixture matches."""

    def __init__(self, num_covariates: int) -> None:
        self.num_covariates = num_covariates

    def sample(self, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        frame = bnp.datasets.enriched_toy(size, self.num_covariates, seed)
        return frame.filter(like="x").to_numpy(), frame["y"].to_numpy()

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        first = x[:, 0]
        weight = expit((first - 6) ** 2 - (first - 4) ** 2)
        densities = norm.pdf(y, first, 0.25), norm.pdf(y, 4.5 + 0.1 * first, np.sqrt(1 / 8))
        return np.log(weight * densities[0] + (1 - weight) * densities[1])
