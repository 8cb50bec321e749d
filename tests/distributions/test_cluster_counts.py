import itertools

import jax
import numpy as np
import pytest
from numpyro.distributions import Gamma
from scipy import integrate, stats

from numpyro_bnp.distributions.cluster_counts import (
    concentration_prior,
    expected_num_clusters,
    num_clusters_pmf,
    required_truncation,
)
from numpyro_bnp.distributions.partitions import ChineseRestaurantProcess
from tests.distributions.references import restaurant
from tests.monte_carlo import assert_mean


def compute_probabilities_by_recursion(num_rows, concentration):
    pmf = np.array([0.0, 1.0])
    for row in range(1, num_rows):
        pmf = np.convolve(pmf, np.array([row, concentration]) / (row + concentration))
    return pmf


def integrate_over_prior(function, shape, rate):
    prior = stats.gamma(shape, scale=1 / rate)
    return integrate.quad_vec(lambda level: function(prior.ppf(level)), 0, 1, epsrel=1e-9)[0]


@pytest.mark.parametrize("concentration", [1e-4, 1, 50.0, 1e4])
@pytest.mark.parametrize("num_rows", [1, 2, 6, 1000])
def test_distribution_of_the_count(num_rows, concentration):
    expected = compute_probabilities_by_recursion(num_rows, concentration)
    np.testing.assert_allclose(num_clusters_pmf(num_rows, concentration), expected, atol=1e-10)
    mean = expected @ np.arange(num_rows + 1)
    assert expected_num_clusters(num_rows, concentration) == pytest.approx(mean)


@pytest.mark.parametrize(("shape", "rate"), [(2.0, 4.0), (0.05, 0.05), (400.0, 100.0)])
def test_distribution_of_the_count_under_a_gamma_prior(shape, rate):
    expected = integrate_over_prior(
        lambda concentration: compute_probabilities_by_recursion(30, concentration), shape, rate
    )
    np.testing.assert_allclose(num_clusters_pmf(30, Gamma(shape, rate)), expected, atol=1e-8)


@pytest.mark.parametrize(("num_rows", "expected"), [(10, 1.01), (10, 9.9), (1_000_000, 40)])
def test_prior_from_an_expected_count(num_rows, expected):
    pmf = num_clusters_pmf(num_rows, concentration_prior(num_rows, expected))
    assert pmf.sum() == pytest.approx(1)
    assert pmf @ np.arange(num_rows + 1) == pytest.approx(expected, rel=1e-5)


def test_expected_inner_clusters_by_enumeration():
    def counts(concentration):
        return np.array(
            [
                compute_probabilities_by_recursion(n, concentration) @ np.arange(n + 1)
                for n in range(1, 6)
            ]
        )

    given_size = np.append(0, integrate_over_prior(counts, 2.0, 3.0))
    seatings = itertools.product(*(range(row + 1) for row in range(5)))
    expected = sum(restaurant(s, 1.5) * given_size[np.bincount(s)].sum() for s in seatings)
    assert expected_num_clusters(5, 1.5, Gamma(2.0, 3.0)) == pytest.approx(expected)


def test_truncations_are_the_least_that_meet_the_error():
    size = required_truncation(1000, 2.0, error=0.01)
    assert 1000 * stats.geom(1 / 3).sf(size) <= 0.01 < 1000 * stats.geom(1 / 3).sf(size - 1)
    outer, inner = required_truncation(500, 2.0, Gamma(1.0, 1.0), error=0.01)
    beyond = 500 * integrate_over_prior(
        lambda c: (c / (1 + c)) ** np.array([inner, inner - 1]), 1.0, 1.0
    )
    assert outer == size
    assert beyond[0] <= 0.005 < beyond[1]
    assert required_truncation(10, 1e-4) == 1


@pytest.mark.slow
def test_a_large_restaurant_in_single_precision():
    distribution = ChineseRestaurantProcess(5.0, 100_000)
    counts = jax.jit(lambda key: distribution.sample(key, (80,)).max(-1) + 1)(jax.random.key(0))
    assert_mean(np.asarray(counts), expected_num_clusters(100_000, 5.0), resolution=1.2)
