"""What a sweep, a prediction and a save cost under the default EDP, for several kinds of data."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpyro.distributions as dist

import numpyro_bnp as bnp

NUM_COVARIATES, NUM_NEW, NUM_SWEEPS = 3, 64, 160
GUMBEL = bnp.CustomFamily(
    {"coef": dist.Normal(0, 2).expand([1 + NUM_COVARIATES]), "scale": dist.HalfNormal(1)},
    lambda parameters, x: dist.Gumbel(
        parameters["coef"][0] + x @ parameters["coef"][1:], parameters["scale"]
    ),
)


def problems(size: int) -> dict[str, tuple]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(size, NUM_COVARIATES))
    line = 1 - np.abs(x[:, 0]) + x[:, 1] / 2
    y = line + 0.3 * rng.normal(size=size)
    return {
        "Gaussian": (x, y, None, {}),
        "missing": (np.where(rng.random(x.shape) < 0.1, np.nan, x), y, None, {}),
        "Probit": (x, y > 0, None, {}),
        "Poisson": (x, rng.poisson(np.exp(1 + line)), bnp.Poisson(), {}),
        "censored": (x, np.minimum(y, 1), None, {"censoring": y > 1}),
        "CustomFamily": (x, line + rng.gumbel(0, 0.3, size), GUMBEL, {}),
    }


def measure_seconds(call: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def measure(x: np.ndarray, y: np.ndarray, family: object, extras: dict, path: Path) -> list[float]:
    options = {"num_chains": 2, "num_warmup": 150, "num_samples": NUM_SWEEPS, "progress_bar": False}
    fit = bnp.fit(x, y, bnp.EDPMixture(family=family), **options, **extras)
    figures = [
        fit.seconds,
        1e3 * measure_seconds(lambda: fit.extend(NUM_SWEEPS, progress_bar=False)),
    ]
    figures[1] /= NUM_SWEEPS
    prediction = fit.predict(x[:NUM_NEW])
    for call in prediction.mean, lambda: prediction.quantile([0.05, 0.95]), lambda: fit.save(path):
        figures.append(min(measure_seconds(call) for _ in range(2)))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000])
    parser.add_argument("--only", nargs="+", default=list(problems(2)))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    print("| Rows | Data | First fit, s | Sweep, ms | Means, s | Quantiles, s | Save, s |")
    with tempfile.TemporaryDirectory() as directory:
        for size in arguments.rows:
            for name in arguments.only:
                figures = measure(*problems(size)[name], Path(directory) / "fit.nc")
                cells = " | ".join(f"{figure:.2f}" for figure in figures)
                print(f"| {size:,} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
