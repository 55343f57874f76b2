"""The tune job: tries one change at a time on top of the best so far, then tests the best against the defaults."""

import logging
import time
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build, Placement
from sharkbench.core.case import Case
from sharkbench.core.manifest import MODULE_FILE
from sharkbench.core.recipe import Tuning
from sharkbench.core.result import Result, Speedup
from sharkbench.engines.iree import PACKAGES, prepare_with
from sharkbench.errors import RequestError, StageError
from sharkbench.machine import cpu
from sharkbench.machine.packages import require
from sharkbench.measure import statistics
from sharkbench.pipeline import intake
from sharkbench.pipeline.qualify import Candidate, examine, failed, race_candidates
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import Settings
from sharkbench.request.validity import require_valid, with_own_capture
from sharkbench.sources import is_artifact, kind_by_name
from sharkbench.sources.mlir.finding import gives_program
from sharkbench.store.cache import Cache
from sharkbench.store.tunings import write_tuning
from sharkbench.tuning.space import changes

MAX_BUDGET_SECONDS = 1_000_000
SCREEN_SETS, FINAL_SETS, SET_SECONDS = 2, 8, 1.5
# A smaller gain is not worth leaving the defaults for, even where it is real.
MIN_GAIN = 1.01
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """`ratio` is the speed-up over the best before it. Where there is none, `outcome` says why."""

    change: str
    outcome: str
    ratio: float | None = None


@dataclass
class Search:
    """`default` is the Result of the defaults. `speedup` is the best's over them, on samples of its own."""

    default: Result
    attempts: list[Attempt] = field(default_factory=list)
    untried: int = 0
    best: Tuning | None = None
    speedup: Speedup | None = None
    is_stored: bool = False
    file: Path | None = None

    def to_json(self) -> dict[str, Any]:
        content = {name: value for name, value in asdict(self).items() if name != "default"}
        return {**content, "file": self.file and str(self.file)}


def tune(case: Case, settings: Settings, budget: float) -> Search:
    if not 0 < budget <= MAX_BUDGET_SECONDS:
        raise RequestError(f"--budget is in seconds, above 0 and up to a million, not {budget:g}.")
    if case.recipe != "tuned":
        raise RequestError("tune searches within the tuned recipe. Drop --recipe.")
    if is_artifact(case.model) or gives_program(case.model):
        raise RequestError("tune varies the rewrites, and an Artifact's or an MLIR file's are fixed. Give the model.")
    source = kind_by_name(case.model)
    case = with_own_capture(case, source)
    approve = partial(require_valid, command="tune", source=source)
    approve(case)
    if case.target != "cpu":
        raise RequestError("tune searches for this machine's own CPU. Drop --target.")
    require(PACKAGES, "tune")
    deadline = time.monotonic() + budget
    # Candidates are built in scratch space, so that they do not fill the user's cache.
    with open_run(settings) as run, Cache(run.cache.scratch / "candidates") as candidates:
        run.require_bindings()
        try:
            (model,) = intake.open_models(run, [case], None, approve)
            build = intake.build_from_model(run, model, Placement())
            build = replace(build, context=replace(build.context, step=partial(run.step, cache=candidates)))
        except StageError as error:
            return Search(failed(run, case, "iree", error).result)
        search, path = _Searcher(run, build, deadline).search(), intake.tuning_file(run, model)
        if search.best and search.speedup and beats_noise(search.speedup):
            evidence = {"case": model.case.to_json(), "cpu": cpu.cpu_name(), "threads": run.threads}
            write_tuning(path, search.best, {**evidence, "speedup": asdict(search.speedup)})
            search.is_stored = True
        search.file = path if path.exists() else None
        return search


def beats_noise(speedup: Speedup) -> bool:
    return speedup.is_shown and speedup.ratio >= MIN_GAIN


@dataclass
class _Searcher:
    run: Run
    build: Build
    deadline: float
    build_seconds: float = 0.0
    set_seconds: float = SET_SECONDS

    def search(self) -> Search:
        default = best = self._checked(Tuning())
        search = Search(default.result)
        if default.result.status == "compiled":
            raise RequestError(str(default.result.error))
        if default.result.is_failure:
            return search
        details = default.result.details
        pending = changes(details["schedule"], details["rewrites"], self.run.threads)
        pending[:0] = [self.build.model.tuning] if self.build.model.tuning else []
        while pending and self._has_time():
            change = pending.pop(0)
            tuning = (search.best or Tuning()).plus(change)
            candidate = self._checked(tuning)
            search.attempts.append(self._screen(str(change), candidate, best))
            log.info("  %s", search.attempts[-1].outcome)
            if search.attempts[-1].outcome == "kept":
                search.best, best = tuning, candidate
        search.untried = len(pending)
        if search.best:
            # Picking the best of many noisy ratios flatters it, so the verdict comes from new samples.
            log.info("the best against the defaults")
            search.speedup = self._speedup(best, default, FINAL_SETS)
        return search

    def _has_time(self) -> bool:
        return time.monotonic() + self.build_seconds + (SCREEN_SETS + FINAL_SETS) * self.set_seconds < self.deadline

    def _checked(self, tuning: Tuning) -> Candidate:
        log.info("trying %s", tuning)
        case, started = self.build.case, time.monotonic()
        try:
            prepared = prepare_with(self.build, "tuned", tuning)
        except StageError as error:
            return failed(self.run, case, "iree", error)
        candidate = examine(self.run, case, "iree", prepared, self.build.golden)
        self.build_seconds = time.monotonic() - started
        return candidate

    def _screen(self, change: str, candidate: Candidate, best: Candidate) -> Attempt:
        if not (candidate.folder and best.folder):
            return Attempt(change, f"{candidate.result.status} at {candidate.result.stage}: {candidate.result.error}")
        if (candidate.folder / MODULE_FILE).read_bytes() == (best.folder / MODULE_FILE).read_bytes():
            return Attempt(change, "the same code")
        speedup = self._speedup(candidate, best, SCREEN_SETS)
        if speedup is None:
            return Attempt(change, "failed at bench")
        return Attempt(change, "kept" if speedup.ratio >= MIN_GAIN else "dropped", speedup.ratio)

    def _speedup(self, own: Candidate, other: Candidate, sets: int) -> Speedup | None:
        started, pair = time.monotonic(), {"own": own, "other": other}
        _, timings = race_candidates(self.run, pair, sets, iterations=None, set_seconds=SET_SECONDS)
        self.set_seconds = (time.monotonic() - started) / sets
        if any(timing.error for timing in timings.values()):
            return None
        return statistics.speedup(timings["own"].samples, timings["other"].samples)
