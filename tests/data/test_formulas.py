"""Each term of a formula encodes a row by itself, and as the user means it."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

import numpyro_bnp as bnp
from numpyro_bnp.data.design import read_new_rows

ROW_COUNT = 60
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": _rng.normal(size=ROW_COUNT),
        "x": np.sort(_rng.uniform(1, 10, ROW_COUNT)),
        "z": _rng.normal(size=ROW_COUNT),
        "yield": _rng.uniform(1, 2, ROW_COUNT),
        "a": _rng.random(ROW_COUNT) < 0.5,
        "b": _rng.integers(2, size=ROW_COUNT),
        "g": _rng.choice(["x", "y", "z"], ROW_COUNT),
        "day": pd.date_range("2020-01-15", periods=ROW_COUNT, freq="D"),
        "end": pd.date_range("2020-06-01", periods=ROW_COUNT, freq="2D"),
        "\N{MICRO SIGN}g": _rng.uniform(1, 2, ROW_COUNT),
    }
)
SECONDS = (FRAME["day"] - pd.Timestamp(0)).dt.total_seconds()


def read(formula, frame=FRAME, **model_options):
    return bnp.EDPMixture(**model_options).read(formula, frame)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / x.max())",
        "I(z / np.std(z))",
        "np.std(x)",
        "x.rank()",
        "x.cummax()",
        "lag(x)",
        "I(x > x.median())",
        "x.clip(upper=x.quantile(0.99))",
        "center(x - x.min())",
        "bs(x.rank(), df=4)",
        "C(x > x.mean())",
        "I(z.groupby(g).transform('mean'))",
        "z:I(day - day.min())",
    ],
)
def test_a_term_that_depends_on_other_rows_is_rejected(term):
    for formula, weights in (f"y ~ {term}", None), ("y ~ a", term):
        with pytest.raises(ValueError, match=r"Use center\(...\) or scale\(...\)"):
            read(formula, weights=weights)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a & b)", FRAME["a"] & (FRAME["b"] == 1)),
        ("I(~a)", ~FRAME["a"]),
        ("I(~b)", FRAME["b"] == 0),
        ("I(a | (z > 0))", FRAME["a"] | (FRAME["z"] > 0)),
        ("I(a + b)", 1 * FRAME["a"] + FRAME["b"]),
        ("I(g == 'y')", FRAME["g"] == "y"),
        ("C(g, Treatment('y'))", [FRAME["g"] == "x", FRAME["g"] == "z"]),
        ("np.where(z > 0, 'up', 'down')", FRAME["z"] > 0),
        ("C(day.dt.month)", [FRAME["day"].dt.month == month for month in (2, 3)]),
        ("I(day > '2020-03-01')", FRAME["day"] > "2020-03-01"),
        ("day.between('2020-02-01', '2020-02-29')", FRAME["day"].dt.month == 2),
        ("I((end - day).dt.days)", (FRAME["end"] - FRAME["day"]).dt.days),
        ("I(day / 86400 * (g == 'x'))", SECONDS / 86400 * (FRAME["g"] == "x")),
        ("center(day)", SECONDS - SECONDS.mean()),
        ("np.log(`yield`)", np.log(FRAME["yield"])),
        ("np.log(Q('yield'))", np.log(FRAME["yield"])),
        ("np.tan(`a`)", np.tan(1.0 * FRAME["a"])),
        ("np.log(\N{MICRO SIGN}g)", np.log(FRAME["\N{MICRO SIGN}g"])),
        ("{x / 2}", FRAME["x"] / 2),
        ("exp10(z)", 10 ** FRAME["z"]),
        ("x.map(lambda x: 2 * x)", 2 * FRAME["x"]),
        ("np.array([3 * x for x in x])", 3 * FRAME["x"]),
    ],
)
def test_terms_see_each_column_with_its_own_type(term, expected):
    training, expected = read(f"y ~ {term}"), np.array(expected, float, ndmin=2).T
    np.testing.assert_allclose(training.x, expected)
    np.testing.assert_allclose(read_new_rows(training.design, FRAME[40:41]), expected[40:41])


@pytest.mark.parametrize(
    "terms",
    [
        "x * g",
        "g / x",
        "(x + z + g) ** 2 - z:g",
        "x %in% g",
        "poly(x, 3) + scale(z)",
        "bs(x, df=5) + C(g, contr.sum):z",
        "cr(x, df=4) + I(z**2) + 2.5:x",
    ],
)
def test_columns_and_names_match_formulaic(terms):
    training, expected = read(f"y ~ {terms}"), model_matrix(terms, FRAME, context={})
    assert sorted(training.design.names) == sorted(expected.columns[1:])
    np.testing.assert_allclose(training.x, expected[training.design.names], atol=1e-12)


def test_a_dot_excludes_the_columns_of_a_transformed_response():
    assert read("center(`yield`) ~ .", FRAME[["yield", "x"]]).design.names == ["x"]


def test_calendar_fields_follow_the_time_zone():
    frame = FRAME.assign(day=pd.date_range("2020-03-28", periods=60, freq="h", tz="Europe/Paris"))
    training = read("y ~ I(day.dt.hour)", frame)
    np.testing.assert_array_equal(training.x[:, 0], frame["day"].dt.hour)
    in_utc = frame.assign(day=frame["day"].dt.tz_convert("UTC"))
    np.testing.assert_array_equal(read_new_rows(training.design, in_utc), training.x)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x > 1 & z)", "parentheses"),
        ("np.log(dosage)", "'dosage'.*no such column"),
        ("np.log(`no such`)", "no column 'no such'"),
        ("np.log(x +)", "cannot be read"),
        ("x$z", "backticks"),
        ("I(x * 9**9**9**9)", "integer power"),
        ("poly(x, 10**9)", "limit of 200"),
        ("bs(x, df=10**9)", "limit of 200"),
    ],
)
def test_invalid_terms_name_the_cause(term, message):
    with pytest.raises(ValueError, match=message):
        read(f"y ~ {term}")


@pytest.mark.parametrize("formula", ["y ~ g/x", "y ~ g + x:g", "y ~ x * g", "y ~ z"])
@pytest.mark.parametrize("weights", ["x", "g", "x:g", "g + x"])
def test_the_weights_have_a_design_matrix_of_their_own(formula, weights):
    training = read(formula, weights=weights)
    for columns, terms in (
        (training.layout.weight_covariates, weights),
        (training.layout.regressors, formula[4:]),
    ):
        actual, expected = training.x[:, list(columns)], read(f"y ~ {terms}").x
        np.testing.assert_array_equal(np.unique(actual, axis=1), np.unique(expected, axis=1))
        assert actual.shape == expected.shape


@pytest.mark.parametrize("term", ["bs(x, df=9)", "cr(x, df=5)", "poly(x, 3)", "scale(x * z)"])
def test_transforms_learn_from_observed_values_only(term):
    is_observed = np.arange(ROW_COUNT) % 5 > 1
    frame = FRAME.assign(x=FRAME["x"].where(is_observed))
    actual, expected = read(f"y ~ {term} + z", frame).x, read(f"y ~ {term} + z", frame.dropna()).x
    np.testing.assert_allclose(actual[is_observed], expected, atol=1e-12)
    assert np.isnan(actual[~is_observed, :-1]).all()
    np.testing.assert_array_equal(actual[:, -1], FRAME["z"])


def test_a_transformed_response_learns_from_observed_values_only():
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME.index % 3 == 0))
    y = read("scale(y) ~ x", frame).y
    assert (y.mean(), y.std(ddof=1)) == pytest.approx((0, 1))
