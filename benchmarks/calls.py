"""The seconds that each public call on a fit of the EDP takes: the first time, and again.

    python benchmarks/calls.py [--shapes 200x1]

The fit has four chains of 100 + 250 sweeps, or a fifth of that at a million rows. Predictions are
at 100 rows, and grids have 100 points.
"""

import argparse
import signal
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measuring import print_header, print_row, run_in_subprocess, run_timed
from problems import TenRegressions

import numpyro_bnp as bnp

SHAPES = "200x1", "20000x5", "1000000x5"
MAX_REPEATED, MAX_SECONDS = 4, 30
PLOTS = [name for name in bnp.plots.__all__ if name != "calibration"]  # which is mostly `compare`


def list_calls(fit: bnp.Fit, x: np.ndarray, y: np.ndarray, path: Path) -> dict[str, Callable]:
    prediction, grid, levels = fit.predict(x), np.linspace(y.min(), y.max(), 100), [0.05, 0.5, 0.95]
    arguments = {"mean": (), "variance": (), "pdf": (grid,), "cdf": (grid,), "quantile": (levels,)}
    arguments |= {"log_prob": (y,), "sample": (100,), "mean_band": (), "pdf_band": (grid,)}
    arguments |= {"quantile_band": (levels,)}
    return {
        **{
            name: partial(getattr(prediction, name), *selected)
            for name, selected in arguments.items()
        },
        "effect": partial(fit.effect, 0),
        **{name: getattr(fit, name) for name in ("partition", "similarity", "summary", "to_arviz")},
        "compare": partial(bnp.compare, {"fit": fit}, max_refits=0, progress_bar=False),
        "save": partial(fit.save, path),
        "load": partial(bnp.load, path),
        **{f"plots.{name}": partial(getattr(bnp.plots, name), fit) for name in PLOTS},
    }


def time_call(call: Callable) -> str:
    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MAX_SECONDS)
    try:
        seconds = [run_timed(call)[0]]
        seconds += [run_timed(call)[0]] if seconds[0] < MAX_REPEATED else []
        return "; ".join(f"{each:.2f}" for each in seconds)
    except TimeoutError:
        return f"over {MAX_SECONDS}"
    except ValueError:  # past a stated limit
        return "refused"
    finally:
        signal.alarm(0)
        plt.close("all")


def measure(shape: str) -> dict[str, str]:
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    num_rows, p = map(int, shape.split("x"))
    truth, fraction = TenRegressions(p), 5 if num_rows >= 10**6 else 1
    options = {"num_warmup": 100 // fraction, "num_samples": 250 // fraction, "progress_bar": False}
    fit = bnp.fit(*truth.sample(num_rows, 31), bnp.EDPMixture(), **options)
    cells = {"fit": f"{fit.seconds:.0f}"}
    with tempfile.TemporaryDirectory() as directory:
        for name, call in list_calls(
            fit, *truth.sample(100, 32), Path(directory, "fit.nc")
        ).items():
            cells[name] = time_call(call)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="rows x covariates")
    shapes = parser.parse_args().shapes
    columns = [run_in_subprocess(measure, shape) for shape in shapes]
    print_header("", *shapes)
    for name in columns[0]:
        print_row(f"`{name}`", *(column[name] for column in columns))


if __name__ == "__main__":
    main()
