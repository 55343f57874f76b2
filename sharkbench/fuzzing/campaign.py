"""One run of the fuzzer: hands out programs in rounds, and keeps what comes back."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.options import require_count
from sharkbench.errors import RequestError
from sharkbench.fuzzing.findings import FindingsFolder
from sharkbench.fuzzing.runs import FuzzRun, record_run
from sharkbench.fuzzing.steering import Known
from sharkbench.fuzzing.task import FuzzOutcome, FuzzTask
from sharkbench.machine.packages import require
from sharkbench.machine.resources import default_threads
from sharkbench.request.settings import Settings, parse_request
from sharkbench.request.validity import require_valid
from sharkbench.sources.fuzz import model_name
from sharkbench.suite.execution.cluster import ClusterExecutor
from sharkbench.suite.execution.executor import MAX_LOSSES, Executor, LocalExecutor, run_tasks
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import now
from sharkbench.suite.night import Planned
from sharkbench.suite.plan import DEFAULT_RECIPE
from sharkbench.tank.building import MAX_JOBS
from sharkbench.text import counted
from sharkbench.toolchains import wheels
from sharkbench.toolchains.lookup import pinned
from sharkbench.triage.reduce import require_budget

# No step of so small a program needs so many seconds or gigabytes, unless it would never end.
LIMITS = {"timeout": 60, "memory_limit": 2}
MAX_SEED, MAX_COUNT, MAX_RELEASES = 10**18 - 1, 10**9, 100
# A round is steered only by the rounds before it, so the number of workers changes nothing. Early ones teach the most.
LEAST_ROUND, MOST_ROUND, ROUND_SHARE = 6, 256, 0.25
PROGRESS_SECONDS = 30
NOT_RUN = ("late", "skipped", "not captured")
LOST = FuzzOutcome("not captured", reason=f"{MAX_LOSSES} workers were lost while they ran it.")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FuzzRequest:
    """`options` are those that it shares with other commands. It ends with its `budget`, or `count` programs drawn."""

    budget: float
    seed: int | None = None
    count: int | None = None
    jobs: int | None = None
    cluster: str | None = None
    releases: int = 5
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Campaign:
    """It is filled in as the run goes, so that an interrupted one can still be reported."""

    request: FuzzRequest
    seed: int
    case: Case
    settings: Settings
    toolchain: dict[str, str] = field(default_factory=dict)
    seconds: float = 0
    is_finished: bool = False
    states: Counter[str] = field(default_factory=Counter)
    rewrites: Counter[str] = field(default_factory=Counter)
    not_captured: Counter[str] = field(default_factory=Counter)
    ill_conditioned: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    met_again: Counter[str] = field(default_factory=Counter)

    @property
    def programs(self) -> int:
        """Those that the compiler was given."""
        return sum(count for state, count in self.states.items() if state not in NOT_RUN)

    @property
    def options(self) -> dict[str, Any]:
        """What a finding holds for: it says nothing of another recipe or target."""
        own = self.case.to_json()
        return {name: own[name] for name in sorted({"recipe", *self.case.changed_fields()} - {"model"})}


def plan_campaign(request: FuzzRequest) -> Campaign:
    require_budget("--budget", request.budget)
    for name, value, most in (("count", request.count, MAX_COUNT), ("jobs", request.jobs, MAX_JOBS)):
        if value is not None:
            require_count(name, value, most)
    seed = secrets.randbelow(10**6) if request.seed is None else request.seed
    for flag, value, most in (("--seed", seed, MAX_SEED), ("--releases", request.releases, MAX_RELEASES)):
        if not 0 <= value <= most:
            raise RequestError(f"{flag} must be a whole number from 0 to {most}, not {value}.")
    options = {"recipe": DEFAULT_RECIPE, **LIMITS, **request.options}
    (case,), settings = parse_request(model_name(seed, 0), options)
    require_valid(case, "compile", None)
    require(("torch",), "The fuzzer")
    iree = pinned(settings.iree, settings.offline)
    return Campaign(request, seed, case, replace(settings, engines=("iree",), ignore_tune=True, iree=iree))


def run_campaign(campaign: Campaign, folder: FindingsFolder, history: History) -> None:
    request, started, date = campaign.request, time.time(), now()

    def save() -> None:
        campaign.seconds = time.time() - started
        run = FuzzRun(
            folder=str(folder.root.resolve()),
            options=campaign.options,
            started=date,
            iree=campaign.toolchain["version"],
            seed=campaign.seed,
            programs=campaign.programs,
            new=campaign.new,
            is_finished=campaign.is_finished,
        )
        record_run(history, run)

    with ExitStack() as stack, _quiet_stages():
        executor = _open_executor(stack, campaign)
        campaign.toolchain = executor.workers()[0].toolchain
        stack.callback(save)
        log.info("seed %d, on IREE %s", campaign.seed, campaign.toolchain["version"])
        releases, drawn, reported = _older_releases(campaign), 0, started
        deadline = started + request.budget
        while time.time() < deadline and drawn < (count := request.count or MAX_COUNT):
            size = min(max(int(drawn * ROUND_SHARE), LEAST_ROUND), MOST_ROUND, count - drawn)
            own = (each for _, each in sorted(folder.findings.items()) if each.options == campaign.options)
            shared = (campaign.options, Known(tuple(own)), releases, deadline)
            tasks = [FuzzTask(_planned(campaign, n), campaign.seed, n, *shared) for n in range(drawn, drawn + size)]
            for task, outcome in run_tasks(executor, tasks, exclusive=False):
                _record(campaign, folder, task, outcome or LOST)
                save()
                if time.time() > reported + PROGRESS_SECONDS:
                    log.info("%s, %s", counted(campaign.programs, "program"), counted(len(campaign.new), "new finding"))
                    reported = time.time()
            drawn += size
        campaign.is_finished = True


def _record(campaign: Campaign, folder: FindingsFolder, task: FuzzTask, outcome: FuzzOutcome) -> None:
    log.debug("%s: %s %s", task.planned.label, outcome.state, outcome.reason)
    finding = outcome.finding
    is_new = finding is not None and finding.id not in folder.findings
    campaign.states["known" if finding and not is_new else outcome.state] += 1
    campaign.ill_conditioned += [task.planned.label] * (outcome.state == "ill-conditioned")
    campaign.rewrites.update(outcome.rewrites)
    campaign.not_captured.update(filter(None, [outcome.reason]))
    if finding and is_new:
        folder.add(finding, outcome.files)
        campaign.new.append(finding.id)
        log.info("new, in %s: %s", folder.folders[finding.id], finding.cause)
        return
    for finding_id, features in outcome.triggers:
        has_failed = outcome.state in ("known", "new")
        folder.update(folder.findings[finding_id].with_trial(features, has_failed))
        campaign.met_again.update([finding_id] * (has_failed and finding_id not in campaign.new))


def _open_executor(stack: ExitStack, campaign: Campaign) -> Executor:
    request, samples = campaign.request, [campaign.case]
    executor: Executor
    if request.cluster:
        executor = ClusterExecutor(stack, campaign.settings, samples, request.jobs or MAX_JOBS, request.cluster)
    else:
        executor = LocalExecutor(stack, campaign.settings, samples, request.jobs or min(default_threads(), MAX_JOBS))
    if all(each.refusals for each in executor.workers()):
        raise RequestError(executor.workers()[0].refusals[campaign.case.target])
    return executor


def _planned(campaign: Campaign, number: int) -> Planned:
    name = model_name(campaign.seed, number)
    return Planned(case=replace(campaign.case, model=name), names=[name], label=name, command="")


def _older_releases(campaign: Campaign) -> list[str]:
    if not campaign.request.releases or campaign.settings.offline:
        return []
    try:
        return wheels.releases_before(campaign.toolchain["version"])[-campaign.request.releases :]
    except RequestError as error:
        log.warning("no finding will name its first bad release. %s", error)
        return []


@contextmanager
def _quiet_stages() -> Iterator[None]:
    """A line for each stage of each program would bury the findings."""
    loggers = [logging.getLogger(f"sharkbench.{name}") for name in ("pipeline", "triage")]
    for each in loggers if not log.isEnabledFor(logging.DEBUG) else ():
        each.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for each in loggers:
            each.setLevel(logging.NOTSET)
