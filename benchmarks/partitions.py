"""The search for a point partition, beside R's salso with its defaults, on the same draws."""

import tempfile
import time
import warnings

import numpy as np
from peers import has_r_package, run_r

import numpyro_bnp as bnp
from numpyro_bnp.posterior.partitions.search import compute_distances, find_point_partition


def sample_partitions() -> dict[str, np.ndarray]:
    options = {"num_warmup": 500, "num_samples": 250, "thinning": 2, "progress_bar": False}
    tables = {
        "mcycle": bnp.datasets.mcycle().rename(columns={"accel": "y"}),
        "toy, p = 5": bnp.datasets.enriched_toy().drop(columns="true_mean"),
        "circle": bnp.datasets.problem("circle").sample(),
        "ex3": bnp.datasets.problem("ex3").sample(),
        "ex1c": bnp.datasets.problem("ex1c").sample(300),
        "ex2": bnp.datasets.problem("ex2").sample(5000),
    }
    fits = {k: bnp.fit("y ~ .", table, bnp.EDPMixture(), **options) for k, table in tables.items()}
    inner = {"toy, covariate clusters": fits["toy, p = 5"]._labels("covariate")}
    return {name: fit._labels("response") for name, fit in fits.items()} | inner


def measure(labels: np.ndarray, loss: str, has_salso: bool) -> str:
    start_time = time.perf_counter()
    ours = find_point_partition(labels, loss)
    seconds = time.perf_counter() - start_time
    line = f"{compute_distances(labels, ours, loss).mean():.5f} | {seconds:.2f}"
    if not has_salso:
        return f"{line} | absent |"
    with tempfile.NamedTemporaryFile(suffix=".txt") as file:
        np.savetxt(file.name, labels + 1, "%d")
        seconds, *theirs = run_r("salso.R", file.name, loss)
    expected_loss = compute_distances(labels, np.array(theirs, int), loss).mean()
    return f"{line} | {expected_loss:.5f} | {seconds:.2f}"


def main() -> None:
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    has_salso = has_r_package("salso")
    print("| Draws | Rows | Loss | Ours | Seconds | salso | Seconds |\n" + "|---" * 7 + "|")
    for name, labels in sample_partitions().items():
        for loss in "vi", "binder":
            figures = measure(labels, loss, has_salso)
            print(f"| {name} | {labels.shape[1]:,} | {loss} | {figures} |", flush=True)
    rng = np.random.default_rng(0)
    for num_rows in 10**5, 10**6:
        indices = 10 * rng.random(num_rows) + rng.normal(0, 0.15, (64, num_rows))
        figures = measure(indices.astype(np.int16) % 10, "vi", False).removesuffix("absent |")
        print(f"| Ten blurred runs | {num_rows:,} | vi | {figures} | |", flush=True)


if __name__ == "__main__":
    main()
