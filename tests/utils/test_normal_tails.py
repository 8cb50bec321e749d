import jax
import numpy as np
import pytest
from scipy import stats

from numpyro_bnp.utils.normal_tails import OPEN, log_between, log_standard_cdf


@pytest.mark.parametrize("df", [None, 0.5, 1.0, 4.0, 17.5, 100.0])
def test_tails_and_ranges_match_scipy(df):
    distribution = stats.norm() if df is None else stats.t(df)
    values = np.array([-300, -36, -34, -5, -0.3, 0, 1e-3, 2, 9])
    low, high = np.array([[-OPEN, -1], [3, OPEN], [-0.5, 2], [20, 21], [-21, -20]]).T
    with jax.enable_x64(True):
        tails, ranges = log_standard_cdf(df, values), log_between(df, low, high)
        slopes = jax.grad(lambda shift: log_between(df, low + shift, high + shift).sum())(0.0)
    np.testing.assert_allclose(tails, distribution.logcdf(values), rtol=1e-7, atol=1e-9)
    probabilities = np.where(
        low > 0,
        distribution.sf(low) - distribution.sf(high),
        distribution.cdf(high) - distribution.cdf(low),
    )
    np.testing.assert_allclose(ranges, np.log(probabilities), rtol=1e-6)
    assert float(slopes) == pytest.approx(
        ((distribution.pdf(high) - distribution.pdf(low)) / probabilities).sum(), 1e-5
    )
