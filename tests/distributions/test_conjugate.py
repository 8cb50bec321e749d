"""Each base measure's evidence, predictive and rank-one updates tell one story."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numpyro_bnp as bnp
from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.utils.variates import fold_in
from tests.monte_carlo import assert_mean

RNG = np.random.default_rng(0)
# Ten columns take more than one group of factors; the indicator brings in the rounding term.
X = np.column_stack([RNG.normal(size=(40, 9)), RNG.integers(2, size=40)])
Y = RNG.normal(size=40)
KERNELS = [
    bnp.Gaussian(),
    bnp.FullGaussian(),
    bnp.DiagonalGaussian(),
    bnp.DiagonalGaussian(shape=np.linspace(1, 3, 10)),
]


@pytest.fixture(params=KERNELS, ids=["regression", "full", "diagonal", "diagonal-shapes"])
def setting(request):
    scaling = Scaling.from_data(X, Y)
    with jax.enable_x64(True):
        base = jax.tree.map(jnp.asarray, request.param.base(scaling, len(Y)))
        rows = jnp.asarray(scaling.standardize(X, Y))
        yield base, rows[0], compute_row_moments(rows[1:]).sum(0, keepdims=True)


def test_predictive_is_a_ratio_of_evidences(setting):
    @jax.jit
    def routes(base, row, moments):
        before, after = base.condition(moments), base.condition(moments + compute_row_moments(row))
        joined, left = (
            base.absorb(before, row, jnp.array([1])),
            base.absorb(after, row, jnp.array([-1])),
        )
        pairs = (before, 1), (after, -1), (joined, -1), (left, 1)
        expected = base.log_evidence(after) - base.log_evidence(before)
        return [base.log_predictive(posterior, row, sign) for posterior, sign in pairs], expected

    values, expected = routes(*setting)
    np.testing.assert_allclose(np.ravel(values), expected[0], rtol=1e-9)


def test_predictive_is_the_mean_likelihood_of_drawn_atoms(setting):
    @jax.jit
    def ratios(base, row, moments):
        posterior = base.condition(jnp.repeat(moments, 8000, axis=0))
        atoms = base.draw(fold_in(jnp.uint64(0), 1), posterior)
        return jnp.exp(
            base.log_likelihood(atoms, row[:, None])[:, 0] - base.log_predictive(posterior, row, 1)
        )

    assert_mean(ratios(*setting), 1.0, resolution=0.04)
