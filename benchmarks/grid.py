"""The cost of the predictive density on a grid of 100 rows by 100 points, once compiled.

python benchmarks/grid.py
"""

import warnings

import numpy as np
from measuring import print_header, print_row, run_timed
from problems import TenRegressions

import numpyro_bnp as bnp


def main() -> None:
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    crash = bnp.datasets.mcycle()
    problems = {
        "mcycle": (crash[["times"]].to_numpy(), crash["accel"].to_numpy()),
        "ten, 2000x5": TenRegressions().sample(2000, 0),
    }
    print_header("Data", "Clusters", "ms a draw")
    for name, (x, y) in problems.items():
        fit = bnp.fit(x, y, bnp.EDPMixture(), num_samples=500, progress_bar=False)
        grid, clusters = np.linspace(y.min(), y.max(), 100), fit.num_clusters()
        seconds = min(run_timed(fit.predict(x[:100]).pdf, grid)[0] for _ in range(4))
        print_row(name, clusters.mean(), 1e3 * seconds / clusters.size)


if __name__ == "__main__":
    main()
