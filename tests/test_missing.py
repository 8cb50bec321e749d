"""Missing covariates: the kernels' algebra, prediction, and imputation."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import numpyro_bnp as bnp
from numpyro_bnp.conjugate import missing_values
from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.posterior.prediction import functionals
from numpyro_bnp.utils.pytrees import take
from tests.monte_carlo import assert_mean

pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")


def simulate(size, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], size).T
    stage = np.where(a + 0.5 * rng.normal(size=size) > 0, "late", "early")
    y = b + (stage == "late") + 0.3 * rng.normal(size=size)
    return pd.DataFrame({"a": a, "b": b, "stage": stage, "y": y})


WHOLE = simulate(190, 0)
# Missing at random, but not completely so.
HIDDEN = WHOLE.assign(
    b=WHOLE["b"].mask((WHOLE["a"] > 0) & (WHOLE.index % 2 == 0)),
    stage=WHOLE["stage"].mask(WHOLE.index % 9 == 0),
    y=WHOLE["y"].mask(WHOLE.index % 50 == 1),
)
MODELS = {
    "default": None,
    "full": bnp.JointDPMixture(covariates=bnp.MixedKernel(bnp.FullGaussian())),
    "reversed": bnp.EDPMixture(outer="covariate"),
}
SLOW = pytest.mark.slow, pytest.mark.compiles


@pytest.fixture(
    scope="module", params=[pytest.param(k, marks=SLOW if MODELS[k] else ()) for k in MODELS]
)
def fit(request):
    options = {"num_chains": 2, "num_warmup": 300, "num_samples": 480, "progress_bar": False}
    return bnp.fit("y ~ a + b + stage", HIDDEN, MODELS[request.param], **options)


def test_the_summary_counts_every_row(fit):
    assert "Set aside: 4 of 190 rows" in fit.summary()
    assert f"'b' ({HIDDEN['b'][fit.rows].isna().sum()} missing" in fit.summary()
    np.testing.assert_array_equal(fit.rows, np.flatnonzero(HIDDEN["y"].notna()))
    assert len(fit.partition()) == len(fit.rows)


def test_imputations_follow_the_rest_of_the_row(fit):
    tables, given, truth = fit.imputations(100), HIDDEN.loc[fit.rows], WHOLE.loc[fit.rows]
    known = given.drop(columns="y")
    pd.testing.assert_frame_equal(
        tables[0].astype(object).mask(known.isna()),
        known.astype(object),
        check_names=False,
        check_index_type=False,
    )
    draws = np.array([table["b"] for table in tables])[:, given["b"].isna()]
    errors = (draws.mean(0) - truth["b"][given["b"].isna()]).to_numpy()
    # Given a and y the deviation of b is about 0.22; marginally it is 1.
    assert np.sqrt(np.mean(errors**2)) < 0.3
    assert 0.7 < (errors / draws.std(0)).std() < 1.4
    assert np.mean([(t["stage"] == truth["stage"])[given["stage"].isna()] for t in tables]) > 0.75


def test_prediction_integrates_over_the_missing_values(fit):
    """Compare each draw with a quadrature of its own density at complete rows."""
    grid, samples = np.linspace(-7, 7, 256), fit._samples
    dense = pd.DataFrame(
        {"a": 1.0, "b": np.tile(grid, 2), "stage": np.repeat(["early", "late"], 256)}
    )
    sparse = pd.DataFrame({"a": [1.0, 1.0], "b": np.nan, "stage": ["late", None]})

    def log_totals_and_densities(frame):
        rows = samples.encode_rows(samples.training.design.encode(frame))
        rows[:, -1] = (1.8 - samples.scaling.center[-1]) / samples.scaling.scale[-1]
        predictor = (
            samples.predictor.for_incomplete_rows() if frame is sparse else samples.predictor
        )
        with jax.enable_x64(True):
            blocks = jax.tree.map(lambda a: a.reshape(30, 32, *a.shape[2:]), samples.draws)
            chunk = functionals.build_chunk(predictor, blocks, np.ones((30, 32), bool), rows)
            logs = functionals.log_prob_by_draw(chunk, rows[None, :, -1:])[:, 0]
        return [
            np.moveaxis(a, 1, -1).reshape(960, -1)
            for a in (np.array(chunk.mixtures.log_total), np.array(logs))
        ]

    (totals, logs), (sparse_totals, sparse_logs) = map(log_totals_and_densities, (dense, sparse))
    for row, part in enumerate([slice(256, None), slice(None)]):
        log_step = np.log((grid[1] - grid[0]) / samples.scaling.scale[1])
        expected = logsumexp(totals[:, part], axis=1) + log_step
        assert_mean(np.exp(sparse_totals[:, row] - expected), 1.0, 0.01, expected_error=1e-3)
        ratio = np.exp(
            sparse_logs[:, row] + expected - log_step - logsumexp((totals + logs)[:, part], axis=1)
        )
        assert_mean(ratio, 1.0, resolution=0.02)


def test_a_missing_value_is_not_drawn_marginally(fit):
    new = pd.DataFrame({"a": [-1.0, -1.0], "b": [np.nan, -0.95], "stage": "early"})
    prediction = fit.predict(new)
    np.testing.assert_allclose(prediction.mean(), -0.95, atol=0.2)
    # A new regression's heavy tails would swell the variance, so compare the central 68%.
    deviation = np.diff(prediction.quantile([0.16, 0.84])[0]).item() / 2
    assert deviation == pytest.approx(np.hypot(0.3, 0.31), abs=0.12)
    alone = [fit.predict(new[row : row + 1]).mean()[0] for row in (0, 1)]
    np.testing.assert_allclose(alone, prediction.mean(), rtol=1e-9)


def test_a_full_kernel_conditions_as_a_multivariate_normal_does():
    x = np.random.default_rng(0).normal(size=(9, 3)) @ np.triu(np.ones((3, 3)))
    model = bnp.JointDPMixture(covariates=bnp.FullGaussian()).with_priors_from(x, x[:, 0])
    base, row = model.bases(model.scaling, 9)[0], np.array([1, 0.3, -2.0, 0.7, 0])
    missing, noise = np.array([0, 1, 0, 1, 0], bool), np.vstack([np.zeros(5), np.eye(5)])

    @jax.jit
    def run(base, rows, row, missing):
        atom = take(
            base.draw(np.uint64(0), base.condition(compute_row_moments(rows).sum(0)[None])), 0
        )
        rows = jax.vmap(lambda each: missing_values.impute_row(base, atom, row, missing, each))(
            noise
        )
        return atom, missing_values.log_observed(base, atom, row, missing), rows

    with jax.enable_x64(True):
        atom, log_density, rows = jax.device_get(
            run(base, model.scaling.standardize(x, x[:, 0]), row, missing)
        )
    factor = np.linalg.inv(atom[:, 1:])
    mean, cov = -factor @ atom[:, 0], factor @ factor.T
    assert log_density == pytest.approx(stats.norm(mean[1], cov[1, 1] ** 0.5).logpdf(-2))
    np.testing.assert_allclose(rows[0, 1:4], mean + cov[1] / cov[1, 1] * (-2 - mean[1]))
    deviations = rows[1:, 1:4] - rows[0, 1:4]
    np.testing.assert_allclose(
        deviations.T @ deviations, cov - np.outer(cov[1], cov[1]) / cov[1, 1], atol=1e-12
    )
