"""The restricted model: its speed, and the two treatments of ties.

taskset -c 0 python benchmarks/restricted.py exact
python benchmarks/restricted.py large ties
"""

import argparse
import resource
import warnings

import numpy as np

import numpyro_bnp as bnp

CURVE = bnp.RestrictedDPMixture()


def exact() -> None:
    print("| Rows | First fit, s | Compiled, s | Clusters |\n|---|---|---|---|")
    for num_rows in 200, 5000:
        samples = (bnp.datasets.problem("x_sin_x").sample(num_rows, seed) for seed in (0, 1))
        first, second = (bnp.fit("y ~ x1", sample, CURVE) for sample in samples)
        clusters = second.num_clusters().mean()
        print(f"| {num_rows:,} | {first.seconds:.1f} | {second.seconds:.2f} | {clusters:.1f} |")


def large() -> None:
    print("| Problem | Seconds | R-hat | ESS | Clusters | Peak GB |\n" + "|---" * 6 + "|")
    for name in "x_sin_x", "ex2":
        fit = bnp.fit(
            "y ~ x1", bnp.datasets.problem(name).sample(100_000), CURVE, progress_bar=False
        )
        table, max_log_weight = (
            fit.diagnostics(),
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        )
        print(
            f"| {name} | {fit.seconds:.0f} | {table['r_hat'].max():.3f} | {table['ess'].min():.0f} "
            f"| {fit.num_clusters().mean():.0f} | {max_log_weight:.1f} |",
            flush=True,
        )


def ties() -> None:
    print("| Problem | Values of x | Ties | Held-out log score | In 50% | In 95% | Converged |")
    print("|---" * 7 + "|")
    for name, step in ("x_sin_x", 0.5), ("ex2", 1.0), ("growing_variance", 2.0), ("circle", 0.25):
        results: dict[str, list] = {"together": [], "divisible": []}
        for seed in range(4):
            frame = bnp.datasets.problem(name).sample(500, seed)
            frame["x1"] = step * np.round(frame["x1"] / step)
            train, test = frame[:200], frame[200:]
            for option, rows in results.items():
                model = bnp.RestrictedDPMixture(ties=option)
                fit = bnp.fit("y ~ x1", train, model, max_sweeps=2000, progress_bar=False)
                prediction, y = fit.predict(test), test["y"].to_numpy()
                distinct, at = np.unique(test["x1"], return_inverse=True)
                ends = fit.predict(distinct).quantile([0.25, 0.025, 0.75, 0.975])[at]
                inside = (ends[:, :2] < y[:, None]) & (y[:, None] < ends[:, 2:])
                rows.append([prediction.log_prob(y).mean(), *inside.mean(0), fit.converged])
        for option, rows in results.items():
            score, half, wide, converged = np.mean(rows, axis=0)
            print(
                f"| {name} | {len(distinct)} | {option} | {score:.3f} | {half:.0%} | {wide:.1%} | "
                f"{4 * converged:.0f} of 4 |",
                flush=True,
            )


def main() -> None:
    parts = {part.__name__: part for part in (exact, large, ties)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for category in bnp.ConvergenceWarning, bnp.TruncationWarning:
        warnings.simplefilter("ignore", category)
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
