"""Censored responses: the default family, the export, and probabilities far in the tails."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from arviz_stats.survival import kaplan_meier
from scipy import stats
from scipy.special import logsumexp

import numpyro_bnp as bnp
from numpyro_bnp.families.gaussian_response import (
    DegreesOfFreedom,
    NormalComponents,
    StudentTComponents,
)
from numpyro_bnp.families.numpyro_components import NumPyroComponents
from tests.test_fitting import run_short_fit, short_run

pytestmark = short_run


@pytest.fixture(scope="module")
def survival():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 150)
    event, limit = rng.exponential(5 + 5 * x), rng.exponential(10, 150)
    frame = pd.DataFrame({"x": x, "time": np.minimum(event, limit), "alive": limit < event})
    return frame, run_short_fit("time ~ x", frame, bnp.RestrictedDPMixture(), censoring="alive")


def test_survival_times_are_positive_by_default(survival):
    prediction = survival[1].predict({"x": [0.1, 0.9]})
    np.testing.assert_array_equal(prediction.survival([0]), 1)
    assert (prediction.quantile(0.001) > 0).all()


def test_arviz_reads_the_events_of_a_censored_fit(survival):
    frame, fit = survival
    times, actual = kaplan_meier(fit.to_arviz(), "time")["time"].values
    data = stats.CensoredData.right_censored(frame["time"], frame["alive"])
    np.testing.assert_allclose(actual, stats.ecdf(data).sf.evaluate(times))


def test_a_censored_log_prob_has_no_floor(survival):
    """The log probability of a range is that of the density's integral over it."""
    edges = np.exp(np.linspace(np.log(1e100), np.log(1e101), 202))
    middles = np.sqrt(edges[1:] * edges[:-1])
    _, fit = survival
    densities = fit.predict({"x": np.full(201, 0.5)}).log_prob_draws(middles)
    expected = logsumexp(densities, b=np.diff(edges), axis=-1)
    prediction, bounds = fit.predict({"x": [0.5]}), (edges[:1], edges[-1:])
    actual = prediction.log_prob_draws(edges[:1], bounds)[..., 0]
    assert np.median(expected) < -40
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    total = logsumexp(expected, b=prediction.draw_weights()[..., 0])
    np.testing.assert_allclose(prediction.log_prob(edges[:1], bounds), total, rtol=1e-3)


def make_numpyro_component(distribution):
    return NumPyroComponents.at_rows(distribution, 1, jnp.arange(1))


@pytest.mark.parametrize(
    ("make_component", "reference"),
    [
        (lambda: NormalComponents(*jnp.array([[1.0], [0.5], [0.0]])), stats.norm(1, 2)),
        (
            lambda: StudentTComponents(jnp.ones(1), 2 * jnp.ones(1), DegreesOfFreedom(30.0)),
            stats.t(30, 1, 2),
        ),
        (lambda: make_numpyro_component(dist.Gamma(3.0, 2.0)), stats.gamma(3, scale=0.5)),
        (lambda: make_numpyro_component(dist.Gumbel(1.0, 2.0)), stats.gumbel_r(1, 2)),
    ],
    ids=["normal", "student_t", "gamma", "gumbel"],
)
def test_interval_probabilities_match_scipy_in_both_tails(make_component, reference):
    low = np.array([-np.inf, -np.inf, 0.5, 1, 9, 60, 60, 70])[:, None]
    high = np.array([1e-9, 2, 0.7, np.inf, np.inf, np.inf, 60.1, 75])[:, None]
    with jax.enable_x64(True):
        actual = make_component().log_interval_prob(jnp.asarray(low), jnp.asarray(high))
    lower_tail, upper_tail = reference.cdf(high), reference.sf(low) - reference.sf(high)
    np.testing.assert_allclose(actual, np.log(np.where(low < 0, lower_tail, upper_tail)), 1e-6)
