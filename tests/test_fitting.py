"""`bnp.fit` from end to end."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.infer.placement import compiled_chunk
from numpyro_bnp.models.nested_prior import Slots
from tests import oracle
from tests.monte_carlo import assert_mean
from tests.oracle import Case

slow = pytest.mark.slow
short_run = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")
both_defaults = pytest.mark.parametrize("model", [None, bnp.EDPMixture()], ids=["curves", "edp"])
DP = Case(False, True, concentration=(2.0, 1.5))
EDP = Case(True, False, (2.0, 1.5), (1.5, 0.8))


def run_short_fit(x, y, model=None, **options):
    options = {"num_warmup": 200, "num_samples": 200, "num_chains": 2} | options
    return bnp.fit(x, y, model, progress_bar=False, **options)


def simulate_piecewise_linear(seed, size=150):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, size)
    return x, np.abs(x) + 0.1 * rng.normal(size=size)


@pytest.mark.parametrize(
    ("case", "x64"),
    [
        (DP, False),
        (DP, True),
        (EDP, False),
        (EDP, True),
        pytest.param(Case(False, concentration=(2.0, 1.5), models_x=False), False, marks=slow),
        pytest.param(Case(True, True, truncation=(3, 2)), False, marks=slow),
        pytest.param(Case(False, False, truncation=(2, None)), True, marks=slow),
        pytest.param(
            Case(True, False, (2.0, 1.5), discount=0.4, outer="covariate"), False, marks=slow
        ),
        pytest.param(
            Case(False, False, (2.0, 1.5), truncation=(4, None), discount=0.4), False, marks=slow
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_fit_matches_enumeration(case, x64):
    with jax.enable_x64(x64):
        # A tight truncation mixes slowly.
        thinning = 4 if case.truncation[0] else 1
        fit = run_short_fit(oracle.X, oracle.Y, case.model(), num_samples=10_000, thinning=thinning)
        assert_matches_enumeration(fit, case)


def assert_matches_enumeration(fit, case):
    prediction = fit.predict(np.repeat(oracle.NEW_X, 3, axis=0))
    new_y = np.tile(oracle.NEW_Y, 3)
    densities, weights = np.exp(prediction.log_prob_draws(new_y)), prediction.draw_weights()
    estimate = np.exp(prediction.log_prob(new_y))
    partitions = fit._samples.partitions
    features = oracle.compute_partition_features(
        partitions.labels("response"), partitions.labels("covariate")
    )
    assert_mean(features, case.expected_features(), resolution=0.02)
    np.testing.assert_allclose(
        fit.similarity(case.outer)[np.triu_indices(6, 1)], features.mean(0)[:15], 1e-6
    )
    errors = weights * 20_000 * (densities / case.predictive_density().ravel() - 1)
    assert_mean(errors.reshape(-1, 9), 0.0, resolution=0.025)
    np.testing.assert_allclose(estimate, (weights * densities).sum((0, 1)))


def test_the_default_fit_converges_and_follows_the_data(crash_fit):
    table = crash_fit.diagnostics()
    assert crash_fit.converged
    assert table["ess"].min() >= 400
    assert table["r_hat"].max() <= 1.02
    prediction = crash_fit.predict(pd.DataFrame({"times": [8.0, 21.0, 32.0]}))
    np.testing.assert_allclose(prediction.mean(), [-2, -115, 35], atol=15)
    widths = np.diff(prediction.quantile([0.25, 0.75]))[:, 0]
    assert widths[0] < widths[2] / 5
    assert "Converged" in crash_fit.summary()
    assert not jax.config.jax_enable_x64


@short_run
@both_defaults
def test_a_second_fit_compiles_nothing_and_sees_changed_values(caplog, model):
    x, y = simulate_piecewise_linear(0)
    first = run_short_fit(x, y, model)
    y += 100
    with jax.log_compiles():
        second = run_short_fit(x[:140], y[:140], model, seed=1, num_samples=90)
    assert not [record for record in caplog.records if "Compiling" in record.message]
    assert second.predict([1.0]).mean() - first.predict([1.0]).mean() == pytest.approx(100, abs=0.2)


@short_run
def test_the_seed_decides_the_fit_whatever_the_chunks():
    data = *simulate_piecewise_linear(1), bnp.EDPMixture()  # whose warm-up tunes nothing
    one, same, other = (
        run_short_fit(*data, seed=seed).num_clusters("covariate") for seed in (3, 3, 4)
    )
    thinned = run_short_fit(*data, seed=3, num_warmup=210, num_samples=40, thinning=3)
    np.testing.assert_array_equal(one, same)
    np.testing.assert_array_equal(thinned.num_clusters("covariate"), one[:, 10:130:3])
    assert (one != other).any()


def test_the_cap_stops_the_run_and_says_what_is_wrong(capsys):
    with pytest.warns(bnp.ConvergenceWarning, match=r"ESS \d+.*cap of 120 sweeps"):
        fit = bnp.fit(*simulate_piecewise_linear(2), max_sweeps=120)
    assert not fit.converged
    assert "NOT CONVERGED" in fit.summary()
    assert "480/480" in capsys.readouterr().err


@short_run
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0.0), (1e12, 3e12), (3600.0, 1.7e9)])
@both_defaults
def test_units_do_not_matter(scale, shift, model):
    x, y = simulate_piecewise_linear(3)
    new_x = np.array([-1.5, 0.2, 1.0])
    # Hamiltonian paths magnify rounding, so the default's chains match only for a few sweeps.
    length = {"num_warmup": 2, "num_samples": 4} if model is None else {}
    fit = partial(run_short_fit, model=model, **length)
    plain = fit(x, y).predict(new_x)
    moved = fit(x * scale + shift, y * scale + shift).predict(new_x * scale + shift)
    np.testing.assert_array_less(np.abs((moved.mean() - shift) / scale - plain.mean()), 1e-5)
    np.testing.assert_allclose(moved.variance() / scale**2, plain.variance(), rtol=1e-4)


@short_run
@both_defaults
def test_the_order_of_rows_does_not_matter(model):
    x, y = simulate_piecewise_linear(4)
    order, new_x = np.argsort(y), np.linspace(-1.5, 1.5, 5)
    fits = [
        run_short_fit(x[rows], y[rows], model, num_samples=1500).predict(new_x)
        for rows in (order, ~order)
    ]
    scale = np.diff(fits[0].mean_band(0.95))[:, 0] / 4
    np.testing.assert_array_less(np.abs(fits[0].mean() - fits[1].mean()), scale / 2)


@short_run
@pytest.mark.parametrize("noise", [1e-6, 0.0])
@both_defaults
def test_a_nearly_exact_line(noise, model):
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 1, 150)
    prediction = run_short_fit(x, 2 + x + noise * rng.normal(size=150), model).predict([0.3])
    low, middle, high = prediction.quantile([0.16, 0.5, 0.84])[0]
    assert middle == pytest.approx(2.3, abs=1e-6)
    assert (high - low) / 2 == pytest.approx(noise, abs=3e-7)


@short_run
@both_defaults
def test_an_outlying_outlier_leaves_the_other_rows_alone(model):
    x, y = simulate_piecewise_linear(6)
    new_x = [-1.0, 1.5]
    clean = run_short_fit(x, y, model).predict(new_x).quantile([0.25, 0.5, 0.75])
    for outlier_x, outlier_y in [(0.0, 1e6), (1e6, 1.0)]:
        fit = run_short_fit(np.append(x, outlier_x), np.append(y, outlier_y), model)
        np.testing.assert_allclose(fit.predict(new_x).quantile([0.25, 0.5, 0.75]), clean, atol=0.03)


@short_run
@both_defaults
def test_a_rounded_response_gives_no_spikes(model):
    x, y = simulate_piecewise_linear(7)
    density = (
        run_short_fit(x, np.round(y), model).predict([-1.0, 0.0, 2.0]).pdf(np.linspace(-1, 3, 81))
    )
    assert 0.3 < density.max() < 2.0


@short_run
def test_both_modes_of_a_bimodal_response():
    rng = np.random.default_rng(8)

    def simulate(size):
        x = rng.uniform(1, 2, size)
        return x, rng.choice([-1, 1], size) * x + 0.1 * rng.normal(size=size)

    fit, (x, y) = run_short_fit(*simulate(190)), simulate(500)
    samples = fit.predict([1.5]).sample(2000)
    for mode in (-1.5, 1.5):
        assert (np.abs(samples - mode) < 0.4).mean() == pytest.approx(0.5, abs=0.12)
    low, high = fit.predict(x).quantile([0.05, 0.95]).T
    assert ((low < y) & (y < high)).mean() == pytest.approx(0.9, abs=0.05)
    assert len(np.unique(fit.partition())) == 2


@short_run
def test_density_estimation_finds_forty_groups():
    rng = np.random.default_rng(9)
    groups = np.repeat(np.arange(40), 25)
    fit = run_short_fit("y ~ 1", {"y": 30.0 * groups + rng.normal(size=1000)}, num_warmup=1000)
    assert fit.num_clusters().min() >= 40
    assert len(set(zip(fit.partition(), groups, strict=True))) <= 43
    grid = 30 * 7 + np.linspace(-2, 2, 5)
    np.testing.assert_allclose(
        fit.predict().pdf(grid)[0], stats.norm.pdf(grid, 210) / 40, atol=0.005
    )


@slow
@pytest.mark.compiles
@short_run
def test_slots_grow_at_both_levels_without_changing_the_posterior(monkeypatch):
    monkeypatch.setattr(bnp.EDPMixture, "choose_initial_slots", lambda self, scaling: Slots(4, 6))
    before = compiled_chunk._cache_size()
    partitions = run_short_fit(
        oracle.X, oracle.Y, EDP.model(), num_samples=10_000
    )._samples.partitions
    assert compiled_chunk._cache_size() > before + 1
    features = oracle.compute_partition_features(
        partitions.labels("response"), partitions.labels("covariate")
    )
    assert_mean(features, EDP.expected_features(), resolution=0.02)


@slow
@short_run
def test_vectorized_chains_draw_what_threads_do(monkeypatch):
    threads = run_short_fit(
        *simulate_piecewise_linear(10), bnp.EDPMixture(), num_warmup=0, num_samples=30
    )
    monkeypatch.setattr("numpyro_bnp.infer.placement.should_vectorize_chains", lambda: True)
    vectorized = run_short_fit(
        *simulate_piecewise_linear(10), bnp.EDPMixture(), num_warmup=0, num_samples=30
    )
    np.testing.assert_array_equal(
        threads.num_clusters("covariate"), vectorized.num_clusters("covariate")
    )


@slow
@pytest.mark.parametrize(
    "model", [None, bnp.EDPMixture(), bnp.JointDPMixture(covariates=bnp.FullGaussian())]
)
@short_run
def test_degenerate_columns_give_a_sensible_fit(model):
    rng = np.random.default_rng(11)
    x, group = rng.normal(size=120), rng.choice(["a", "b"], 120)
    frame = pd.DataFrame({"x": x, "copy": x, "constant": 5.0, "group": group})
    truth = x + 2 * (group == "b")
    fit = run_short_fit(frame, truth + 0.1 * rng.normal(size=120), model)
    assert np.sqrt(np.mean((fit.predict(frame).mean() - truth) ** 2)) < 0.1


@slow
@short_run
@pytest.mark.parametrize(
    "model", [None, bnp.EDPMixture(), bnp.JointDPMixture(covariates=bnp.FullGaussian())]
)
def test_repeated_rows_do_not_become_spikes(model):
    rng = np.random.default_rng(13)
    x, new_x = rng.normal(size=(2, 125, 4))
    y = x[:, 0] + 0.3 * rng.normal(size=125)
    for rows in rng.integers(125, size=125), np.arange(125) % 40:
        prediction = run_short_fit(x[rows], y[rows], model).predict(new_x)
        assert np.median(np.abs(prediction.mean() - new_x[:, 0])) < 0.2


@slow
@short_run
@pytest.mark.parametrize("shape", [(2, 1), (8, 20)])
def test_few_rows(shape):
    rng = np.random.default_rng(12)
    x, y = rng.normal(size=shape), rng.normal(size=shape[0])
    prediction = run_short_fit(x, y).predict(x)
    assert np.isfinite(prediction.log_prob(y)).all()
    assert np.abs(prediction.mean() - y.mean()).max() < 2 * np.ptp(y)


@slow
def test_far_apart_starts_agree_at_ten_covariates():
    frame, new = (
        bnp.datasets.enriched_toy(200, 10, seed=1),
        bnp.datasets.enriched_toy(200, 10, seed=2),
    )
    fit = bnp.fit(frame.filter(like="x"), frame["y"], progress_bar=False)
    assert fit.converged
    assert np.ptp(fit.num_clusters().mean(1)) < 0.5
    assert np.sqrt(np.mean((fit.predict(new).mean() - new["true_mean"]) ** 2)) < 0.25


@slow
def test_one_component_is_conjugate_regression_and_is_reported_as_full():
    with pytest.warns(bnp.TruncationWarning, match="100%"):
        fit = run_short_fit(
            oracle.X, oracle.Y, Case(False, truncation=(1, None)).model(), num_samples=4000
        )
    design, new = (np.column_stack([np.ones(len(x)), x]) for x in (oracle.X, oracle.NEW_X))
    prior = oracle.COEF_PRECISION
    coef = np.linalg.solve(
        prior + design.T @ design, prior @ oracle.COEF_MEAN + design.T @ oracle.Y
    )
    assert_mean(fit.predict(oracle.NEW_X).mean_draws().reshape(-1, 3), new @ coef, resolution=0.02)
    assert "constant" in fit.summary()
