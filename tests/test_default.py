"""Which model `fit` chooses, and what its summary says."""

import numpy as np
import numpyro.distributions as dist
import pytest

import numpyro_bnp as bnp
from numpyro_bnp.infer.run_length import should_stop_early
from numpyro_bnp.models.default import choose_default_model
from numpyro_bnp.models.prior_report import describe_priors

CURVES, EDP = "NormalizedWeights(basis='spline')", "EDPMixture"
X, Y = np.random.default_rng(0).normal(size=(6000, 9)), np.arange(6000.0) + 1


@pytest.mark.parametrize(
    ("x", "y", "family", "title"),
    [
        (X[:99, :8], Y[:99], None, CURVES),
        (X[:99, :1], Y[:99], bnp.LogNormal(), CURVES),
        (X[:99], Y[:99], None, EDP),
        (X[:, :1], Y, None, EDP),
        (X[:99, :2] > 0, Y[:99], None, EDP),
        (None, Y[:99], None, EDP),
        (np.where(X[:99, :2] > 2, np.nan, X[:99, :2]), Y[:99], None, EDP),
        (X[:99, :1], Y[:99] > 50, None, EDP),
        (X[:99, :1], Y[:99], bnp.Poisson(), EDP),
    ],
)
def test_the_rule(x, y, family, title):
    training = bnp.EDPMixture(family=family).read(x, y)
    model = choose_default_model(family, training).resolve_priors(training)
    assert model.title == title
    assert family is None or model.family.name == family.name


def test_a_family_goes_to_one_place_only():
    with pytest.raises(ValueError, match="give it to your model"):
        bnp.fit(X, Y, bnp.EDPMixture(), family=bnp.Poisson())


def test_the_summary_fits_a_screen_and_names_the_model(crash_fit):
    lines = crash_fit.summary().splitlines()
    assert lines[0] == f"{CURVES}, Gaussian family"
    assert len(lines) < 20
    assert max(map(len, lines)) <= 100


def test_priors_are_reported_in_the_data_s_units():
    x, y = X[:99, :1], 100 * X[:99, 1]
    given = bnp.EDPMixture(
        family=bnp.Gaussian([5, 2], [0.1, 3], 2.5, 40.0),
        covariates=bnp.DiagonalGaussian(1.0, 0.25, 3.0, 7.0),
        concentration=dist.Gamma(2.0, 4.0),
        inner_concentration=0.7,
    )
    assert describe_priors(given.with_priors_from(x, y)) == {
        "concentration": "Gamma(2, 4)",
        "inner_concentration": "0.7",
        "coef_mean": "[5, 2]",
        "coef_precision": "[0.1, 3]",
        "noise_shape": "2.5",
        "noise_rate": "40",
        "covariate_mean": "1",
        "covariate_precision": "0.25",
        "covariate_shape": "3",
        "covariate_rate": "7",
    }
    learned = describe_priors(bnp.EDPMixture().with_priors_from(x, y))
    assert learned["noise_rate"] == f"Gamma(0.5, {1 / y.var():.3g})"


def test_only_chains_that_are_far_apart_after_a_fair_trial_stop_early():
    assert should_stop_early(6000, 400 / 5, 40_000)
    assert not should_stop_early(6000, 400 / 20, 40_000)
    assert not should_stop_early(3000, np.inf, 40_000)
