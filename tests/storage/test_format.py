"""Files of every version open whole, and the current one holds only what docs/saving.md names."""

import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.storage import files, netcdf
from numpyro_bnp.storage.values import decode_value, encode_value
from tests.families.cases import build_gumbel_family
from tests.storage import samples
from tests.storage.mutation import replace_in_attributes
from tests.storage.samples import CALLS, DIRECTORY, NEW, compute_figures, load_sample

pytestmark = pytest.mark.filterwarnings(
    "ignore::numpyro_bnp.ConvergenceWarning", "ignore::numpyro_bnp.TruncationWarning"
)
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
CURRENT = f"v{files.FORMAT_VERSION}"
MANUAL = (Path(__file__).parents[2] / "docs/saving.md").read_text()
every_sample = pytest.mark.parametrize("path", samples.PATHS, ids=lambda path: path.stem)


def test_the_current_version_has_every_sample():
    assert {f"{CURRENT}_{kind}" for kind in CALLS} <= {path.stem for path in samples.PATHS}


@pytest.mark.slow
@pytest.mark.compiles
@every_sample
def test_files_of_every_version_open_and_can_be_saved_again(path, tmp_path):
    fit = load_sample(path)
    fit.save(copy := tmp_path / path.name)
    for each in fit, load_sample(copy):
        np.testing.assert_allclose(compute_figures(each, path.stem), EXPECTED[path.stem], 1e-7)
        assert each.summary() == fit.summary()
        np.testing.assert_array_equal(each.similarity(), fit.similarity())
    assert encode_value(fit.model) == encode_value(CALLS[path.stem[3:]].model)


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.parametrize("kind", CALLS)
def test_files_of_every_version_extend(kind):
    for path in DIRECTORY.glob(f"v?_{kind}.nc"):
        before = (fit := load_sample(path)).num_clusters()
        after = fit.extend(2, progress_bar=False).num_clusters()
        assert after.shape == (len(before), 6)
        np.testing.assert_array_equal(after[:, :4], before)
        prediction = fit.predict()  # of one row, if there are no covariates
        assert np.isfinite(prediction.log_prob(fit._run.training.observed[: len(prediction)])).all()


@pytest.mark.slow
@pytest.mark.compiles
def test_a_checkpoint_of_version_2_resumes_from_its_warm_up(tmp_path):
    path = shutil.copy(DIRECTORY / "warmup_v2_density.nc", tmp_path)
    with pytest.raises(ValueError, match="no draws yet"):
        bnp.load(path)
    assert CALLS["density"].run(checkpoint=path).num_clusters().shape == (1, 4)


def list_names(node):
    """Yield the keys of a JSON tree, and the types that it names."""
    if isinstance(node, dict):
        yield from node
        yield from [node["type"]] if "type" in node else []
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from list_names(child)


@every_sample
def test_a_file_has_only_public_or_documented_names(path, tmp_path):
    classes = [getattr(bnp, name) for name in bnp.__all__ if inspect.isclass(getattr(bnp, name))]
    signatures = [inspect.signature(cls) for cls in classes if not issubclass(cls, Warning)]
    public = {*bnp.__all__, *(name for each in signatures for name in each.parameters)}
    allowed = {name for name in public if name[0] != "_"} | set(re.findall(r"`([\w/]+)`", MANUAL))
    load_sample(path).save(tmp_path / "fit.nc")
    names = set()
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        for node in tree.descendants:
            attributes = {key: json.loads(text) for key, text in node.attrs.items()}
            names |= {node.name, *node.data_vars, *node.dims, *attributes}
            attributes.pop("description", None)  # which has the user's names
            names |= set(list_names(list(attributes.values())))
    names = {re.sub(r"\d*(_axis\d)?$|^log_scale_", "", name) for name in names}
    assert names - allowed - set(build_gumbel_family(1).prior) == set()


