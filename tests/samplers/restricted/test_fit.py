"""The restricted model as users call it."""

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import numpyro_bnp as bnp
from tests.test_fitting import simulate_piecewise_linear

slow = pytest.mark.slow
CURVE = bnp.RestrictedDPMixture()


def compute_piecewise_mean(x):
    return np.where(x <= 6, 5 - x / 8, 2 * x - 12)


def test_example_5_6_1():
    x, new_x = np.arange(37) / 4, np.array([0.2, 3.3, 5.9, 6.2, 6.3, 7.9, 8.1, 8.7])
    model = bnp.RestrictedDPMixture(family=bnp.Gaussian(0.0, [1 / 144, 1 / 4], 2.0, 0.25))
    fit = bnp.fit(x, compute_piecewise_mean(x), model, num_samples=20_000)
    assert fit.num_clusters_probabilities()[2] == pytest.approx(0.9117, abs=5e-5)
    error = np.sqrt(np.mean((fit.predict(new_x).mean() - compute_piecewise_mean(new_x)) ** 2))
    assert error == pytest.approx(0.602, abs=0.002)
    best = fit.change_points().nlargest(1, "probability").iloc[0]
    assert (best["left"], best["right"]) == (6.0, 6.25)
    np.testing.assert_array_equal(fit.partition(), x > 6)


def test_default_priors_follow_the_units_and_ignore_the_order_of_rows():
    x, y = simulate_piecewise_linear(0)
    x, new_x = np.round(x, 2), np.array([-1.5, 0.3, 1.0])
    fit = bnp.fit(x, y, CURVE)
    plain = fit.predict(new_x).quantile([0.16, 0.5, 0.84])
    np.testing.assert_allclose(plain, np.abs(new_x)[:, None] + [-0.1, 0, 0.1], atol=0.05)
    moved = bnp.fit(3600 * x[::-1] + 1.7e9, 1e-8 * y[::-1], CURVE)
    quantiles = moved.predict(3600 * new_x + 1.7e9).quantile([0.16, 0.5, 0.84])
    np.testing.assert_allclose(1e8 * quantiles, plain, atol=1e-5)
    assert moved.log_evidence() + len(y) * np.log(1e-8) == pytest.approx(fit.log_evidence())
    assert "exact and independent" in fit.summary()
    assert fit.to_arviz()["log_likelihood"]["y"].shape == (4, 1000, 150)
    assert bnp.plots.density(fit).get_xlabel() == "x"
    plt.close("all")


def test_outlying_values_and_exact_lines():
    (x, y), new_x = simulate_piecewise_linear(6), np.array([-1.0, 1.5])
    for outlier_x, outlier_y in [(-1.9, 1e6), (-1e6, 1.0)]:
        fit = bnp.fit(np.append(x, outlier_x), np.append(y, outlier_y), CURVE)
        np.testing.assert_allclose(fit.predict(new_x).quantile(0.5), np.abs(new_x), atol=0.05)
    for noise in 0.0, 1e-6:
        fit = bnp.fit(x, 2 + x + noise * np.random.default_rng(0).normal(size=150), CURVE)
        low, high = fit.predict([0.3]).quantile([0.16, 0.84])[0]
        np.testing.assert_allclose([low, high], [2.3 - noise, 2.3 + noise], rtol=0, atol=1e-6)


