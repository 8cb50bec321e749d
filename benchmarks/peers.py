"""Calls to the R packages that the benchmarks compare with, where they are installed."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import numpyro_bnp as bnp


def has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    if shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode:
        return True
    print(f"{name} is absent: Rscript is not on the PATH, or cannot load it.\n")
    return False


def run_r(script: str, *arguments: object) -> list[float]:
    """Return the numbers that a script in this directory prints."""
    command = ["Rscript", script, *map(str, arguments)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent)
    return [float(word) for word in printed.split()]


def run_mixture(
    script: str,
    rows: np.ndarray,
    points: np.ndarray,
    warmup: int,
    draws: int,
    chains: int,
    *selected: str,
) -> tuple[list[float], np.ndarray]:
    """Run a script that builds on mixtures.R; its values come as (3, chain, draw, point)."""
    with tempfile.TemporaryDirectory() as directory:
        data, held_out, output = (Path(directory, each) for each in ("data", "points", "output"))
        np.savetxt(data, rows, delimiter=",")
        np.savetxt(held_out, points, delimiter=",")
        printed = run_r(script, data, held_out, warmup, draws, chains, output, *selected)
        return printed, np.moveaxis(np.fromfile(output).reshape(chains, draws, 3, -1), 2, 0)


def make_model(kernel: str, p: int, truncation: int | None = None) -> bnp.JointDPMixture:
    """The priors of bnpmix.R, written as a distribution for x and a regression, and of nimble.R."""
    is_full = kernel == "full"
    covariates = bnp.FullGaussian if is_full else bnp.DiagonalGaussian
    return bnp.JointDPMixture(
        family=bnp.Gaussian(0.0, [0.1] + [0.25] * p, (p + 3) / 2 if is_full else 2.0, 0.125),
        covariates=covariates(mean=0.0, precision=0.1, shape=1.5 if is_full else 2.0, rate=0.125),
        concentration=1.0,
        truncation=truncation,
    )
