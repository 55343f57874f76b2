"""The one clock, used inside each engine's process. Host arrays go in and host arrays come out."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path


@dataclass(frozen=True)
class Round:
    """For generation, `steps` cuts each call's seconds into its steps."""

    seconds: list[float]
    cpu_seconds: float
    wall_seconds: float
    steps: list[list[float]] = field(default_factory=list)


def time_call(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    outputs = call()
    seconds = clock() - started
    del outputs  # Freeing them is the caller's business, so it is not timed.
    return seconds


def time_round(
    call: Callable[[], object],
    calls: int,
    clock: Callable[[], float] = time.perf_counter,
    before: Callable[[], None] = lambda: None,
) -> Round:
    """Makes one call more than it times: the first after waking finds cold caches and sleeping threads.

    `before` prepares each call, and is not timed.
    """
    before()
    call()
    return _time_calls(call, calls, clock, before)


def time_steps(
    call: Callable[[Callable[[], object]], object], calls: int, clock: Callable[[], float] = time.perf_counter
) -> Round:
    """`call` gets a function to call at the end of each step."""
    marks: list[list[float]] = []

    def marked() -> object:
        own = [clock()]
        marks.append(own)
        return call(lambda: own.append(clock()))

    timed = _time_calls(marked, calls, clock)
    return replace(timed, steps=[[end - start for start, end in pairwise(own)] for own in marks])


def _time_calls(
    call: Callable[[], object], calls: int, clock: Callable[[], float], before: Callable[[], None] = lambda: None
) -> Round:
    gc.disable()
    try:
        cpu_started, started = time.process_time(), clock()
        seconds = []
        for _ in range(calls):
            before()
            seconds.append(time_call(call, clock))
        return Round(seconds, time.process_time() - cpu_started, clock() - started)
    finally:
        gc.enable()


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
