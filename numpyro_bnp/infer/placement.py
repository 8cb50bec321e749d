"""Where the chains' compiled calls run. Their arguments and results are arrays on the host."""

import os
from typing import Any

import jax
import numpy as np

from numpyro_bnp.infer.chunk import SweepRange, run_chunk, start_chains
from numpyro_bnp.samplers.sampler import Setup
from numpyro_bnp.utils.hardware import is_on_cpu

# With fewer, an accelerator spends longer launching a sweep's kernels than a CPU running them.
MIN_ACCELERATOR_ROWS = 20_000

compiled_start = jax.jit(start_chains, static_argnums=(4, 5))
compiled_chunk = jax.jit(run_chunk, static_argnums=4)


def choose_device(num_rows: int) -> Any:
    """Return a value for `jax.default_device`: the user's own, or else the CPU for small data."""
    selected = jax.config.jax_default_device
    if selected is not None or is_on_cpu() or num_rows >= MIN_ACCELERATOR_ROWS:
        return selected
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def should_vectorize_chains() -> bool:
    return not is_on_cpu()


class SingleDeviceExecutor:
    """On a CPU each chain has a thread, since compiled code releases the interpreter lock.

    On an accelerator the chains are vectorized.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.num_threads, self.is_vectorized = (
            setup,
            count_cores(),
            should_vectorize_chains(),
        )
        with jax.enable_x64(True):
            self._sampler = jax.device_put(setup.sampler)

    def start(self, keys: np.ndarray, init_dispersions: np.ndarray) -> Any:
        others = self.setup.prior, self.setup.capacity, self.setup.model.is_truncated
        with jax.enable_x64(True):
            return jax.device_get(compiled_start(keys, init_dispersions, self._sampler, *others))

    def run(self, keys: np.ndarray, states: Any, span: SweepRange) -> tuple:
        """Return the results of `run_chunk`."""
        with jax.enable_x64(True):
            truncated = self.setup.model.is_truncated
            return jax.device_get(compiled_chunk(keys, states, self._sampler, span, truncated))

    def all_reduce_max(self, values: Any) -> np.ndarray:
        """Return the largest of the values that the run's processes have."""
        return np.asarray(values)
