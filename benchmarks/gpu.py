"""The checks and the benchmarks for a GPU, in one command, which needs about 16 cores.

    python benchmarks/gpu.py [--stages tests models sweeps fit] [--cases edp,1e6,4,gpu] [--profile]

Without a GPU, name cases whose platform is cpu. BNPmix is timed too if it is installed.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT))  # GPU images often cannot install the package
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes share the GPU

import gpu_checks  # noqa: E402
import gpu_sweeps  # noqa: E402
from large import time_fit  # noqa: E402
from measuring import print_header, print_row, run_in_subprocess  # noqa: E402
from peers import has_r_package, run_mixture  # noqa: E402

CASES = [
    *("joint,1e6,4,gpu", "edp,1e6,4,gpu", "edp,1e7,4,gpu", "student_t,1e5,4,gpu"),
    *(f"edp,{rows},4,{platform}" for rows in ("2e4", "1e5") for platform in ("gpu", "cpu")),
    *(f"{model},1e3,{chains},gpu" for model in ("edp", "normalized") for chains in (4, 256)),
]
PEER_SWEEPS = 100
CONTEXT = multiprocessing.get_context("spawn")


def run_tests(options: argparse.Namespace) -> bool:
    arguments = (
        "-q",
        "-n",
        "3",
        "-m",
        "",
        "-k",
        "transfer or alike",
        "tests/infer/test_accelerator.py",
    )
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=ROOT).returncode == 0


def check_models(options: argparse.Namespace) -> bool:
    print_header("Model or family", "Sampler's error", "Prediction's error", "Result")
    results = []
    with ProcessPoolExecutor(len(gpu_checks.CASES), CONTEXT) as pool:
        jobs = {pool.submit(gpu_checks.compare_with_cpu, name): name for name in gpu_checks.CASES}
        for job in as_completed(jobs):
            errors = (repr(job.exception())[:300], "") if job.exception() else job.result()
            results.append(not job.exception() and gpu_checks.are_within_tolerance(*errors))
            print_row(f"`{jobs[job]}`", *errors, "passed" if results[-1] else "FAILED")
    return all(results)


def time_sweeps(options: argparse.Namespace) -> bool:
    fields = (text.split(",") for text in options.cases)
    cases = [gpu_sweeps.Case(m, int(float(n)), int(c), platform) for m, n, c, platform in fields]
    print_header("Model", "Rows", "Chains", "Device", "Set-up, s", "Sweep, ms", "Sweeps a second")
    with CONTEXT.Manager() as manager, ProcessPoolExecutor(len(cases), CONTEXT) as pool:
        shared = manager.Barrier(len(cases)), manager.Lock(), options.profile
        jobs = {pool.submit(gpu_sweeps.measure_case, case, *shared): case for case in cases}
        for job in as_completed(jobs):
            if job.exception():
                print_row(*jobs[job], repr(job.exception())[:300], "", "")
                continue
            case, (first_seconds, seconds, profile) = jobs[job], job.result()
            print_row(*case, first_seconds, 1e3 * seconds, case.chain_count / seconds)
            if profile:
                print(case, profile, sep="\n", file=sys.stderr, flush=True)
    if has_r_package("BNPmix"):
        rows = gpu_sweeps.make_rows(10**6)
        (seconds, *_), _ = run_mixture("bnpmix.R", rows, rows[:2], PEER_SWEEPS - 2, 2, 1, "ICS")
        print_row(
            "BNPmix", len(rows), 1, "cpu", "", 1e3 * seconds / PEER_SWEEPS, PEER_SWEEPS / seconds
        )
    return not any(job.exception() for job in jobs)


def time_default_fit(options: argparse.Namespace) -> bool:
    print_header("Rows", "Seconds", "GB", "R-hat", "ESS", "Clusters", "Error")
    print_row(*run_in_subprocess(time_fit, 10**6))
    return True


STAGES = {
    "tests": run_tests,
    "models": check_models,
    "sweeps": time_sweeps,
    "fit": time_default_fit,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--cases", nargs="+", default=CASES, help="model,rows,chains,platform")
    parser.add_argument("--profile", action="store_true", help="list each case's slowest kernels")
    options = parser.parse_args()
    results = [STAGES[stage](options) for stage in options.stages]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
