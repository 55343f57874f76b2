"""One nightly run: builds and checks every Case, races what changed, judges, and records it all."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from sharkbench.core.case import Case
from sharkbench.errors import MachineError, RequestError
from sharkbench.files import hash_value
from sharkbench.measure.change import Rule
from sharkbench.request.settings import Settings
from sharkbench.store import TANK_VARIABLE
from sharkbench.store.cache import Cache, cache_root
from sharkbench.store.remotes import is_folder
from sharkbench.suite.baselines import Baselines
from sharkbench.suite.execution.cluster import ClusterExecutor
from sharkbench.suite.execution.executor import MAX_LOSSES, Executor, LocalExecutor, run_tasks
from sharkbench.suite.execution.races import run_races
from sharkbench.suite.execution.tasks import BuildTask, RaceTask, WorkerInfo
from sharkbench.suite.expectations import Expectations, open_expectations, update_expectations
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import find_night, new_id, now, requested_id
from sharkbench.suite.judging import judged
from sharkbench.suite.night import Night, Outcome, Planned, Request, without_result
from sharkbench.suite.plan import SuitePlan, make_plan
from sharkbench.suite.privacy import redacted_night, redacted_outcome, remember_originals, with_originals
from sharkbench.suite.review import Review, review_of
from sharkbench.suite.transfer import FileTransfer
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
        request = interrupted.request.updated(**anew, options=interrupted.request.options | options)
    if request.cases:
        request = request.updated(cases=[requested_id(history, name) for name in request.cases])
    with Cache(cache_root()) as cache:
        plan = make_plan(request.updated(options=with_originals(cache, request.options)))
        remember_originals(cache, plan.chosen)
    request = plan.request
    expectations = open_expectations(request.expectations, plan.catalog, request.update_expectations)
    with ExitStack() as stack:
        executor, transfer = stack.enter_context(open_executor(plan.settings, request, plan.chosen))
        night = _new_night(plan, executor.workers())
        baseline = _named_baseline(history, plan, night)
        if baseline and baseline.id != request.baseline:  # A keyword will mean another run when a Case is run again.
            plan = make_plan(request.updated(baseline=baseline.id))
            night = night.updated(request=plan.request)
        transfer.receive(night.runtime.files)
        earlier = _to_resume(history, night, interrupted) if resume and night.is_recorded else None
        night = redacted_night(earlier.updated(request=request) if earlier else night)
        if night.is_recorded:
            lock = history.lock_of(night)
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
            stack.enter_context(lock)
            with history.writing():
                history.blobs.take_from(transfer.cache, [night.runtime.files])
                if not earlier:
                    history.add(night, plan.everything)
        log.info("run %s: %d Cases on IREE %s", night.id, len(plan.chosen), night.version)
        baselines = Baselines(history, night.machine, night.suite, baseline)
        phases = _Phases(history, plan, night, executor, transfer, baselines, history.outcomes(night))
        try:
            phases.build()
            if not request.status_only:
                phases.race()
        except (MachineError, OSError) as error:
            if night.is_recorded and not isinstance(error, ToolchainChanged):
                raise MachineError(f"{error}\nThen go on with: sharkbench nightly --resume") from error
            raise
        return phases.finish(expectations)


@contextmanager
def open_executor(
    settings: Settings, request: Request, planned: list[Planned]
) -> Iterator[tuple[Executor, FileTransfer]]:
    """Opens the local or the cluster's executor, and the transfer between its workers and this process's cache."""
    samples = list({each.case.target: each.case for each in planned}.values())
    with Cache(cache_root()) as cache, ExitStack() as stack:
        if request.cluster:
            settings = replace(settings, tank=_shared_tank())
            transfer = FileTransfer(cache, settings.tank, settings.offline)
            yield ClusterExecutor(stack, settings, samples, request.jobs, request.cluster), transfer
        else:
            yield LocalExecutor(stack, settings, samples, min(request.jobs, len(planned))), FileTransfer(cache)


@dataclass
class _Phases:
    """Builds, races and judges. Each outcome is recorded as it comes, so that --resume repeats none."""

    history: History
    plan: SuitePlan
    night: Night
    executor: Executor
    transfer: FileTransfer
    baselines: Baselines
    outcomes: dict[str, Outcome]

    def build(self) -> None:
        """Builds and checks the Cases. One that lacks memory beside the others is tried again alone."""
        request, tasks, seconds = self.plan.request, [], {}
        is_only_request = len(self.plan.everything) == 1 and not request.suite
        for planned in (each for each in self.plan.chosen if each.case.id not in self.outcomes):
            before = self.baselines.any_of(planned.case.id)
            tasks.append(BuildTask(planned, self.night.toolchain, before.cpu if before else "", is_only_request))
            seconds[planned.case.id] = (before and before.signals.compile_s) or 0
        is_parallel = request.jobs > 1 or request.cluster
        if is_parallel:  # Longest first, so that the run does not end on one long Case with the other slots idle.
            tasks.sort(key=lambda task: -seconds[task.planned.case.id])
        retries = []
        for task, outcome in run_tasks(self.executor, tasks, exclusive=False):
            shared_memory = is_parallel and not self.plan.settings.memory_limit
            if shared_memory and outcome and outcome.failure and SHORT_OF_MEMORY.search(outcome.failure.error):
                retries.append(task)
            else:
                self._record_build(task, outcome)
        for task, outcome in run_tasks(self.executor, retries, exclusive=True):
            self._record_build(task, outcome)

    def race(self) -> None:
        rule = Rule(self.plan.request.min_change / 100, len(self.plan.everything), self.plan.settings.processes)
        tasks = [
            RaceTask(self.night, outcome, *found, rule)
            for outcome in self.outcomes.values()
            if outcome.artifact and not outcome.race and (found := self.baselines.for_race(outcome))
        ]
        for outcome in run_races(self.executor, self.transfer, self.history.blobs, tasks):
            self.outcomes[outcome.case_id] = outcome
            bundles = [] if outcome.failure else outcome.shareable_reproducers  # A failure's was kept with its build.
            self.history.record(self.night, outcome, self.transfer.cache, bundles)

    def finish(self, expectations: Expectations) -> Review:
        outcomes = [self.outcomes[each.case.id] for each in self.plan.chosen]
        if self.plan.request.update_expectations:
            expectations = update_expectations(expectations.path, outcomes)
            log.info("%s is up to date", expectations.path)
        outcomes = judged(outcomes, expectations, self.baselines)
        if all(outcome.state == "skipped" and not outcome.findings for outcome in outcomes):
            self.history.remove(self.night)
            raise RequestError(f"Every Case was skipped, so nothing was tested. {outcomes[0].result.error}")
        night = self.night.updated(finished=now())
        if night.is_recorded:
            with self.history.writing():
                self.history.save(night, outcomes)
                night = self.history.accept(night) if self.plan.request.accept else night
            self.history.prune()
        return review_of(self.history, night, outcomes)

    def _record_build(self, task: BuildTask, outcome: Outcome | None) -> None:
        outcome = outcome or without_result(task.planned, f"{MAX_LOSSES} workers were lost while they ran it.")
        outcome = self.outcomes[outcome.case_id] = redacted_outcome(self.transfer.with_local_reproducer(outcome))
        if outcome.artifact:
            self.transfer.receive(outcome.artifact)
        self.history.record(
            self.night, outcome, self.transfer.cache, [outcome.artifact, *outcome.shareable_reproducers]
        )
        log.info("%d of %d: %s is %s", len(self.outcomes), len(self.plan.chosen), task.planned.label, outcome.state)


def _new_night(plan: SuitePlan, workers: list[WorkerInfo]) -> Night:
    first, started = workers[0], now()
    for target in {each.case.target for each in plan.chosen}:
        if all(target in worker.refusals for worker in workers):
            raise RequestError(first.refusals[target])
    if not plan.request.machine and len({worker.machine for worker in workers}) > 1:
        raise RequestError("The workers are on several machines. Give them one name, with --machine NAME.")
    machine = plan.request.machine or first.machine
    return Night(
        id=new_id(started),
        started=started,
        machine=machine,
        suite=plan.suite,
        series=hash_value([machine, plan.suite, plan.options_hash])[:12],
        request=plan.request,
        toolchain=first.toolchain,
        runtime=first.runtime,
        environment=first.environment,
        is_own=True,
    )


def _named_baseline(history: History, plan: SuitePlan, night: Night) -> Night | None:
    """The run that --baseline names, once it is known to be comparable."""
    if not plan.request.baseline:
        return None
    found = find_night(history, plan.request.baseline, (None, plan.request.shard), series=night.series)
    if found.machine != night.machine:
        raise RequestError(
            f"The run {found.id} is of the machine {found.machine}, and this is {night.machine}. "
            f"To count them as one, add --machine {found.machine}"
        )
    if not history.outcomes(found).keys() & {each.case.id for each in plan.chosen}:
        raise RequestError(f"--baseline {found.id} has none of these Cases. Give a run with the same options.")
    return found


def _interrupted(history: History, **wanted: object) -> Night | None:
    """The latest run that is neither finished nor running."""
    for night in reversed(history.nights(finished=False, **wanted)):
        with suppress(filelock.Timeout), history.lock_of(night):
            return night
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
