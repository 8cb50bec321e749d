"""How long the chains run: for a given length, or until they agree."""

import time
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

from numpyro_bnp.data.memory import check_memory
from numpyro_bnp.infer.chains import Chains
from numpyro_bnp.posterior.diagnostics import MAX_R_HAT, MIN_ESS, Summaries, build_convergence_table

DEFAULT_WARMUP = 500  # when only num_samples is given
_FIRST_DRAWS = 500
_MAX_DRAWS = 6000
_MAX_STORED_BYTES = 2**26  # for each chain
_WARMUP_FRACTIONS = 0.1, 0.5
# Stopping at the first pass selects optimistic estimates, so the rule has a margin.
_MARGIN = 1.05
_MIN_SWEEPS_BEFORE_STOP, _MAX_PROJECTED_FACTOR = 5000, 8
_FIRST_ROUND = 32
_ROUND_SECONDS = 4.0


def compute_default_max_sweeps(num_rows: int) -> int:
    return int(np.clip(4e8 / num_rows, 2_000, 40_000))


class ChainRunner:
    """Advances the chains in rounds of a few seconds, which is all that an interruption loses."""

    def __init__(self, chains: Chains, bar: tqdm, on_round: Callable[[], None]) -> None:
        self.chains, self.bar, self._on_round = chains, bar, on_round
        self._sweeps = _FIRST_ROUND

    def advance(self, stop: int) -> None:
        chains, bar = self.chains, self.bar
        bar.total = max(stop, chains.num_sweeps) * len(chains.traces)

        def report(num_sweeps: int) -> None:
            with bar.get_lock():
                bar.update(num_sweeps)

        while chains.num_sweeps < stop:
            start_time, count = time.perf_counter(), min(self._sweeps, stop - chains.num_sweeps)
            chains.advance(chains.num_sweeps + count, report)
            affordable = (
                count
                * _ROUND_SECONDS
                / chains.executor.all_reduce_max(time.perf_counter() - start_time)
            )
            self._sweeps = int(np.clip(affordable, max(2, self._sweeps // 2), 4 * self._sweeps))
            self._on_round()


def run_fixed(runner: ChainRunner, num_warmup: int | None, num_samples: int, thinning: int) -> None:
    """Go on until each chain has this many draws."""
    chains = runner.chains
    if chains.num_sweeps == 0:
        chains.first_saved_sweep = DEFAULT_WARMUP if num_warmup is None else num_warmup
        chains.thinning = thinning
    first = chains.first_saved_sweep + int(chains.traces[0].sweeps[:1].sum())
    runner.advance(first + 1)
    size = num_samples * sum(trace.count_bytes_per_draw() for trace in chains.traces)
    check_memory(f"{num_samples:,} draws a chain", size / 8, "keep fewer, and raise thinning")
    runner.advance(first + (num_samples - 1) * chains.thinning + 1)


def run_until_converged(
    runner: ChainRunner,
    num_warmup: int | None,
    thinning: int,
    max_sweeps: int,
    may_stop_early: bool,
) -> None:
    """Extend the chains until they agree. Unless it is given, the warm-up grows with them."""
    chains = runner.chains
    if chains.num_sweeps == 0:
        min_warmup = min(chains.min_warmup, max_sweeps // 2)
        chains.first_saved_sweep, chains.thinning = (
            min_warmup if num_warmup is None else num_warmup,
            thinning,
        )
    fractions = _WARMUP_FRACTIONS if num_warmup is None else (0.0,)
    done = chains.num_sweeps - chains.first_saved_sweep
    length, max_draws = max(_FIRST_DRAWS * chains.thinning, done), _MAX_DRAWS
    max_draws = max(max_draws, done // chains.thinning + 1)
    while True:
        length = max(1, min(length, max_sweeps - chains.first_saved_sweep))
        while length > max_draws * chains.thinning:
            chains.thinning *= 2
            chains.keep(0)
        runner.advance(chains.first_saved_sweep + length)
        sweeps, summaries = chains.stack_records(lambda records: records.summaries)
        # Draws that were dropped before an earlier stop count towards the warm-up.
        starts = [int(np.searchsorted(sweeps, fraction * sweeps[-1])) for fraction in fractions]
        tables = [_build_table_from(summaries, start) for start in starts]
        shortfalls = chains.executor.all_reduce_max(
            [_estimate_shortfall(table) for table in tables]
        )
        best = 0 if shortfalls[0] <= 1 else int(np.argmin(shortfalls))
        worst = tables[best]
        runner.bar.set_postfix_str(
            f"R-hat {worst['r_hat'].max():.3f}, ESS {worst['ess'].min():.0f}", False
        )
        should_stop = may_stop_early and should_stop_early(
            chains.num_sweeps, shortfalls[best], max_sweeps
        )
        if shortfalls[best] <= 1 or chains.num_sweeps >= max_sweeps or should_stop:
            chains.keep(sweeps[starts[best]])
            return
        affordable = _MAX_STORED_BYTES / max(
            trace.count_bytes_per_draw() for trace in chains.traces
        )
        max_draws = int(np.clip(affordable, 2 * _FIRST_DRAWS, _MAX_DRAWS))
        # Early estimates of the shortfall are noisy, so each round's growth is capped.
        length = int(length * np.clip(shortfalls[best], 1.1, 1.3))


def should_stop_early(num_sweeps: int, shortfall: float, max_sweeps: int) -> bool:
    """Whether the chains have had a fair trial, and would need many times the cap."""
    return (
        num_sweeps >= _MIN_SWEEPS_BEFORE_STOP
        and num_sweeps * shortfall > _MAX_PROJECTED_FACTOR * max_sweeps
    )


def _build_table_from(summaries: Summaries, start: int) -> pd.DataFrame:
    later = jax.tree.map(lambda array: array[:, start:], summaries)
    return build_convergence_table(later, range(summaries.mean.shape[-1]))


def _estimate_shortfall(table: pd.DataFrame) -> float:
    """Guess by what factor the chains must grow."""
    by_r_hat = (table["r_hat"].max() - 1) / (MAX_R_HAT - 1)
    by_ess = MIN_ESS / table["ess"].min(skipna=False)
    return float(np.nan_to_num(_MARGIN * np.maximum(by_r_hat, by_ess), nan=np.inf))
