"""The conditional models through the interfaces that users call."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import log_density

import numpyro_bnp as bnp
from tests.test_fitting import run_short_fit, short_run, simulate_piecewise_linear

slow = pytest.mark.slow
PARABOLAS = bnp.datasets.problem("parabolas")


@pytest.fixture(scope="module")
def parabolas_fit():
    frame = PARABOLAS.sample()
    frame["side"] = np.where(frame["x1"] == 1, "up", "down")
    frame["noise"] = np.random.default_rng(1).normal(size=len(frame))
    with pytest.warns(bnp.ConvergenceWarning):
        return run_short_fit(
            "y ~ side + x2 + noise", frame, bnp.NormalizedWeights(), num_warmup=600
        )


def along(side, x2):
    return pd.DataFrame({"side": side, "x1": float(side == "up"), "x2": x2, "noise": 0.0})


@pytest.mark.parametrize("side", ["up", "down"])
def test_both_parabolas_are_found(parabolas_fit, side):
    new = along(side, np.linspace(-4.5, 4.5, 19))
    prediction = parabolas_fit.predict(new)
    assert np.sqrt(np.mean((prediction.mean() - PARABOLAS.mean(new)) ** 2)) < 1  # the noise
    assert np.ptp(prediction.draw_weights()) < 1e-12


def test_weight_curves_follow_the_point_partition(parabolas_fit):
    curves, partition = parabolas_fit.weight_curves(), parabolas_fit.partition()
    assert curves.shape == (200, partition.max() + 1)
    assert 0.9 < curves.sum(1).min() <= curves.sum(1).max() <= 1 + 1e-6
    assert (curves.argmax(1) == partition).mean() > 0.8
    left, right = parabolas_fit.weight_curves(along("up", [-4.0, 4.0]))
    assert left @ right < 0.05


def test_importance_tells_noise_from_what_drives_the_weights(parabolas_fit):
    table = parabolas_fit.weight_importance()
    assert list(table.index) == ["side", "x2", "noise"]
    assert table.loc["noise", "high"] < table.loc[["side", "x2"], "low"].min()


def test_export_and_plot(parabolas_fit):
    data = parabolas_fit.to_arviz()
    rates = data["posterior"]["covariate_rate"]
    assert list(rates["continuous_covariate"].values) == ["x2", "noise"]
    total = data["sample_stats"]["total_log_likelihood"]
    scale = parabolas_fit._samples.scaling.scale[-1]
    monitored = parabolas_fit._samples.summaries.log_likelihood - 200 * np.log(scale)
    np.testing.assert_allclose(total, monitored, atol=1e-3)
    assert bnp.plots.density(parabolas_fit).get_xlabel() == "x2"
    plt.close("all")


@slow
def test_growing_variance_is_covered_and_the_default_fit_converges():
    truth = bnp.datasets.problem("growing_variance")
    fit = bnp.fit("y ~ x1", truth.sample(), bnp.NormalizedWeights(), progress_bar=False)
    assert fit.converged
    new = truth.sample(500, seed=1)
    low, high = fit.predict(new).quantile([0.025, 0.975]).T
    assert ((low < new["y"]) & (new["y"] < high)).mean() == pytest.approx(0.95, abs=0.03)
    narrow, wide = np.diff(fit.predict([1.0, 9.5]).quantile([0.025, 0.975]))[:, 0]
    assert wide > 1.4 * narrow  # truly 2.0


@slow
@short_run
def test_awkward_values_leave_the_fit_alone():
    (x, y), new_x, levels = simulate_piecewise_linear(6), np.array([-1.0, 1.5]), [0.25, 0.5, 0.75]

    def quantiles(x, y, new_x):
        fit = run_short_fit(x, y, bnp.NormalizedWeights(), num_warmup=600, num_samples=400)
        return fit.predict(new_x).quantile(levels)

    clean = quantiles(x, y, new_x)
    np.testing.assert_allclose(clean[:, 1], np.abs(new_x), atol=0.05)
    in_seconds = quantiles(3600 * x + 1.7e9, 1e-8 * y, 3600 * new_x + 1.7e9)
    np.testing.assert_allclose(1e8 * in_seconds, clean, atol=0.03)
    for outlier_x, outlier_y in [(0.0, 1e6), (1e6, 1.0)]:
        outlier = quantiles(np.append(x, outlier_x), np.append(y, outlier_y), new_x)
        np.testing.assert_allclose(outlier, clean, atol=0.03)
    np.testing.assert_allclose(quantiles(x, 2 + x, new_x).T - 2 - new_x, 0, atol=1e-5)


@slow
@short_run
def test_forty_groups_are_found():
    y = 30.0 * np.repeat(np.arange(40), 25) + np.random.default_rng(9).normal(size=1000)
    fit = run_short_fit(None, y, bnp.SingleWeightsDDP(), num_warmup=800, num_samples=20)
    assert np.median(fit.num_clusters()) >= 40  # about one chain in eight is slower to find them


@slow
def test_spline_atoms_find_both_branches():
    truth = bnp.datasets.problem("ex1c")
    model = bnp.SingleWeightsDDP(basis="spline")
    fit = bnp.fit("y ~ x1", truth.sample(), model, progress_bar=False)
    assert fit.converged
    new, grid = truth.sample(50, seed=1), np.arange(2.3, 5.4, 0.02)
    assert 0.02 * np.abs(fit.predict(new).pdf(grid) - truth.pdf(new, grid)).sum(1).mean() < 0.2
    np.testing.assert_allclose(fit.weight_importance(), 0, atol=1e-12)


@slow
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
@pytest.mark.parametrize("chain_method", ["vectorized", "sequential"])
def test_partition_gibbs_gives_the_models_sites_and_predicts(chain_method):
    (x, y), model = simulate_piecewise_linear(0, 80), bnp.LogitStickBreaking(truncation=5)
    options = {"num_chains": 2, "chain_method": chain_method, "progress_bar": False}
    mcmc = MCMC(bnp.PartitionGibbs(model), num_warmup=300, num_samples=100, **options)
    mcmc.run(jax.random.key(0), x, y)
    mcmc = pickle.loads(pickle.dumps(mcmc))
    last = {name: value[-1] for name, value in mcmc.get_samples().items()}
    density, trace = log_density(model, (x, y), {}, last)
    assert np.isfinite(density)
    assert {*last, "y"} == {name for name, site in trace.items() if site["type"] == "sample"}
    means = bnp.from_mcmc(mcmc).predict(np.array([-1.5, 1.0])).mean()
    np.testing.assert_allclose(means, [1.5, 1], atol=0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bnp.NormalizedWeights(bandwidth="own"), "'component' or 'shared'"),
        (lambda: bnp.NormalizedWeights(sticks=dist.Beta(1, 2), discount=0.2), "one or the other"),
        (lambda: bnp.NormalizedWeights(covariates=bnp.FullGaussian()), "DiagonalGaussian"),
        (lambda: bnp.SingleWeightsDDP(discount=1.0), "below 1"),
        (lambda: bnp.SingleWeightsDDP(basis="cubic"), "basis must be one of"),
        (lambda: bnp.LogitStickBreaking(concentration=dist.Gamma(1, 1)), "concentration"),
        (lambda: bnp.KernelStickBreaking(kernel="disc"), "kernel must be one of"),
        (lambda: bnp.OrderBasedDDP(spacing=-1), "spacing"),
    ],
)
def test_bad_options_are_rejected(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_too_wide_a_basis_and_a_missing_x_are_rejected():
    x, y = np.split(np.random.default_rng(0).normal(size=(50, 41)), [40], axis=1)
    with pytest.raises(ValueError, match="above the limit of 200"):
        bnp.fit(x, y, bnp.SingleWeightsDDP(basis="spline"))
    with pytest.raises(ValueError, match="no distribution for x"):
        handlers.seed(bnp.SingleWeightsDDP().with_priors_from(x, y), 0)()