def test_xarray_alone_can_predict_from_the_documented_names():
    """This follows docs/saving.md for a grouped fit, in the first group."""
    path, x = DIRECTORY / f"{CURRENT}_grouped.nc", 0.7
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        posterior, priors = (
            tree["posterior"].to_dataset().load(),
            tree["priors"].to_dataset().load(),
        )
        group = json.loads(tree["design"].attrs["groups"])["labels"]["arguments"][0][0]
    selected = posterior.isel(component=posterior["group_component"].isel(group_slot=0))
    center, scale = priors["center"].values, priors["scale"].values
    mean = center[1] + scale[1] * (selected["coef"].values @ [1, (x - center[0]) / scale[0]])
    expected = stats.norm.pdf(1.0, mean, scale[1] / np.sqrt(selected["noise_precision"])).mean()
    actual = bnp.load(path).predict({"x": [x], "site": [group]}).pdf([1.0])
    np.testing.assert_allclose(actual, expected)


def test_a_later_sampler_state_prevents_only_extending(tmp_path):
    path = Path(shutil.copy(DIRECTORY / f"{CURRENT}_grouped.nc", tmp_path))
    fit = bnp.load(replace_in_attributes(path, '"version": 1', '"version": 99'))
    np.testing.assert_allclose(compute_figures(fit, path.stem), EXPECTED[path.stem], 1e-7)
    for call in lambda: fit.extend(1), lambda: fit.save(path):
        with pytest.raises(ValueError, match="sampler state of a later version"):
            call()


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("rowless_*.nc")), ids=lambda path: path.stem)
def test_files_without_rows_of_every_version_open(path):
    name = path.stem.removeprefix("rowless_")
    np.testing.assert_allclose(compute_figures(bnp.load(path), name), EXPECTED[name], 1e-7)


@pytest.mark.slow
@pytest.mark.compiles
@every_sample
def test_a_fit_without_its_rows_predicts_the_same(path, tmp_path):
    fit, copy = load_sample(path), tmp_path / path.name
    if isinstance(fit, bnp.RestrictedFit):
        with pytest.raises(ValueError, match="cannot apply to RestrictedDPMixture"):
            fit.save(copy, include_data=False)
        return
    fit.save(copy, include_data=False)
    load_sample(copy).save(copy)
    shared = load_sample(copy)
    np.testing.assert_allclose(compute_figures(shared, path.stem), EXPECTED[path.stem], 1e-7)
    pd.testing.assert_frame_equal(shared.diagnostics(), fit.diagnostics())
    assert "rows (not saved)" in shared.summary()
    # Of a continuous column, only the extremes and the median may remain.
    groups = netcdf.read_groups(copy, has_checksum=True)
    assert not {"data", "partitions", "sampler_state"} & set(groups)
    for name in "x", "real", "years":
        values = samples.FRAME[name]
        assert sum(np.float64(value).tobytes() in copy.read_bytes() for value in values) <= 3


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.predict(),
        lambda fit: fit.predict(NEW.assign(x=np.nan)),
        lambda fit: fit.rows,
        lambda fit: fit.partition(),
        lambda fit: fit.similarity(),
        lambda fit: fit.cluster_probabilities(NEW),
        lambda fit: fit.row_coefficients(),
        lambda fit: fit.weight_importance(),
        lambda fit: fit.imputations(),
        lambda fit: fit.effect("x"),
        lambda fit: fit.contrast({"x": 1}, {"x": 0}),
        lambda fit: fit.to_arviz(),
        lambda fit: fit.extend(1),
        lambda fit: bnp.compare({"fit": fit}),
        bnp.plots.density,
        bnp.plots.prior_predictive,
    ],
)
def test_methods_that_need_the_rows_say_so(call, tmp_path):
    path = tmp_path / "fit.nc"
    bnp.load(DIRECTORY / f"{CURRENT}_conditional.nc").save(path, include_data=False)
    with pytest.raises(ValueError, match="saved with include_data=False"):
        call(bnp.load(path))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["é", "a\0", '"']),
        pd.Index([True, False]),
        pd.Index([2**60 + 1, 3]),
        pd.Index([1, "a", 2.5, (1, 2)], tupleize_cols=False),
        pd.cut([1, 5], [0, 2, np.inf]).categories,
        pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
        pd.Index(pd.date_range("2020", periods=2).date),
        pd.period_range("2020-01", periods=2, freq="M"),
    ],
)
def test_labels_come_back_as_they_were(labels):
    assert decode_value(json.loads(json.dumps(encode_value(labels)))).tolist() == labels.tolist()
