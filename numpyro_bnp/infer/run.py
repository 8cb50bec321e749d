"""A run of the sampler, new or resumed, from the set-up to the samples."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_bnp.data.training import TrainingSet, TrainingSetWithoutRows
from numpyro_bnp.infer import run_length
from numpyro_bnp.infer.chains import Chains, Progress
from numpyro_bnp.infer.compiled_code import clear_caches_near_mmap_limit
from numpyro_bnp.infer.placement import SingleDeviceExecutor, choose_device
from numpyro_bnp.infer.sharded import ShardedExecutor, has_remote_rows
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.posterior.partitions.labels import OmittedPartitions, Partitions
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.samplers.registry import set_up
from numpyro_bnp.samplers.sampler import Record, Setup


class Request(NamedTuple):
    """The sampling arguments of `fit`."""

    seed: int
    num_chains: int
    num_warmup: int | None
    thinning: int
    num_samples: int | None
    max_sweeps: int | None


class Run(NamedTuple):
    """Everything that a fit holds, and that a file keeps."""

    model: BuiltInModel  # as the user gave it
    resolved: BuiltInModel
    training: TrainingSet
    request: Request
    seconds: float = 0.0
    samples: Samples | None = None  # None until the warm-up ends
    progress: Progress | None = None  # None for exact draws
    cap: int | None = None  # on the sweeps of a run of automatic length
    is_interrupted: bool = False
    has_unknown_state: bool = False  # whether its file has a sampler state of a later version

    def without_rows(self) -> "Run":
        """Return a copy that holds no row of the data, and no value for each row."""
        if self.model.needs_rows_to_predict:
            raise ValueError(
                f"include_data=False cannot apply to {type(self.model).__name__}, whose "
                "predictions are made from every fitted value of the covariate that orders the rows"
            )
        if not self.training.has_rows:
            return self
        training = TrainingSetWithoutRows.from_training_set(self.training)
        partitions: Any = OmittedPartitions()
        samples = self.samples and self.samples._replace(training=training, partitions=partitions)
        return self._replace(training=training, samples=samples, progress=None)

    def check_state(self) -> None:
        if self.has_unknown_state:
            raise ValueError(
                "the fit's file has the sampler state of a later version of numpyro_bnp; "
                "upgrade it to continue the chains, or to save the fit again"
            )

    def check_whole(self, operation: str) -> None:
        """Raise ValueError if the fit holds only one process's rows."""
        if self.progress and has_remote_rows(
            self.model, self.progress.batches[0][1], self.training
        ):
            raise ValueError(f"{operation} needs all the rows, but this fit has only one process's")


def advance(
    run: Run,
    shows_progress: bool,
    on_round: Callable[[Callable[[], Run]], None] = lambda _: None,
    devices: Sequence[Any] | None = None,
) -> Run:
    """Sample until the run's request is met, or until Ctrl-C.

    `on_round` is called whenever the chains are level, with a function that returns the run so far.
    """
    device = choose_device(len(run.training.y)) if devices is None else devices[0].platform
    with jax.default_device(device):
        return _advance(run, shows_progress, on_round, devices)


def _advance(
    run: Run,
    shows_progress: bool,
    on_round: Callable[[Callable[[], Run]], None],
    devices: Sequence[Any] | None,
) -> Run:
    start_time, request, training = time.perf_counter(), run.request, run.training
    clear_caches_near_mmap_limit()
    setup = set_up(run.resolved, training)
    if setup.draw_exactly is not None:
        records, partitions, solution = setup.draw_exactly(
            request.seed, request.num_chains, request.num_samples
        )
        samples = _build_samples(setup, training, records, partitions, 0, 1)._replace(
            exact=solution
        )
        return run._replace(samples=samples, seconds=run.seconds + time.perf_counter() - start_time)

    executor = SingleDeviceExecutor(setup) if devices is None else ShardedExecutor(setup, devices)
    if run.progress is None:
        chains = Chains.start(executor, request.seed, request.num_chains)
    else:
        chains = Chains.restore(executor, run.progress, run.samples)
    cap = None
    if request.num_samples is None:
        allowance = run_length.compute_default_max_sweeps(
            int(executor.all_reduce_max(len(training.y)))
        )
        cap = request.max_sweeps or (request.num_warmup or 0) + allowance

    def build_partial_run(is_interrupted: bool = False) -> Run:
        samples, progress = None, chains.progress()
        if len(progress.sweeps):
            sweeps, records = chains.stack_records()
            length = chains.first_saved_sweep + int(sweeps[0]), chains.thinning
            samples = _build_samples(
                setup, training, records, chains.partitions(sweeps, records), *length
            )
        seconds = run.seconds + time.perf_counter() - start_time
        return run._replace(
            seconds=seconds,
            samples=samples,
            progress=progress,
            cap=cap,
            is_interrupted=is_interrupted,
        )

    done = chains.num_sweeps * request.num_chains
    with open_progress_bar(shows_progress, desc="Sampling", unit=" sweeps", initial=done) as bar:
        runner = run_length.ChainRunner(chains, bar, lambda: on_round(build_partial_run))
        try:
            if cap is None:
                run_length.run_fixed(
                    runner, request.num_warmup, request.num_samples or 0, request.thinning
                )
            else:
                options = request.num_warmup, request.thinning, cap, request.max_sweeps is None
                run_length.run_until_converged(runner, *options)
        except KeyboardInterrupt:
            chains.roll_back()
            return build_partial_run(is_interrupted=True)
    return build_partial_run()


def _build_samples(
    setup: Setup,
    training: TrainingSet,
    records: Record,
    partitions: Partitions,
    num_warmup: int,
    thinning: int,
) -> Samples:
    return Samples(
        setup.model,
        training,
        setup.sampler.predictor,
        setup.sampler.monitored.row_indices,
        setup.sampler.name_summaries(training.rows),
        records.draw,
        records.summaries,
        np.asarray(records.truncation_full),
        records.moves,
        partitions,
        num_warmup,
        thinning,
    )


def open_progress_bar(shown: bool, **options: Any) -> Any:
    with warnings.catch_warnings():
        # In a notebook without widgets, tqdm falls back on text and need not say so.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    # In a log file every refresh is one more line.
    interval = 0.25 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10.0
    return tqdm(disable=not shown, mininterval=interval, **options)
