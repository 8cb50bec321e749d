"""Text, times, large integers and Arrow types give the clean result, or an error with the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import numpyro_bnp as bnp
from numpyro_bnp.data.design import read_new_rows

Y = np.random.default_rng(0).normal(size=60)
DAYS = pd.date_range("2020-01-01", periods=60, freq="MS")
LARGE_IDS = 2**60 + np.arange(60) % 3


def read(formula, table, **extras):
    return bnp.EDPMixture().read(formula, table, **extras)


def compute_indicators(codes):
    return np.eye(max(codes) + 1)[codes][:, 1:]


@pytest.mark.parametrize(
    "values",
    [
        DAYS.strftime("%d-%b-%y"),
        DAYS.strftime("%Y-%m"),
        DAYS.strftime("%B %Y"),
        [f"{60 + index / 2} kg" for index in range(60)],
        [f"{60 + index % 25} kg" for index in range(60)],
        [f"patient {index}" for index in range(60)],
        [f"{index % 3},5" for index in range(60)],
        [f"2020-01-0{1 + index % 3}T10:00" for index in range(60)],
    ],
    ids=lambda values: values[1],
)
def test_text_that_is_not_labels_is_rejected_unless_declared(values):
    frame = pd.DataFrame({"y": Y, "note": values})
    with pytest.raises(ValueError, match=r"^'note' .*text"):
        read("y ~ .", frame)
    with pytest.raises(ValueError, match=r"^'note' .*text"):
        read("note ~ y", frame)
    assert read("y ~ C(note)", frame).x.shape == (60, len(set(values)) - 1)


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["0", "1", "2", "3+"], ["10-20", "<10", ">20"]]
)
def test_c_makes_any_text_categorical(levels):
    codes = np.arange(60) % len(levels)
    frame = pd.DataFrame({"y": Y, "b": np.array(levels)[codes]})
    training = read("y ~ C(b)", frame)
    np.testing.assert_array_equal(training.x, compute_indicators(codes))
    np.testing.assert_array_equal(read_new_rows(training.design, frame[2:3]), training.x[2:3])


@pytest.mark.parametrize(
    "levels", [["18-24", "25-34", "35+"], ["10 mg", "20 mg", "5 mg"], [f"s{i}" for i in range(30)]]
)
def test_labels_with_digits_are_categories(levels):
    assert read("y ~ b", {"y": Y, "b": np.resize(levels, 60)}).x.shape == (60, len(levels) - 1)


def test_too_many_levels_are_rejected_before_they_are_encoded(monkeypatch):
    monkeypatch.setattr(
        "formulaic.ModelSpec.get_model_matrix", lambda *_, **__: pytest.fail("it was encoded")
    )
    ids = np.arange(200_000)
    for term, column in ("C(id)", ids), ("id", pd.Categorical(ids)), ("C(id // 2)", ids):
        with pytest.raises(ValueError, match="limit of 200"):
            read(f"y ~ {term}", {"y": 1.0 * ids, "id": column})


TIME_COLUMNS = {
    "numbers": np.arange(60.0),
    "dates with no time zone": DAYS,
    "dates with a time zone": DAYS.tz_localize("Europe/Paris"),
    "durations": DAYS - DAYS[0],
}


@pytest.mark.parametrize("fitted", TIME_COLUMNS)
def test_new_rows_must_have_the_fitted_kind_of_time(fitted):
    training = read("y ~ t", {"y": Y, "t": TIME_COLUMNS[fitted]})
    for kind, values in TIME_COLUMNS.items():
        for new_rows in {"t": values}, pd.Series(values):
            if kind == fitted:
                np.testing.assert_array_equal(read_new_rows(training.design, new_rows), training.x)
                continue
            with pytest.raises(ValueError, match=f"'t' has {kind} .* the fit had {fitted}"):
                read_new_rows(training.design, new_rows)


def test_new_dates_may_be_iso_text_or_missing():
    training = read("y ~ t", {"y": Y, "t": DAYS})
    actual = read_new_rows(training.design, {"t": ["2020-02-01", None]})
    np.testing.assert_array_equal(actual, [training.x[1], [np.nan]])
    with pytest.raises(ValueError, match=r"'01/02/2020' at row 0.*ISO"):
        read_new_rows(training.design, {"t": ["01/02/2020"]})


@pytest.mark.parametrize("term", ["C(id)", "C(id % 4)"])
@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize("has_null", [False, True])
def test_large_integers_keep_their_digits(term, make_table, has_null):
    ids, expected = LARGE_IDS.tolist(), compute_indicators(np.arange(60) % 3)
    if has_null:
        ids[5], expected[5] = None, np.nan
    table = make_table({"y": Y, "id": pd.array(ids) if make_table is pd.DataFrame else ids})
    training = read(f"y ~ {term}", table)
    np.testing.assert_array_equal(training.x, expected)
    np.testing.assert_array_equal(read_new_rows(training.design, {"id": [2**60 + 1]}), [[1, 0]])
    with pytest.raises(ValueError, match="must be integers"):
        read_new_rows(training.design, {"id": [2.0**60]})


def test_large_codes_that_were_rounded_to_floats_are_rejected():
    with pytest.raises(ValueError, match=r"'id' is 1\.15.* lost digits"):
        read("y ~ C(id)", {"y": Y, "id": LARGE_IDS.astype(float)})


def test_large_integers_keep_their_digits_as_classes():
    classes = read("C(id) ~ y", {"y": Y, "id": LARGE_IDS}).classes
    np.testing.assert_array_equal(classes.codes("id", LARGE_IDS), np.arange(60) % 3)


CLEAN = pd.DataFrame(
    {
        "y": Y,
        "code": pd.Categorical(np.resize([7, 1, 5], 60)),
        "site": pd.Categorical(np.resize(["north", None, "east", "west"], 60)),
        "grade": pd.Categorical(np.resize(["low", "high"], 60), ["low", "high"], ordered=True),
        "wait": pd.to_timedelta(np.arange(60), "h"),
        "day": DAYS,
        "local": DAYS.tz_localize("Asia/Tokyo"),
    }
)
ARROW = pa.Table.from_pandas(CLEAN)


@pytest.mark.parametrize(
    "table",
    [
        ARROW,
        ARROW.to_pandas(types_mapper=pd.ArrowDtype),
        {name: ARROW[name] for name in ARROW.column_names},
        CLEAN.assign(day=DAYS.to_period("M")),
        CLEAN.assign(day=DAYS.date, wait=CLEAN["wait"].astype(object)),
        pl.from_pandas(CLEAN.astype({"code": str}).astype({"code": "category"}))
        .cast({"grade": pl.Enum(["low", "high"])})
        .lazy(),
    ],
    ids=["arrow", "arrow-backed", "arrow columns", "periods", "objects", "lazy"],
)
def test_every_kind_of_table_gives_the_same_rows(table):
    formula = "y ~ . + I(local.dt.hour + wait.dt.days)"
    training, expected = read(formula, table), read(formula, CLEAN)
    assert training.design.names == expected.design.names
    np.testing.assert_array_equal(training.x, expected.x)
    np.testing.assert_array_equal(read_new_rows(training.design, table), expected.x)
    assert read("grade ~ y", table).classes.ordered


def test_a_lazy_table_is_collected_once():
    frame = pl.DataFrame({"y": np.arange(60.0), "alive": np.arange(60) >= 30})
    shuffled = frame.lazy().select(pl.struct(pl.all()).shuffle().alias("row")).unnest("row")
    training = read("y ~ 1", shuffled, censoring="alive")
    np.testing.assert_array_equal(np.isinf(training.bounds[:, 1]), training.y >= 30)


@pytest.mark.parametrize(
    ("y", "censoring", "family"),
    [
        ([1, 2, 3, 4], [0, 1, 0, 1], "LogNormal"),
        ([1, 2, 3, 4], ([0, 2, 3, 4], [1, 2, 5, np.inf]), "LogNormal"),
        ([-1, 2, 3, 4], [0, 1, 0, 1], "Gaussian"),
        ([0, 2, 3, 4], [-1, 0, 0, 1], "Gaussian"),
        ([1, 2, 3, 4], [-1, 0, 0, 0], "Gaussian"),
    ],
)
def test_positive_times_with_right_censoring_get_a_positive_family(y, censoring, family):
    training = read(None, y, censoring=censoring)
    assert bnp.EDPMixture().resolve_priors(training).family.name == family


def test_a_censored_response_with_a_time_of_zero_is_ambiguous():
    with pytest.raises(ValueError, match=r"0 at row 1.*family=bnp.Gaussian"):
        bnp.fit(None, [1, 0, 3, 4], censoring=[0, 0, 0, 1])


def test_a_new_count_cannot_be_negative():
    model = bnp.EDPMixture(covariates=bnp.MixedKernel(counts=["k"]))
    training = model.read("y ~ k", {"y": Y, "k": np.arange(60) % 9})
    with pytest.raises(ValueError, match="'k' is -1 at row 0"):
        model.resolve_priors(training).check_new_rows(training.design, np.array([[-1.0]]))
