import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# Two devices, so that NumPyro's parallel chains are really parallel.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
# Or the first worker would claim most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pin_worker_to_core():
    """Give each xdist worker one core if they fill the machine, or XLA's idle threads spin."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if int(os.environ["PYTEST_XDIST_WORKER_COUNT"]) >= len(cores):
            os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])


pin_worker_to_core()


@pytest.fixture(autouse=True)
def cache_margin():
    """Leave a margin, so that no test has its caches emptied halfway."""
    from numpyro_bnp.infer.compiled_code import clear_caches_near_mmap_limit

    clear_caches_near_mmap_limit(reserve=40_000)


@pytest.fixture(scope="session", autouse=True)
def small_fits_on_the_gpu(request):
    if request.config.getoption("all_on_gpu"):
        from numpyro_bnp.infer import placement

        placement.MIN_ACCELERATOR_ROWS = 0


@pytest.fixture(scope="session")
def crash_fit():
    import numpyro_bnp as bnp

    return bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)


@pytest.fixture(scope="session")
def crash_edp():
    import numpyro_bnp as bnp

    return bnp.fit("accel ~ times", bnp.datasets.mcycle(), bnp.EDPMixture(), progress_bar=False)


def pytest_configure(config):
    import numpyro_bnp
    from tests.shape_checks import install_shape_checks

    install_shape_checks(numpyro_bnp)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    from tests import shape_checks

    shape_checks.is_enabled = item.get_closest_marker("slow") is None


def pytest_addoption(parser):
    parser.addoption("--all-on-gpu", action="store_true", help="send small fits to the GPU too")
    parser.addoption(
        "--fuzz-seconds", type=float, default=0, help="fuzz the loader for this long, unseeded"
    )
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="add exhaustive.txt's tests, every pairing and every estimator check",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("exhaustive"):
        return
    listed = set(Path(__file__).with_name("exhaustive.txt").read_text().splitlines())
    left_out = [item for item in items if item.nodeid.removeprefix("tests/") in listed]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
