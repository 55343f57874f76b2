"""One nightly run: builds and checks every Case, races what changed, judges, and records it all."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import filelock

from sharkbench.core.case import Case
from sharkbench.errors import MachineError, RequestError
from sharkbench.files import hash_value
from sharkbench.measure.change import Rule
from sharkbench.pipeline.run import TANK_VARIABLE
from sharkbench.request.settings import Settings
from sharkbench.store.cache import Cache, cache_root
from sharkbench.store.remotes import is_folder
from sharkbench.suite.baselines import Baselines
from sharkbench.suite.changes import lost_baseline, lost_ground, race_finding, signal_findings
from sharkbench.suite.contests import Pairing, at_home, raced
from sharkbench.suite.courier import Courier
from sharkbench.suite.expectations import Expectations, judge_statuses, open_expectations, update_expectations
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import find_night, new_id, now
from sharkbench.suite.night import Finding, Night, Outcome, Planned, Request, without_result
from sharkbench.suite.plan import Plan, make_plan
from sharkbench.suite.privacy import redacted_night, redacted_outcome, remember_originals, with_originals
from sharkbench.suite.review import Review, review_of
from sharkbench.suite.scheduling import MAX_LOSSES, Crew, LocalCrew, work_through
from sharkbench.suite.workplace import Attempt
from sharkbench.toolchains.compiler import ToolchainChanged

SHORT_OF_MEMORY = re.compile("out of memory|GB of memory|SIGKILL")
log = logging.getLogger(__name__)


def run_nightly(history: History, request: Request, resume: bool = False) -> Review:
    interrupted = None
    if resume and not (request.models or request.suite):
        if not (interrupted := _interrupted(history, machine=request.machine)):
            raise RequestError("No run was left unfinished, so there is nothing to --resume. Give --suite NAME.")
        anew = request.model_dump(exclude_defaults=True)
        options = anew.pop("options", {})
        if anew.keys() & {"targets", "shard", "cases"} or options.keys() & {"iree", *Case.__dataclass_fields__}:
            raise RequestError("--resume alone keeps the killed run's Cases. Drop the options that change them.")
        request = interrupted.request.model_copy(update={**anew, "options": interrupted.request.options | options})
    with Cache(cache_root()) as cache:
        plan = make_plan(request.model_copy(update={"options": with_originals(cache, request.options)}))
        remember_originals(cache, plan.chosen)
    request = plan.request
    expectations = open_expectations(request.expectations, plan.catalog, request.update_expectations)
    with ExitStack() as stack:
        crew, cache, courier = stack.enter_context(open_crew(plan.settings, request, plan.chosen))
        night = _new_night(plan, crew)
        shards = (None, request.shard)
        chosen = find_night(history, request.baseline, shards, series=night.series) if request.baseline else None
        if chosen and chosen.machine != night.machine:
            raise RequestError(
                f"The run {chosen.id} is of the machine {chosen.machine}, and this is {night.machine}. "
                f"To count them as one, add --machine {chosen.machine}"
            )
        if chosen and chosen.id != request.baseline:  # A keyword will mean another run when a Case is run again.
            plan = make_plan(request.model_copy(update={"baseline": chosen.id}))
            night = _new_night(plan, crew)
        if chosen and not history.outcomes(chosen).keys() & {each.case.id for each in plan.chosen}:
            raise RequestError(f"--baseline {chosen.id} has none of these Cases. Give a run with the same options.")
        courier.receive(night.runtime.files)
        is_recorded = not request.cases
        earlier = _to_resume(history, night, interrupted) if resume and is_recorded else None
        night = redacted_night(earlier.model_copy(update={"request": request}) if earlier else night)
        if is_recorded:
            lock = history.lock_of(night)
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
            stack.enter_context(lock)
            with history.writing():
                history.kept.take_from(cache, night.runtime.files)
                if not earlier:
                    history.add(night, plan.everything)
        log.info("run %s: %d Cases on IREE %s", night.id, len(plan.chosen), night.version)
        baselines = Baselines(history, night.machine, night.suite, chosen)
        work = _Work(history, plan, night, crew, cache, courier, baselines, is_recorded)
        work.outcomes |= history.outcomes(night)
        try:
            work.build()
            if not request.status_only:
                work.race()
        except (MachineError, OSError) as error:
            if is_recorded and not isinstance(error, ToolchainChanged):
                raise MachineError(f"{error}\nThen go on with: sharkbench nightly --resume") from error
            raise
        return work.finish(expectations)


@contextmanager
def open_crew(settings: Settings, request: Request, planned: list[Planned]) -> Iterator[tuple[Crew, Cache, Courier]]:
    """With this process's own cache, and its end of the way that files travel."""
    samples = list({each.case.target: each.case for each in planned}.values())
    with ExitStack() as stack:
        cache = stack.enter_context(Cache(cache_root()))
        if request.cluster:
            from sharkbench.suite.cluster import ClusterCrew

            settings = replace(settings, tank=_shared_tank())
            courier = Courier(cache, settings.tank, settings.offline)
            crew: Crew = ClusterCrew(stack, settings, samples, request.jobs, request.cluster)
        else:
            courier, crew = Courier(cache), LocalCrew(stack, settings, samples, min(request.jobs, len(planned)))
        yield crew, cache, courier


