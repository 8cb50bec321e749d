"""Responses, extras and gaps as users give them."""

import io

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numpyro_bnp as bnp
from numpyro_bnp.data.design import read_new_rows
from tests.families.cases import CASES, GRADES, simulate_table

X, NAN, INF = np.arange(4.0), np.nan, np.inf
LEVELS = ["low", "high", "mid", "low"]


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    monkeypatch.setattr("numpyro_bnp.infer.run.Chains.start", lambda *_: pytest.fail("sampled"))


def read(*arguments, model=None, **extras):
    model = model or bnp.EDPMixture()
    training = model.read(*arguments, **extras)
    return training, model.resolve_priors(training)


@pytest.mark.parametrize(
    ("y", "family", "labels"),
    [
        ([True, False, False, True], "Probit", [False, True]),
        (pd.array([True, None, False, True]), "Probit", [False, True]),
        (pl.Series([True, None, False, True]), "Probit", [False, True]),
        (jnp.array([1, 0, 0, 1]), "Probit", [0, 1]),
        ([1.0, NAN, 0.0, 1.0], "Probit", [0, 1]),
        (["yes", " no", "", "no "], "Probit", ["no", "yes"]),
        (pd.Categorical([" no", "yes ", "no", ""]), "Probit", ["no", "yes"]),
        (pd.Categorical([True, False, False, True]), "Probit", [False, True]),
        (pd.array(LEVELS, "string"), "Multinomial", ["high", "low", "mid"]),
        (pd.Categorical([1, 5, 7, None]), "Multinomial", [1, 5, 7]),
        (pl.Series(LEVELS, dtype=pl.Categorical), "Multinomial", ["high", "low", "mid"]),
        (pd.Categorical(LEVELS, GRADES, ordered=True), "OrdinalProbit", GRADES),
        (pl.Series(LEVELS, dtype=pl.Enum(GRADES)), "OrdinalProbit", GRADES),
        (pd.array([0, 1, 2, None], "Int64"), "Gaussian", None),
        ([1, 2, 1, 2], "Gaussian", None),
    ],
)
def test_the_default_family_follows_the_response(y, family, labels):
    for arguments in (X, y), ("y ~ x", {"x": X, "y": y}):
        training, model = read(*arguments)
        assert model.family.name == family
        assert (training.classes and training.classes.labels.tolist()) == labels
        if labels:
            given = [
                each.strip() if isinstance(each, str) else each for each in np.array(y, object)
            ]
            assert [labels[int(code)] for code in training.y] == [given[n] for n in training.rows]
            np.testing.assert_array_equal(
                training.classes.codes("y", pd.Series(np.array(y, object))[training.rows]),
                training.y,
            )


CSV = """y,dose,sex,day,ok
1.5,1,m,2020-01-01,True
,2,f,2020-01-02,False
2.5,,,,
4,8,f,2020-01-03,False
"""


@pytest.mark.parametrize(
    "frame",
    [
        pd.read_csv(io.StringIO(CSV), parse_dates=["day"]),
        pd.read_csv(io.StringIO(CSV), parse_dates=["day"]).convert_dtypes(),
        pd.read_csv(io.StringIO(CSV), parse_dates=["day"], dtype={"sex": "category"}),
        pl.read_csv(io.StringIO(CSV), try_parse_dates=True),
    ],
)
def test_empty_cells_are_missing_in_every_kind_of_table(frame):
    training, _ = read("y ~ np.log2(dose) + sex + day + ok", frame)
    expected = [[0, 1, 1577836800, 1], [NAN] * 4, [3, 0, 1578009600, 0]]
    np.testing.assert_array_equal(training.x, expected)
    assert (training.rows.tolist(), training.num_given) == ([0, 2, 3], 4)
    np.testing.assert_array_equal(read_new_rows(training.design, frame[2:3]), [[NAN] * 4])


