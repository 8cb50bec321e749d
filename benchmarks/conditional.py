"""The conditional models' speed on one core.

    python benchmarks/conditional.py nuts
    python benchmarks/conditional.py lsbp

The first table sets `NormalizedWeights` beside NUTS on the same model with its labels summed out.
ESS is the least bulk ESS, over four chains, of the predictive density at twenty held-out rows. The
second times a sweep of `LogitStickBreaking` beside R's LSBP, if that is installed.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import jax
import numpy as np
from measuring import print_header, print_row, use_one_core
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from peers import has_r_package, run_r

import numpyro_bnp as bnp
from numpyro_bnp.posterior.diagnostics import compute_r_hat_and_ess

SIZES = "200x1", "200x10", "2000x5", "20000x5"
NUM_CHAINS, NUM_POINTS, NUM_COMPONENTS, NUTS_DEPTH = 4, 20, 20, 8


def print_result(name: str, sampler: str, seconds: float, log_densities: np.ndarray) -> None:
    r_hat, ess = compute_r_hat_and_ess(log_densities)
    score = np.log(np.exp(log_densities).mean((0, 1))).mean()
    print(
        f"| {name} | {sampler} | {seconds:.0f} | {r_hat.max():.2f} | {ess.min():.0f} | "
        f"{ess.min() / seconds:.3g} | {score:.3f} |",
        flush=True,
    )


def compare_with_nuts(name: str, seed: int, nuts_draws: int) -> None:
    """The seconds include warm-up and compilation."""
    truth = bnp.datasets.problem(name)
    (x, y), (new_x, new_y) = (
        (frame.drop(columns="y").to_numpy(float), frame["y"].to_numpy())
        for frame in (truth.sample(seed=seed), truth.sample(NUM_POINTS, seed + 1000))
    )
    model = bnp.NormalizedWeights(truncation=NUM_COMPONENTS)
    jax.clear_caches()
    fit = bnp.fit(x, y, model, seed=seed, num_warmup=600, num_samples=3000, progress_bar=False)
    print_result(name, "`bnp.fit`", fit.seconds, fit.predict(new_x).log_prob_draws(new_y))

    marginalized = model.with_priors_from(x, y).marginalized()

    def log_density(sites: dict) -> jax.Array:
        site = handlers.trace(handlers.substitute(marginalized, sites)).get_trace(new_x, new_y)["y"]
        return site["fn"].log_prob(site["value"])

    @jax.jit  # so that all the chains share one compilation
    def chain(key: jax.Array) -> jax.Array:
        kernel = NUTS(marginalized, max_tree_depth=NUTS_DEPTH)
        mcmc = MCMC(kernel, num_warmup=nuts_draws // 2, num_samples=nuts_draws, progress_bar=False)
        mcmc.run(key, x, y)
        return jax.vmap(log_density)(mcmc.get_samples())

    start_time = time.perf_counter()
    draws = np.array([chain(key) for key in jax.random.split(jax.random.key(seed), NUM_CHAINS)])
    print_result(name, "NUTS", time.perf_counter() - start_time, draws)


def compare_with_lsbp(size: str, with_peer: bool) -> None:
    """A sweep's time is the difference of two runs, so that it leaves out the set-up."""
    num_rows, width = map(int, size.split("x"))
    frame = bnp.datasets.enriched_toy(num_rows, width, seed=7).drop(columns="true_mean")
    frame = (frame - frame.mean()) / frame.std()
    model, sweeps = bnp.LogitStickBreaking(truncation=NUM_COMPONENTS), max(100, 400_000 // num_rows)

    def ours(count: int) -> float:
        options = {"num_chains": 1, "num_warmup": 200, "progress_bar": False}
        return bnp.fit("y ~ .", frame, model, num_samples=count, **options).seconds

    ours(1)
    seconds = [(ours(3 * sweeps) - ours(sweeps)) / (2 * sweeps)]
    if with_peer:
        with tempfile.TemporaryDirectory() as directory:
            frame.to_csv(path := Path(directory, "data.csv"), index=False)
            short, long = (run_r("lsbp.R", path, NUM_COMPONENTS, k * sweeps)[0] for k in (1, 3))
        seconds.append((long - short) / (2 * sweeps))
    print_row(size, *(1e3 * each for each in seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["nuts", "lsbp"])
    parser.add_argument("--problems", nargs="+", default=["ex1", "ex2", "ex1c"])
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="rows x covariates")
    parser.add_argument("--nuts-draws", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    use_one_core()
    for category in bnp.ConvergenceWarning, bnp.TruncationWarning:
        warnings.simplefilter("ignore", category)
    if options.peer == "nuts":
        print_header(
            "Problem", "Sampler", "Seconds", "R-hat", "ESS", "ESS a second", "Held-out log density"
        )
        for name in options.problems:
            compare_with_nuts(name, options.seed, options.nuts_draws)
        return
    with_peer = has_r_package("LSBP")
    print_header("n x p", "`LogitStickBreaking`, ms", "LSBP, ms")
    for size in options.sizes:
        compare_with_lsbp(size, with_peer)


if __name__ == "__main__":
    main()
