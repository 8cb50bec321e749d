"""Sweep times on a GPU and on the CPU, for gpu.py.

Each case has a process. All compile at once, and then take turns on the otherwise idle device.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from measuring import run_timed
from peers import make_model
from problems import TenRegressions

import numpyro_bnp as bnp
from numpyro_bnp.infer.chains import Chains
from numpyro_bnp.infer.placement import SingleDeviceExecutor
from numpyro_bnp.samplers.registry import set_up

NUM_WARMUP, MIN_SECONDS = 8, 2.0
MODELS = {
    "joint": lambda: make_model("full", 5),
    "edp": bnp.EDPMixture,
    "student_t": lambda: bnp.EDPMixture(family=bnp.StudentT()),
    "normalized": lambda: bnp.NormalizedWeights(basis="spline", concentration=0.5),
}


class Case(NamedTuple):
    model: str
    row_count: int
    chain_count: int
    platform: str


def make_rows(row_count: int) -> np.ndarray:
    rows = np.column_stack(TenRegressions().sample(row_count, 0))
    return (rows - rows.mean(0)) / rows.std(0)


def _advance(chains: Chains, sweep_count: int) -> None:
    chains.advance(chains.num_sweeps + sweep_count, lambda _: None)


def start_chains(case: Case) -> tuple[Chains, float]:
    """Return chains after their warm-up, and the seconds up to the end of their first sweep."""
    rows, model, start_time = make_rows(case.row_count), MODELS[case.model](), time.perf_counter()
    executor = SingleDeviceExecutor(set_up(model, model.read(rows[:, :-1], rows[:, -1])))
    chains = Chains.start(executor, 0, case.chain_count)
    chains.first_saved_sweep = NUM_WARMUP
    _advance(chains, 1)
    seconds = time.perf_counter() - start_time
    _advance(chains, NUM_WARMUP - 1)
    return chains, seconds


def time_sweep(chains: Chains) -> float:
    """Return the seconds in which all chains make a sweep, in the last of some doubling rounds."""
    rates, sweep_count, total = [], 4, 0.0
    while total < MIN_SECONDS:
        seconds, _ = run_timed(_advance, chains, sweep_count)
        rates.append(seconds / sweep_count)
        sweep_count, total = 2 * sweep_count, total + seconds
    return rates[-1]


def profile_sweep(chains: Chains, sweep_count: int = 8) -> str:
    """Return the milliseconds and the launches of a sweep's kernels, in all and for the slowest."""
    milliseconds, launches = Counter(), Counter()
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            _advance(chains, sweep_count)
        data = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    lines = (line for plane in data.planes if "GPU" in plane.name for line in plane.lines)
    for event in (event for line in lines for event in line.events):
        for name in "all", f"{event.name[:40]} {dict(event.stats).get('name', '')[-110:]}":
            milliseconds[name] += event.duration_ns / 1e6 / sweep_count
            launches[name] += 1 / sweep_count
    return "\n".join(f"{t:.2f} ms, {launches[k]:.1f}: {k}" for k, t in milliseconds.most_common(16))


def measure_case(
    case: Case, barrier: Any, lock: Any, with_profile: bool
) -> tuple[float, float, str]:
    """Return the seconds of set-up with compilation, those of a sweep, and any profile."""
    with jax.default_device(case.platform):
        try:
            chains, first_seconds = start_chains(case)
        finally:
            barrier.wait()
        with lock:
            seconds = time_sweep(chains)
            has_profile = with_profile and case.platform != "cpu"
            return first_seconds, seconds, profile_sweep(chains) if has_profile else ""
