"""Clocks, new processes and Markdown tables for the benchmarks. It does not import JAX."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def use_one_core() -> None:
    """Call this before JAX starts its threads. The peers' processes inherit it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def run_timed(function: Callable, *arguments: Any, **options: Any) -> tuple[float, Any]:
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_time, result


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run_in_subprocess(function: Callable, *arguments: Any) -> Any:
    """So that its compilation and peak memory are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def format_cell(cell: object) -> str:
    """Floats get three significant figures, or all of their whole part."""
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(format_cell, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")
