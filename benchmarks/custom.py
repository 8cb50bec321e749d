"""`PartitionGibbs` on a user's model, beside NumPyro's NUTS and `DiscreteHMCGibbs`.

    python benchmarks/custom.py

The model is a DP mixture of Student-t regressions with 20 components. Every sampler runs four
parallel chains in single precision. ESS is the least bulk ESS of the predictive density at twenty
held-out rows, and the seconds include warm-up and compilation.
"""

import argparse
import time
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs
from scipy import stats

import numpyro_bnp as bnp
from numpyro_bnp.posterior.diagnostics import compute_r_hat_and_ess

NUM_CHAINS, NUM_COMPONENTS, NUM_POINTS, FREEDOM = 4, 20, 20, 4.0


def model(x: np.ndarray, y: np.ndarray, summed_out: bool = False) -> None:
    alpha = numpyro.sample("alpha", dist.Gamma(1.0, 1.0))
    log_w = numpyro.sample("log_w", bnp.StickBreakingLogWeights(alpha, NUM_COMPONENTS))
    with numpyro.plate("component", NUM_COMPONENTS):
        intercept = numpyro.sample("intercept", dist.Normal(0.0, 2.0))
        slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    labels = dist.Categorical(logits=log_w)
    with numpyro.plate("row", len(x)):
        if summed_out:
            lines = dist.StudentT(FREEDOM, intercept + slope * x[:, None], scale)
            numpyro.sample("y", dist.MixtureSameFamily(labels, lines), obs=y)
        else:
            z = numpyro.sample("z", labels)
            numpyro.sample(
                "y", dist.StudentT(FREEDOM, intercept[z] + slope[z] * x, scale[z]), obs=y
            )


# Each sampler's kernel, warm-up and draws.
SAMPLERS = {
    "PartitionGibbs": (bnp.PartitionGibbs(model), 500, 1000),
    "NUTS": (NUTS(partial(model, summed_out=True)), 500, 1000),
    "DiscreteHMCGibbs": (DiscreteHMCGibbs(NUTS(model)), 100, 200),
}


def simulate(num_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Three lines that cross."""
    rng = np.random.default_rng(seed)
    x, line = rng.normal(size=num_rows), rng.choice(3, num_rows, p=[0.5, 0.3, 0.2])
    intercept, slope, scale = np.array([[0, 1.5, 0.3], [2, -1, 0.5], [-2, 0.3, 0.4]])[line].T
    return x, intercept + slope * x + scale * rng.standard_t(FREEDOM, num_rows)


def compare(name: str, num_rows: int, seed: int) -> str:
    kernel, warmup, count = SAMPLERS[name]
    mcmc = MCMC(
        kernel, num_warmup=warmup, num_samples=count, num_chains=NUM_CHAINS, progress_bar=False
    )
    data, start_time = simulate(num_rows, seed), time.perf_counter()
    mcmc.run(jax.random.key(seed), *data)
    draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    seconds = time.perf_counter() - start_time
    x, y = (array[:, None, None, None] for array in simulate(NUM_POINTS, seed + 1000))
    by_line = stats.t.pdf(y, FREEDOM, draws["intercept"] + draws["slope"] * x, draws["scale"])
    densities = (np.exp(draws["log_w"]) * by_line).sum(-1)
    r_hat, ess = compute_r_hat_and_ess(np.moveaxis(densities, 0, -1))
    return (
        f"| {name} | {warmup} + {count} | {seconds:.0f} | {r_hat.max():.2f} | {ess.min():.0f} | "
        f"{ess.min() / seconds:.3g} | {np.log(densities.mean((1, 2))).mean():.3f} |"
    )


def time_sweeps(num_rows: int, seed: int, warmup: int = 300, count: int = 200) -> str:
    """Time one chain after its warm-up, without compilation."""
    kernel, data = bnp.PartitionGibbs(model), simulate(num_rows, seed)

    def step(_: int, carry: tuple) -> tuple:
        state = kernel.sample(carry[0], data, {})
        return state, carry[1] + state.num_steps

    advance = jax.jit(lambda state, count: lax.fori_loop(0, count, step, (state, 0)))
    state = kernel.init(jax.random.key(seed), warmup, None, data, {})
    state, _ = jax.block_until_ready(advance(state, warmup))
    start_time = time.perf_counter()
    state, steps = jax.block_until_ready(advance(state, count))
    seconds = (time.perf_counter() - start_time) / count
    return (
        f"| {num_rows:,} | {1e3 * seconds:.3g} | {1e6 * seconds / num_rows:.2f} | "
        f"{steps / count:.0f} | {state.num_clusters} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="*", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--sizes", nargs="*", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    numpyro.set_host_device_count(NUM_CHAINS)
    print("| Sampler | Draws a chain | Seconds | R-hat | ESS | ESS a second | Log density |")
    print("|---" * 7 + "|")
    for name in options.samplers:
        print(compare(name, options.rows, options.seed), flush=True)
    print("\n| Rows | ms a sweep | µs a row | Leapfrog steps | Clusters |\n" + "|---" * 5 + "|")
    for num_rows in options.sizes:
        print(time_sweeps(num_rows, options.seed), flush=True)


if __name__ == "__main__":
    main()
