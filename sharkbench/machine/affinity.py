"""Which cores an engine's worker threads run on. They are pinned only in a process that races on all of them."""

import os
from collections.abc import Iterable
from pathlib import Path

from sharkbench.machine.resources import cpu_quota, physical_cores

TASKS = Path("/proc/self/task")
_pinned_cores: list[set[int]] = []


def pin_workers(threads: int) -> None:
    """Has the engine that this process loads next pin its workers, if it has a thread for every core.

    With fewer, or under a quota, the cores are shared, and only the kernel knows which of them are free.
    """
    cores = physical_cores()
    _pinned_cores[:] = cores if threads == len(cores) <= cpu_quota() else []


def pinned_cores() -> list[set[int]]:
    """The logical CPUs for each worker. Empty if workers are not to be pinned."""
    return list(_pinned_cores)


def thread_ids() -> set[int]:
    return {int(task.name) for task in TASKS.iterdir()}


def pin(workers: Iterable[int], cores: Iterable[set[int]]) -> None:
    for worker, cpus in zip(sorted(workers), cores, strict=False):
        os.sched_setaffinity(worker, cpus)
