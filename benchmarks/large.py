"""The EDP on many rows from a fixed mixture of ten regressions, in five covariates.

    python benchmarks/large.py [--rows 100000 1000000] [--fit]

Each line is measured in a new process. Sweeps are timed after the warm-up, on one device and with
the rows shared between two.
"""

import argparse

import jax
import numpy as np
from measuring import get_peak_gigabytes, print_header, print_row, run_in_subprocess, run_timed
from problems import TenRegressions

import numpyro_bnp as bnp
from numpyro_bnp.infer.chains import Chains
from numpyro_bnp.infer.placement import SingleDeviceExecutor
from numpyro_bnp.infer.sharded import ShardedExecutor
from numpyro_bnp.samplers.registry import set_up

WARMUP, TIMED = 60, 24


def measure_sweep_seconds(executor: SingleDeviceExecutor, num_chains: int) -> float:
    """Return the time for all the chains to advance by one sweep."""
    chains = Chains.start(executor, 0, num_chains)
    chains.first_saved_sweep = WARMUP
    chains.advance(WARMUP, lambda _: None)
    return run_timed(chains.advance, WARMUP + TIMED, lambda _: None)[0] / TIMED


def time_sweeps(num_rows: int, num_devices: int) -> tuple:
    jax.config.update("jax_num_cpu_devices", num_devices)
    model = bnp.EDPMixture()
    setup = set_up(model, model.read(*TenRegressions().sample(num_rows, 0)))
    executor = (
        SingleDeviceExecutor(setup) if num_devices == 1 else ShardedExecutor(setup, jax.devices())
    )
    return num_rows, num_devices, 1e3 * measure_sweep_seconds(executor, 1), get_peak_gigabytes()


def time_fit(num_rows: int) -> tuple:
    truth = TenRegressions()
    fit = bnp.fit(*truth.sample(num_rows, 0), progress_bar=False)
    memory, table, (x, y) = get_peak_gigabytes(), fit.diagnostics(), truth.sample(1000, 1)
    loss = np.mean(truth.log_prob(x, y) - fit.predict(x).log_prob(y))
    checks = f"{table['r_hat'].max():.3f}", round(table["ess"].min())
    return num_rows, fit.seconds, memory, *checks, fit.num_clusters().mean(), f"{loss:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10**5, 10**6])
    parser.add_argument("--fit", action="store_true", help="time default fits instead")
    options = parser.parse_args()
    if options.fit:
        print_header("Rows", "Seconds", "GB", "R-hat", "ESS", "Clusters", "Error")
        for num_rows in options.rows:
            print_row(*run_in_subprocess(time_fit, num_rows))
        return
    print_header("Rows", "Devices", "A chain's sweep, ms", "GB")
    for num_rows in options.rows:
        for num_devices in 1, 2:
            print_row(*run_in_subprocess(time_sweeps, num_rows, num_devices))


if __name__ == "__main__":
    main()
