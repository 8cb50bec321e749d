"""The scores and the stack, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp, softmax

from numpyro_bnp.comparison import psis
from numpyro_bnp.comparison.scores import compute_crps
from numpyro_bnp.comparison.stacking import compute_stacking_weights


def test_crps_of_weighted_samples_is_the_normal_one():
    """The weights turn samples of N(0, 4) into N(0, 1)."""
    y, samples = (
        np.array([-2.5, 0.0, 0.7]),
        np.tile(stats.norm.ppf(np.arange(0.5, 4000) / 4000, 0, 2), (3, 1)),
    )
    weights = softmax(stats.norm.logpdf(samples) - stats.norm.logpdf(samples, 0, 2), axis=1)
    expected = y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - np.pi**-0.5
    np.testing.assert_allclose(compute_crps(samples, weights, y), expected, atol=1e-3)


def test_crps_of_a_binary_outcome_is_the_brier_score_and_survives_an_outlying_sample():
    samples, weights = np.tile(np.arange(1000) < 300, (2, 1)) * 1.0, np.full((2, 1000), 1e-3)
    samples[:, 0] = np.inf
    np.testing.assert_allclose(
        compute_crps(samples, weights, np.array([0, 1])), [0.09, 0.49], atol=1e-3
    )


def test_importance_weights():
    """A normal mean with a flat prior, from five rows with a mean of 0 and from a wild one."""
    means = stats.norm.ppf(np.arange(0.5, 4000) / 4000, 0, 5**-0.5)
    y = np.array([0.0, 1.0, 30.0])
    log_likelihood = np.vstack([stats.norm.logpdf(y[:, None], means), 0 * means])
    log_weights, pareto_k = psis.smooth_inverse_weights(log_likelihood, r_eff=1.0)
    expected = stats.norm.logpdf(y, -y / 4, 1.25**0.5)
    np.testing.assert_allclose(
        logsumexp(log_weights + log_likelihood, 1)[:2], expected[:2], atol=0.02
    )
    assert list(pareto_k > 0.7) == [False, False, True, False]


def test_stacking_weights_maximize_the_score():
    y = np.random.default_rng(0).normal([0] * 700 + [3] * 300)
    logs = stats.norm.logpdf(y[:, None], [0, 3, 9])
    best = optimize.minimize_scalar(
        lambda w: -logsumexp(logs, 1, [w, 1 - w, 0]).sum(), bounds=(0, 1)
    )
    assert compute_stacking_weights(logs) == pytest.approx([best.x, 1 - best.x, 0], abs=1e-4)
