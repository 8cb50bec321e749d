"""What compilation and a sweep cost for every model and family, through `fit` and through `MCMC`.

    python benchmarks/sweeps.py [--only EDPMixture Probit] [--shapes 200x1]

Each cell is one chain in a new process with one core, and as many cells run at once as there are
cores. It shows the seconds of set-up and compilation, and then the milliseconds of a sweep.
"""

import argparse
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import jax
import numpy as np
import numpyro.distributions as dist
from measuring import format_cell, print_header, print_row, run_timed
from numpyro.infer import MCMC
from problems import TenRegressions

import numpyro_bnp as bnp

SHAPES = "200x1", "20000x50", "1000000x5"
MAX_SECONDS = 60
MODELS = (
    *("EDPMixture", "JointDPMixture", "NormalizedWeights", "SingleWeightsDDP"),
    *("LogitStickBreaking", "ProbitStickBreaking", "KernelStickBreaking", "OrderBasedDDP"),
    *("RestrictedDPMixture", "GroupedEDP"),
)
# Each goes with the EDP, and makes its response from a standardized real one. `LogNormal` and
# `LogitNormal` run the Gaussian code.
FAMILIES = {
    "StudentT": lambda y: y,
    "MultivariateGaussian": lambda y: np.column_stack([y, np.roll(y, 1)]),
    "Gamma": lambda y: np.exp(y / 2),
    "Probit": lambda y: 1 * (y > 0),
    "OrdinalProbit": lambda y: np.digitize(y, [-0.5, 0.5]),
    "Multinomial": lambda y: np.digitize(y, [-0.5, 0.5]),
    "Poisson": lambda y: np.random.default_rng(0).poisson(np.exp(1 + y / 2)),
    "NegativeBinomial": lambda y: np.random.default_rng(0).poisson(np.exp(1 + y / 2)),
    "CustomFamily": lambda y: y,
}


def make_case(name: str, num_rows: int, p: int) -> tuple:
    x, y = TenRegressions(p).sample(num_rows, 21)
    y = (y - y.mean()) / y.std()
    if name == "GroupedEDP":
        return bnp.GroupedEDP(), x, y, {"groups": np.arange(num_rows) // 20}
    if name in MODELS:
        options = {"order_by": 0} if name == "RestrictedDPMixture" else {}
        return getattr(bnp, name)(**options), x, y, {}
    arguments = ()
    if name == "CustomFamily":
        arguments = (
            {"coef": dist.Normal(0, 1).expand([1 + p]), "scale": dist.HalfNormal(1)},
            lambda parameters, x: dist.Gumbel(
                parameters["coef"][0] + x @ parameters["coef"][1:], parameters["scale"]
            ),
        )
    return bnp.EDPMixture(family=getattr(bnp, name)(*arguments)), x, FAMILIES[name](y), {}


def measure(name: str, shape: str, interface: str) -> str:
    num_rows, p = map(int, shape.split("x"))
    model, x, y, extras = make_case(name, num_rows, p)
    count = int(np.clip(2e6 / (num_rows * p**0.5) / 2, 2, 200))
    if interface == "fit":
        options = {"num_chains": 1, "num_warmup": count, "num_samples": count, **extras}
        first, fit = run_timed(bnp.fit, x, y, model, progress_bar=False, **options)
        sweep = run_timed(fit.extend, count, progress_bar=False)[0] / count
        return f"{max(0, first - 2 * count * sweep):.0f}; {format_cell(1e3 * sweep)}"

    if name == "RestrictedDPMixture":
        return "not offered"

    def chain(key: jax.Array) -> dict:
        kernel = bnp.PartitionGibbs(model)
        mcmc = MCMC(kernel, num_warmup=count, num_samples=count, progress_bar=False)
        mcmc.run(key, x, y, **extras)
        return mcmc.get_samples()

    first, compiled = run_timed(lambda: jax.jit(chain).lower(jax.random.key(0)).compile())
    seconds, _ = run_timed(lambda: jax.block_until_ready(compiled(jax.random.key(0))))
    return f"{first:.0f}; {format_cell(1e3 * seconds / (2 * count))}"


def run_on_free_core(cores: SimpleQueue, cell: tuple[str, str, str]) -> str:
    core = cores.get()
    command = ["taskset", "-c", str(core), sys.executable, __file__, "--cell", *cell]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        return f"over {MAX_SECONDS} s"
    finally:
        cores.put(core)
    if done.returncode:
        print(*cell, done.stderr[-500:], file=sys.stderr)
        return "failed"
    return done.stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*MODELS, *FAMILIES])
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="rows x covariates")
    parser.add_argument("--interface", choices=["fit", "MCMC"], default="fit")
    parser.add_argument("--cell", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cell:
        warnings.simplefilter("ignore")
        print(measure(*options.cell))
        return
    cores = SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    columns = [(shape, options.interface) for shape in options.shapes]
    print_header(f"Through `{options.interface}`", *options.shapes)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        rows = {
            name: [pool.submit(run_on_free_core, cores, (name, *column)) for column in columns]
            for name in options.only
        }
        for name, cells in rows.items():
            print_row(f"`{name}`", *(cell.result() for cell in cells))


if __name__ == "__main__":
    main()
