import jax
import numpy as np

from numpyro_bnp.utils.log_space import log_rising
from tests.distributions.compiling import compute


def test_rising_factorials_and_their_slopes_in_single_precision():
    bases = np.array([1e-16, 1e-4, 7.5, 8.0, 50.0, 1e6, 1e12])
    factors = bases[:, None] + np.arange(5)
    values, slopes = compute(jax.vmap(jax.value_and_grad(lambda base: log_rising(base, 5))), bases)
    np.testing.assert_allclose(values, np.log(factors).sum(1), rtol=1e-5)
    np.testing.assert_allclose(slopes, (1 / factors).sum(1), rtol=1e-5)
