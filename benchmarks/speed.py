"""Effective draws a second of the joint DP on one core, beside BNPmix, NIMBLE and NumPyro's NUTS.

    python benchmarks/speed.py full      # multivariate normal clusters: BNPmix and NUTS
    python benchmarks/speed.py diagonal  # independent covariates and a regression: NIMBLE

All samplers get the same standardized rows and the same fixed prior, with concentration 1.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import arviz as az
import jax
import numpy as np
from measuring import print_header, print_row, run_timed, use_one_core
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from peers import has_r_package, make_model, run_mixture
from problems import EnrichedToy, TenRegressions
from scipy.special import logsumexp

import numpyro_bnp as bnp

PROBLEMS = {"toy": EnrichedToy, "ten": TenRegressions}
CASES = {
    "full": "toy:200x1 ten:200x1 toy:200x10 toy:2000x5 ten:2000x5 toy:20000x5 ten:20000x5",
    "diagonal": "ten:200x1 toy:200x5",
}
NUM_CHAINS, WARMUP, DRAWS = 4, 500, 1500
NUM_HELD_OUT, NUM_MONITORED = 200, 10
NUTS_COMPONENTS, NUTS_DEPTH, NUTS_DRAWS, MAX_NUTS_ROWS = 16, 7, 100, 200
MAX_MARGINAL_ROWS = 2000  # beyond which BNPmix's marginal sampler takes many minutes


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    new_x: np.ndarray
    new_y: np.ndarray
    true_log_density: np.ndarray


class Run(NamedTuple):
    sampler: str
    num_sweeps: int
    seconds: float  # of all chains, with warm-up and without compilation
    compile_seconds: float
    clusters: float | str
    # Each is (chain, draw, held-out row).
    log_draw_weights: np.ndarray
    log_densities: np.ndarray
    means: np.ndarray

    def over_monitored(self, diagnostic: Any) -> list[float]:
        monitored = np.dstack(
            [self.log_densities[..., :NUM_MONITORED], self.means[..., :NUM_MONITORED]]
        )
        return [float(diagnostic(each)) for each in np.moveaxis(monitored, -1, 0)]

    @property
    def ess(self) -> float:
        return min(self.over_monitored(az.ess))


def make_problem(case: str) -> Problem:
    name, size = case.split(":")
    num_rows, p = map(int, size.split("x"))
    truth = PROBLEMS[name](p)
    (x, y), (new_x, new_y) = truth.sample(num_rows, 11), truth.sample(NUM_HELD_OUT, 12)
    pairs = (x, x), (y, y), (new_x, x), (new_y, y)
    scaled = [(values - like.mean(0)) / like.std(0) for values, like in pairs]
    return Problem(*scaled, truth.log_prob(new_x, new_y) + np.log(y.std()))


def run_fit(kernel: str, problem: Problem) -> Run:
    arguments = problem.x, problem.y, make_model(kernel, problem.x.shape[1])
    options = {"num_warmup": WARMUP, "num_samples": DRAWS, "progress_bar": False}
    jax.clear_caches()
    first, _ = run_timed(bnp.fit, *arguments, **options)
    seconds, fit = run_timed(bnp.fit, *arguments, **options)
    prediction = fit.predict(problem.new_x)
    return Run(
        "`bnp.fit`",
        WARMUP + DRAWS,
        seconds,
        first - seconds,
        fit.num_clusters().mean(),
        np.log(prediction.draw_weights() + 1e-300),
        prediction.log_prob_draws(problem.new_y),
        prediction.mean_draws(),
    )


def run_nuts(problem: Problem) -> Run:
    model = make_model("full", problem.x.shape[1], NUTS_COMPONENTS)
    model = model.with_priors_from(problem.x, problem.y).marginalized()

    def at_held_out(sites: dict) -> tuple:
        trace = handlers.trace(handlers.substitute(model, sites))
        sites = trace.get_trace(problem.new_x, problem.new_y)
        x, y = sites["x"]["fn"], sites["y"]["fn"]
        return x.log_prob(problem.new_x), y.log_prob(problem.new_y), y.mean

    def chain(key: jax.Array) -> tuple:
        kernel = NUTS(model, max_tree_depth=NUTS_DEPTH)
        mcmc = MCMC(kernel, num_warmup=NUTS_DRAWS, num_samples=NUTS_DRAWS, progress_bar=False)
        mcmc.run(key, problem.x, problem.y)
        return jax.vmap(at_held_out)(mcmc.get_samples())

    keys = jax.random.split(jax.random.key(0), NUM_CHAINS)
    compile_seconds, compiled = run_timed(lambda: jax.jit(chain).lower(keys[0]).compile())
    seconds, values = run_timed(lambda: np.array([compiled(key) for key in keys], float))
    return Run("NUTS", 2 * NUTS_DRAWS, seconds, compile_seconds, "", *values.swapaxes(0, 1))


def run_peer(name: str, script: str, problem: Problem, *options: str) -> Run:
    rows = np.column_stack([problem.x, problem.y]), np.column_stack([problem.new_x, problem.new_y])
    printed, values = run_mixture(script, *rows, WARMUP, DRAWS, NUM_CHAINS, *options)
    return Run(name, WARMUP + DRAWS, *printed, *values)


def run_peers(kernel: str, problem: Problem, is_installed: bool) -> Iterator[Run]:
    if is_installed and kernel == "diagonal":
        yield run_peer("NIMBLE", "nimble.R", problem)
    elif is_installed:
        methods = ["ICS", "SLI", "MAR"][: 2 + (len(problem.y) <= MAX_MARGINAL_ROWS)]
        runs = [run_peer(f"BNPmix, {each}", "bnpmix.R", problem, each) for each in methods]
        yield max(runs, key=lambda run: run.ess / run.seconds)
    if kernel == "full" and len(problem.y) <= MAX_NUTS_ROWS and problem.x.shape[1] == 1:
        yield run_nuts(problem)


def print_result(case: str, problem: Problem, run: Run, ours: Run) -> None:
    def rates(of: Run) -> np.ndarray:
        return of.ess / np.array([of.seconds, of.seconds + of.compile_seconds])

    log_weights = run.log_draw_weights - logsumexp(run.log_draw_weights, (0, 1))
    error = np.mean(problem.true_log_density - logsumexp(log_weights + run.log_densities, (0, 1)))
    print_row(
        case.replace(":", ", "),
        run.sampler,
        1e3 * run.seconds / (NUM_CHAINS * run.num_sweeps),
        round(run.compile_seconds),
        f"{max(run.over_monitored(az.rhat)):.2f}",
        round(run.ess),
        rates(run)[0],
        *(("", "") if run is ours else rates(ours) / rates(run)),
        run.clusters,
        f"{error:.3f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", choices=CASES)
    parser.add_argument("--cases", nargs="+", help="such as ten:2000x5")
    options = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    is_installed = has_r_package("BNPmix" if options.kernel == "full" else "nimble")
    print_header(
        *("Problem", "Sampler", "ms a sweep", "Compile, s", "R-hat", "ESS", "ESS a second"),
        *("Ours over it", "With compiling", "Clusters", "Error"),
    )
    for case in options.cases or CASES[options.kernel].split():
        problem = make_problem(case)
        ours = run_fit(options.kernel, problem)
        for run in ours, *run_peers(options.kernel, problem, is_installed):
            print_result(case, problem, run, ours)


if __name__ == "__main__":
    main()