@dataclass
class _Work:
    history: History
    plan: Plan
    night: Night
    crew: Crew
    cache: Cache
    courier: Courier
    baselines: Baselines
    is_recorded: bool
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    def build(self) -> None:
        """What lacked memory beside the others is tried again alone."""
        request, attempts, seconds = self.plan.request, [], {}
        is_only_request = len(self.plan.everything) == 1 and not request.suite
        for planned in (each for each in self.plan.chosen if each.case.id not in self.outcomes):
            before = self.baselines.any_of(planned.case.id)
            attempts.append(Attempt(planned, self.night.toolchain, before.cpu if before else "", is_only_request))
            seconds[planned.case.id] = (before and before.signals.compile_s) or 0
        is_parallel = request.jobs > 1 or request.cluster
        if is_parallel:  # So that the night does not end on one long Case, with the other seats idle.
            attempts.sort(key=lambda task: -seconds[task.planned.case.id])
        is_shared = is_parallel and not self.plan.settings.memory_limit
        for alone in (False, True):
            tasks, attempts = attempts, []
            for task, answer in work_through(self.crew, tasks, alone):
                outcome = answer or without_result(task.planned, f"{MAX_LOSSES} workers were lost while they had it.")
                if is_shared and not alone and outcome.failure and SHORT_OF_MEMORY.search(outcome.failure.error):
                    attempts.append(task)
                    continue
                self._note(redacted_outcome(at_home(outcome, self.courier)), is_new=True)
                log.info(
                    "%d of %d: %s is %s", len(self.outcomes), len(self.plan.chosen), task.planned.label, outcome.state
                )

    def race(self) -> None:
        pairings = [
            Pairing(self.night, outcome, *found)
            for outcome in self.outcomes.values()
            if outcome.artifact and not outcome.race and (found := self.baselines.for_race(outcome))
        ]
        rule = Rule(self.plan.request.min_change / 100, len(self.plan.everything), self.plan.settings.processes)
        for outcome in raced(self.crew, pairings, rule, self.history.kept, self.cache, self.courier):
            self._note(outcome)

    def finish(self, expectations: Expectations) -> Review:
        outcomes = [self.outcomes[each.case.id] for each in self.plan.chosen]
        if self.plan.request.update_expectations:
            expectations = update_expectations(expectations.path, outcomes)
            log.info("%s is up to date", expectations.path)
        statuses = judge_statuses(outcomes, expectations)
        for index, (outcome, (expected, status)) in enumerate(zip(outcomes, statuses, strict=True)):
            findings = outcome.findings or [*filter(None, [status]), *self._against_baseline(outcome)]
            outcomes[index] = outcome.model_copy(update={"expected": expected, "findings": findings})
        if all(outcome.state == "skipped" and not outcome.findings for outcome in outcomes):
            self.history.remove(self.night)
            raise RequestError(f"Every Case was skipped, so nothing was tested. {outcomes[0].result.error}")
        night = self.night.model_copy(update={"finished": now()})
        if self.is_recorded:
            with self.history.writing():
                self.history.save(night, outcomes)
                night = self.history.accept(night) if self.plan.request.accept else night
            self.history.prune()
        return review_of(self.history, night, outcomes)

    def _against_baseline(self, outcome: Outcome) -> list[Finding]:
        before, other = self.baselines.for_signals(outcome), self.baselines.any_of(outcome.case_id)
        findings = [
            lost_ground(other, outcome) if other else None,
            lost_baseline(outcome) or race_finding(before, outcome),
        ]
        return [*filter(None, findings), *(signal_findings(before, outcome) if before else ())]

    def _note(self, outcome: Outcome, is_new: bool = False) -> None:
        self.outcomes[outcome.case_id] = outcome
        if is_new and outcome.artifact:
            self.courier.receive(outcome.artifact)
        if self.is_recorded:
            with self.history.writing():
                if is_new and outcome.artifact:
                    self.history.kept.take_from(self.cache, outcome.artifact)
                for files in outcome.shareable_reproducers if is_new or not outcome.failure else ():
                    self.history.kept.take_from(self.cache, files)
                self.history.save(self.night, [outcome])


def _new_night(plan: Plan, crew: Crew) -> Night:
    surveys, started = crew.surveys(), now()
    for target in {each.case.target for each in plan.chosen}:
        if all(target in survey.refusals for survey in surveys):
            raise RequestError(surveys[0].refusals[target])
    if not plan.request.machine and len({survey.machine for survey in surveys}) > 1:
        raise RequestError("The workers are on several machines. Give them one name, with --machine NAME.")
    machine = plan.request.machine or surveys[0].machine
    return Night(
        id=new_id(started),
        started=started,
        machine=machine,
        suite=plan.suite,
        series=hash_value([machine, plan.suite, plan.options_hash])[:12],
        request=plan.request,
        toolchain=surveys[0].toolchain,
        runtime=surveys[0].runtime,
        environment=surveys[0].environment,
        is_own=True,
    )


def _interrupted(history: History, **wanted: object) -> Night | None:
    """The latest that is neither finished nor running."""
    for night in reversed(history.nights(finished=False, **wanted)):
        try:
            with history.lock_of(night):
                return night
        except filelock.Timeout:
            continue
    return None


def _to_resume(history: History, new: Night, asked_for: Night | None) -> Night | None:
    old = asked_for or _interrupted(history, series=new.series, shard=new.request.shard or "")
    if old and (old.series, old.toolchain, old.runtime.sha256) == (new.series, new.toolchain, new.runtime.sha256):
        return old
    if asked_for:
        raise RequestError(f"The toolchain or the machine has changed since {asked_for.id} began. Start a new run.")
    log.info("no run with these options and this toolchain was left unfinished, so a new one begins")
    return None


def _shared_tank() -> str:
    if not (url := os.environ.get(TANK_VARIABLE, "").strip()):
        raise RequestError(f"--cluster sends files through a tank. Set ${TANK_VARIABLE} to one that all workers reach.")
    return str(Path(url).expanduser().absolute()) if is_folder(url) and "://" not in url else url
