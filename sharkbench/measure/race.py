"""Times runners against each other: fresh processes, short rounds, rotating order."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Protocol

from sharkbench.errors import StageError
from sharkbench.measure.clock import Round
from sharkbench.measure.statistics import Samples

# The timed calls of one set, over all runners, take about this long unless --iterations says otherwise.
SET_SECONDS = 3.0
ROUND_SECONDS = 0.05
MIN_ITERATIONS, MAX_ITERATIONS = 10, 2000
MIN_ROUNDS = 6
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Startup:
    load_seconds: float
    first_call_seconds: float


class Runner(Protocol):
    """It is suspended whenever none of these is running."""

    def start(self) -> Startup:
        """Loads and warms up in a fresh process."""

    def time(self, calls: int) -> Round: ...

    def peak_memory(self) -> int: ...

    def stop(self) -> None:
        """Ends the process, if there is one."""


@dataclass(frozen=True)
class RacePlan:
    """With `in_blocks`, one runner at a time is in memory."""

    sets: int
    calls_per_round: list[int]
    in_blocks: bool = False


@dataclass
class Timing:
    rounds: list[list[Round]] = field(default_factory=list)
    startups: list[Startup] = field(default_factory=list)
    peak_memory: int = 0
    error: StageError | None = None

    @property
    def samples(self) -> Samples:
        return [[each.seconds for each in rounds] for rounds in self.rounds]

    @property
    def paces(self) -> Samples:
        """Under load: the seconds from one answer to the next, as one sample a round."""
        return [[[each.wall_seconds / len(each.seconds)] for each in rounds] for rounds in self.rounds]

    @property
    def calls_per_s(self) -> float:
        return 1 / median(pace for rounds in self.paces for (pace,) in rounds)

    @property
    def cpu_over_wall(self) -> float:
        rounds = [each for rounds in self.rounds for each in rounds]
        return sum(each.cpu_seconds for each in rounds) / sum(each.wall_seconds for each in rounds)


def plan_rounds(
    call_seconds: Sequence[float],
    iterations: int | None,
    set_seconds: float = SET_SECONDS,
    least: int = MIN_ITERATIONS,
    round_seconds: float = ROUND_SECONDS,
) -> list[int]:
    """Cuts a process's timed calls into rounds. Every runner gets the same ones."""
    iterations = iterations or min(max(round(set_seconds / sum(call_seconds)), least), MAX_ITERATIONS)
    calls = max(min(least, 2), round(round_seconds * len(call_seconds) / sum(call_seconds)))
    rounds = min(iterations, max(MIN_ROUNDS, iterations // calls))
    return [iterations // rounds + (index < iterations % rounds) for index in range(rounds)]


def race(runners: Mapping[str, Runner], plan: RacePlan) -> dict[str, Timing]:
    """A runner that fails drops out, and the others go on."""
    timings = {name: Timing() for name in runners}
    for number in range(plan.sets):
        log.info("  set %d of %d", number + 1, plan.sets)
        order = _rotated(list(runners), number)
        for group in [[name] for name in order] if plan.in_blocks else [order]:
            _run_set([(runners[name], timings[name]) for name in group], plan)
    return timings


def _run_set(group: list[tuple[Runner, Timing]], plan: RacePlan) -> None:
    def each(order: list[tuple[Runner, Timing]], step: Callable[..., None], *arguments: int) -> None:
        for runner, timing in order:
            if timing.error is None:
                try:
                    step(runner, timing, *arguments)
                except StageError as error:
                    timing.error = error
                    runner.stop()

    try:
        each(group, _start)
        for number, calls in enumerate(plan.calls_per_round):
            each(_rotated(group, number), _time, calls)
        each(group, _note_memory)
    finally:
        for runner, _ in group:
            runner.stop()


def _start(runner: Runner, timing: Timing) -> None:
    timing.startups.append(runner.start())
    timing.rounds.append([])


def _time(runner: Runner, timing: Timing, calls: int) -> None:
    timing.rounds[-1].append(runner.time(calls))


def _note_memory(runner: Runner, timing: Timing) -> None:
    timing.peak_memory = max(timing.peak_memory, runner.peak_memory())


def _rotated(items: list, steps: int) -> list:
    return items[steps % len(items) :] + items[: steps % len(items)]
