"""The cores and memory that this process may really use, containers included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
MAX_THREADS = 64  # The most workers that one IREE executor has.


def default_threads() -> int:
    """The physical cores that affinity and quota allow."""
    return max(1, math.floor(min(len(physical_cores()), cpu_quota(), MAX_THREADS)))


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def physical_cores() -> list[set[int]]:
    """The logical CPUs that affinity allows, by core."""
    cores: dict[object, set[int]] = {}
    for cpu in sorted(allowed_cpus()):
        siblings = _read(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        cores.setdefault(siblings or cpu, set()).add(cpu)
    return list(cores.values())


def cpu_quota() -> float:
    quotas = [math.inf]
    for folder in _cgroups("cpu"):
        words = _read(folder / "cpu.max").split()
        words = words or [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
        if all(word.isdigit() for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def memory_headroom() -> float:
    """The bytes left under this process's cgroup limits. Cached files count as free."""
    headrooms = [math.inf]
    for folder in _cgroups("memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            usage = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            headrooms.append(int(limit) - int(usage.get("anon") or usage.get("total_rss") or 0))
    return min(headrooms)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in version 1 and version 2."""
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (relative, *relative.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
