"""Tables and arrays as users give them: the clean result, or a message that names the cause."""

import io

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numpyro_bnp as bnp
from numpyro_bnp.data.design import read_new_rows
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import read_training_set

FRAME = pd.DataFrame(
    {
        "dose": [1.0, 2.0, 4.0, 8.0],
        "a b": [3, 1, 2, 1],
        "sex": list("mffm"),
        "y": [0.5, 0.1, 0.9, 0.7],
    }
)
ENCODED = np.array([[1, 3, 1], [2, 1, 0], [4, 2, 0], [8, 1, 1]])
FORMULA = "y ~ dose + `a b` + sex"
X, Y = np.arange(4.0), np.array([1.0, 3.0, 2.0, 5.0])


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(
        "numpyro_bnp.infer.run.Chains.start", lambda *_: pytest.fail("sampling began")
    )


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype({"sex": pd.CategoricalDtype(["f", "unused", "m"])}),
        FRAME.set_axis([7, 7, 2, 0]),
        FRAME.to_dict("list"),
        FRAME.assign(sex=["m", " f", "f ", "m"]).add_suffix(" "),
        pl.DataFrame(FRAME.to_dict("list")),
    ],
)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ ."])
def test_tables_of_every_kind_give_the_same_rows(table, formula):
    training = read_training_set(formula, table)
    np.testing.assert_array_equal(training.x, ENCODED)
    np.testing.assert_array_equal(training.y, FRAME["y"])
    np.testing.assert_array_equal(read_new_rows(training.design, table), ENCODED)


@pytest.mark.parametrize("arguments", [(FORMULA, FRAME), (FRAME.drop(columns="y"), FRAME["y"])])
def test_new_rows_are_matched_by_name(arguments):
    design = read_training_set(*arguments).design
    new = FRAME.assign(extra=np.nan).iloc[[3], ::-1]
    np.testing.assert_array_equal(read_new_rows(design, new), ENCODED[3:])
    np.testing.assert_array_equal(read_new_rows(design, FRAME.iloc[1]), ENCODED[1:2])
    with pytest.raises(ValueError, match="'sex' is 'x' at row 0, a level"):
        read_new_rows(design, new.assign(sex="x"))
    with pytest.raises(ValueError, match="no column 'dose'"):
        read_new_rows(design, new.drop(columns="dose"))


def test_transformations_remember_the_training_data():
    training = read_training_set("np.log(y) ~ center(dose) + C(`a b`)", FRAME)
    np.testing.assert_allclose(training.y, np.log(FRAME["y"]))
    np.testing.assert_allclose(read_new_rows(training.design, FRAME[2:3]), [[0.25, 1, 0]])
    with pytest.raises(ValueError, match="a level that the fit has not seen"):
        read_new_rows(training.design, {"dose": 1.0, "a b": 7})


def test_computed_categories_refuse_new_levels():
    design = read_training_set("y ~ C(dose // 4)", FRAME).design
    with pytest.raises(ValueError, match="has not seen"):
        read_new_rows(design, {"dose": 40.0})


def test_blank_rows_below_a_table_are_not_data():
    np.testing.assert_array_equal(read_training_set(FORMULA, FRAME.reindex(range(6))).x, ENCODED)


def test_numbered_columns_are_all_kept():
    frame = pd.DataFrame(ENCODED)
    for arguments in (frame, Y), ("y ~ .", frame.assign(y=Y)):
        training = read_training_set(*arguments)
        np.testing.assert_array_equal(training.x, ENCODED)
        np.testing.assert_array_equal(read_new_rows(training.design, frame), ENCODED)


