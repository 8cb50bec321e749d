"""Saving, loading, extending, checkpoints and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from sklearn.model_selection import cross_validate

import numpyro_bnp as bnp
from numpyro_bnp.data import formulas
from numpyro_bnp.estimators import BNPRegressor
from numpyro_bnp.infer import chains
from tests.families.cases import build_gumbel_family, simulate_table
from tests.storage.mutation import replace_in_attributes

pytestmark = pytest.mark.filterwarnings("ignore::numpyro_bnp.ConvergenceWarning")

FRAME = bnp.datasets.mcycle().rename(columns={"times": "a b", "accel": "x$y"})
FORMULA, NEW = "`x$y` ~ center(np.sqrt(`a b`))", {"a b": [10.0, 20.0]}
OPTIONS = {
    "model": bnp.EDPMixture(),
    "num_chains": 2,
    "num_warmup": 40,
    "thinning": 2,
    "progress_bar": False,
}


def run_short_fit(num_samples=30, frame=FRAME, **options):
    return bnp.fit(FORMULA, frame, num_samples=num_samples, **(OPTIONS | options))


def assert_same_draws(one, other):
    np.testing.assert_array_equal(one.similarity("covariate"), other.similarity("covariate"))
    np.testing.assert_allclose(
        one.predict(NEW).mean_draws(), other.predict(NEW).mean_draws(), 1e-12
    )


@pytest.fixture
def saved(tmp_path):
    run_short_fit().save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_new_process_predicts_the_same_numbers(saved):
    code = f"import numpyro_bnp as b; print(b.load({str(saved)!r}).predict({NEW}).mean().tolist())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == run_short_fit().predict(NEW).mean().tolist()
    with xr.open_dataset(saved, group="posterior") as file:
        assert file["num_outer_clusters"].dims == ("chain", "draw")


def test_an_extended_fit_is_the_longer_run(saved):
    loaded = bnp.load(saved)
    assert loaded.extend(50, progress_bar=False) is loaded
    assert_same_draws(loaded, run_short_fit(80))
    assert loaded.extend(progress_bar=False).converged


def test_exact_draws_extend_too():
    fit = bnp.fit(FORMULA, FRAME, bnp.RestrictedDPMixture(), num_samples=100)
    before = fit.num_clusters()
    np.testing.assert_array_equal(fit.extend(50).num_clusters()[:, :100], before)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def half_written(self, path, **options):
        Path(path).write_bytes(b"half")
        raise OSError("the disk is full")

    before, fit = saved.read_bytes(), run_short_fit(20)
    saved.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(xr.DataTree, "to_netcdf", half_written)
        with pytest.raises(OSError, match="disk is full"):
            fit.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
    fit.save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_other_files_are_rejected(saved):
    whole, other = saved.read_bytes(), saved.with_name("other.nc")
    with h5py.File(saved) as file:
        index = file["posterior/atom"].id.get_offset()
    flipped = whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]
    for content in b"", b"y,x\n1,2\n", whole[: len(whole) // 2], whole[:-1]:
        other.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged or of another kind"):
            bnp.load(other)
    other.write_bytes(flipped)
    with pytest.raises(ValueError, match="do not match its checksum"):
        bnp.load(other)
    xr.Dataset({"a": ("b", [1])}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"not one that fit\.save"):
        bnp.load(other)
    with pytest.raises(FileNotFoundError):
        bnp.load(saved.with_name("absent.nc"))
    with pytest.raises(ValueError, match="damaged"):
        bnp.load(replace_in_attributes(saved, '"type": "Gaussian"', '"type": "Popen"'))
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        bnp.load(saved)


def test_a_formula_with_code_is_not_run(saved):
    marker = saved.with_name("ran.txt")
    replace_in_attributes(
        saved,
        "center(np.sqrt(`a b`))",
        f"center(np.sqrt(`a b`) + (np.savetxt('{marker}', [0]) or 0))",
    )
    with pytest.raises(ValueError, match="trust_formula=True"):
        bnp.load(saved)
    trusted = bnp.load(saved, trust_formula=True)
    assert not marker.exists()
    trusted.predict(NEW)
    assert marker.exists()


@pytest.mark.parametrize(
    ("expression", "is_plain"),
    [
        ("I(x**2 + np.log1p(`a b`) > 1)", True),
        ("bs(x, df=4)", True),
        ("C(x, contr.treatment('low dose'))", True),
        ("Q('a b')", True),
        ("eval(x)", False),
        ("x.to_csv('a')", False),
        ("np.load(x)", False),
        ("np.log.__class__", False),
        ("I(open)", False),
        ("C(x.dt.month)", True),
        ("x.dt.to_pydatetime()", False),
        ("x.dt.month.to_csv('a')", False),
        ("np.load(x).dt.month", False),
        ("`eval`(x)", False),
        ("I([y for y in x])", False),
        ("I(f'{x}')", False),
        ("center(x, 'a\"b')", False),
    ],
)
def test_which_formulas_are_plain(expression, is_plain):
    assert formulas.is_safe((expression, "python"), ["x", "a b", "eval"]) == is_plain


@pytest.mark.slow
@pytest.mark.compiles
def test_a_custom_family_must_be_given_again(tmp_path):
    model = bnp.RestrictedDPMixture(family=build_gumbel_family(1))
    call = OPTIONS | {"model": model, "num_samples": 5, "checkpoint": tmp_path / "fit.nc"}
    first, resumed = (bnp.fit("real ~ x", simulate_table(30, 0), **call) for _ in range(2))
    np.testing.assert_array_equal(first.num_clusters(), resumed.num_clusters())
    for family in None, build_gumbel_family(2):
        with pytest.raises(ValueError, match=r"family=\. Its priors were .*coef"):
            bnp.load(tmp_path / "fit.nc", family=family)
    wider = bnp.CustomFamily(
        model.family.prior | {"scale": dist.LogNormal()}, model.family.likelihood
    )
    with pytest.raises(ValueError, match="prior or likelihood differs"):
        bnp.fit(
            "real ~ x",
            simulate_table(30, 0),
            **call | {"model": bnp.RestrictedDPMixture(family=wider)},
        )


def interrupt_after(monkeypatch, num_sweeps):
    """Send a real SIGINT from a chain's thread, while the chains are at different sweeps."""
    store, sent = chains._Batch._store, []

    def store_and_interrupt(self, span, *args):
        store(self, span, *args)
        if span.stop > num_sweeps and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    monkeypatch.setattr(chains._Batch, "_store", store_and_interrupt)


