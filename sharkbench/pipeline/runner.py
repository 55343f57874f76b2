"""An engine in a process of its own: checked there, or timed there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.engines.base import Prepared
from sharkbench.machine.affinity import pin_workers
from sharkbench.measure import clock
from sharkbench.measure.race import Startup
from sharkbench.pipeline.loaded import Loaded, Trial
from sharkbench.workers.pool import Pool
from sharkbench.workers.worker import Worker


@dataclass
class EngineProcess:
    """A Runner in the race."""

    pool: Pool
    prepared: Prepared
    threads: int
    golden: Path
    _worker: Worker | None = None

    def trial(self) -> Trial:
        try:
            self._load(is_alone=False)
            return self._ask("check", "trial")
        finally:
            self.stop()

    def start(self) -> Startup:
        self._load(is_alone=True)
        return self._ask("run", "warm_up")

    def time(self, calls: int) -> clock.Round:
        return self._ask("bench", "time", calls)

    def peak_memory(self) -> int:
        return self._ask("bench", "peak_memory")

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
        if is_alone:
            self._worker.call("run", pin_workers, self.threads)
        self._worker.call("run", Loaded, self.prepared, self.threads, self.golden, keep=True)

    def _ask(self, stage: str, method: str, *arguments: Any) -> Any:
        assert self._worker
        self._worker.resume()
        try:
            return self._worker.call(stage, method, *arguments)
        finally:
            self._worker.suspend()
