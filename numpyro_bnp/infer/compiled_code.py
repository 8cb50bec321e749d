"""A guard against the limit that Linux sets on compiled code."""

import gc
from pathlib import Path

import jax

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def clear_caches_near_mmap_limit(reserve: int = 25_000) -> None:
    """Empty JAX's caches if the process is near its limit of memory mappings.

    Each compiled sampler holds thousands, and XLA aborts the process when they run out. The
    reserve is for a fit that grows its slots several times.
    """
    if _LIMIT.exists() and _MAPS.read_bytes().count(b"\n") > int(_LIMIT.read_text()) - reserve:
        jax.clear_caches()
        gc.collect()
