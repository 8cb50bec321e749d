"""`bnp.compare` from end to end."""

from dataclasses import replace

import numpy as np
import pytest

import numpyro_bnp as bnp
from tests import oracle
from tests.monte_carlo import MAX_Z, compute_standard_error
from tests.test_fitting import DP, EDP, run_short_fit, short_run, simulate_piecewise_linear

pytestmark = short_run
QUIET = {"progress_bar": False}
X, Y = simulate_piecewise_linear(30)


def enumerate_scores(case, folds):
    """Return log p(y | x, the other folds) for each of the oracle's rows."""
    scores = []
    for row, fold in enumerate(folds):
        order = np.append(np.flatnonzero(folds != fold), row)
        x, y = oracle.X[order], oracle.Y[order]
        scores.append(case._log_marginal(x, y) - case._log_marginal(x, y[:-1]))
    return np.array(scores)


def assert_runs_average(runs, expected):
    error = compute_standard_error(runs)
    np.testing.assert_array_less(error, 0.06)
    np.testing.assert_array_less(np.abs(runs.mean(0) - expected), MAX_Z * error)


@pytest.mark.slow
@pytest.mark.parametrize("case", [DP, replace(EDP, inner_concentration=0.3)])
def test_importance_sampling_matches_enumeration_for_rows_that_share_a_cluster(case):
    """The usual ratio, the inverse of a draw's whole density, is off by up to 0.8 here.

    The EDP's inner concentration is low, or nearly every row would be alone, and so refitted.
    """
    options = {"num_samples": 2048, "thinning": 2}
    fits = {n: run_short_fit(oracle.X, oracle.Y, case.model(), seed=n, **options) for n in range(8)}
    scores = bnp.compare(fits, max_refits=0, **QUIET).pointwise
    shared = np.isfinite(scores["pareto_k"]).all(axis=1).to_numpy()
    assert shared.sum() >= 3
    expected = enumerate_scores(case, np.arange(6))
    assert_runs_average(scores["log_score"].to_numpy().T[:, shared], expected[shared])


@pytest.mark.slow
def test_refits_match_enumeration():
    fit = run_short_fit(oracle.X, oracle.Y, DP.model(), num_samples=2048, thinning=4)
    runs = [bnp.compare({"dp": fit}, folds=3, seed=seed, **QUIET) for seed in range(8)]
    scores = np.array([run.pointwise["log_score", "dp"] for run in runs])
    assert_runs_average(scores, enumerate_scores(DP, np.arange(6) % 3))


@pytest.fixture(scope="module")
def fits():
    models = {"default": None, "edp": bnp.EDPMixture(), "$<b>$": bnp.RestrictedDPMixture()}
    options = {"num_warmup": 600, "num_samples": 256}
    return {name: run_short_fit(X, Y, model, **options) for name, model in models.items()}


@pytest.fixture(scope="module")
def comparison(fits):
    return bnp.compare(fits, max_refits=2, **QUIET)


def test_three_kinds_of_model_score_as_the_true_distribution_does(comparison):
    table, noise = comparison.table, (Y - np.abs(X)) / 0.1
    truth = np.mean(-(noise**2) / 2 - np.log(0.1 * np.sqrt(2 * np.pi)))
    # Fitting six to ten parameters to 150 rows costs about their number over twice the rows.
    assert table["log_score"].between(truth - 0.1, truth + 0.02).all()
    np.testing.assert_allclose(table["crps"], 0.1 * noise.std() / np.sqrt(np.pi), rtol=0.1)
    np.testing.assert_allclose(table[["in_50%", "in_95%"]], [[0.5, 0.95]] * 3, atol=0.12)
    assert table["log_score"].is_monotonic_decreasing
    assert (table["difference"].iloc[0], table["weight"].sum()) == pytest.approx((0, 1))
    assert comparison.diagnostics.loc["$<b>$", "refitted_rows"] == 150
    assert "$&lt;b&gt;$" in comparison._repr_html_()
    assert "150 rows" in repr(comparison)


@pytest.mark.slow
def test_importance_sampling_agrees_with_refitting(fits, comparison):
    pair = {name: fits[name] for name in ("default", "edp")}
    by_refits = bnp.compare(pair, folds=10, **QUIET).pointwise
    for score, tolerance in ("log_score", 0.1), ("pit", 0.03):
        differences = (by_refits[score] - comparison.pointwise[score][list(pair)]).abs()
        assert differences.median().max() < tolerance


def test_an_outlier_is_refitted_or_else_reported():
    fit = run_short_fit(X, np.append(Y[:-1], 9.0), bnp.EDPMixture(), num_samples=256)
    with pytest.warns(bnp.ConvergenceWarning, match="unreliable"):
        naive = bnp.compare({"edp": fit}, max_refits=0, **QUIET).pointwise
    refitted = bnp.compare({"edp": fit}, **QUIET).pointwise
    assert refitted["refitted", "edp"].iloc[-1]
    assert refitted["log_score", "edp"].iloc[-1] < naive["log_score", "edp"].iloc[-1] - 1


def test_a_stack_is_the_mixture_of_its_members(fits):
    new, grid, weights = [-1.0, 0.5], np.linspace(-3, 6, 4001), np.array([0.3, 0.7])
    membership_mask = fits["edp"].predict(new), fits["default"].predict(np.add(new, 0.7))
    stack = bnp.StackedPrediction(membership_mask, weights)
    pdf, step = stack.pdf(grid), grid[1] - grid[0]
    np.testing.assert_allclose(
        pdf, 0.3 * membership_mask[0].pdf(grid) + 0.7 * membership_mask[1].pdf(grid)
    )
    np.testing.assert_allclose(stack.mean(), pdf @ grid * step, atol=0.01)
    np.testing.assert_allclose(stack.variance(), 0.01 + 0.21 * 0.49, rtol=0.35)
    np.testing.assert_allclose(
        np.exp(stack.log_prob(grid[[1600, 1800]])), pdf[[0, 1], [1600, 1800]]
    )
    quantiles = stack.quantile([0.1, 0.6])
    np.testing.assert_allclose(stack.cdf(quantiles[1])[1], [0.1, 0.6], atol=1e-5)
    np.testing.assert_allclose((stack.sample(4000) < quantiles[:, 1]).mean(0), 0.6, atol=0.04)
    np.testing.assert_allclose(stack.mean_band(), [[0.3, 1.0], [0.5, 1.2]], atol=0.1)
    assert stack.pdf_band(grid[:3]).shape == stack.quantile_band([0.1, 0.5, 0.9]).shape == (2, 3, 2)


def test_the_comparison_predicts_from_its_weights(fits, comparison):
    expected = sum(w * fits[name].predict([1.0]).mean() for name, w in comparison.weights.items())
    assert comparison.predict([1.0]).mean() == pytest.approx(expected)


def test_fits_that_cannot_be_compared_are_rejected(fits):
    curve, first = bnp.RestrictedDPMixture(), {"first": fits["edp"]}
    others = {"different rows": (X[1:], Y[1:]), "different responses": (X, np.exp(Y))}
    for message, data in others.items():
        with pytest.raises(ValueError, match=message):
            bnp.compare(first | {"other": run_short_fit(*data, curve)})
    with pytest.raises(TypeError, match="dict of fits"):
        bnp.compare([fits["edp"]])
    with pytest.raises(ValueError, match="one fold"):
        bnp.compare(first, folds=["a"] * 150)
    with pytest.raises(ValueError, match="folds has 3 labels"):
        bnp.compare(first, folds=[0, 1, 2])
