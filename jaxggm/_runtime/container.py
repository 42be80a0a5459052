"""The memory and cores of this process, within the limits of its container.

psutil reports those of the host. On Linux a container's limits are those of the control group of
the process and of each ancestor, in either version of the interface.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


@cache
def get_memory_limit() -> int:
    """Return the bytes of physical memory that the process may use."""
    limits = [psutil.virtual_memory().total]
    for directory in _list_group_directories("memory"):
        limits += _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def count_usable_cores() -> int:
    """Return how many cores the process may keep busy."""
    process = psutil.Process()
    has_affinity = hasattr(process, "cpu_affinity")  # macOS has none
    core_count = len(process.cpu_affinity()) if has_affinity else os.cpu_count() or 1
    return min([core_count, *_get_core_quotas()])


@cache
def _get_core_quotas() -> list[int]:
    quotas = []
    for directory in _list_group_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return quotas


def _list_group_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of the process's control group and of its ancestors."""
    for line in _read_text(MEMBERSHIP_FILE).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            path = Path(group.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / part for part in (path, *path.parents))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the numbers in those files that exist. "max" and -1 mean no limit, and are skipped."""
    words = " ".join(_read_text(directory / name) for name in file_names).split()
    return [int(word) for word in words if word.isdigit()]


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except OSError:
        return ""
