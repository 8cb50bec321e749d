"""Awkward data under the families that are not conjugate. The cases of a family share a shape."""

import numpy as np
import pytest
from scipy import stats

import numpyro_bnp as bnp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.compiles,
    pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning"),
]
rng = np.random.default_rng(0)
X, NOISE, NEW = rng.uniform(-2, 2, 150), rng.normal(size=150), np.array([-1.0, 1.0])
OUTLIER_X = np.append(X[1:], 1e6), np.append(X[1:], 0)


def fit_and_predict(x, y, family, new=NEW, **extras):
    options = {"num_chains": 2, "num_warmup": 200, "num_samples": 192, "progress_bar": False}
    return bnp.fit(x, y, bnp.EDPMixture(family=family), **options, **extras).predict(new)


def test_classes():
    np.testing.assert_allclose(fit_and_predict(X, X > 0, None).mean(), [0, 1], atol=0.02)
    assert fit_and_predict(X, np.arange(150) == 0, None).mean().max() < 0.05
    clean = fit_and_predict(X, X + NOISE > 0, None).mean()
    outlier = fit_and_predict(OUTLIER_X[0], np.append((X + NOISE > 0)[1:], False), None).mean()
    np.testing.assert_allclose(outlier, clean, atol=0.05)


def test_counts():
    rng, family = np.random.default_rng(1), bnp.Poisson()
    for level in 0.3, 1e7:
        low, high = fit_and_predict(X, rng.poisson(level * np.exp(X / 2)), family).mean_band(0.99).T
        truth = level * np.exp(NEW / 2)
        assert ((truth / 3 < low) & (low < truth) & (truth < high)).all()
        assert high[0] < high[1] < 3 * truth[1]
    y = rng.poisson(5 * np.exp(X / 2))
    for x, last in zip(OUTLIER_X, (3, 10**6), strict=True):
        medians = fit_and_predict(x, np.append(y[1:], last), family).quantile(0.5)
        np.testing.assert_allclose(medians, stats.poisson(5 * np.exp(NEW / 2)).median(), atol=1)


def test_student_t():
    family, time = bnp.StudentT(), 1.7e9 + 3600 * X
    for noise in 1e-6, 0:
        quantiles = fit_and_predict(time, X + noise * NOISE, family, 1.7e9 + 3600 * NEW).quantile(
            [0.2, 0.8]
        )
        np.testing.assert_allclose(quantiles, np.tile(NEW, (2, 1)).T, atol=1e-5)
    y = np.append((X + 0.1 * NOISE)[1:], 1e6)
    np.testing.assert_allclose(
        fit_and_predict(OUTLIER_X[1], y, family).quantile(0.5), NEW, atol=0.05
    )
    assert (
        fit_and_predict(X, np.round(X + 0.1 * NOISE), family).pdf(np.linspace(-2, 2, 81)).max() < 2
    )


def test_heavy_censoring():
    y = X + 0.3 * NOISE
    prediction = fit_and_predict(X, np.minimum(y, -1), None, [-1.5, -1.0, 1.0], censoring=y > -1)
    np.testing.assert_allclose(prediction.survival([-1])[:, 0], [0.05, 0.5, 1], atol=0.15)


def test_degenerate_columns_and_more_of_them_than_rows():
    x = np.column_stack([X[:8], X[:8], np.ones(8), np.random.default_rng(2).normal(size=(8, 9))])
    x[0, :3] = np.nan
    probabilities = fit_and_predict(x, X[:8] > 0, None, x).mean()
    assert probabilities[X[:8] > 0].min() > probabilities[X[:8] < 0].max()
