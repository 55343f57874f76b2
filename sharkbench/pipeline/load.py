"""Races engines under load, each at its best split of the threads into streams."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.golden import Golden
from sharkbench.core.result import Result
from sharkbench.engines.base import Prepared
from sharkbench.measure import statistics
from sharkbench.measure.clock import Round, time_call
from sharkbench.measure.load import Stream, time_under_load
from sharkbench.measure.race import MAX_ITERATIONS, MIN_ROUNDS, SET_SECONDS, RacePlan, Startup, race
from sharkbench.pipeline import qualify
from sharkbench.pipeline.qualify import MEMORY_SHARE, Candidate, needs_blocks
from sharkbench.pipeline.results import record_race
from sharkbench.pipeline.run import Run
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.scenarios import scenario_of

# From a loaded engine and its Golden to the calls that clients make.
MakeRequests = Callable[[Any, Golden], Sequence[Callable[[], object]]]
# With fewer, the 99th percentile is only the slowest request.
P99_REQUESTS, CHOICE_SETS = 100, 2
log = logging.getLogger(__name__)


def golden_request(loaded: Any, golden: Golden) -> list[Callable[[], object]]:
    return [scenario_of(golden.signature).session(loaded, golden).request]


@dataclass(frozen=True)
class Traffic:
    """`count` different requests, of `items` items each. One of them takes all engines together so many `seconds`."""

    make: MakeRequests = golden_request
    count: int = 1
    items: int | None = None
    seconds: float | None = None


@dataclass
class LoadedProcess(EngineProcess):
    clients: int = 1
    streams: int = 1
    make: MakeRequests = golden_request

    def _far_side(self) -> tuple[Any, ...]:
        return _Served, self.prepared, self.threads, self.golden, self.clients, self.streams, self.make

    @property
    def _is_pinned(self) -> bool:
        return self.streams == 1


class _Served:
    """The worker's side. Each stream loads in the thread that calls it, since some settings are a thread's own."""

    def __init__(
        self, prepared: Prepared, threads: int, folder: Path, clients: int, streams: int, make: MakeRequests
    ) -> None:
        golden, self._clients, started = Golden.open(folder), clients, time.perf_counter()
        load = partial(prepared.load, prepared, threads // streams)
        shared = prepared.share and streams > 1 and prepared.share(prepared, threads, streams)
        pools = [ThreadPoolExecutor(1) if streams > 1 else None for _ in range(streams)]
        loaded = [pool.submit(shared or load).result() if pool else load() for pool in pools]
        self._load_seconds = time.perf_counter() - started
        self._streams = [Stream(make(each, golden), pool) for each, pool in zip(loaded, pools, strict=True)]

    def warm_up(self) -> Startup:
        """Each stream meets each shape once, since an engine may prepare for it."""

        def each_once(stream: Stream) -> list[float]:
            return list(map(time_call, stream.requests))

        running = [stream.thread.submit(each_once, stream) for stream in self._streams if stream.thread]
        seconds = [each.result() for each in running] or [each_once(self._streams[0])]
        return Startup(self._load_seconds, seconds[0][0])

    def time(self, calls: int) -> Round:
        return time_under_load(self._streams, self._clients, calls)


def bench_under_load(
    run: Run, candidates: dict[str, Candidate], clients: int, traffic: Traffic | None = None
) -> list[Result]:
    """A new Result for each. Speed-ups are ratios of throughput."""
    traffic = traffic or Traffic()
    own = {name: replace(each, result=_copy(each.result, clients)) for name, each in candidates.items()}
    if passed := {name: each for name, each in own.items() if each.process}:
        log.info("bench, at concurrency %d: %s", clients, ", ".join(passed))
        seconds = traffic.seconds or sum(each.checked.call_seconds for each in passed.values() if each.checked)
        runners = {name: _best_split(run, name, each, clients, traffic, seconds) for name, each in passed.items()}
        least = -(-P99_REQUESTS // run.settings.processes) if run.settings.concurrency else 1
        rounds = _rounds(run, clients, traffic.count, max(SET_SECONDS / seconds, least))
        plan = RacePlan(run.settings.processes, rounds, needs_blocks(run, passed, _copies(runners)))
        with run.using_cpu(alone=True):
            timings = race(runners, plan)
        record_race(run, passed, plan, timings, lambda timing: timing.paces)
        for name, timing in ((name, timing) for name, timing in timings.items() if not timing.error):
            result, count = passed[name].result, sum(rounds) * plan.sets
            result.streams = runners[name].streams
            result.items_per_s = (traffic.items or result.case.batch_size or 1) * timing.calls_per_s
            if count < P99_REQUESTS and run.settings.concurrency:
                result.notes.append(f"Only {count} requests were timed, so p99 is about the slowest of them.")
    return [each.result for each in own.values()]


def _copy(result: Result, clients: int) -> Result:
    return replace(result, concurrency=clients, notes=list(result.notes), details=dict(result.details))


def _copies(runners: dict[str, LoadedProcess]) -> dict[str, int]:
    return {name: 1 if each.prepared.share else each.streams for name, each in runners.items()}


def _rounds(run: Run, clients: int, requests: int, wanted: float) -> list[int]:
    """Each round goes through all the requests, gives every stream a like share, and is long beside its start."""
    if run.settings.iterations:
        return [run.settings.iterations]
    step = math.lcm(requests, min(run.threads, clients)) if requests < clients else requests
    calls = -(-max(2 * clients, min(wanted, MAX_ITERATIONS) / MIN_ROUNDS) // step) * step
    return [int(calls)] * min(math.ceil(wanted / calls), MIN_ROUNDS)


def _best_split(
    run: Run, name: str, candidate: Candidate, clients: int, traffic: Traffic, seconds: float
) -> LoadedProcess:
    """The one with the most throughput, in a race of its own, so that luck cannot flatter the result."""
    assert candidate.process and candidate.checked
    one, room = candidate.process, run.memory_bytes * MEMORY_SHARE / candidate.checked.peak_memory
    most = 1 if one.prepared.device else min(clients, run.threads, clients if one.prepared.share else max(room, 1))
    splits = {
        str(streams): LoadedProcess(
            one.pool, one.prepared, one.threads, one.golden, None, clients, streams, traffic.make
        )
        for streams in range(1, int(most) + 1)
        if run.threads % streams == 0 or streams == int(most)
    }
    if len(splits) > 1:
        log.info("  choosing the streams of %s", name)
        rounds = _rounds(run, clients, traffic.count, qualify.CHOICE_SET_SECONDS / seconds)
        plan = RacePlan(min(CHOICE_SETS, run.settings.processes), rounds, sum(_copies(splits).values()) > room)
        with run.using_cpu(alone=True):
            paces = {each: timing.paces for each, timing in race(splits, plan).items() if not timing.error}
        if paces:  # Or else the race meets the same failure, and reports it.
            first = next(iter(paces.values()))
            speeds = {each: statistics.speedup(own, first).ratio for each, own in paces.items()}
            candidate.result.details["relative_throughputs"] = speeds
            return splits[max(speeds, key=speeds.__getitem__)]
    return splits["1"]