def test_times_become_seconds():
    frame = FRAME.assign(day=pd.date_range("2020-01-01", periods=4, tz="UTC"))
    np.testing.assert_array_equal(
        read_training_set("y ~ day", frame).x[:, 0], 1577836800 + 86400 * X
    )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, [1, 2, np.inf, 4], "'y' is inf at row 2"),
        (X[:3], Y, "x has 3 rows but y has 4"),
        ([], [], "no rows"),
        (X, np.ones(4), "'y' is constant"),
        (X, np.ones((4, 2)), r"shape \(rows,\)"),
        (X, ["1", "2", "low", "4"], "'low' at row 2"),
        (X * 1j, Y, "real numbers"),
        (np.ones((4, 201)), Y, "limit of 200"),
        (FRAME[["dose"]], FRAME["y"][::-1], "different orders"),
        ("y ~ dose", FRAME[:0], "no rows"),
        ("y ~ np.log(dose - 2)", FRAME, r"log\(dose - 2\)' is missing .* row 0"),
        ("y ~ dose", FRAME.assign(dose=["1", "2,5", "3", "4"]), "'2,5' at row 1; a decimal comma"),
        ("y ~ dose", FRAME.assign(dose=["2020-01-02"] * 4), "dates as text"),
        ("y ~ dosage", FRAME, "no column 'dosage'"),
        ("y ~ dose", pd.read_csv(io.StringIO("y;dose\n1;2")), "its columns are .*y;dose"),
        ("y ~ dose", FRAME[["y", "dose", "dose"]], "more than one column 'dose'"),
        ("y ~ dose - 1", FRAME, "intercept"),
        ("center(y) ~ y + dose", FRAME, "also among the covariates"),
        ("dose", FRAME, "one response"),
        ("y ~ (dose", FRAME, "cannot be read"),
        ("y ~ dose", X, "needs a data frame"),
        (
            "y ~ id",
            {"y": np.arange(1998), "id": [f"id{i}" for i in range(999)] * 2},
            "998 of them from 'id'",
        ),
        ("y ~ C(id)", {"y": np.arange(99_999), "id": np.arange(99_999)}, "limit of 200"),
    ],
)
def test_bad_data_are_rejected(x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bnp.fit(x, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bnp.Gaussian(rate=-1.0), "rate must be positive"),
        (lambda: bnp.Gaussian(coef_mean=[0, np.nan]), "coef_mean must be finite"),
        (lambda: bnp.Gaussian(coef_precision=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: bnp.DiagonalGaussian(shape=0), "shape must be positive"),
        (lambda: bnp.FullGaussian(precision=[1, 2]), "precision must be a number"),
        (lambda: bnp.EDPMixture(concentration=0), "concentration must be positive"),
        (lambda: bnp.EDPMixture(inner_concentration=dist.HalfNormal()), "number or a Gamma"),
        (lambda: bnp.EDPMixture(family=bnp.Gaussian), "family must be"),
        (lambda: bnp.JointDPMixture(truncation=2.5), "truncation must be an integer"),
        (lambda: bnp.fit(X, Y, bnp.EDPMixture(family=bnp.Gaussian([0, 0, 0]))), "need 2 values"),
        (lambda: bnp.fit(X, Y, bnp.EDPMixture), "model must be"),
        (lambda: bnp.fit(X, Y, num_chains=0), "num_chains must be at least 1"),
    ],
)
def test_bad_priors_and_options_are_rejected(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(seed=st.integers(0, 99), exponent=st.integers(-8, 12), shift=st.floats(-1e3, 1e3))
def test_standardized_rows_ignore_units_and_order(seed, exponent, shift):
    rng = np.random.default_rng(seed)
    x, y, order = rng.standard_t(2, (30, 2)), rng.poisson(2, 30) * 1.0, rng.permutation(30)
    moved = [(values[order] + shift) * 10.0**exponent for values in (x[:, ::-1], y)]
    expected = Scaling.from_data(x, y).standardize(x, y)[order][:, [0, 2, 1, 3]]
    np.testing.assert_allclose(Scaling.from_data(*moved).standardize(*moved), expected, atol=1e-9)


@pytest.mark.parametrize("spelling", ["{}-", "{}\u2212", "\u2013{}"])
def test_negative_numbers_as_text_do_not_become_classes(spelling):
    table = pd.DataFrame({"x": np.arange(8.0), "y": [spelling.format(k + 0.5) for k in range(8)]})
    with pytest.raises(ValueError, match="'y' holds numbers or dates as text"):
        bnp.fit("y ~ x", table)
