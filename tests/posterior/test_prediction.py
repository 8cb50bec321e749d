"""The methods of a prediction agree with one another, by quadrature and by sampling."""

import numpy as np
import pytest
from scipy import integrate, stats

import numpyro_bnp as bnp
from tests import oracle
from tests.monte_carlo import MAX_Z

pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")

ROWS = np.vstack([oracle.NEW_X, [[300.0, -200.0]]])
FIT_OPTIONS = {"num_warmup": 100, "num_samples": 500, "num_chains": 2, "progress_bar": False}


@pytest.fixture(scope="module")
def fit():
    return bnp.fit(oracle.X, oracle.Y, oracle.Case(nested=True).model(), **FIT_OPTIONS)


@pytest.fixture(scope="module")
def near(fit):
    return fit.predict(oracle.NEW_X)


def compute_weighted_quantiles(draws, weights, levels):
    draws, weights = np.broadcast_arrays(draws, weights)
    flat = (-1, *draws.shape[2:])
    quantiles = np.quantile(
        draws.reshape(flat), levels, axis=0, weights=weights.reshape(flat), method="inverted_cdf"
    )
    return np.moveaxis(quantiles, 0, -1)


def test_density_integrates_to_the_cdf_and_moments(near):
    grid = 1.5 + np.sinh(np.linspace(-6, 6, 1201))
    pdf = near.pdf(grid)
    np.testing.assert_allclose(
        integrate.cumulative_simpson(pdf, x=grid, initial=0), near.cdf(grid), atol=1e-5
    )
    mean = integrate.simpson(pdf * grid, x=grid)
    np.testing.assert_allclose(near.mean(), mean, rtol=1e-5)
    variance = integrate.simpson(pdf * (grid - mean[:, None]) ** 2, x=grid)
    np.testing.assert_allclose(near.variance(), variance, rtol=1e-4)
    np.testing.assert_allclose(
        np.exp(near.log_prob(grid[[500, 600, 700]])), pdf[range(3), [500, 600, 700]]
    )
    np.testing.assert_allclose(near.cdf([-np.inf, np.inf]), [[0, 1]] * 3, atol=1e-12)


def test_quantiles_invert_the_cdf(fit):
    prediction, levels = fit.predict(ROWS), [1e-5, 0.05, 0.5, 0.999]
    for row, quantiles in enumerate(prediction.quantile(levels)):
        np.testing.assert_allclose(prediction.cdf(quantiles)[row], levels, rtol=1e-6)
    assert prediction.quantile(0.5).shape == (4,)


def test_samples_follow_the_cdf(fit):
    prediction, levels, size = fit.predict(ROWS), np.array([0.02, 0.3, 0.6, 0.95]), 20_000
    samples = prediction.sample(size, seed=1)
    below = (samples[..., None] <= prediction.quantile(levels)).mean(0)
    assert np.abs((below - levels) / np.sqrt(levels * (1 - levels) / size)).max() < MAX_Z
    np.testing.assert_array_equal(samples, prediction.sample(size, seed=1))


def test_estimates_are_weighted_averages_of_the_draws(near):
    weights = near.draw_weights()
    np.testing.assert_allclose(weights.sum((0, 1)), 1)
    pairs = [
        (near.mean_draws(), weights, near.mean()),
        (near.pdf_draws(oracle.NEW_Y), weights[..., None], near.pdf(oracle.NEW_Y)),
    ]
    for draws, weight, estimate in pairs:
        terms = weight * (draws - estimate)
        assert np.abs(terms.sum((0, 1)) / np.sqrt((terms**2).sum((0, 1)))).max() < MAX_Z


def test_bands_are_weighted_quantiles_of_the_draws(near):
    weights, grid = near.draw_weights(), oracle.NEW_Y
    np.testing.assert_allclose(
        near.mean_band(0.9), compute_weighted_quantiles(near.mean_draws(), weights, [0.05, 0.95])
    )
    expected = compute_weighted_quantiles(near.pdf_draws(grid), weights[..., None], [0.025, 0.975])
    np.testing.assert_allclose(near.pdf_band(grid), expected)


def test_quantile_bands_mirror_cdf_bands(near):
    for row, (low, high) in enumerate(near.quantile_band(0.3, level=0.8)):
        band = near.cdf_band([low, high], level=0.8)[row]
        np.testing.assert_allclose([band[0, 1], band[1, 0]], 0.3, atol=1e-5)


def test_far_from_the_data_the_prior_takes_over_and_bands_stay_wide(fit):
    design = np.append(1, ROWS[-1])
    leverage = design @ np.linalg.solve(oracle.COEF_PRECISION, design)
    scale = np.sqrt(oracle.RATE / oracle.SHAPE * (1 + leverage))
    far = fit.predict(ROWS[-1:])
    assert np.diff(far.mean_band(0.95))[0, 0] > 2 * scale
    # At such a distance a new cluster has nearly all the weight.
    distribution = stats.t(2 * oracle.SHAPE, design @ oracle.COEF_MEAN, scale)
    np.testing.assert_allclose(far.cdf(distribution.ppf([0.1, 0.7]))[0], [0.1, 0.7], atol=0.05)


def test_chunks_do_not_change_the_results(near, monkeypatch):
    def results():
        return near.pdf(oracle.NEW_Y), near.mean_draws(), near.log_prob(oracle.NEW_Y)

    whole = results()
    assert len(list(near._chunks)) == 1
    monkeypatch.setattr("numpyro_bnp.posterior.prediction.chunks._CHUNK_SIZE", 2**11)
    assert len(list(near._chunks)) > 1
    for in_chunks, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(in_chunks, expected)


@pytest.mark.slow
def test_moments_that_do_not_exist():
    fit = bnp.fit(oracle.X, oracle.Y, bnp.EDPMixture(family=bnp.Gaussian(shape=0.5)), **FIT_OPTIONS)
    prediction = fit.predict(oracle.NEW_X)
    assert np.isnan(prediction.mean()).all()
    assert not np.isfinite(prediction.variance()).any()
    assert np.isfinite(prediction.quantile([0.05, 0.95])).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.quantile([5, 95]), "between 0 and 1"),
        (lambda p: p.mean_band(95), "between 0 and 1"),
        (lambda p: p.log_prob([1.0, 2.0]), "2 rows"),
        (lambda p: p.log_prob([1.0, np.nan, 2.0]), "row 1"),
        (lambda p: p.pdf([]), "empty"),
        (lambda p: p.pdf([0.0, np.nan]), "position 1"),
        (lambda p: p.sample(0), "at least 1"),
        (lambda p: p.probabilities(), "discrete"),
    ],
)
def test_bad_arguments_are_rejected(near, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(near)
