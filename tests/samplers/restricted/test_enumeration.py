"""The restricted model's prior, recursion, moves and predictions, against enumeration."""

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive

import numpyro_bnp as bnp
from numpyro_bnp.samplers.restricted.runs import CountPrior
from tests.monte_carlo import MAX_Z, assert_mean, compute_max_z
from tests.oracle import log_partition_prior
from tests.samplers.restricted import oracle
from tests.samplers.restricted.oracle import Case

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("x", "ties"), [(oracle.X, "together"), (oracle.TIED_X, "divisible"), (np.ones(6), "divisible")]
)
def test_the_prior_has_the_dps_distribution_for_the_number_of_clusters(x, ties):
    partitions, probabilities = zip(*oracle.prior(x, 1.3, ties), strict=True)
    by_count = np.bincount([*map(len, partitions)], probabilities)
    assert sum(probabilities) == pytest.approx(1)
    np.testing.assert_allclose(by_count, np.asarray(bnp.num_clusters_pmf(len(x), 1.3)), atol=1e-6)
    if np.ptp(x) == 0:
        of_dp = [log_partition_prior(tuple(map(len, blocks)), 1.3, None) for blocks in partitions]
        np.testing.assert_allclose(np.log(probabilities), of_dp)


@pytest.mark.parametrize(
    "case",
    [
        Case(ties="divisible"),
        pytest.param(Case("probit", (2.0, 1.5), "together"), marks=slow),
        pytest.param(Case("multivariate", ties="together"), marks=slow),
    ],
)
def test_the_numpyro_model_draws_from_that_prior(case):
    (x, y), ties = case.data, case.ties
    predictive = Predictive(case.model().with_priors_from(x, y), num_samples=8000)
    draws = jax.device_get(jax.jit(lambda key: predictive(key, x))(jax.random.key(0)))
    units = np.unique(x, return_inverse=True)[1] + np.zeros((8000, 1), int)
    if ties == "divisible":
        units = (units + draws["tie_order"].astype(float)).argsort().argsort()
    partitions, probabilities = zip(*oracle.prior(x, case.concentration, ties), strict=True)
    expected = probabilities @ oracle.compute_features(oracle.convert_to_labels(partitions, len(x)))
    assert_mean(oracle.compute_features(np.take_along_axis(draws["run"], units, 1)), expected, 0.01)
    assert draws["y"].shape == (8000, *y.shape)
    mean = oracle.MEANS if y.ndim > 1 else oracle.MEAN
    assert_mean(draws["coef"][:, 0], mean, resolution=0.04)


def fit_case(case, **options):
    fit = bnp.fit(*case.data, case.model(), num_samples=5000, progress_bar=False, **options)
    partitions, joint = case.joint(*case.data)
    return fit, oracle.convert_to_labels(partitions, len(case.data[0])), joint


def check_draws(case, fit, labels, joint):
    expected = joint @ oracle.compute_features(labels) / joint.sum()
    assert_mean(
        oracle.compute_features(fit._samples.partitions.inner_labels), expected, resolution=0.015
    )
    # Beyond each end, in a gap, and at a value that is already there.
    new_x = np.array([-0.5, 2.2, 3.0, 6.0])
    new_y = case.data[1][[1, 0, 2, 3]]
    prediction = fit.predict(new_x)
    truth = [case.predictive_density(*pair) for pair in zip(new_x, new_y, strict=True)]
    ratios = np.exp(prediction.log_prob_draws(new_y)) / truth
    errors = 20_000 * prediction.draw_weights() * (ratios - 1)
    assert_mean(errors.reshape(-1, 4), 0.0, resolution=0.02)


def compute_cut_probabilities(x, labels, joint):
    values = np.unique(x)
    crossed = [
        (labels[:, x <= value, None] == labels[:, None, x > value]).any((1, 2))
        for value in values[:-1]
    ]
    return 1 - np.array(crossed) @ joint / joint.sum()


@pytest.mark.parametrize(
    "case",
    [
        Case(),
        Case(ties="together"),
        pytest.param(Case("multivariate", (2.0, 1.5)), marks=slow),
    ],
)
def test_the_recursion_matches_enumeration(case):
    fit, labels, joint = fit_case(case)
    assert fit.is_exact
    assert fit.log_evidence() == pytest.approx(np.log(joint.sum()), abs=1e-7)
    by_count = np.bincount(labels.max(1), joint) / joint.sum()
    np.testing.assert_allclose(fit.num_clusters_probabilities(), by_count, rtol=1e-6)
    expected = compute_cut_probabilities(case.data[0], labels, joint)
    np.testing.assert_allclose(fit.change_points()["probability"], expected, rtol=1e-6)
    check_draws(case, fit, labels, joint)


@pytest.mark.parametrize(
    "case",
    [
        Case(),
        pytest.param(Case(concentration=(2.0, 1.5), ties="divisible"), marks=slow),
        pytest.param(Case("probit", ties="divisible"), marks=slow),
    ],
)
def test_the_moves_match_enumeration(case, monkeypatch):
    monkeypatch.setattr("numpyro_bnp.samplers.restricted.exact.MAX_UNITS", 0)
    fit, labels, joint = fit_case(case, thinning=2)
    assert not fit.is_exact
    expected = compute_cut_probabilities(case.data[0], labels, joint)
    np.testing.assert_allclose(fit.change_points()["probability"], expected, atol=0.03)
    check_draws(case, fit, labels, joint)
    with pytest.raises(ValueError, match="used MCMC"):
        fit.log_evidence()


def test_a_wrong_ratio_for_splits_is_caught(monkeypatch):
    right = CountPrior.log_weights
    monkeypatch.setattr("numpyro_bnp.samplers.restricted.exact.MAX_UNITS", 0)
    monkeypatch.setattr(
        "numpyro_bnp.samplers.restricted.runs.CountPrior.log_weights",
        lambda self, size: right(self, size) + np.log(1.3) * np.arange(size),
    )
    fit, labels, joint = fit_case(Case())
    expected = joint @ oracle.compute_features(labels) / joint.sum()
    assert (
        compute_max_z(oracle.compute_features(fit._samples.partitions.inner_labels), expected)
        > MAX_Z
    )