@pytest.mark.parametrize("term", ["C(code)", "category"])
def test_codes_with_a_gap_are_one_category(term):
    code = [1, 5, NAN, 7, 1]
    frame = pd.DataFrame({"y": np.arange(5.0), "code": code, "category": pd.Categorical(code)})
    training, model = read(f"y ~ {term}", frame)
    assert model.categories() == ((0, 1),)
    np.testing.assert_array_equal(training.x[1:4], [[1, 0], [NAN, NAN], [0, 1]])
    with pytest.raises(ValueError, match=r"3.*has not seen|has not seen.*3"):
        read_new_rows(training.design, {"code": [3], "category": [3]})


@pytest.mark.parametrize(
    "censoring",
    [
        "side",
        [0, 1, -1, 0],
        ([1, 2, -INF, NAN], [1, NAN, 3, NAN]),
        np.array([[1, 1], [2, INF], [NAN, 3], [4, 4]]),
    ],
)
def test_each_way_to_give_censoring(censoring):
    frame = {"y": [1.0, 2, 3, 4], "x": X, "side": ["none", "Right", "left ", "none"]}
    training, _ = read(
        "y ~ ." if isinstance(censoring, str) else "y ~ x", frame, censoring=censoring
    )
    np.testing.assert_array_equal(training.bounds, [[1, 1], [2, INF], [-INF, 3], [4, 4]])
    assert training.design.names == ["x"]


def test_rows_with_no_response_leave_no_trace():
    frame = pd.DataFrame({"y": [1, NAN, 2, 4, 3], "g": list("abcda"), "x": [1, 99, 2, 3, 6]})
    with_gap, without = (
        read("y ~ g + center(x)", selected)[0] for selected in (frame, frame.dropna())
    )
    np.testing.assert_array_equal(with_gap.x, without.x)
    with pytest.raises(ValueError, match="'b' at row 1"):
        read_new_rows(with_gap.design, frame)


def test_the_weights_have_a_formula_of_their_own():
    training, _ = read(
        "real ~ x + I(x**2)", simulate_table(9, 0), model=bnp.EDPMixture(weights="x + site")
    )
    layout = training.layout
    assert (layout.regressors, layout.weight_covariates, layout.categories) == (
        (0, 1),
        (0, 2, 3),
        ((2, 3),),
    )


def get_default_family(kind, **options):
    return {"model": bnp.EDPMixture(family=kind(**options))}


