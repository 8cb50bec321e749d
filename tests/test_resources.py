"""Memory is bounded and checked against every limit, and a fit restores the process's settings."""

import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_info

import numpyro_bnp as bnp
from numpyro_bnp.infer import chains
from tests.test_fitting import run_short_fit

CRASH = "accel ~ times", bnp.datasets.mcycle()


@pytest.mark.parametrize("is_stacked", [False, True])
def test_sampling_needs_little_more_memory_than_its_result(is_stacked):
    fit = bnp.fit(*CRASH, bnp.RestrictedDPMixture())
    prediction = fit.predict(np.linspace(5, 50, 64))
    if is_stacked:
        prediction = bnp.StackedPrediction(
            [prediction, fit.predict(np.full(64, 30))], np.r_[0.3, 0.7]
        )
    expected = prediction.cdf([-20])[:, 0]
    tracemalloc.start()
    samples = prediction.sample(100_000)
    _, max_log_weight = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert max_log_weight < (4 if is_stacked else 2) * samples.nbytes
    low, high = stats.binom.interval(1 - 1e-6, len(samples), expected)
    assert ((low <= (samples <= -20).sum(0)) & ((samples <= -20).sum(0) <= high)).all()


def test_exact_draws_are_checked_against_memory(monkeypatch):
    monkeypatch.setattr(np.random, "SeedSequence", lambda _: pytest.fail("sampling began"))
    with pytest.raises(ValueError, match="10,000,000,000 draws a chain would take"):
        bnp.fit(*CRASH, bnp.RestrictedDPMixture(), num_samples=10**10)


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/jobs/7", "jobs/7/memory.max"),
        ("0::/jobs/7", "jobs/memory.max"),
        ("0::/", "memory.max"),
        ("5:cpu:/\n4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_container_s_limit_counts(membership, limit_file, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "jobs/7").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    (tmp_path / "jobs/7/memory.max").write_text("max\n")
    (tmp_path / limit_file).write_text("20000000\n")
    monkeypatch.setattr("numpyro_bnp.data.memory._CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr("numpyro_bnp.data.memory._CGROUP_ROOT", tmp_path)
    with pytest.raises(ValueError, match=r"half of this container's memory, 10\.0 MB"):
        bnp.fit(*np.random.default_rng(0).normal(size=(2, 100_000)))


def test_an_accelerator_s_limit_counts(monkeypatch):
    device = SimpleNamespace(device_kind="Small GPU", memory_stats=lambda: {"bytes_limit": 2e7})
    monkeypatch.setattr("numpyro_bnp.samplers.registry.get_default_device", lambda: device)
    with pytest.raises(ValueError, match=r"half of the Small GPU's memory, 10\.0 MB"):
        bnp.fit(*np.random.default_rng(0).normal(size=(2, 100_000)))


def run_overlapping_fits(threads_outlive_fits):
    """The second fit starts sampling after the first, and ends after it."""
    advance, events = chains._Batch.advance, [threading.Event() for _ in range(3)]
    first_is_sampling, second_is_sampling, first_has_ended = events

    def advance_in_turn(*args):
        if first_is_sampling.is_set() and not second_is_sampling.is_set():
            second_is_sampling.set()
            assert first_has_ended.wait(timeout=300)
        first_is_sampling.set()
        assert second_is_sampling.wait(timeout=300)
        advance(*args)

    options = {"num_chains": 1, "num_warmup": 1, "num_samples": 1}
    with (
        mock.patch.object(chains._Batch, "advance", advance_in_turn),
        ThreadPoolExecutor(1) as first_pool,
        ThreadPoolExecutor(1) as second_pool,
    ):
        first = first_pool.submit(run_short_fit, *CRASH, bnp.EDPMixture(), **options)
        assert first_is_sampling.wait(timeout=300)
        second = second_pool.submit(run_short_fit, *CRASH, bnp.EDPMixture(), **options)
        first.result()
        if not threads_outlive_fits:
            first_pool.shutdown()
        first_has_ended.set()
        second.result()


def check_blas_threads():
    before = threadpool_info()
    for threads_outlive_fits in True, False:
        run_overlapping_fits(threads_outlive_fits)
        assert threadpool_info() == before


def test_overlapping_fits_restore_the_blas_threads():
    """In a new process, since threadpoolctl obeys only the first living thread that calls it."""
    code = "from tests.test_resources import check_blas_threads; check_blas_threads()"
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)
