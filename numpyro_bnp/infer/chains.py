"""Chains that run side by side, grow their slots when they need to, and keep what they draw."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from numpyro_bnp.infer.blas_threads import limit_blas_threads
from numpyro_bnp.infer.chunk import SweepRange
from numpyro_bnp.infer.placement import SingleDeviceExecutor
from numpyro_bnp.infer.trace import Trace
from numpyro_bnp.posterior.draws import concatenate_draws
from numpyro_bnp.posterior.partitions.labels import Partitions
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.sampler import ByRow, Record
from numpyro_bnp.utils.pytrees import take


class Progress(NamedTuple):
    """Where the chains stand; with their draws, it is enough to go on from."""

    batches: list[tuple[np.ndarray, Any]]  # the keys and states of chains that advance together
    num_sweeps: int
    first_saved_sweep: int
    thinning: int
    sweeps: np.ndarray  # the saved ones, numbered from `first_saved_sweep`
    strides: list[int]  # of each chain's values by row


class _Batch:
    """Chains that advance in one compiled call."""

    def __init__(self, keys: np.ndarray, states: Any) -> None:
        self.keys, self.states = keys, states
        self.traces = [Trace() for _ in keys]

    def advance(
        self,
        executor: SingleDeviceExecutor,
        span: SweepRange,
        report: Callable[[int], Any],
        cancelled: threading.Event,
    ) -> None:
        start, sampler = span.start, executor.setup.sampler
        while start < span.stop and not cancelled.is_set():
            chunk = span._replace(start=start)
            stop, self.states, capacity_exceeded, buffers = executor.run(
                self.keys, self.states, chunk
            )
            self._store(chunk._replace(stop=int(stop)), buffers, int(sampler.data.num_rows))
            report((int(stop) - start) * len(self.keys))
            start = int(stop)
            if capacity_exceeded.any():
                self.states = sampler.grow_capacity(self.keys, self.states, capacity_exceeded)

    def _store(self, span: SweepRange, buffers: tuple[Record, ByRow], num_rows: int) -> None:
        sweeps = (
            np.arange(max(span.start, span.first_saved_sweep), span.stop) - span.first_saved_sweep
        )
        sweeps = sweeps[sweeps % span.thinning == 0]
        for chain, trace in enumerate(self.traces if len(sweeps) else []):
            records, by_row = take(buffers, (slice(len(sweeps)), chain))
            trace.add_records(sweeps, records)
            trace.add_rows(sweeps, by_row._replace(labels=by_row.labels[:, :num_rows]))


class Chains:
    """Chains from far-apart starts: one cluster for the first, and many for the last."""

    def __init__(self, executor: SingleDeviceExecutor, progress: Progress) -> None:
        self.executor, self._batches = executor, [_Batch(*each) for each in progress.batches]
        self.traces = [trace for batch in self._batches for trace in batch.traces]
        self.first_saved_sweep, self.thinning = progress.first_saved_sweep, progress.thinning
        self.min_warmup = executor.setup.min_warmup
        # One value, so that an interruption cannot part the states from their count.
        self._level = progress.num_sweeps, [states for _, states in progress.batches]

    @classmethod
    def start(cls, executor: SingleDeviceExecutor, seed: int, num_chains: int) -> Self:
        keys = np.random.SeedSequence(seed).generate_state(num_chains, np.uint64)
        init_dispersions = np.linspace(0, 1, len(keys)) if len(keys) > 1 else np.array([0.5])
        batches = [
            (keys[selected], executor.start(~keys[selected], init_dispersions[selected]))
            for selected in np.split(
                np.arange(len(keys)), 1 if executor.is_vectorized else len(keys)
            )
        ]
        return cls(executor, Progress(batches, 0, 0, 1, np.zeros(0, int), []))

    @classmethod
    def restore(
        cls, executor: SingleDeviceExecutor, progress: Progress, samples: Samples | None
    ) -> Self:
        chains = cls(executor, progress)
        if samples is not None:
            records = Record._make(
                [samples.draws, samples.summaries, samples.truncation_full, samples.moves]
            )
            saved = samples.partitions
            for chain, trace in enumerate(chains.traces):
                selected, trace.stride = saved.draws[0] == chain, progress.strides[chain]
                trace.add_records(progress.sweeps, take(records, chain))
                by_row = take(ByRow(saved.inner_labels, saved.imputed_values), selected)  # type: ignore[arg-type]
                trace.add_rows(progress.sweeps[saved.draws[1][selected]], by_row)
        return chains

    @property
    def num_sweeps(self) -> int:
        return self._level[0]

    def progress(self) -> Progress:
        return Progress(
            [(batch.keys, batch.states) for batch in self._batches],
            self.num_sweeps,
            self.first_saved_sweep,
            self.thinning,
            self.traces[0].sweeps,
            [trace.stride for trace in self.traces],
        )

    def keep(self, first: int) -> None:
        """Discard the draws before sweep `first`, and those that the current thinning omits."""
        stop = self.num_sweeps - self.first_saved_sweep
        for trace in self.traces:
            trace.keep(
                lambda sweep: (sweep >= first) & (sweep < stop) & (sweep % self.thinning == 0)
            )

    def roll_back(self) -> None:
        """Return to the last sweep that every chain has reached."""
        for batch, states in zip(self._batches, self._level[1], strict=True):
            batch.states = states
        self.keep(max(trace.sweeps[:1].sum() for trace in self.traces))

    def advance(self, stop: int, report: Callable[[int], Any]) -> None:
        """Bring every chain to `stop` sweeps."""
        span = SweepRange(self.num_sweeps, stop, self.first_saved_sweep, self.thinning)
        cancelled, device = threading.Event(), jax.config.jax_default_device

        def advance_batch(batch: _Batch) -> None:
            with jax.default_device(device):  # which a new thread does not inherit
                batch.advance(self.executor, span, report, cancelled)

        # The chains fill the cores, and BLAS's own threads would only spin beside them.
        with limit_blas_threads(), ThreadPoolExecutor(self.executor.num_threads) as pool:
            try:
                jobs = [
                    pool.submit(advance_batch, batch)
                    for batch in sorted(self._batches, key=lambda batch: -batch.states.capacity)
                ]
                for job in wait(jobs, return_when=FIRST_EXCEPTION).done:
                    job.result()
            finally:
                cancelled.set()
        self._level = stop, [batch.states for batch in self._batches]

    def stack_records(self, select: Callable[[Record], Any] = lambda records: records) -> tuple:
        """Return the saved sweeps' numbers, and the selected records as (chain, draw, ...)."""
        parts = [trace.concatenate_records(select) for trace in self.traces]
        joined = concatenate_draws([records for _, records in parts])
        sweeps, shape = parts[0][0], (len(parts), len(parts[0][0]))
        return sweeps, jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), joined)

    def partitions(self, sweeps: np.ndarray, records: Record) -> Partitions:
        """Return the stored labels of all chains, given the result of `stack_records`."""
        indices = [
            (chain, np.searchsorted(sweeps, sweep))
            for chain, trace in enumerate(self.traces)
            for sweep in trace.by_row
        ]
        saved = [values for trace in self.traces for values in trace.by_row.values()]
        labels, imputed_values = jax.tree.map(lambda *each: np.stack(each), *saved)
        assignments, index = records.draw.parent_indices, tuple(np.array(indices).T)
        assignments = None if assignments is None else np.asarray(assignments)[index]  # type: ignore[assignment]
        return Partitions(labels, assignments, index, imputed_values)  # type: ignore[arg-type]
