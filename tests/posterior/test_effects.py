"""Effects on y = dose * (1 + [sex is m]) + noise, and prediction at incomplete rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.posterior.effects import averages as effects
from tests.test_fitting import run_short_fit, short_run

pytestmark = short_run


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    dose, is_male = rng.uniform(0, 4, 120), np.arange(120) % 4 == 0
    y = dose * (1 + is_male) + 0.3 * rng.normal(size=120)
    frame = pd.DataFrame({"dose": dose, "sex": np.where(is_male, "m", "f"), "y": y})
    return run_short_fit("y ~ center(dose) + sex", frame, num_warmup=600, num_samples=256)


def assert_near(table, truth):
    """Within twice the band's half-width, which is about four posterior deviations."""
    np.testing.assert_array_less(np.abs(table["estimate"] - truth), table["high"] - table["low"])
    np.testing.assert_array_less(table["high"] - table["low"], 1)


def test_an_effect_at_given_values_is_the_prediction(fit):
    table = fit.effect("dose", [1.0, 3.0], at={"sex": "m"})
    prediction = fit.predict({"dose": [1.0, 3.0], "sex": ["m", "m"]})
    np.testing.assert_allclose(table, np.column_stack([prediction.mean(), prediction.mean_band()]))
    assert_near(table, [2, 6])


def test_other_covariates_are_averaged_in_their_proportions(fit):
    female, male = (fit.effect("dose", [3.0], at={"sex": sex})["estimate"] for sex in "fm")
    np.testing.assert_allclose(fit.effect("dose", [3.0])["estimate"], 0.75 * female + 0.25 * male)
    assert list(fit.effect("sex", at={"dose": 2}).index) == ["f", "m"]
    assert len(fit.effect("dose", at={"sex": "f"})) == 25


def test_quantiles_and_exceedances(fit):
    at = {"sex": "f"}
    assert_near(fit.effect("dose", [1, 3], at=at, quantile=0.9), stats.norm.ppf(0.9, [1, 3], 0.3))
    assert_near(fit.effect("dose", [1.8, 2.2], at=at, exceeds=2), stats.norm.sf(2, [1.8, 2.2], 0.3))


def test_contrasts(fit):
    assert_near(fit.contrast({"sex": "m"}, {"sex": "f"}, at={"dose": 3}), 3)
    assert_near(fit.contrast({"dose": 3}, {"dose": 1}), 2.5)
    np.testing.assert_allclose(fit.contrast({"dose": 3}, {"dose": 3}), 0, atol=1e-12)


def test_a_missing_covariate_is_borrowed_from_like_rows(fit):
    """Men with an unknown dose have a y that is uniform from 0 to 8, and women from 0 to 4."""
    prediction = fit.predict({"dose": [np.nan, np.nan, 3.0], "sex": ["m", "f", None]})
    # The standard errors of a mean of 30 and of 48 donors, and of a share among 11.
    np.testing.assert_array_less(
        np.abs(prediction.mean() - [4, 2, 3.75]), 3 * np.array([0.42, 0.17, 0.39])
    )
    low, high = prediction.quantile([0.1, 0.9])[0]
    assert high - low > 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariate": "age"}, "no covariate 'age'"),
        ({"covariate": "dose", "at": {"dose": 1}}, "that moves"),
        ({"covariate": "dose", "at": {"sex": ["m", "f"]}}, "one value of 'sex'"),
        ({"covariate": "dose", "at": {"sex": "x"}}, "has not seen"),
        ({"covariate": "dose", "quantile": 0.5, "exceeds": 1}, "at most one"),
        ({"covariate": "dose", "equals": 1}, "discrete"),
        ({"covariate": "dose", "level": 95}, "between 0 and 1"),
    ],
)
def test_bad_requests_are_rejected(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.effect(**arguments)


@pytest.mark.parametrize("moving", ["dose", "dose "])
def test_a_contrast_rejects_at_for_the_covariate_that_moves(fit, moving):
    with pytest.raises(ValueError, match="at= fixes 'dose'"):
        fit.contrast({"dose": 3}, {"dose": 1}, at={moving: 2})


@pytest.fixture(scope="module")
def trial():
    """The effect of `treated` is 3 x, which varies far more than its average is uncertain."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=1500), "treated": rng.integers(2, size=1500)})
    frame["visits"] = np.arange(1500) % 9
    frame["y"] = 3 * frame["x"] * frame["treated"] + rng.normal(size=1500)
    model = bnp.RestrictedDPMixture(order_by="visits")
    return frame, run_short_fit("y ~ x * treated + visits", frame, model, num_samples=256)


def compute_contrast_directly(frame, fit):
    treated, control = (fit.predict(frame.assign(treated=value)) for value in (1, 0))
    draws = (treated.mean_draws() - control.mean_draws()).mean(-1).ravel()
    weights = (treated.draw_weights() + control.draw_weights()).mean(-1).ravel()
    band = np.quantile(draws, [0.025, 0.975], weights=weights, method="inverted_cdf")
    return np.mean(treated.mean() - control.mean()), *band


def test_a_contrast_averages_over_all_the_fitted_rows_in_batches(trial, monkeypatch):
    monkeypatch.setattr(effects, "_BATCH_EVALUATIONS", 2**18)
    actual = trial[1].contrast({"treated": 1}, {"treated": 0})
    np.testing.assert_allclose(actual, compute_contrast_directly(*trial), atol=1e-9)


@pytest.mark.parametrize("pilot_draws", [4, 32])
def test_the_error_of_sampling_a_large_population_is_negligible(trial, pilot_draws, monkeypatch):
    """A plain sample of 256 rows would be off by 3 / 16, which is as wide as the whole band."""
    monkeypatch.setattr(effects, "_MIN_SAMPLE_ROWS", 256)
    monkeypatch.setattr(effects, "_SAMPLE_EVALUATIONS", 0)
    monkeypatch.setattr(effects, "_MAX_PILOT_DRAWS", pilot_draws)
    actual = trial[1].contrast({"treated": 1}, {"treated": 0})
    _, low, high = expected = compute_contrast_directly(*trial)
    np.testing.assert_allclose(actual, expected, atol=0.05 * (high - low))


def test_the_effect_of_a_count_is_at_whole_numbers(trial):
    assert list(trial[1].effect("visits", at={"x": 0}).index) == list(range(9))
