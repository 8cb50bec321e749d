"""The export works as it is in ArviZ."""

import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import signal

import numpyro_bnp as bnp
from numpyro_bnp.comparison import importance
from numpyro_bnp.posterior.diagnostics import compute_r_hat_and_ess
from numpyro_bnp.posterior.export import datatree
from numpyro_bnp.utils.pytrees import take


@pytest.fixture(scope="module")
def data(crash_fit):
    return crash_fit.to_arviz()


def test_groups_have_named_dimensions(data, crash_fit):
    assert data["posterior"]["num_clusters"].dims == ("chain", "draw")
    assert list(data["posterior"]["coef"].values) == ["Intercept", "times"]
    assert data["posterior_predictive"]["accel"].dims == ("chain", "draw", "row")
    assert data["observed_data"]["accel"][-1] == 10.7
    assert not data["sample_stats"]["truncation_full"].any()
    np.testing.assert_array_equal(data["posterior"]["num_clusters"], crash_fit.num_clusters())


def test_log_likelihood_is_of_y_given_x_with_labels_summed_out(data, crash_fit):
    y, pointwise = data["observed_data"]["accel"].values, data["log_likelihood"]["accel"].values
    prediction = crash_fit.predict(data["constant_data"]["x"].values[::20])
    average = (prediction.draw_weights() * np.exp(pointwise[..., ::20])).sum((0, 1))
    np.testing.assert_allclose(average, np.diag(prediction.pdf(y[::20])))


def test_replicates_cover_the_data(data):
    low, high = np.quantile(data["posterior_predictive"]["accel"], [0.25, 0.75], axis=(0, 1))
    y = data["observed_data"]["accel"].values
    assert 0.4 < ((low < y) & (y < high)).mean() < 0.7


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_summary_and_loo(data):
    summary = az.summary(data, round_to=4)
    assert np.isfinite(summary[["mean", "r_hat", "ess_bulk"]].to_numpy(float)).all()
    loo = az.loo(data, pointwise=True)
    # A linear regression with constant noise scores -5.3 a row.
    assert -4.5 < loo.elpd / 133 < -4.0
    assert (loo.pareto_k > 0.7).mean() < 0.05


@pytest.mark.filterwarnings("ignore:At least one parameter has an ESS below")
def test_trace_plot(data):
    az.plot_trace(data)
    assert len(plt.gcf().axes) >= 8
    plt.close("all")


def test_large_exports_are_thinned(crash_fit, monkeypatch):
    monkeypatch.setattr(datatree, "MAX_POINTWISE_VALUES", 4 * 133 * 50)
    data = crash_fit.to_arviz()
    assert data["posterior"].sizes["draw"] == data["log_likelihood"].sizes["draw"] <= 50


def test_our_diagnostics_are_arviz_s():
    noise = np.random.default_rng(0).normal(size=(4, 1000))
    draws = np.exp(signal.lfilter([1], [1, -0.8], noise) + np.array([[0], [0], [0], [0.3]]))
    r_hat, ess = compute_r_hat_and_ess(draws[..., None])
    assert r_hat[0] == pytest.approx(az.rhat(draws), abs=1e-3)
    assert ess[0] == pytest.approx(az.ess(draws), rel=0.03)


def fit_exactly(response, covariate):
    frame = bnp.datasets.mcycle().set_axis([covariate, response], axis=1)
    return bnp.fit(f"{response} ~ {covariate}", frame, bnp.RestrictedDPMixture())


@pytest.mark.parametrize(("response", "covariate"), [("y", "times"), ("sample", "x"), ("x", "row")])
def test_the_regression_plot_works_with_its_defaults(response, covariate):
    data = fit_exactly(response, covariate).to_arviz()
    az.plot_lm(data)
    np.testing.assert_array_equal(
        plt.gca().collections[-1].get_offsets(), bnp.datasets.mcycle()[["times", "accel"]]
    )
    plt.close("all")
    assert az.extract(data, group="posterior_predictive").shape == (133, 4000)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_compare_has_the_pareto_k_of_arviz(crash_edp, monkeypatch):
    """With few stored labels, `compare` uses the same importance ratios as ArviZ does."""
    monkeypatch.setattr(importance, "_MIN_LABELLED", 10**9)
    samples = crash_edp._samples.thin_to(2000)
    samples = samples._replace(partitions=take(samples.partitions, slice(1)))
    fit = bnp.Fit(crash_edp._run._replace(samples=samples))
    with warnings.catch_warnings(action="ignore", category=bnp.ConvergenceWarning):
        actual = bnp.compare({"fit": fit}, max_refits=0, progress_bar=False).pointwise["pareto_k"]
    expected, is_smoothed = az.loo(fit.to_arviz(), pointwise=True).pareto_k, actual["fit"] != 0
    assert is_smoothed.sum() > 50
    np.testing.assert_allclose(actual["fit"][is_smoothed], expected[is_smoothed.values], atol=1e-3)
