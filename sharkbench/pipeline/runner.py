"""An engine in a process of its own: checked there, or timed there."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.golden import Golden
from sharkbench.core.result import QuantisationLoss
from sharkbench.engines.base import Prepared
from sharkbench.machine.affinity import pin_workers
from sharkbench.machine.gpu import used_and_free
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict
from sharkbench.measure.race import Startup
from sharkbench.scenarios import scenario_of
from sharkbench.workers.pool import Pool
from sharkbench.workers.worker import Worker


@dataclass(frozen=True)
class CheckRun:
    """The check's verdict, and rough figures to plan the race with."""

    verdict: Verdict
    call_seconds: float
    peak_memory: int
    device_memory: int | None = None
    loss: QuantisationLoss | None = None


@dataclass
class EngineProcess:
    """A Runner in the race."""

    pool: Pool
    prepared: Prepared
    threads: int
    golden: Path
    _worker: Worker | None = None

    def check(self, reference: Path | None = None) -> CheckRun:
        try:
            self._load(is_alone=False)
            return self._ask("check", "check", reference)
        finally:
            self.stop()

    def start(self) -> Startup:
        self._load(is_alone=True)
        return self._ask("run", "warm_up")

    def time(self, calls: int) -> clock.Round:
        return self._ask("bench", "time", calls)

    def peak_memory(self) -> int:
        return self._ask("bench", clock.peak_memory)

    def stop(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _load(self, is_alone: bool) -> None:
        """Checks run side by side, and a race has the machine to itself."""
        # Importing our own modules is not part of an engine's load time.
        loader, runtime = getattr(self.prepared.load, "func", self.prepared.load), self.prepared.runtime
        imports = (*self.prepared.imports, __name__, loader.__module__)
        self._worker = self.pool.worker(imports, "run", runtime.bindings if runtime else None)
        if is_alone and self._is_pinned:
            self._worker.call("run", pin_workers, self.threads)
        self._worker.call("run", *self._far_side(), keep=True)

    def _far_side(self) -> tuple[Any, ...]:
        """The class of the object that the worker keeps, and its arguments."""
        return _Loaded, self.prepared, self.threads, self.golden

    @property
    def _is_pinned(self) -> bool:
        return True

    def _ask(self, stage: str, function: Callable[..., Any] | str, *arguments: Any) -> Any:
        assert self._worker
        self._worker.resume()
        try:
            return self._worker.call(stage, function, *arguments)
        finally:
            self._worker.suspend()


class _Loaded:
    """The worker's side."""

    def __init__(self, prepared: Prepared, threads: int, golden_folder: Path) -> None:
        golden, self._prepared, self._before = Golden.open(golden_folder), prepared, used_and_free(prepared.device)
        started = time.perf_counter()
        loaded = prepared.load(prepared, threads)
        self._load_seconds = time.perf_counter() - started
        self._session = scenario_of(golden.signature).session(loaded, golden)
        self._loss = partial(scenario_of(golden.signature).quantisation_loss, loaded)
        self.time = self._session.time

    def warm_up(self) -> Startup:
        return Startup(self._load_seconds, self._session.warm_up())

    def check(self, reference: Path | None) -> CheckRun:
        figures = self._session.estimate(), clock.peak_memory(), self._device_memory()
        verdict = self._session.check()
        return CheckRun(verdict, *figures, self._loss(reference) if reference and not verdict.fault else None)

    def _device_memory(self) -> int | None:
        """Engines keep what they have allocated, so the growth since before loading is the peak."""
        device, own_count = self._prepared.device, self._prepared.device_bytes
        if self._before:
            return max((used_and_free(device) or self._before)[0] - self._before[0], 0)
        return own_count() if device and own_count else None
