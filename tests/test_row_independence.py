"""Over generated formulas and tables, a row's prediction is the same however it is requested."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numpyro_bnp as bnp

ROW_COUNT = 40
# By the number of columns. Every formula has five of them, so that the fits share compiled code.
TERMS = {
    1: [
        *["z", "center(z)", "scale(z * x)", "np.log(`yield`)", "I(z**2)", "z:x", "flag", "wait"],
        *["I(flag & (z > 0))", "I(~flag)", "I(g == 'z')", "center(day)", "I(day.dt.hour)"],
        *["I(day > '2020-02-15')", "standardize(`a b`)", "np.where(flag, z, 0)", "I(wait.dt.days)"],
    ],
    2: ["g", "C(g, Treatment('z'))", "C(id)", "C(code, contr.sum)", "poly(z, 2)", "C(id % 4)"],
    3: ["bs(z, df=3, extrapolation='clip')", "cr(`a b`, df=3)", "C(day.dt.month)", "g:`a b`"],
}


def make_table(seed, time_zone):
    rng, index = np.random.default_rng(seed), np.arange(ROW_COUNT)
    x, z = rng.normal(size=(2, ROW_COUNT))
    day = pd.date_range("2020-01-01", "2020-04-30", ROW_COUNT, tz=time_zone).round("s")
    columns = {
        "y": np.sin(x) + z + 0.3 * rng.normal(size=ROW_COUNT),
        "x": x,
        "z": z,
        "yield": rng.uniform(1, 2, ROW_COUNT),
        "a b": rng.normal(size=ROW_COUNT) * 10.0 ** rng.integers(-8, 12),
        "flag": rng.permutation(index % 2 == 0),
        "g": rng.permutation(np.array(["x", "y", "z"])[index % 3]),
        "code": rng.permutation(np.array([1, 5, 7])[index % 3]),
        "id": rng.permutation(2**60 + index % 3),
        "day": day[rng.permutation(ROW_COUNT)],
        "wait": pd.to_timedelta(rng.integers(1000, size=ROW_COUNT), "h"),
    }
    return pd.DataFrame(columns)


@st.composite
def formulas(draw):
    widths = draw(st.sampled_from([(1, 1, 1, 1), (1, 1, 2), (2, 1, 1), (3, 1), (1, 3)]))
    singles = iter(draw(st.permutations(TERMS[1])))
    terms = [next(singles) if w == 1 else draw(st.sampled_from(TERMS[w])) for w in widths]
    return "y ~ x + " + " + ".join(terms)


def compute_predictions(fit, rows):
    prediction = fit.predict(rows)
    return np.column_stack([prediction.mean(), prediction.log_prob(rows["y"])])


@pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    formula=formulas(),
    seed=st.integers(0, 999),
    time_zone=st.sampled_from([None, "America/New_York"]),
    make_new_rows=st.sampled_from([pd.DataFrame, lambda rows: rows.to_dict("list")]),
)
def test_rows_are_predicted_alike_alone_together_and_after_loading(
    formula, seed, time_zone, make_new_rows, tmp_path_factory
):
    table, path = make_table(seed, time_zone), tmp_path_factory.getbasetemp() / "generated.nc"
    model = bnp.RestrictedDPMixture(order_by="x")
    fit = bnp.fit(formula, table, model, num_chains=1, num_samples=32)
    fit.save(path)
    rows = table.sample(4, random_state=seed)
    together = compute_predictions(fit, make_new_rows(rows))
    alone = [compute_predictions(fit, make_new_rows(rows[i : i + 1])) for i in range(len(rows))]
    np.testing.assert_allclose(np.vstack(alone), together, rtol=1e-9)
    np.testing.assert_allclose(compute_predictions(bnp.load(path), rows), together, rtol=1e-9)
    design = fit._run.training.design
    np.testing.assert_array_equal(design.without_rows().encode(rows), design.encode(rows))
    np.testing.assert_allclose(fit.predict().mean()[rows.index], together[:, 0], rtol=1e-9)