MISSING = pd.DataFrame(
    {"y": X, "a": [1, NAN, NAN, 2], "b": ["u", "v", "u", None], "c": [4, 1, 2, 3]}
)
POSITIVE = bnp.CustomFamily(
    {"rate": dist.Gamma(2.0, 1.0)}, lambda selected, x: dist.Gamma(2.0, selected["rate"])
)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, [NAN, 0, 2, 1], get_default_family(bnp.Probit), "'y' is 2 at row 2"),
        (X, LEVELS, get_default_family(bnp.Probit), "'mid' at row 2.*two classes"),
        (X, LEVELS, get_default_family(bnp.OrdinalProbit), "ordered=True"),
        (X, LEVELS, get_default_family(bnp.Gaussian), "row 0 is 'low'"),
        (X, ["yes", "no", "Yes", "no"], {}, "'Yes' at row 2, and elsewhere 'yes'"),
        (X, ["yes", "no", "no", "Total"], {}, "row of totals"),
        (X, ["a"] * 4, {}, "constant: 'a'"),
        (X, ["1,5", "2,5", "3", "1,5"], {}, "'1,5' at row 0; a decimal comma"),
        (np.arange(198), [f"id{n}" for n in range(99)] * 2, {}, "99 classes, above the limit"),
        (X, [NAN] * 4, {}, "missing at every row"),
        ([NAN, NAN, NAN, 1], [1, 2, 3, NAN], {}, "'x' is missing at every row that"),
        (
            X,
            [1, 2, 2.5, -1],
            get_default_family(bnp.Poisson),
            "2.5 at row 2 .2 such.*whole numbers",
        ),
        (X, X, get_default_family(bnp.LogNormal), "0 at row 0.*positive"),
        (X, X, get_default_family(bnp.Gamma), "0 at row 0.*positive"),
        (X, X + 1, get_default_family(bnp.LogitNormal, high=4), "4 at row 3.*between 0 and 4"),
        (X, X - 1, {"model": bnp.EDPMixture(family=POSITIVE)}, "-1 at row 0.*support of Gamma"),
        (X, X, {"exposure": X + 1}, "Gaussian family takes no exposure"),
        (X, X, get_default_family(bnp.Poisson) | {"exposure": X}, "'exposure' is 0 at row 0"),
        (
            X,
            X,
            get_default_family(bnp.Poisson) | {"censoring": X > 1},
            "Poisson family takes no censoring",
        ),
        (X, X, {"censoring": [1, 2, 1, 2]}, "'censoring' is 2 at row 1"),
        (X, X, {"censoring": (X, X[::-1])}, "at row 2.*lower bound"),
        (X, X, {"model": bnp.EDPMixture(weights="x")}, "needs a table"),
        (
            X / 2,
            X,
            {"model": bnp.EDPMixture(covariates=bnp.MixedKernel(counts=[0]))},
            "0.5 at row 1",
        ),
        (None, X, {"model": bnp.EDPMixture(outer="covariate")}, "needs a covariate"),
        (
            "y ~ a + c",
            MISSING,
            {"model": bnp.EDPMixture(weights="c")},
            "only they may be missing.*'a'",
        ),
        *(
            (
                "y ~ .",
                MISSING,
                options,
                r"'a' \(2 missing, first at row 1\), 'b' \(1 .*EDPMixture and",
            )
            for options in (
                {"model": bnp.NormalizedWeights()},
                {"model": bnp.RestrictedDPMixture(order_by="c")},
                {"model": bnp.GroupedEDP(), "groups": [1, 1, 2, 2]},
            )
        ),
        ("y ~ C(id)", {"y": np.arange(10**5), "id": np.arange(10**5)}, {}, "80.0 GB.*GroupedEDP"),
        (X, X, {"checkpoint": "no/such/directory/run.nc"}, "no directory"),
    ],
)
def test_errors_name_the_cause(x, y, options, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        bnp.fit(x, y, **options)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    name=st.sampled_from(sorted(set(CASES) - {"custom"})),
    terms=st.permutations(["x", "site", "years", "flag"]),
    exponent=st.integers(-8, 12),
    seed=st.integers(0, 99),
)
def test_the_sampler_sees_the_same_problem_in_any_units_and_order(name, terms, exponent, seed):
    case, frame = (
        CASES[name],
        simulate_table(30, seed).assign(flag=lambda selected: selected["second"] > 0),
    )
    order = np.random.default_rng(seed).permutation(30)
    moved = frame.assign(x=(frame["x"] + 7) * 10.0**exponent, flag=3 + 2 * frame["flag"]).iloc[
        order
    ]
    if name in ("gaussian", "student_t", "multivariate", "interval", "log_normal", "survival"):
        for column in "real", "heavy", "floor", "ceiling", "positive", "time":
            moved[column] *= 10.0**-exponent
    seen = []
    for local_terms, selected in (["x", "site", "years", "flag"], frame), (terms, moved):
        formula, model = (
            f"{case.response} ~ {' + '.join(local_terms)}",
            bnp.JointDPMixture(family=case.family),
        )
        training, model = read(formula, selected, model=model, **case.extras)
        rows = model.rows(training)[np.argsort(selected.index)]
        columns = np.r_[0, 1 + np.argsort(training.design.names), 6 : rows.shape[1]]
        kernel, base = model.bases(model.scaling, 30)
        hypers = [np.sort(field) for each in (kernel, base) for field in each.hyper]
        seen.append(np.concatenate([rows[:, columns].ravel(), *hypers]))
    np.testing.assert_allclose(*seen, atol=1e-9)


@pytest.mark.parametrize("stray", ["north", "North.", "\uff2eorth"])
def test_a_level_typed_in_two_ways_is_rejected_unless_it_is_categorical(stray):
    frame = pd.DataFrame({"y": [1.0, 2, 4, 3], "site": ["North", "South", stray, "North"]})
    with pytest.raises(ValueError, match="at row 2, and elsewhere 'North'"):
        read("y ~ site", frame)
    assert read("y ~ site", frame.astype({"site": "category"}))[0].x.shape == (4, 2)