@slow
@pytest.mark.parametrize("max_units", [0, 6000])
def test_forty_steps_outgrow_the_slots(max_units, monkeypatch):
    monkeypatch.setattr("numpyro_bnp.samplers.restricted.exact.MAX_UNITS", max_units)
    rng, x = np.random.default_rng(0), np.arange(1600.0)
    fit = bnp.fit(x, x // 40 % 2 + 0.02 * rng.normal(size=1600), CURVE, progress_bar=False)
    cuts = fit.change_points().query("probability > 0.9")["right"]
    np.testing.assert_array_equal(cuts, np.arange(40, 1600, 40))


@slow
def test_the_probit_version_recovers_a_probability_that_rises_and_falls():
    def healthy(ratio):
        return stats.norm.cdf(1 - 12 * np.abs(ratio - 1))

    model, new = bnp.RestrictedDPMixture(family=bnp.Probit()), np.linspace(0.8, 1.2, 21)
    errors = []
    for seed in range(6):  # a sample of 377 is noisy, and the error varies twofold among them
        rng = np.random.default_rng(seed)
        ratio = rng.normal(1, 0.1, 377)
        fit = bnp.fit(ratio, rng.random(377) < healthy(ratio), model, progress_bar=False)
        prediction = fit.predict(new)
        probability = prediction.probabilities()[:, 1]
        assert fit.converged
        assert probability[10] > 0.5 > probability[[0, -1]].max()
        errors.append(np.sqrt(np.mean((probability - healthy(new)) ** 2)))
    assert np.mean(errors) < 0.1
    np.testing.assert_allclose(probability, prediction.mean())
    np.testing.assert_allclose(prediction.sample(4000).mean(0), probability, atol=0.04)
    np.testing.assert_array_equal(prediction.quantile(0.5), probability > 0.5)


@slow
def test_two_responses_with_a_second_covariate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"z": rng.normal(size=300), "t": rng.uniform(-2, 2, 300)})
    noise = rng.multivariate_normal([0, 0], [[0.01, 0.16], [0.16, 4.0]], 300)
    frame["a"], frame["b c"] = np.array([frame.t.abs() + frame.z, 30 * frame.t]) + noise.T
    model = bnp.RestrictedDPMixture(order_by="t", family=bnp.MultivariateGaussian())
    fit = bnp.fit("a + `b c` ~ z + t", frame, model)
    prediction = fit.predict({"t": [-1.0, 1.0], "z": [0.0, 1.0]})
    np.testing.assert_array_less(np.abs(prediction.mean() - [[1, -30], [2, 30]]) / [0.1, 2], 0.5)
    samples = prediction.sample(4000)
    assert samples.shape == (4000, 2, 2)
    assert np.corrcoef(samples[:, 0].T)[0, 1] == pytest.approx(0.8, abs=0.1)
    np.testing.assert_allclose(prediction.variance(), [[0.01, 4]] * 2, rtol=0.35)
    assert list(fit.to_arviz()["posterior_predictive"]["response"].values) == ["a", "b c"]
    same = bnp.fit(frame[["z", "t"]], frame[["a", "b c"]], model)
    assert same.log_evidence() == fit.log_evidence()


@slow
def test_many_covariates_enter_every_piece():
    rng = np.random.default_rng(0)
    x, new_x = rng.normal(size=(2, 200, 8))
    y = np.abs(x[:, 3]) + x.sum(1) + 0.1 * rng.normal(size=200)
    fit = bnp.fit(x, y, bnp.RestrictedDPMixture(order_by=3), num_samples=250)
    assert np.median(np.abs(fit.predict(new_x).mean() - np.abs(new_x[:, 3]) - new_x.sum(1))) < 0.05
    assert fit.num_clusters_probabilities().idxmax() == 2


TABLE = {"y": [0, 1, 2.0, 1], "a": [1, 2, 3, 4], "b": [2, 7, 1, 8]}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + b", {}, r"give order_by=, one of \['a', 'b'\]"),
        ("y ~ a + b", {"order_by": "c"}, "order_by is 'c'"),
        ("y ~ 1", {}, "needs a covariate"),
        ("y ~ a", {"family": bnp.Probit()}, "'y' is 2 at row 2"),
        ("y ~ a", {"family": bnp.MultivariateGaussian()}, "two responses or more"),
        ("y + a ~ a", {"family": bnp.MultivariateGaussian()}, "'a' is also among"),
        ("y ~ a", {"ties": "response"}, "'together' or 'divisible'"),
        ("y ~ a", {"concentration": dist.HalfNormal(1)}, "a number or a Gamma"),
    ],
)
def test_bad_requests_are_rejected(formula, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bnp.fit(formula, TABLE, bnp.RestrictedDPMixture(**options))


def test_pairings_with_no_sampler_are_rejected():
    with pytest.raises(TypeError, match=r"use bnp\.fit"):
        bnp.PartitionGibbs(CURVE)
