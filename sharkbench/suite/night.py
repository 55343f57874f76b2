"""A nightly run, and the outcome of each of its Cases. Histories store these, so their fields keep their names."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from sharkbench.core.case import Case
from sharkbench.core.result import Latency, Result, Speedup
from sharkbench.errors.symptom import headline
from sharkbench.store.records import Document, Files

# From the worst. `fallback` passes, but not with the recipe that was asked for.
# `unproven` passes a check that could not have failed.
STATES = ("wrong", "failed", "fallback", "skipped", "compiled", "unproven", "ok")
BUILT = ("ok", "compiled")
# From version 2, a check says whether it is conclusive.
CHECK_VERSION = 2


class _Updatable(Document):
    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Request(_Updatable):
    """What `nightly` was given. `options` are those that it shares with other commands."""

    models: list[str] = Field(default_factory=list)
    suite: str | None = None
    targets: list[str] = Field(default_factory=list)
    options: dict[str, Any] = Field(default_factory=dict)
    cases: list[str] = Field(default_factory=list)
    shard: str | None = None
    expectations: str | None = None
    update_expectations: bool = False
    baseline: str | None = None
    accept: bool = False
    machine: str | None = None
    status_only: bool = False
    min_change: float = 5
    jobs: int = 1
    cluster: str | None = None


class Planned(_Updatable):
    """A Case of a run. It is as it was asked for, so its id does not depend on how far it gets.

    `names` are the model's, and `label` tells it from the suite's other Cases of that target.
    """

    case: Case
    names: Annotated[list[str], Field(min_length=1)]
    label: str
    command: str


class RuntimeFiles(Document):
    version: str
    sha256: str
    files: Files


class Night(_Updatable):
    """One nightly run. A `series` is the runs of one machine, one suite and the same options, on any toolchain.

    A run that `is_own` was made in this history. Any other may be a stranger's, and so may its build folder.
    """

    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    started: str
    finished: str | None = None
    accepted: bool = False
    machine: str
    suite: str
    series: str
    request: Request
    toolchain: dict[str, str]
    runtime: RuntimeFiles
    environment: dict[str, Any]
    is_own: bool = False

    @property
    def version(self) -> str:
        return self.toolchain.get("version", "")

    @property
    def iree(self) -> str:
        """What `--iree` takes for its toolchain."""
        return self.request.options.get("iree") or self.version

    @property
    def is_recorded(self) -> bool:
        return not self.request.cases


class Failure(_Updatable):
    """How the Case's own recipe failed, also where it fell back to another."""

    stage: str
    error: str
    is_wrong: bool = False
    log: str = ""

    @property
    def headline(self) -> str:
        return headline(self.error)


class Signals(Document):
    """Figures that are tracked from run to run. The first four have no noise."""

    dispatches: int | None = None
    module_bytes: int | None = None
    scratch_bytes: int | None = None
    error: float | None = None
    compile_s: float | None = None
    compiler_bytes: int | None = None


class Race(_Updatable):
    """A timing against the run `baseline`. `first` and `second` are the log ratios of each race's sets."""

    verdict: Literal["same", "equal", "slower", "faster", "unclear", "failed", "not raced"]
    baseline: str
    speedup: Speedup | None = None
    first: list[float] = Field(default_factory=list)
    second: list[float] = Field(default_factory=list)
    latency_ms: Latency | None = None
    baseline_ms: Latency | None = None
    note: str = ""
    reproducer: Files | None = None
    is_baseline_lost: bool = False


class Finding(_Updatable):
    """A line of a run's report. One that `is_worse` is a regression, and fails the run."""

    kind: str
    text: str
    is_worse: bool = False


class Expected(Document):
    cause: str
    fault: str


class Outcome(_Updatable):
    """What became of a Case in one run. Artifacts compare only on one `basis`: Signature, recipe and hardware.

    `cpu` stands for the kind of CPU that built it. `program` and `module` are hashes. `triage` is what --triage
    found, and `reduced` is the reproducer that it made. `filled` is its Case with the task and shapes that the model
    gave it, and `baseline` is the run that it was held against. Release 0.1.0 stored neither.
    """

    planned: Planned
    result: Result
    failure: Failure | None = None
    signals: Signals = Signals()
    basis: str = ""
    cpu: str = ""
    program: str = ""
    module: str = ""
    artifact: Files | None = None
    race: Race | None = None
    expected: Expected | None = None
    findings: list[Finding] = Field(default_factory=list)
    reproducer: Files | None = None
    reduced: Files | None = None
    triage: list[Finding] = Field(default_factory=list)
    check_version: int = 1
    filled: Case | None = None
    baseline: str | None = None

    @property
    def case_id(self) -> str:
        return self.planned.case.id

    @property
    def state(self) -> str:
        return "fallback" if self.failure and not self.result.is_failure else self.result.outcome

    @property
    def baseline_run(self) -> str | None:
        """Release 0.1.0 stored only a race's."""
        return self.baseline or (self.race.baseline if self.race else None)

    @property
    def shareable_reproducers(self) -> list[Files]:
        """The reproducers that a history may keep. One that holds the user's own inputs stays in the cache."""
        is_private = self.planned.case.private_values or self.result.details.get("has_private_inputs")
        return [] if is_private else [each for each in (self.reproducer, self.reduced) if each]

    @property
    def is_worse(self) -> bool:
        return any(finding.is_worse for finding in self.findings)


def without_result(planned: Planned, reason: str) -> Outcome:
    result = Result(planned.case, "iree", "skipped", 0, "none", stage="load", error=reason)
    return Outcome(planned=planned, result=result, findings=[Finding(kind="no result", text=reason, is_worse=True)])
