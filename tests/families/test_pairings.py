"""Fit, predict, export, save and load, over the table of models and families.

Each family meets the restricted model, and a joint or a conditional one in turn.
`pytest -m slow --exhaustive` runs every cell of the table.
"""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import numpyro_bnp as bnp
from tests.families.cases import CASES, simulate_table

pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")

JOINT = {
    "edp": bnp.EDPMixture,
    "dp": bnp.JointDPMixture,
    "reversed": partial(bnp.EDPMixture, outer="covariate"),
}
CONDITIONAL = {
    "logit": bnp.LogitStickBreaking,
    "normalized": bnp.NormalizedWeights,
    "single": partial(bnp.SingleWeightsDDP, basis="spline"),
    "kernel": bnp.KernelStickBreaking,
    "ordered": bnp.OrderBasedDDP,
    "probit_sticks": bnp.ProbitStickBreaking,
}
MODELS = JOINT | CONDITIONAL | {"restricted": bnp.RestrictedDPMixture, "grouped": bnp.GroupedEDP}
WITH_GROUPS = "gaussian", "log_normal", "logit_normal"
TRAIN, NEW = simulate_table(190, 0), simulate_table(64, 1)


def is_refused(model, family):
    return (
        family not in WITH_GROUPS if model == "grouped" else (model, family) == ("single", "custom")
    )


def pytest_generate_tests(metafunc):
    if metafunc.function is test_pairing:
        turns = [name for pair in zip([*JOINT] * 2, CONDITIONAL, strict=True) for name in pair]
        pairs = [
            (model, family)
            for family, turn in zip(CASES, turns * 2, strict=False)
            for model in MODELS
            if metafunc.config.getoption("exhaustive") or model in (turn, "restricted", "grouped")
        ]
        metafunc.parametrize(("model", "family"), [pair for pair in pairs if not is_refused(*pair)])


def fit_pairing(model, family):
    case = CASES[family]
    options = {"num_chains": 2, "num_warmup": 120, "num_samples": 64, "progress_bar": False}
    options |= case.extras | ({"groups": "site"} if model == "grouped" else {})
    terms = "np.abs(x)" if model == "grouped" else "x"
    return bnp.fit(
        f"{case.response} ~ {terms}", TRAIN, MODELS[model](family=case.family), **options
    )


def assert_can_be_read(fit, model, family):
    """Scores and coefficients, with no refits and so no more samplers to compile."""
    if model == "restricted":
        return
    scores = bnp.compare({model: fit}, max_refits=0, progress_bar=False).pointwise.droplevel(
        1, axis=1
    )
    assert np.isfinite(scores["log_score"]).all()
    if family in ("multinomial", "multivariate"):
        assert scores["pit"].isna().all()
    else:
        assert stats.kstest(scores["pit"], "uniform").pvalue > 1e-3
    if model != "grouped":
        assert np.isfinite(fit.row_coefficients()).all(axis=None)


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_pairing(model, family, tmp_path):
    case, fit = CASES[family], fit_pairing(model, family)
    assert f"{case.name} family" in fit.summary()
    y, prediction = NEW[case.response.split(" + ")].squeeze(), fit.predict(NEW)
    scores, samples = prediction.log_prob(y), prediction.sample(200)
    assert np.isfinite(scores).all()
    if isinstance(prediction, bnp.ClassPrediction):
        np.testing.assert_allclose(prediction.probabilities().sum(1), 1)
        samples = prediction.classes.get_indexer(samples.ravel()).reshape(samples.shape)
        assert samples.min() == 0
    # Every response rises with the true line, which no single straight one follows.
    rates = samples / (NEW["years"].to_numpy() if "exposure" in case.extras else 1)
    default = (
        (rates.argsort(None).argsort().reshape(rates.shape)).mean(0).reshape(len(NEW), -1)[:, 0]
    )
    assert np.corrcoef(default, NEW["line"])[0, 1] > 0.75

    data = fit.to_arviz()
    (pointwise,) = data["log_likelihood"].data_vars.values()
    assert pointwise.shape == (2, 64, len(TRAIN))
    assert np.isfinite(pointwise).all()
    if model == "grouped":
        (by_group,) = fit.to_arviz(log_likelihood="group")["log_likelihood"].data_vars.values()
        assert by_group.shape == (2, 64, 3)
        assert np.isfinite(by_group).all()

    assert_can_be_read(fit, model, family)

    fit.save(tmp_path / "fit.nc")
    loaded = bnp.load(tmp_path / "fit.nc", family=case.family if family == "custom" else None)
    assert (type(loaded), loaded.summary()) == (type(fit), fit.summary())
    np.testing.assert_array_equal(loaded.predict(NEW).log_prob(y), scores)
    if family != "custom":  # whose code is compiled again
        counts = (each.extend(8, progress_bar=False).num_clusters() for each in (fit, loaded))
        np.testing.assert_array_equal(*counts)


@pytest.mark.parametrize(
    ("model", "family"), [(m, f) for m in MODELS for f in CASES if is_refused(m, f)]
)
def test_the_other_pairings_are_rejected_by_name(model, family):
    cause = "censoring" if "censoring" in CASES[family].extras else CASES[family].name
    with pytest.raises((TypeError, ValueError), match=cause):
        fit_pairing(model, family)
