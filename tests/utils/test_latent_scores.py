import jax
import numpy as np
import pytest
from polyagamma import random_polyagamma
from scipy import stats

from numpyro_bnp.utils.latent_scores import sample_polya_gamma, sample_truncated_normal

SIZE, MIN_P = 200_000, 1e-5


def draws(sampler, argument):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(sampler)(np.uint64(1), np.full(SIZE, argument)))


# The envelope changes at a tilt of 3.125.
@pytest.mark.parametrize("tilt", [0.0, 0.7, -3.1, 3.2, 12.0, -60.0])
def test_polya_gamma_matches_the_polyagamma_package(tilt):
    expected = random_polyagamma(1, tilt, size=SIZE, method="devroye", random_state=0)
    assert stats.ks_2samp(draws(sample_polya_gamma, tilt), expected).pvalue > MIN_P


@pytest.mark.parametrize("tilt", [1e3, 1e8])
def test_polya_gamma_has_its_mean_at_a_huge_tilt(tilt):
    assert stats.ttest_1samp(draws(sample_polya_gamma, tilt) * 2 * tilt, 1).pvalue > MIN_P


@pytest.mark.parametrize("low", [-40.0, -1.0, 0.0, 5.9, 6.1, 40.0, 1e3])
def test_truncated_normals_are_right_far_into_the_tail(low):
    assert (
        stats.kstest(draws(sample_truncated_normal, low), stats.truncnorm(low, np.inf).cdf).pvalue
        > MIN_P
    )
