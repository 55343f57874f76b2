"""Schedules tasks on an executor's slots, and retries those whose worker is lost."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.request.settings import Settings
from sharkbench.suite.execution.tasks import RaceTask, Task, WorkerInfo
from sharkbench.suite.execution.worker import NightlyWorker, open_worker

# A task that has seen so many workers die is taken to be what kills them.
MAX_LOSSES = 3
POLL_SECONDS, MAX_IDLE_SECONDS = 2, 120
T = TypeVar("T", bound=Task)
log = logging.getLogger(__name__)


class WorkerLost(Exception):
    """The worker went away in the middle of a task."""


@dataclass(frozen=True)
class Slot:
    """Room on a worker for one task at a time."""

    name: str
    worker: WorkerInfo = field(compare=False)
    execute: Callable[[Task], Any] = field(compare=False)


class Executor(Protocol):
    def workers(self) -> list[WorkerInfo]:
        """Every worker seen so far, also lost ones. All have the same toolchain."""

    def slots(self, exclusive: bool) -> list[Slot]:
        """The slots that exist now. An `exclusive` one has all of its machine's cores and memory."""


class LocalExecutor:
    """Splits this machine into `jobs` slots."""

    def __init__(self, stack: ExitStack, settings: Settings, samples: list[Case], jobs: int) -> None:
        self._settings, self._jobs = settings, jobs
        self._whole = stack.enter_context(open_worker(settings))
        self._sharing, self._shares = stack.enter_context(ExitStack()), list[NightlyWorker]()
        self._info = self._whole.describe(samples)

    def workers(self) -> list[WorkerInfo]:
        return [self._info]

    def slots(self, exclusive: bool) -> list[Slot]:
        if exclusive or self._jobs == 1:
            self._sharing.close()  # Their frameworks take memory.
            self._shares.clear()
            return [Slot("the whole machine", self._info, self._whole.execute)]
        while len(self._shares) < self._jobs:
            self._shares.append(self._sharing.enter_context(open_worker(self._settings, self._jobs)))
        return [Slot(f"slot {number}", self._info, each.execute) for number, each in enumerate(self._shares, 1)]


def run_tasks(executor: Executor, tasks: Sequence[T], exclusive: bool) -> Iterator[tuple[T, Any]]:
    """Yields each task with its outcome as it ends, or with None once it has lost MAX_LOSSES workers."""
    waiting, busy, losses = list(tasks), set[Slot](), Counter[int]()
    ended: SimpleQueue[tuple[Slot, T, Any]] = SimpleQueue()

    def execute(slot: Slot, task: T) -> None:
        try:
            ended.put((slot, task, slot.execute(task)))
        except Exception as error:
            ended.put((slot, task, error))

    last_busy = time.monotonic()
    while waiting or busy:
        slots, known = executor.slots(exclusive), executor.workers()
        live = [slot.worker for slot in slots]
        for slot in slots:
            if slot in busy or (exclusive and any(other.worker.host == slot.worker.host for other in busy)):
                continue
            index = next((index for index, task in enumerate(waiting) if _fits(task, slot.worker, live, known)), None)
            if index is not None:
                busy.add(slot)
                # A thread pool would wait for its tasks at exit, also after Ctrl-C.
                threading.Thread(target=execute, args=(slot, waiting.pop(index)), daemon=True).start()
        if busy:
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy > MAX_IDLE_SECONDS:
            raise RequestError(f"No worker is left for {len(waiting)} Cases. Start one, and run again with --resume.")
        try:
            slot, task, answer = ended.get(timeout=POLL_SECONDS)
        except Empty:
            continue
        busy.remove(slot)
        if isinstance(answer, WorkerLost):
            losses[id(task)] += 1
            log.warning("%s was lost while it ran %s", slot.name, task.planned.label)
            if losses[id(task)] < MAX_LOSSES:
                waiting.insert(0, task)
                continue
        elif isinstance(answer, Exception):
            raise answer
        yield task, None if isinstance(answer, WorkerLost) else answer
        last_busy = time.monotonic()


def _fits(task: Task, worker: WorkerInfo, live: list[WorkerInfo], known: list[WorkerInfo]) -> bool:
    target = task.planned.case.target
    if target not in worker.devices:
        # Only where no worker ever had the device is a Case merely compiled.
        return target not in worker.refusals and not any(target in each.devices for each in known)
    may_go_anywhere = not isinstance(task, RaceTask) and not any(each.cpu == task.cpu for each in live)
    return worker.has_hardware_for(task) or may_go_anywhere
