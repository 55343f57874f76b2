"""What an executor's worker does with one program: draws it, runs it, and looks into a failure that is new."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sharkbench.core.precision import precision_named
from sharkbench.errors import MODEL_STAGES, OutOfTime, StageError
from sharkbench.errors.symptom import headline, symptom_of
from sharkbench.files import files_under
from sharkbench.fuzzing import filing
from sharkbench.fuzzing.building import build_and_check, is_within_noise, symptom_in, with_own_cache, with_pytorch
from sharkbench.fuzzing.findings import FuzzFinding, Trigger
from sharkbench.fuzzing.reduction import Reducer, edited
from sharkbench.fuzzing.steering import Known, cause_of, says_little
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run
from sharkbench.sources.fuzz.program import FuzzProgram
from sharkbench.suite.execution.tasks import OwnTask
from sharkbench.suite.history.naming import now
from sharkbench.toolchains.compiler import installed_toolchain

# A reduction gets so long, and goes on for at most so long after the budget's end.
REDUCING_SECONDS, GRACE_SECONDS = 300, 60
# Each try of a reduction gets this share of the time limit, or a hang would take long to reduce.
TIMEOUT_SHARE = 0.25
# How many times fp32's rounding error a lower precision may have.
COARSENESS = 1000
# From the first three, the compiler never saw the program.
State = Literal["late", "skipped", "not captured", "ok", "unproven", "compiled", "ill-conditioned", "known", "new"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FuzzOutcome:
    """`triggers` are by their findings' ids: the one that explains a failure, or all that a passing program had."""

    state: State
    triggers: list[tuple[str, list[str]]] = field(default_factory=list)
    rewrites: tuple[str, ...] = ()
    reason: str = ""
    finding: FuzzFinding | None = None
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class FuzzTask(OwnTask):
    """The `deadline` is by the wall clock, which a cluster's machines share. `releases` are older, oldest first."""

    seed: int
    number: int
    options: dict[str, Any]
    known: Known
    releases: list[str]
    deadline: float

    def execute(self, run: Run) -> FuzzOutcome:
        if time.time() > self.deadline:
            return FuzzOutcome("late")
        case = self.planned.case
        try:
            program = with_pytorch(run, _draw, self.seed, self.number)
        except StageError as error:  # PyTorch itself can crash.
            return FuzzOutcome("not captured", reason=symptom_of(error.message))
        if self.known.skips(case.model, program):
            return FuzzOutcome("skipped")
        with with_own_cache(run) as own:
            with run.using_cpu():
                candidate = build_and_check(own, case, program)
            result = candidate.result
            if result.stage in MODEL_STAGES or result.error_kind == "model":
                return FuzzOutcome("not captured", reason=str(symptom_in(candidate)))
            rewrites = tuple(result.details.get("rewrites", ()))
            if is_within_noise(candidate):
                return FuzzOutcome("ill-conditioned", rewrites=rewrites)
            if result.is_failure:
                with run.using_cpu():
                    return replace(self._look_into(run, own, program, candidate), rewrites=rewrites)
        state: State = "compiled" if result.status == "compiled" else "ok" if result.is_proven else "unproven"
        triggers = [(finding.id, each.features) for finding, each in self.known.triggered_by(program)]
        return FuzzOutcome(state, triggers * (state != "compiled"), rewrites)

    def _explained(self, symptom: str, program: FuzzProgram) -> FuzzOutcome | None:
        match = self.known.explaining(symptom, program)
        return FuzzOutcome("known", [(match[0].id, match[1].features)]) if match else None

    def _look_into(self, run: Run, own: Run, program: FuzzProgram, failure: Candidate) -> FuzzOutcome:
        """Stops as soon as a known cause explains it."""
        reducer = Reducer(own, self.planned.case, program, failure)
        symptom, ending, stage = reducer.symptom, failure.result.ending, str(failure.result.stage)
        until = time.monotonic() + min(REDUCING_SECONDS, self.deadline + GRACE_SECONDS - time.time())

        def is_finished(step: Callable[[], None]) -> bool:
            with suppress(OutOfTime), own.pool.limited(until=until, seconds=run.settings.timeout * TIMEOUT_SHARE):
                step()
                return True
            return False

        if not says_little(symptom, ending) and (explained := self._explained(symptom, program)):
            return explained
        log.info("%s is being reduced: %s", self.planned.label, symptom)
        is_reduced = is_finished(reducer.drop_statements)
        if is_reduced and (explained := self._explained(symptom, reducer.program)):
            return explained
        is_reduced = is_reduced and is_finished(reducer.simplify)
        cause, features = cause_of(stage, symptom, ending, reducer.program), sorted(reducer.program.features)
        if known := self.known.with_cause(stage, cause):
            return FuzzOutcome("known", [(known.id, features)])
        is_finished(reducer.shrink)
        program, failure = reducer.program, reducer.failure
        coarseness = 1 if precision_named(failure.result.case.precision).is_full else COARSENESS
        if failure.result.status == "wrong" and not edited(own, "require_well_conditioned", program, coarseness):
            return FuzzOutcome("ill-conditioned")
        finding = FuzzFinding(
            status="wrong" if failure.result.status == "wrong" else "failed",
            stage=stage,
            cause=cause,
            symptom=symptom,
            error=headline(str(failure.result.error)),
            options=self.options,
            model=self.planned.case.model,
            program=program.body,
            triggers=[Trigger(features=features)],
            iree=(run.toolchain or installed_toolchain()).version,
            found=now(),
            is_reduced=is_reduced,
        )
        finding = filing.write_reproducer(own, finding, program, failure, folder := own.cache.scratch / "finding")
        finding = filing.complete(run, finding, folder, self.releases)
        files = {name: path.read_bytes() for name, path in files_under(folder).items()}
        return FuzzOutcome("new", [(finding.id, features)], finding=finding, files=files)


def _draw(seed: int, number: int) -> FuzzProgram:
    from sharkbench.sources.fuzz.drawing import draw_program

    return draw_program(seed, number)
