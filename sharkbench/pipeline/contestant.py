"""An engine in a process of its own: checked there, or timed there."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.golden import Golden
from sharkbench.engines.base import Engine, Prepared
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict, check
from sharkbench.measure.race import Startup
from sharkbench.pipeline.workers.pool import Pool
from sharkbench.pipeline.workers.worker import Worker

WARM_UP_SECONDS = 0.1


@dataclass(frozen=True)
class Trial:
    """The check's verdict, and rough figures to plan the race with."""

    verdict: Verdict
    call_seconds: float
    peak_memory: int


class Loaded:
    """Lives in the worker."""

    def __init__(self, engine: Engine, prepared: Prepared, threads: int, golden_folder: Path) -> None:
        self._golden = Golden.open(golden_folder)
        started = time.perf_counter()
        self._call = engine.load(prepared, threads)
        self._load_seconds = time.perf_counter() - started
        timed = self._golden.sets[0]
        self._timed_call = partial(self._call, timed.entry_point, self._golden.inputs(timed))

    def warm_up(self) -> Startup:
        """Each round discards one more call, so a slow model needs no further ones here."""
        spent = first = clock.time_call(self._timed_call)
        while spent < WARM_UP_SECONDS:
            spent += clock.time_call(self._timed_call)
        return Startup(self._load_seconds, first)

    def trial(self) -> Trial:
        self.warm_up()
        seconds, memory = clock.time_call(self._timed_call), clock.peak_memory()
        return Trial(check(self._call, self._golden), seconds, memory)

    def time(self, calls: int) -> clock.Round:
        return clock.time_round(self._timed_call, calls)

    def peak_memory(self) -> int:
        return clock.peak_memory()


@dataclass
class EngineProcess:
    """A Contestant in the race."""

    pool: Pool
    engine: Engine
    prepared: Prepared
    threads: int
    golden: Path
    _worker: Worker | None = None

    def trial(self) -> Trial:
        try:
            self._load()
            return self._ask("check", "trial")
        finally:
            self.stop()

    def start(self) -> Startup:
        self._load()
        return self._ask("run", "warm_up")

    def time(self, calls: int) -> clock.Round:
        return self._ask("bench", "time", calls)

    def peak_memory(self) -> int:
        return self._ask("bench", "peak_memory")

    def stop(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _load(self) -> None:
        # Importing our own modules is not part of an engine's load time.
        self._worker = self.pool.worker((*self.prepared.imports, __name__, type(self.engine).__module__), "run")
        self._worker.call("run", Loaded, self.engine, self.prepared, self.threads, self.golden, keep=True)

    def _ask(self, stage: str, method: str, *arguments: Any) -> Any:
        assert self._worker
        self._worker.resume()
        try:
            return self._worker.call(stage, method, *arguments)
        finally:
            self._worker.suspend()
