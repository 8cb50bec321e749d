"""Simulated regression problems with a known truth."""

import numpy as np
import pandas as pd
from scipy.special import expit


def enriched_toy(num_rows: int = 200, num_covariates: int = 5, seed: int = 0) -> pd.DataFrame:
    """Simulate a mixture of two regressions on x1, among correlated covariates.

    The problem follows the outline of Wade, Dunson, Petrone and Trippa (2014). The covariates have
    mean 4 and variance 4, with covariance 3.5 within {x1, x2, x4, ...} and within {x3, x5, ...}.

    Args:
        num_rows: the number of rows.
        num_covariates: the number of covariates, p.
        seed: the random seed.

    Returns:
        A table with the columns `x1` to `xp`, `y`, and `true_mean`, which is E[y | x].

    Example:
        >>> list(bnp.datasets.enriched_toy(num_covariates=2))
        ['x1', 'x2', 'y', 'true_mean']
    """
    rng = np.random.default_rng(seed)
    index = np.arange(1, num_covariates + 1)
    shared = rng.normal(size=(num_rows, 2))[:, ((index % 2 == 1) & (index > 1)).astype(int)]
    x = 4 + np.sqrt(3.5) * shared + np.sqrt(0.5) * rng.normal(size=shared.shape)
    first = x[:, 0]
    weight, lines = expit((first - 6) ** 2 - (first - 4) ** 2), (first, 4.5 + 0.1 * first)
    selected = rng.random(num_rows) < weight
    y = rng.normal(np.where(selected, *lines), np.where(selected, 0.25, np.sqrt(1 / 8)))
    frame = pd.DataFrame(x, columns=[f"x{column}" for column in index])
    return frame.assign(y=y, true_mean=weight * lines[0] + (1 - weight) * lines[1])
