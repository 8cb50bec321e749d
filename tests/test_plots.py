import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import numpyro_bnp as bnp
from numpyro_bnp.data.settings import Covariates
from numpyro_bnp.data.training import read_training_set
from tests.test_fitting import run_short_fit, short_run

X_NAME, Y_NAME = r"_$\a <b>$", r"x$\y$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    crash = bnp.datasets.mcycle()
    x = crash[["times"]].rename(columns={"times": X_NAME})
    return run_short_fit(x, pd.Series(crash["accel"], name=Y_NAME), num_samples=256)


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("dated") / "fit.nc", np.random.default_rng(0)
    table = {"day": pd.date_range("2020-01-01", periods=151, freq="2D"), "y": rng.normal(size=151)}
    run_short_fit("y ~ day", table, bnp.RestrictedDPMixture()).save(path)
    return bnp.load(path)


@short_run
@pytest.mark.parametrize("name", sorted({*bnp.plots.__all__} - {"calibration"}))
def test_names_stay_text(fit, name):
    """matplotlib would fail to draw these names as formulas."""
    given = plt.subplots()[1]
    ax = getattr(bnp.plots, name)(fit, ax=given)
    ax.figure.canvas.draw()
    assert ax is given
    assert ax.has_data()
    if name not in ("num_clusters", "similarity"):
        assert ax.get_xlabel() == (Y_NAME if name == "slices" else X_NAME)


@short_run
def test_curves_are_in_the_data_s_units(fit):
    times, drawn = bnp.plots.regression(fit).lines[0].get_data()
    assert (times[0], times[-1]) == (2.4, 57.6)
    np.testing.assert_allclose(drawn, fit.predict(times).mean())
    with pytest.raises(ValueError, match="no covariate 'z'"):
        bnp.plots.density(fit, "z")


@short_run
def test_calibration_and_the_notebook_display(fit):
    ax = bnp.plots.calibration(bnp.compare({X_NAME: fit}, max_refits=1, progress_bar=False))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [X_NAME]
    assert np.abs(ax.lines[-1].get_ydata()).max() < 1.36 / np.sqrt(133)
    assert "&lt;b&gt;" in fit._repr_html_()


def test_terms_move_with_their_column_and_other_columns_are_held():
    frame = pd.DataFrame(
        {
            "y": [0.0, 1.0, 3.0, 2.0, 5.0],
            "x": [1.0, 2.0, 3.0, 4.0, 9.0],
            "code": [1, 5, 5, 7, 5],
            "sex": list("mmfmf"),
            "day": pd.date_range("2020-01-01", periods=5),
        }
    )
    training = read_training_set("y ~ C(code) + x + I(x**2) + sex + day", frame)
    covariates = Covariates(training)

    def along(name):
        values = covariates.build_grid(name, 7)
        return values, covariates.encode(
            covariates.build_cross_product(name, values, covariates.build_reference_row())
        )

    assert covariates.name(None) == "x"
    values, rows = along("x")
    np.testing.assert_allclose(rows[:, 2:4], np.column_stack([values, values**2]))
    np.testing.assert_allclose(rows[:, [0, 1, 4, 5]], [[1, 0, 1, training.x[2, -1]]] * 7)
    np.testing.assert_array_equal(along("code")[0], [1, 5, 7])
    np.testing.assert_allclose(along("day")[1][[0, -1], -1], training.x[[0, -1], -1], rtol=1e-12)


@short_run
@pytest.mark.parametrize("name", ["regression", "density", "slices", "effect", "partition"])
def test_dates_stay_dates_in_a_saved_fit(dated, name):
    ax = getattr(bnp.plots, name)(dated)
    ax.figure.canvas.draw()
    if name == "slices":
        assert ax.get_legend().get_texts()[0].get_text() == "2020-01-31"
    else:
        assert "Jul" in [label.get_text() for label in ax.get_xticklabels()]
    table = dated.effect("day")
    assert table.index[0] == pd.Timestamp("2020-01-01")
    np.testing.assert_allclose(table["estimate"], dated.predict({"day": table.index}).mean())


@short_run
def test_the_effect_plot_shows_the_median_if_there_is_no_mean():
    frame = bnp.datasets.mcycle().assign(accel=lambda table: np.exp(table["accel"] / 50))
    fit = run_short_fit("accel ~ times", frame, bnp.RestrictedDPMixture(family=bnp.LogNormal()))
    ax = bnp.plots.effect(fit)
    times, drawn = ax.lines[0].get_data()
    assert ax.get_ylabel() == "0.5 quantile of accel"
    np.testing.assert_allclose(drawn, fit.predict(times).quantile(0.5))


@short_run
@pytest.mark.parametrize("name", ["regression", "slices", "effect", "partition"])
@pytest.mark.parametrize("start", [pd.Timestamp("2020-01-01", tz="Asia/Tokyo"), pd.Timedelta(0)])
def test_durations_and_dates_with_a_time_zone_are_drawn(name, start):
    table = {"t": start + pd.to_timedelta(np.arange(151), "D"), "y": np.sin(np.arange(151) / 30)}
    fit = run_short_fit("y ~ t", table, bnp.RestrictedDPMixture())
    ax = getattr(bnp.plots, name)(fit)
    ax.figure.canvas.draw()
    assert ax.has_data()
    effect = fit.effect("t")
    assert effect.index[0] == start
    np.testing.assert_allclose(effect["estimate"], fit.predict({"t": effect.index}).mean())
