"""A grouped fit as users meet it. Every fit has under 16 groups, so all share compiled code."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import logsumexp

import numpyro_bnp as bnp
from numpyro_bnp.data.training import read_training_set
from numpyro_bnp.families.gaussian import to_data_units
from numpyro_bnp.posterior.intervals import build_rank_table
from tests.monte_carlo import assert_same_mean

short_run = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")
both_orders = pytest.mark.parametrize(
    "outer", ["noise", pytest.param("line", marks=pytest.mark.slow)]
)
LABELS = list("abcdefghijkl")
INTERCEPT, NOISE = np.repeat([0.0, 5.0, 10.0], 4), np.tile([0.2, 1.0], 6)


def simulate_schools():
    rng = np.random.default_rng(0)
    code, x = rng.permutation(360) % 12, rng.normal(size=360)
    y = INTERCEPT[code] + 2 * x + NOISE[code] * rng.normal(size=360)
    return pd.DataFrame({"y": y, "x": x, "school": np.array(LABELS)[code]})


def run_short_fit(frame, outer):
    options = {"num_warmup": 100, "num_samples": 200, "num_chains": 2, "progress_bar": False}
    return bnp.fit("y ~ x", frame, bnp.GroupedEDP(outer=outer), groups="school", **options)


@pytest.fixture(scope="module")
def fit():
    return bnp.fit(
        "y ~ .", simulate_schools(), bnp.GroupedEDP(), groups="school", progress_bar=False
    )


def test_the_default_fit_converges_and_finds_each_group(fit):
    assert fit.converged
    assert "(line within noise)" in fit.summary()
    assert "y ~ x, 360 rows in 12 groups" in fit.summary()
    assert fit.diagnostics().index.str.endswith("in a new group").sum() == 20
    coef, noise = fit.coefficients(), fit.noise()
    assert list(coef.index) == list(noise.index) == list(fit.groups) == LABELS
    np.testing.assert_allclose(coef["Intercept", "mean"], INTERCEPT, atol=0.5)
    np.testing.assert_allclose(coef["x", "mean"], 2, atol=0.5)
    np.testing.assert_allclose(noise["mean"], NOISE, rtol=0.3)
    assert ((noise["low"] < noise["mean"]) & (noise["mean"] < noise["high"])).all()
    assert len(set(zip(fit.partition(), NOISE, strict=True))) == len(set(fit.partition())) == 2
    assert fit.similarity("line")[0, 4] == 0
    assert (fit.num_clusters("line") >= 6).all()


def test_known_groups_have_their_own_distribution_and_a_new_one_has_all(fit):
    new = pd.DataFrame({"school": ["l", "a"], "x": [1.0, 1.0]})
    lines = fit.coefficients().loc[["l", "a"]]
    expected = lines["Intercept", "mean"] + lines["x", "mean"]
    np.testing.assert_allclose(fit.predict(new).mean(), expected)
    np.testing.assert_allclose(fit.predict([1.0, 1.0], ["l", "a"]).mean(), expected)
    np.testing.assert_allclose(fit.predict(new, ["a"]).mean(), expected["a"])
    samples = fit.predict(new, new_group=True).sample(2000)
    for mode in 2, 7, 12:
        assert (np.abs(samples - mode) < 2.5).mean() == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.predict({"x": [0, 0], "school": ["a", "A"]}), "'A' at row 1.*new_group=True"),
        (lambda f: f.predict({"x": [0]}), "no column 'school'.*new_group=True"),
        (lambda f: f.predict([0.0]), "groups=, or new_group=True"),
        (lambda f: f.predict([0.0], ["a"], new_group=True), "not both"),
        (lambda f: f.predict([0.0, 1.0, 2.0], ["a", "b"]), "2 labels, but there are 3 rows"),
        (lambda f: f.partition("covariate"), "'noise' or 'line'"),
        (lambda f: f.ranking("slope"), "by must be one of"),
        (lambda f: f.ranking(at=[0.0, 1.0]), "one row"),
        (lambda f: f.noise(95), "between 0 and 1"),
    ],
)
def test_bad_questions_are_rejected(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_rankings_carry_the_user_s_labels(fit):
    table = fit.ranking()
    assert table.index.name == "school"
    assert set(table.index[:4]) == set("ijkl")
    assert table["rank"].sum() == pytest.approx(78)
    assert table.loc["i", ["rank_low", "rank_high"]].tolist() == [1, 4]
    pd.testing.assert_frame_equal(fit.ranking(at={"x": [0.0]}), fit.ranking("Intercept"))
    assert set(fit.ranking("noise_sd").index[:6]) == set(LABELS[1::2])


def test_tied_groups_share_their_ranks():
    table = build_rank_table(
        np.tile([1.0, 3.0, 3.0, 3.0, 5.0], (2, 10, 1)), pd.Index(list("vwxyz")), 0.9
    )
    assert list(table.index) == list("zwxyv")
    expected = [[1, 1, 1], *[[3, 2, 4]] * 3, [5, 5, 5]]
    np.testing.assert_array_equal(table[["rank", "rank_low", "rank_high"]], expected)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_arviz_checks_single_rows_by_default(fit):
    data = fit.to_arviz()
    expected = bnp.compare({"fit": fit}, progress_bar=False).pointwise["pit"]["fit"]
    actual = az.loo_pit(data)["y"]
    assert actual.dims == ("row",)
    # ArviZ estimates each from replicates, with a standard error of 0.5 / sqrt(ESS).
    assert np.sqrt(np.mean((actual.values - expected) ** 2)) < 0.5 / np.sqrt(400)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_arviz_has_the_log_likelihood_by_group_with_labels_summed_out(fit):
    data = fit.to_arviz(log_likelihood="group")
    draws, scaling = fit._samples.draws, fit._samples.scaling
    pointwise, rows = data["log_likelihood"]["y"], simulate_schools().query("school == 'c'")
    assert pointwise.dims == ("chain", "draw", "group")
    used, new = slice(draws.num_components[1, 7]), draws.new_atom[1, 7, 0, 0]
    coef = to_data_units(scaling, np.vstack([draws.coef[1, 7, used], -new[:-1] / new[-1]]))
    noise = scaling.scale[-1] / np.append(np.sqrt(draws.precision[1, 7, used]), new[-1])
    weights = np.exp(np.append(draws.log_weights[1, 7, used], draws.new_log_weight[1, 7]))
    means = coef[:, 0] + np.outer(rows["x"], coef[:, 1])
    expected = logsumexp(stats.norm.logpdf(rows[["y"]], means, noise).sum(0), b=weights)
    assert weights.sum() == pytest.approx(1)
    assert pointwise.sel(chain=1, draw=7, group="c") == pytest.approx(expected)
    assert az.loo(data, pointwise=True).pareto_k.shape == (12,)
    assert np.isfinite(az.summary(data, var_names=["group_noise_sd"], round_to=4)["mean"]).all()
    residuals = (
        data["posterior_predictive"]["y"].mean(("chain", "draw")) - simulate_schools()["y"].values
    )
    assert residuals.std() < 1


def test_the_plot_is_of_a_new_group(fit):
    along, mean = bnp.plots.density(fit).lines[0].get_data()
    plt.close("all")
    expected = fit.predict(along, new_group=True)
    error = expected.mean_draws().std((0, 1)) / np.sqrt(512)  # the plot thins the draws
    np.testing.assert_array_less(np.abs(mean - expected.mean()), 5 * error)


@short_run
@both_orders
def test_units_row_order_and_names_do_not_matter(outer):
    frame = simulate_schools()
    plain = run_short_fit(frame, outer)
    for scale, shift in (1e-8, 0.0), (1e12, 3e12):
        moved = frame.assign(y=scale * frame["y"] + shift, x=3600 * frame["x"] + 1.7e9)[::-1]
        other = run_short_fit(moved, outer)
        np.testing.assert_allclose(other.noise() / scale, plain.noise(), rtol=1e-5)
        slopes = other.coefficients()["x"] * 3600 / scale
        np.testing.assert_allclose(slopes, plain.coefficients()["x"], rtol=1e-5)
    renamed = run_short_fit(frame.assign(school=-frame["school"].map(ord)), outer)
    means = [f._samples.summaries.mean[..., :10].reshape(-1, 10) for f in (plain, renamed)]
    assert_same_mean(*means, resolution=0.01)


@short_run
@both_orders
@pytest.mark.parametrize(
    "extra",
    [
        {"x": [0.5], "y": 6.0},
        {"x": np.linspace(-2, 2, 60), "y": 7.0},
        {"x": 1.0, "y": [6.0, 7.0, 8.0]},
        {"x": [0.0, 1.0, 2.0], "y": [0.0, 1e6, 4.0]},
    ],
    ids=["one row", "constant y", "constant x", "outlier"],
)
def test_an_awkward_group_leaves_the_others_alone(extra, outer):
    extra = pd.DataFrame(extra | {"school": "z"})
    fit = run_short_fit(pd.concat([simulate_schools(), extra]), outer)
    np.testing.assert_allclose(fit.noise()["mean"][:12], NOISE, rtol=0.35)
    np.testing.assert_allclose(fit.coefficients()["Intercept", "mean"][:12], INTERCEPT, atol=0.5)
    assert fit.noise().loc["z", "low"] > 0.02
    if np.ptp(extra["y"]) < 10:
        middle = fit.ranking(at=[extra["x"].mean()]).loc["z", "mean"]
        assert middle == pytest.approx(extra["y"].mean(), abs=0.5)


@short_run
@both_orders
@pytest.mark.parametrize("noise", [1e-5, 0.0])
def test_nearly_exact_lines(noise, outer):
    frame = simulate_schools()
    line = frame["school"].map(dict(zip(LABELS, INTERCEPT, strict=True))) + 2 * frame["x"]
    fit = run_short_fit(
        frame.assign(y=line + noise * np.random.default_rng(1).normal(size=360)), outer
    )
    np.testing.assert_allclose(fit.coefficients()["Intercept", "mean"], INTERCEPT, atol=1e-5)
    np.testing.assert_allclose(fit.noise()["mean"], noise, atol=5e-6)


@short_run
def test_a_single_group_is_a_regression():
    fit = run_short_fit(simulate_schools().query("school == 'e'"), "noise")
    assert (fit.num_clusters("line") == 1).all()
    np.testing.assert_allclose(fit.coefficients().xs("mean", axis=1, level=1), [[5, 2]], atol=0.15)


@pytest.mark.parametrize(
    ("groups", "labels"),
    [
        (["b", " a", "b", "a "], ["a", "b"]),
        (np.array([70, 3, 70, 3]), [3, 70]),
        ([True, False, True, False], [False, True]),
        (pd.Categorical(list("xzxz"), categories=list("zyx")), ["z", "x"]),
        (pl.Series(["7", "10", "7", "10"], dtype=pl.Categorical), ["10", "7"]),
        (pd.array([2**60 + 1, 2**60, 2**60 + 1, 2**60]), [2**60, 2**60 + 1]),
    ],
)
def test_labels_of_any_kind(groups, labels):
    x, y = np.arange(4.0), np.array([1.0, 0.0, 2.0, 5.0])
    frame = pl.DataFrame if isinstance(groups, pl.Series) else pd.DataFrame
    for training in (
        read_training_set(x, y, groups),
        read_training_set("y ~ .", frame({"g": groups, "x": x, "y": y}), "g"),
        read_training_set(frame({"g": groups, "x": x}), y, "g"),
    ):
        assert training.design.names == ["x"]
        assert list(training.groups.labels) == labels
        assert list(training.groups.codes) == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("model", "groups", "message"),
    [
        (bnp.GroupedEDP(), None, "needs groups="),
        (None, "g", "default model takes no groups"),
        (bnp.GroupedEDP(), "school", "no column 'school'"),
        (bnp.GroupedEDP(), "g", "'g' is missing at row 2"),
        (bnp.GroupedEDP(), ["a", np.nan, "b"], "missing at row 1"),
        (bnp.GroupedEDP(), ["a", " ", "b"], "missing at row 1"),
        (bnp.GroupedEDP(), pl.Series([1, None, 2]), "missing at row 1"),
        (bnp.GroupedEDP(), np.ma.array([1, 2, 3], mask=[0, 1, 0]), "missing at row 1"),
        (bnp.GroupedEDP(), ["a b", "c", "a\xa0b"], r"'a b' and 'a\\xa0b'"),
        (bnp.GroupedEDP(), ["Ann's", "c", "Ann\u2019s"], "differ only in"),
        (bnp.GroupedEDP(), [1, 2], "2 labels, but there are 3 rows"),
        (bnp.GroupedEDP(), [1, 2, 3, 4], "4 labels, but there are 3 rows"),
        (bnp.GroupedEDP(), np.ones((3, 2)), r"shape \(rows,\)"),
        (bnp.GroupedEDP(), pd.Series([1, 2, 2], index=[2, 1, 0]), "different orders"),
    ],
)
def test_bad_groups_are_rejected_before_compilation(model, groups, message, monkeypatch):
    monkeypatch.setattr("numpyro_bnp.fitting.advance", lambda *_: pytest.fail("sampling began"))
    frame = pd.DataFrame({"y": [1.0, 3.0, 2.0], "x": [0.0, 1.0, 2.0], "g": ["a", "b", None]})
    with pytest.raises(ValueError, match=message):
        bnp.fit("y ~ x", frame, model, groups=groups)
