"""L1 errors of the conditional density on the problems of Wade and Inácio's survey.

    python benchmarks/survey.py [DIRECTORY]

DIRECTORY holds the survey's own samples, as NAME_train.csv and NAME_test.csv, its predictions for
ex1, and the peers' errors in peer_l1.csv. Without one, the samples are fresh. Fits have the default
settings, and each compiles anew. Coverage is of 4,000 fresh rows.
"""

import argparse
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import numpyro_bnp as bnp

STEP = 0.02
RANGES = {
    "ex1": (2.3, 5.3),
    "ex1a": (2.3, 5.4),
    "ex1b": (2.3, 5.4),
    "ex1c": (2.3, 5.4),
    "ex2": (-1.0, 10.0),
    "ex3": (-1.4, 1.4),
    "circle": (-1.2, 1.2),
}
# The survey's errors with normalized weights, on its own samples.
PUBLISHED = {
    "ex1": 0.266,
    "ex1a": 0.271,
    "ex1b": 0.239,
    "ex1c": 0.342,
    "ex3": 0.414,
    "circle": 0.373,
}
MODELS = {
    "default": None,
    "edp": bnp.EDPMixture(),
    "normalized": bnp.NormalizedWeights(),
    "spline": bnp.SingleWeightsDDP(basis="spline"),
    "gp": bnp.SingleWeightsDDP(basis="gp"),
    "logit": bnp.LogitStickBreaking(),
    "spline-logit": bnp.LogitStickBreaking(stick_basis="spline"),
    "probit": bnp.ProbitStickBreaking(),
    "kernel": bnp.KernelStickBreaking(),
    "ordered": bnp.OrderBasedDDP(),
}


def read(directory: Path, name: str) -> list[pd.DataFrame]:
    return [pd.read_csv(directory / f"{name}_{part}.csv") for part in ("train", "test")]


def measure(name: str, options: argparse.Namespace) -> tuple[float, float]:
    """Print a row of the table, and return the error over the published one and the best peer's."""
    truth, seed = bnp.datasets.problem(name), options.seed
    train, test = truth.sample(seed=seed), truth.sample(200, seed + 1000)
    best_peer = np.nan
    if options.directory:
        train, test = read(options.directory, name)
        best_peer = pd.read_csv(options.directory / "peer_l1.csv", index_col=0)["best_peer"][name]
    jax.clear_caches()
    model, max_count = MODELS[options.model], options.max_sweeps
    fit = bnp.fit("y ~ .", train, model, seed=seed, max_sweeps=max_count, progress_bar=False)
    grid = np.arange(RANGES[name][0], RANGES[name][1] + STEP / 2, STEP)
    # A few hundred draws pin the density down, in a small part of the time.
    fit._samples = fit._samples.thin_to(512)
    error = STEP * np.abs(fit.predict(test).pdf(grid) - truth.pdf(test, grid)).sum(1).mean()
    fresh = truth.sample(4000, seed + 2000)
    low, high = fit.predict(fresh).quantile([0.025, 0.975]).T
    ratios, table = (error / PUBLISHED.get(name, np.nan), error / best_peer), fit.diagnostics()
    print(
        f"| {name} | {error:.3f} | {ratios[0]:.2f} | {ratios[1]:.2f} | "
        f"{fresh['y'].between(low, high).mean():.1%} | {fit.seconds:.0f} | "
        f"{table['r_hat'].max():.3f} | {table['ess'].min():.0f} |",
        flush=True,
    )
    return ratios


def with_the_published_prior(directory: Path) -> None:
    train, test = read(directory, "ex1")
    covariance = np.array([10, 1, 1]) * train["y"].var() / 0.005
    model = bnp.NormalizedWeights(
        family=bnp.Gaussian([4.10656385, -0.21594271, 0.07251315], 1 / covariance, 2.0, 0.005),
        covariates=bnp.DiagonalGaussian([3.357401, 1.134585], 1 / 36, 2.0, [0.1778884, 0.1168972]),
        bandwidth="shared",
    )
    fit = bnp.fit("y ~ .", train, model, progress_bar=False)
    prediction = fit.predict(test)
    published = pd.read_csv(directory / "ex1_published_normalized_weights.csv")
    width = published["upper"] - published["lower"]
    gap = np.abs(prediction.mean() - published["mean"]) / width
    print(
        f"\nWith the published prior on ex1 (converged: {fit.converged}), the means differ from "
        f"the published ones by {gap.median():.0%} of the band at the median row and "
        f"{gap.max():.0%} at the worst. Our bands have "
        f"{np.median(np.diff(prediction.mean_band())[:, 0] / width):.2f} times the width."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--problems", nargs="+", choices=RANGES, default=list(RANGES))
    parser.add_argument("--model", choices=MODELS, default="default")
    parser.add_argument("--max-sweeps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)  # the table has R-hat
    print("| Problem | L1 | Over published | Over best peer | In 95% | Seconds | R-hat | ESS |")
    print("|---" * 8 + "|")
    means = np.exp(np.log(pd.DataFrame([measure(n, options) for n in options.problems])).mean())
    print("\nThe ratios' geometric means are {:.3f} and {:.3f}.".format(*means))
    if options.directory and options.model == "normalized" and "ex1" in options.problems:
        with_the_published_prior(options.directory)


if __name__ == "__main__":
    main()