@pytest.fixture
def ctrl_c_works():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_keeps_the_draws(monkeypatch, ctrl_c_works):
    interrupt_after(monkeypatch, 150)
    with pytest.warns(bnp.ConvergenceWarning, match="Interrupted"):
        fit = run_short_fit(400)
    retained = fit.num_clusters().shape[1]
    assert 0 < retained < 400
    assert_same_draws(fit.extend(400 - retained, progress_bar=False), run_short_fit(400))


def test_ctrl_c_ends_cross_validation(monkeypatch, ctrl_c_works):
    interrupt_after(monkeypatch, 150)
    estimator = BNPRegressor(num_samples=400, **OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        cross_validate(estimator, FRAME[["a b"]], FRAME["x$y"], cv=10)


def test_ctrl_c_ends_the_refits_of_a_comparison(monkeypatch, ctrl_c_works):
    fit = run_short_fit()
    interrupt_after(monkeypatch, 150)
    with pytest.raises(KeyboardInterrupt):
        bnp.compare({"fit": fit}, folds=30, progress_bar=False)


def test_a_read_only_checkpoint_directory_is_rejected_before_sampling(monkeypatch, tmp_path):
    monkeypatch.setattr(chains.Chains, "start", lambda *_: pytest.fail("sampling began"))
    tmp_path.chmod(0o500)
    # Permissions do not apply to root, but nobody can create a file in /proc.
    directory = Path("/proc") if os.access(tmp_path, os.W_OK) else tmp_path
    with pytest.raises(PermissionError, match="no file can be created"):
        run_short_fit(checkpoint=directory / "run.nc")


def test_the_fit_is_returned_if_the_checkpoint_directory_vanishes(monkeypatch, tmp_path):
    (directory := tmp_path / "checkpoints").mkdir()
    expected, started = run_short_fit(), chains.Chains.start
    monkeypatch.setattr(chains.Chains, "start", lambda *args: directory.rmdir() or started(*args))
    with pytest.warns(UserWarning, match="checkpoint .* could not be written"):
        fit = run_short_fit(checkpoint=directory / "run.nc", checkpoint_seconds=0)
    assert_same_draws(fit, expected)


def test_a_save_deletes_the_temporary_file_of_a_killed_one(saved):
    code = (
        "import os, numpyro_bnp as bnp; os.fsync = lambda _: os._exit(1); "
        f"bnp.load({str(saved)!r}).save({str(saved)!r})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 1
    (leftover,) = saved.parent.glob("*.partial")
    bnp.load(saved).save(other := saved.with_name("other.nc"))
    assert leftover.exists()
    bnp.load(saved).save(saved)
    assert set(saved.parent.iterdir()) == {saved, other}


def test_a_checkpoint_from_the_warm_up_resumes(monkeypatch, ctrl_c_works, tmp_path):
    path = tmp_path / "run.nc"
    interrupt_after(monkeypatch, 33)
    with pytest.raises(KeyboardInterrupt, match="no draws"):
        run_short_fit(checkpoint=path)
    with pytest.raises(ValueError, match="no draws yet"):
        bnp.load(path)
    assert_same_draws(run_short_fit(checkpoint=path), run_short_fit())
    before = path.read_bytes()
    for changed, what in [
        ({"seed": 1}, "seed"),
        ({"frame": FRAME[1:]}, "data"),
        ({"model": bnp.EDPMixture(concentration=2.0)}, "model"),
    ]:
        with pytest.raises(ValueError, match=f"different {what}"):
            run_short_fit(checkpoint=path, **changed)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_a_killed_fit_resumes(tmp_path):
    path = tmp_path / "run.nc"
    code = (
        "from tests.storage.test_storage import run_short_fit; "
        f"run_short_fit(50_000, checkpoint={str(path)!r}, checkpoint_seconds=0)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 500_000):
            time.sleep(0.05)
        process.kill()
    count = bnp.load(path).num_clusters().shape[1] + 20
    assert count < 50_000
    assert_same_draws(run_short_fit(count, checkpoint=path), run_short_fit(count))
