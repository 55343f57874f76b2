"""An engine that is loaded, with the Golden's timed inputs. It lives in the worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sharkbench.core.golden import Golden
from sharkbench.engines.base import Engine, Prepared
from sharkbench.errors import StageError
from sharkbench.measure import clock
from sharkbench.measure.check import Verdict, check
from sharkbench.measure.device_memory import used_and_free
from sharkbench.measure.generation_check import check_generation
from sharkbench.measure.race import Startup

WARM_UP_SECONDS = 0.1
# A whole generation is too long to throw away, so warming up and waking take only a few steps.
WARM_UP_STEPS, WAKING_STEPS, WAKING_TOKENS = 4, 2, 2


@dataclass(frozen=True)
class Trial:
    """The check's verdict, and rough figures to plan the race with."""

    verdict: Verdict
    call_seconds: float
    peak_memory: int
    device_memory: int | None = None


def load_engine(engine: Engine, prepared: Prepared, threads: int, golden_folder: Path) -> "Loaded | LoadedGenerator":
    golden = Golden.open(golden_folder)
    return (LoadedGenerator if golden.signature.generation else Loaded)(engine, prepared, threads, golden)


def _device_meter(engine: Engine, prepared: Prepared) -> Callable[[], int | None]:
    """Started before the engine loads. Engines keep what they have allocated, so the growth is the peak."""
    if before := used_and_free(prepared.device):
        return lambda: max((used_and_free(prepared.device) or before)[0] - before[0], 0)
    return getattr(engine, "device_bytes", lambda: None) if prepared.device else lambda: None


class Loaded:
    def __init__(self, engine: Engine, prepared: Prepared, threads: int, golden: Golden) -> None:
        self._golden, self._device_memory = golden, _device_meter(engine, prepared)
        started = time.perf_counter()
        self._call = engine.load(prepared, threads)
        self._load_seconds = time.perf_counter() - started
        self._timed = [(each.entry_point, golden.inputs(each)) for each in golden.timed_sets]

    def _timed_call(self) -> None:
        for entry_point, inputs in self._timed:
            self._call(entry_point, inputs)

    def warm_up(self) -> Startup:
        """Each round discards one more call, so a slow model needs no further ones here."""
        spent = first = clock.time_call(self._timed_call)
        while spent < WARM_UP_SECONDS:
            spent += clock.time_call(self._timed_call)
        return Startup(self._load_seconds, first)

    def trial(self) -> Trial:
        self.warm_up()
        figures = clock.time_call(self._timed_call), clock.peak_memory(), self._device_memory()
        return Trial(check(self._call, self._golden), *figures)

    def time(self, calls: int) -> clock.Round:
        return clock.time_round(self._timed_call, calls)

    def peak_memory(self) -> int:
        return clock.peak_memory()


class LoadedGenerator:
    """A call is one whole generation."""

    def __init__(self, engine: Engine, prepared: Prepared, threads: int, golden: Golden) -> None:
        if not hasattr(engine, "load_generator"):
            raise StageError("run", "This engine does not generate tokens. Leave it out with --engines.")
        self._golden, self._device_memory = golden, _device_meter(engine, prepared)
        started = time.perf_counter()
        self._generator = engine.load_generator(prepared, threads)
        self._load_seconds = time.perf_counter() - started
        timed = golden.sets[0]
        self._prompt, self._steps = golden.inputs(timed), len(golden.array(timed.script["tokens"]))

    def warm_up(self) -> Startup:
        """The first call is reported up to its first token."""
        (steps,) = clock.time_steps(
            partial(self._generator.generate, self._prompt, min(self._steps, WARM_UP_STEPS)), 1
        ).steps
        return Startup(self._load_seconds, steps[0])

    def trial(self) -> Trial:
        return Trial(*check_generation(self._generator, self._golden), clock.peak_memory(), self._device_memory())

    def time(self, calls: int) -> clock.Round:
        short = self._prompt
        if "input_ids" in short:
            short = {"input_ids": short["input_ids"][:, :WAKING_TOKENS].copy()}
            short["attention_mask"] = short["input_ids"] * 0 + 1
        self._generator.generate(short, min(self._steps, WAKING_STEPS), lambda: None)
        return clock.time_steps(partial(self._generator.generate, self._prompt, self._steps), calls)

    def peak_memory(self) -> int:
        return clock.peak_memory()
