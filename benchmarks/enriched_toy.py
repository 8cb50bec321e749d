"""Default-length fits to the enriched toy problem, against a long reference run.

    python benchmarks/enriched_toy.py DIRECTORY

DIRECTORY holds p{1,5,10,15}_{train,test}.csv. The training files have the columns x1 to xp and y;
the test files have x1 to xp, true_mean, and the reference means edp_mean and dp_mean.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import numpyro_bnp as bnp

MODELS = {"edp": bnp.EDPMixture, "dp": bnp.JointDPMixture}


def measure(directory: Path, name: str, p: int, seed: int) -> str:
    train, test = (pd.read_csv(directory / f"p{p}_{part}.csv") for part in ("train", "test"))
    model = MODELS[name](
        family=bnp.Gaussian([2.25, 0.55] + [0] * (p - 1), [0.05] + [1] * p, shape=2, rate=0.1),
        covariates=bnp.DiagonalGaussian(mean=4, precision=0.25, shape=2, rate=1),
    )
    jax.clear_caches()
    fit = bnp.fit("y ~ .", train, model, seed=seed, progress_bar=False)
    mean, table = fit.predict(test).mean(), fit.diagnostics()
    errors = [np.sqrt(np.mean((mean - test[to]) ** 2)) for to in (f"{name}_mean", "true_mean")]
    return (
        f"| {name.upper()} | {p} | {fit.seconds:.0f} | {table['r_hat'].max():.3f} "
        f"| {table['ess'].min():.0f} | {fit.num_clusters().mean():.2f} "
        f"| {fit.num_clusters('covariate').mean():.1f} | {errors[0]:.3f} | {errors[1]:.3f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--covariates", nargs="+", type=int, default=[1, 5, 10, 15])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    print(
        "| Model | p | Seconds | R-hat | ESS | Response clusters | Covariate clusters "
        "| RMS from reference | RMS from truth |\n" + "|---" * 9 + "|"
    )
    for name in options.models:
        for p in options.covariates:
            for seed in options.seeds:
                print(measure(options.directory, name, p, seed), flush=True)


if __name__ == "__main__":
    main()
