"""The memory that the process may use, and the check of a result's size against it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controllers of a line in the membership file: those of cgroup v2, and of v1.
_CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


class MemoryLimitError(ValueError):
    """A result would not fit in the available memory."""


def format_size(num_values: float) -> str:
    return f"{8e-9 * num_values:,.1f} GB" if num_values > 1e8 else f"{8e-6 * num_values:,.1f} MB"


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits of the process's control group and of its ancestors, in bytes."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        for controller in _CGROUP_LIMIT_FILES.keys() & controllers.split(","):
            directory = Path(group.lstrip("/"))
            for ancestor in directory, *directory.parents:
                path = _CGROUP_ROOT / controller / ancestor / _CGROUP_LIMIT_FILES[controller]
                if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdigit():
                    yield int(limit)


def get_memory_limit(device: Any = None) -> tuple[float, str]:
    """Return the bytes of an accelerator, or else of the host, and the name of their owner."""
    if device is not None and (limit := (device.memory_stats() or {}).get("bytes_limit")):
        return limit, f"the {device.device_kind}'s"
    limits = [(float(limit), "this container's") for limit in _read_cgroup_limits()]
    if hasattr(os, "sysconf"):
        limits.append((os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "this machine's"))
    return min(limits, default=(math.inf, ""))


def check_memory(description: str, num_values: float, remedy: str, device: Any = None) -> None:
    """Raise ValueError if `num_values` doubles would fill over half the available memory."""
    num_bytes, location = get_memory_limit(device)
    if num_values > (max_values := num_bytes / 16):
        raise MemoryLimitError(
            f"{description} would take {format_size(num_values)}, "
            f"and the limit is half of {location} "
            f"memory, {format_size(max_values)}; {remedy}"
        )
