"""Hands tasks to the seats of a crew, and hands them out again when a seat is lost."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.request.settings import Settings
from sharkbench.suite.workplace import Attempt, Survey, Task, Workplace, open_workplace

# A task that has seen so many workers die is taken to be what kills them.
MAX_LOSSES = 3
LOOK_SECONDS, PATIENCE_SECONDS = 2, 120
log = logging.getLogger(__name__)


class Lost(Exception):
    """The worker went away in the middle of a task."""


@dataclass(frozen=True)
class Seat:
    name: str
    survey: Survey = field(compare=False)
    perform: Callable[[Task], Any] = field(compare=False)


class Crew(Protocol):
    def surveys(self) -> list[Survey]:
        """Of every place that has been seen. All have the same toolchain."""

    def seats(self, alone: bool) -> list[Seat]:
        """Those that are there now. A seat for a task that works `alone` has all of its machine."""


class LocalCrew:
    def __init__(self, stack: ExitStack, settings: Settings, samples: list[Case], jobs: int) -> None:
        self._settings, self._jobs = settings, jobs
        self._whole = stack.enter_context(open_workplace(settings))
        self._sharing, self._shares = stack.enter_context(ExitStack()), list[Workplace]()
        self._survey = self._whole.survey(samples)

    def surveys(self) -> list[Survey]:
        return [self._survey]

    def seats(self, alone: bool) -> list[Seat]:
        if alone or self._jobs == 1:
            self._sharing.close()  # Their frameworks take memory.
            self._shares.clear()
            return [Seat("whole", self._survey, self._whole.perform)]
        while len(self._shares) < self._jobs:
            self._shares.append(self._sharing.enter_context(open_workplace(self._settings, self._jobs)))
        return [Seat(f"share {number}", self._survey, each.perform) for number, each in enumerate(self._shares)]


def work_through(crew: Crew, tasks: Sequence[Task], alone: bool) -> Iterator[tuple[Any, Any]]:
    """Yields each task with its answer as it ends. The answer is None for one that was given up."""
    waiting, busy, losses = list(tasks), set[Seat](), Counter[int]()
    ended: SimpleQueue[tuple[Seat, Task, Any, Exception | None]] = SimpleQueue()

    def work(seat: Seat, task: Task) -> None:
        try:
            ended.put((seat, task, seat.perform(task), None))
        except Exception as error:
            ended.put((seat, task, None, error))

    last_busy = time.monotonic()
    while waiting or busy:
        seats, known = crew.seats(alone), crew.surveys()
        here = [seat.survey for seat in seats]
        for seat in seats:
            if seat in busy or (alone and any(other.survey.host == seat.survey.host for other in busy)):
                continue
            index = next((index for index, task in enumerate(waiting) if _fits(task, seat.survey, here, known)), None)
            if index is not None:
                busy.add(seat)
                threading.Thread(target=work, args=(seat, waiting.pop(index)), daemon=True).start()
        if busy:
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy > PATIENCE_SECONDS:
            raise RequestError(f"No worker is left for {len(waiting)} Cases. Start one, and run again with --resume.")
        try:
            seat, task, answer, failure = ended.get(timeout=LOOK_SECONDS)
        except Empty:
            continue
        busy.remove(seat)
        if isinstance(failure, Lost):
            losses[id(task)] += 1
            log.warning("%s was lost while it had %s", seat.name, task.planned.label)
            if losses[id(task)] < MAX_LOSSES:
                waiting.insert(0, task)
                continue
        elif failure:
            raise failure
        yield task, answer
        last_busy = time.monotonic()


def _fits(task: Task, survey: Survey, here: list[Survey], known: list[Survey]) -> bool:
    target = task.planned.case.target
    if target not in survey.devices:
        # Only where no worker ever had the device is a Case merely compiled.
        return target not in survey.refusals and not any(target in each.devices for each in known)
    if target != "cpu" or task.cpu == survey.cpu:
        return True
    # What is built for "cpu" is built for one kind of CPU, and is compared on that kind alone.
    return isinstance(task, Attempt) and not any(each.cpu == task.cpu for each in here)
