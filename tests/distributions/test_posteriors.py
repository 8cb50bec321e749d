"""Conjugate updates obey Bayes's rule, with evidences that come from elsewhere."""

import numpy as np
import pytest
from scipy import special, stats

from numpyro_bnp.distributions.enriched_dirichlet import EnrichedDirichlet, EnrichedPolyaUrn
from numpyro_bnp.distributions.generalized_dirichlet import GeneralizedDirichlet
from numpyro_bnp.distributions.normal_inverse_gamma import NormalInverseGamma
from numpyro_bnp.distributions.normal_inverse_wishart import NormalInverseWishart
from tests import oracle
from tests.distributions import references as ref
from tests.distributions.compiling import compute

MASKS = np.array([[1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 0]], bool)


def test_generalized_dirichlet():
    first_shape, second_shape, counts = (
        np.array([1.2, 2.0]),
        np.array([2.5, 0.8]),
        np.array([3, 0, 2]),
    )
    weights = np.array([[0.2, 0.3, 0.5], [0.7, 0.1, 0.2]])
    found = compute(
        lambda: GeneralizedDirichlet(first_shape, second_shape).posterior(counts).log_prob(weights)
    )
    evidence = stats.betabinom.logpmf([3, 0], [5, 2], first_shape, second_shape).sum() - np.log(
        special.comb(5, 3)
    )
    expected = (
        ref.beta_sticks(weights, first_shape, second_shape)[0] + np.log(weights) @ counts - evidence
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_enriched_dirichlet():
    outer, inner = np.array([2.0, 0.7]), np.array([[1.0, 2.0, 1.5], [3.0, 0.8, 1.0]])
    pairs, table = np.array([[0, 2], [1, 0], [0, 2], [0, 1]]), np.arange(1, 7).reshape(2, 3) / 21

    def density():
        counts = EnrichedPolyaUrn(outer, inner, 4).counts(pairs)
        return EnrichedDirichlet(outer, inner).posterior(counts).log_prob(table)

    ratio = table[*pairs.T].prod() / ref.enriched_urn(pairs, outer, inner)
    expected = ref.enriched_dirichlet(table[None], outer, inner)[0] + np.log(ratio)
    assert compute(density) == pytest.approx(expected.item(), abs=1e-5)


def test_normal_inverse_gamma():
    prior = oracle.COEF_MEAN, oracle.COEF_PRECISION, oracle.SHAPE, oracle.RATE
    x, y, value = np.c_[np.ones(6), oracle.X], oracle.Y, np.array([0.8, 0.2, 0.1, 0.6])

    def densities():
        posterior = NormalInverseGamma(*prior).posterior(x, y, MASKS)
        return posterior.log_prob(value), posterior.predictive(x[1]).log_prob(0.3)

    for mask, density, predictive in zip(MASKS, *compute(densities), strict=True):
        evidence = oracle.log_regression_evidence(x[mask], y[mask], *prior)
        likelihood = stats.norm.logpdf(y, x @ value[:-1], np.sqrt(value[-1]))[mask].sum()
        expected = ref.normal_inverse_gamma(value[None], *prior)[0].item() + likelihood - evidence
        assert density == pytest.approx(expected, abs=2e-5)
        more = oracle.log_regression_evidence(np.r_[x[mask], x[[1]]], np.r_[y[mask], 0.3], *prior)
        assert predictive == pytest.approx(more - evidence, abs=2e-5)


def test_normal_inverse_wishart():
    prior = oracle.X_MEAN, oracle.X_PRECISION, 2 * oracle.X_SHAPE + 1, 2 * oracle.X_RATE
    x, value = oracle.X, np.array([[1.6, 4.2], [1.0, 0.4], [0.4, 0.7]])

    def densities():
        posterior = NormalInverseWishart(*prior).posterior(x, MASKS)
        return posterior.log_prob(value), posterior.predictive().log_prob(oracle.NEW_X[0])

    for mask, density, predictive in zip(MASKS, *compute(densities), strict=True):
        evidence = oracle.log_full_evidence(x[mask])
        likelihood = stats.multivariate_normal(value[0], value[1:]).logpdf(x[mask]).sum()
        expected = ref.normal_inverse_wishart(value[None], *prior)[0].item() + likelihood - evidence
        assert density == pytest.approx(expected, abs=2e-5)
        more = oracle.log_full_evidence(np.r_[x[mask], oracle.NEW_X[:1]])
        assert predictive == pytest.approx(more - evidence, abs=2e-5)


def test_tight_data_far_from_the_origin_in_single_precision():
    rng = np.random.default_rng(0)
    x = (1000 + rng.normal(size=200)).astype("f4").astype(float)
    y = (2 * x + 0.1 * rng.normal(size=200)).astype("f4").astype(float)
    design, rows = np.c_[np.ones(200), x], np.c_[x, y]

    def posteriors():
        line = NormalInverseGamma(np.zeros(2), 1e-12, 1.0, 1e-6).posterior(design, y)
        cloud = NormalInverseWishart(np.zeros(2), 1e-12, 3.0, 1e-6).posterior(rows)
        return line.predictive(design).mean, line.rate, cloud.scale_matrix

    fitted, rate, scatter = compute(posteriors)
    coef, squares = np.linalg.lstsq(design, y)[:2]
    # Rounding y to float32 moves it by 1e-4, a thousandth of the noise; sums of squares lose all.
    np.testing.assert_allclose(fitted, design @ coef, atol=1e-3)
    assert 2 * rate == pytest.approx(squares.item(), rel=1e-3)
    np.testing.assert_allclose(scatter, 199 * np.cov(rows.T), rtol=1e-4)
