"""What the families' fits say, against known truths and each other."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.infer import MCMC, Predictive
from scipy import integrate, stats

import numpyro_bnp as bnp
from tests.families.cases import CASES, GRADES, simulate_table

pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")
slow, compiles = pytest.mark.slow, pytest.mark.compiles
TRAIN, NEW = simulate_table(380, 2), pd.DataFrame({"x": [-1.5, 0.5], "years": [1.0, 2.0]})
LINE = 1.5 - 1.5 * np.abs(NEW["x"].to_numpy())
OPTIONS = {"num_chains": 2, "num_warmup": 200, "num_samples": 160, "progress_bar": False}


def fit_restricted_model(formula, family=None, frame=TRAIN, **extras):
    """The restricted model compiles soonest."""
    return bnp.fit(formula, frame, bnp.RestrictedDPMixture(family=family), **OPTIONS, **extras)


def test_classes_keep_their_labels():
    fit = fit_restricted_model("grade ~ x")
    prediction, truth = (
        fit.predict(NEW),
        np.diff(stats.norm.cdf([-9, -1, 1, 9] - 2 * LINE[:, None])),
    )
    probabilities = prediction.probabilities()
    assert prediction.classes.tolist() == GRADES
    assert "Classes: low, mid, high" in fit.summary()
    np.testing.assert_allclose(probabilities, truth, atol=0.15)
    assert prediction.mode().tolist() == prediction.quantile(0.5).tolist() == ["low", "high"]
    np.testing.assert_allclose(
        np.exp(prediction.log_prob(["mid", "high"])), probabilities[[0, 1], [1, 2]]
    )
    np.testing.assert_allclose(prediction.cdf(["mid"])[:, 0], 1 - probabilities[:, 2])
    np.testing.assert_allclose(
        (prediction.sample(4000) == "mid").mean(0), probabilities[:, 1], atol=0.03
    )
    low, high = np.moveaxis(prediction.probability_band(), -1, 0)
    assert (low[:, 1] < probabilities[:, 1]).all() and (probabilities[:, 1] < high[:, 1]).all()
    assert fit.to_arviz()["observed_data"]["grade"].attrs["classes"] == GRADES
    with pytest.raises(ValueError, match="'top' at row 1"):
        prediction.log_prob(["low", "top"])

    stars = TRAIN.assign(stars=np.array([1, 2, 5])[TRAIN["grade"].cat.codes])
    means = fit_restricted_model("stars ~ x", bnp.OrdinalProbit(), stars).predict(NEW).mean()
    np.testing.assert_allclose(means, probabilities @ [1, 2, 5])


@slow
@compiles
def test_classes_with_no_order_have_no_mean():
    prediction = fit_restricted_model("brand ~ x").predict(NEW)
    assert prediction.mode().tolist() == ["a", "c"]
    for method in prediction.mean, lambda: prediction.quantile(0.5), lambda: prediction.cdf(["a"]):
        with pytest.raises(TypeError, match="no order"):
            method()


def test_an_exposure_multiplies_the_rate():
    fit = fit_restricted_model("count ~ x", bnp.Poisson(), exposure="years")
    prediction, rates = fit.predict(NEW), fit.predict(NEW, exposure=1).mean()
    np.testing.assert_allclose(rates, np.exp(1 + LINE), rtol=0.2)
    np.testing.assert_allclose(prediction.mean(), rates * NEW["years"])
    below = prediction.pdf(np.arange(80)).cumsum(1)
    np.testing.assert_allclose(prediction.cdf(np.arange(80)), below, atol=1e-9)
    np.testing.assert_array_equal(
        prediction.quantile([0.1, 0.9]), (below[:, None] < [[0.1], [0.9]]).sum(-1)
    )
    with pytest.raises(ValueError, match="exposure=1 gives the rate"):
        fit.predict(NEW[["x"]])


def test_censored_rows_give_the_true_survival_curve():
    fit = fit_restricted_model("time ~ x", bnp.LogNormal(), censoring="alive")
    assert f"Censored: {TRAIN['alive'].sum()} right, 0 left" in fit.summary()
    axes = bnp.plots.density(fit)
    assert [line.get_label() for line in axes.lines] == ["median"]
    plt.close(axes.figure)
    prediction, times = fit.predict(NEW), np.array([0, 0.4, 1.5, 2.2, 3])
    truth = stats.lognorm(0.3, scale=np.exp(LINE)[:, None]).sf(times)
    low, high = np.moveaxis(prediction.survival_band(times, 0.99), -1, 0)
    assert ((low - 1e-3 < truth) & (truth < high + 1e-3)).all()
    ignored = fit_restricted_model("time ~ x", bnp.LogNormal()).predict(NEW).survival(times)
    assert (ignored[1, 2:4] < low[1, 2:4]).all()
    scores = prediction.log_prob([0.4, 2.2], censoring=[False, True])
    np.testing.assert_allclose(
        np.exp(scores), [prediction.pdf([0.4])[0, 0], prediction.survival([2.2])[1, 0]]
    )
    exported, row = fit.to_arviz()["log_likelihood"]["time"], TRAIN["alive"].argmax()
    probability = fit.predict(TRAIN[row : row + 1]).survival(TRAIN["time"][row : row + 1])
    assert (fit.predict().draw_weights() * np.exp(exported.values)).sum((0, 1))[
        row
    ] == pytest.approx(probability.item())


@pytest.mark.parametrize(
    ("name", "high"),
    [("log_normal", 60), ("logit_normal", 100), pytest.param("gamma", 60, marks=[slow, compiles])],
)
def test_densities_live_on_their_own_support(name, high):
    case, grid = CASES[name], np.linspace(0, high, 3001)
    prediction = fit_restricted_model(f"{case.response} ~ x", case.family).predict(NEW)
    density = prediction.pdf(grid)
    np.testing.assert_array_equal(prediction.pdf([-1, 0]), 0)
    np.testing.assert_allclose(
        integrate.cumulative_trapezoid(density, grid), prediction.cdf(grid[1:]), atol=3e-3
    )
    np.testing.assert_allclose(np.diag(prediction.cdf(prediction.quantile(0.3))), 0.3, atol=1e-6)
    assert prediction.sample(500).min() > 0
    means = integrate.trapezoid(density * grid, grid)
    np.testing.assert_allclose(np.median(prediction.mean_draws(), (0, 1)), means, rtol=0.03)
    if name == "log_normal":
        np.testing.assert_array_equal(prediction.mean(), np.inf)
    else:
        np.testing.assert_allclose(prediction.mean(), means, rtol=0.01)


def test_requests_beyond_memory_are_rejected(crash_fit):
    prediction = crash_fit.predict(np.zeros(10**6))
    for request in lambda: prediction.pdf_draws(np.zeros(1000)), lambda: prediction.sample(10**8):
        with pytest.raises(ValueError, match=r"would take [\d,.]+ GB.*fewer rows"):
            request()


def simulate_probit_data():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(120, 3))
    return x, x @ [1.5, -0.5, 0] + rng.normal(size=120) > 0


@pytest.fixture(scope="module")
def probit_prediction():
    x, y = simulate_probit_data()
    return bnp.fit(x, y, **OPTIONS).predict(x[:8])


@slow
@compiles
@settings(derandomize=True, max_examples=5, deadline=None, database=None)
@given(
    columns=st.permutations(range(3)),
    rows=st.permutations(range(120)),
    exponent=st.integers(-8, 12),
)
def test_a_fit_ignores_units_and_order(probit_prediction, columns, rows, exponent):
    x, y = simulate_probit_data()
    moved = (x[:, columns] + 5) * 10.0**exponent
    means = bnp.fit(moved[rows], y[rows], **OPTIONS).predict(moved[:8]).mean()
    deviations = probit_prediction.mean_draws().std((0, 1))
    np.testing.assert_array_less(np.abs(means - probit_prediction.mean()), deviations / 2)


@slow
@compiles
@pytest.mark.parametrize(
    ("kind", "name"),
    [(bnp.EDPMixture, "spread"), (bnp.LogitStickBreaking, "ill")],
    ids=["edp", "logit"],
)
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_numpyros_driver_takes_the_families(kind, name):
    x = np.column_stack([TRAIN["x"], TRAIN["site"] == "east"])
    y = TRAIN[name].to_numpy() if name == "spread" else 1 * (TRAIN[name] == "yes").to_numpy()
    model = kind(family=bnp.NegativeBinomial() if name == "spread" else None, truncation=8)
    mcmc = MCMC(bnp.PartitionGibbs(model), num_warmup=200, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y)
    new = np.column_stack([NEW["x"], [0, 1]])
    truth = np.exp(2 + LINE) if name == "spread" else stats.norm.cdf(2 * LINE)
    np.testing.assert_allclose(bnp.from_mcmc(mcmc).predict(new).mean(), truth, rtol=0.2, atol=0.08)
    predictive = Predictive(model.with_priors_from(x, y).marginalized(), mcmc.get_samples())
    np.testing.assert_allclose(
        predictive(jax.random.key(1), new)["y"].mean(0), truth, rtol=0.3, atol=0.1
    )
