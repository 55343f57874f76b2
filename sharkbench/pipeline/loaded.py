"""An engine that is loaded, with the Golden's timed inputs. It lives in the worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sharkbench.core.golden import Golden
from sharkbench.engines.base import Prepared
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict
from sharkbench.measure.device_memory import used_and_free
from sharkbench.measure.race import Startup
from sharkbench.scenarios import scenario_of


@dataclass(frozen=True)
class Trial:
    """The check's verdict, and rough figures to plan the race with."""

    verdict: Verdict
    call_seconds: float
    peak_memory: int
    device_memory: int | None = None


def _device_meter(prepared: Prepared) -> Callable[[], int | None]:
    """Started before the engine loads. Engines keep what they have allocated, so the growth is the peak."""
    if before := used_and_free(prepared.device):
        return lambda: max((used_and_free(prepared.device) or before)[0] - before[0], 0)
    return (prepared.device and prepared.device_bytes) or (lambda: None)


class Loaded:
    def __init__(self, prepared: Prepared, threads: int, golden_folder: Path) -> None:
        golden, self._device_memory = Golden.open(golden_folder), _device_meter(prepared)
        started = time.perf_counter()
        loaded = prepared.load(prepared, threads)
        self._load_seconds = time.perf_counter() - started
        self._session = scenario_of(golden.signature).session(loaded, golden)

    def warm_up(self) -> Startup:
        return Startup(self._load_seconds, self._session.warm_up())

    def trial(self) -> Trial:
        figures = self._session.estimate(), clock.peak_memory(), self._device_memory()
        return Trial(self._session.check(), *figures)

    def time(self, calls: int) -> clock.Round:
        return self._session.time(calls)

    def peak_memory(self) -> int:
        return clock.peak_memory()
