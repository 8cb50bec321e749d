"""The clusters' regressions, and which cluster a new row is in."""

import numpy as np
import pytest

import numpyro_bnp as bnp
from tests.test_fitting import run_short_fit, short_run, simulate_piecewise_linear

pytestmark = short_run
X, Y = simulate_piecewise_linear(20)
MODELS = {"default": None, "edp": bnp.EDPMixture(), "restricted": bnp.RestrictedDPMixture()}


@pytest.fixture(scope="module", params=MODELS)
def fit(request):
    """y = 100 + 3 |x - 50|, with a noise variance of 9."""
    return run_short_fit(10 * X + 50, 30 * Y + 100, MODELS[request.param], num_warmup=600)


def test_each_row_has_its_own_branch_in_the_data_s_units(fit):
    table, away = fit.row_coefficients(), (np.abs(X) > 0.5) & (np.abs(X) < 1.7)
    assert list(table) == ["Intercept", "x", "noise_variance"]
    assert np.median(np.abs(table["x"] - 3 * np.sign(X))[away]) < 0.3
    at_own_x = table["Intercept"] + table["x"] * (10 * X + 50)
    np.testing.assert_allclose(at_own_x[away], 100 + 30 * np.abs(X[away]), atol=3)
    assert 5 < table["noise_variance"].median() < 14


def test_a_cluster_s_coefficients_average_its_rows(fit):
    table, means = (
        fit.cluster_coefficients(),
        fit.row_coefficients().groupby(fit.partition()).mean(),
    )
    np.testing.assert_allclose(table["mean"], means.to_numpy().ravel())
    assert (table["low"] < table["high"]).all()


def test_new_rows_join_the_cluster_of_their_neighbours(fit):
    probabilities, partition = fit.cluster_probabilities([35.0, 65.0]), fit.partition()
    nearest = np.abs(X[:, None] - [-1.5, 1.5]).argmin(0)
    np.testing.assert_array_equal(probabilities.argmax(1), partition[nearest])
    assert 0.9 < probabilities.sum(1).min() <= probabilities.sum(1).max() <= 1 + 1e-6
    # Only a new cluster can explain a response far from both lines. A run allows one at its end.
    assert fit.cluster_probabilities([75.0], [1000.0]).sum() < 0.2


@pytest.mark.parametrize("model", [None, bnp.EDPMixture()])
def test_a_response_tells_overlapping_clusters_apart(model):
    side = np.random.default_rng(0).choice([-1, 1], len(X))
    fit = run_short_fit(X, 3 * side + Y - np.abs(X), model, num_warmup=600)
    upper = fit.partition()[side.argmax()]
    for x in 0.0, np.nan:
        assert fit.cluster_probabilities([x])[0, upper] == pytest.approx(0.5, abs=0.15)
        np.testing.assert_allclose(
            fit.cluster_probabilities([x, x], [3, -3])[:, upper], [1, 0], atol=0.03
        )
