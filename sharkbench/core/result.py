"""What happened to one Case on one Engine. Every report is a view of Results."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from sharkbench.core.case import Case
from sharkbench.errors import Kind, StageError

Status = Literal["ok", "wrong", "failed", "compiled", "skipped"]
# An interval that holds 1 is a tie only if it stays within this factor.
MAX_TIE = 1.1


@dataclass(frozen=True)
class Check:
    """The worst errors over all outputs and sets. They are None where the outputs cannot be compared.

    `first_difference` is the first step at which freely generated tokens are not the reference's. `top_agreement` is
    the share of `top_answers` that are the reference's, and `bound` is the widest that `relative_error` was held to.
    It is not `conclusive` if an engine that ignored its inputs could have passed. Embeddings have no top
    answer, but a mean `cosine` to the reference's.
    """

    relative_error: float | None
    worst_element_error: float | None
    reference: str
    input_sets: int
    needed_float64: bool
    first_difference: int | None = None
    top_agreement: float | None = None
    top_answers: int = 0
    bound: float | None = None
    conclusive: bool = True
    cosine: float | None = None


@dataclass(frozen=True)
class Latency:
    """`samples` has one list a process; `calls_per_round` cuts each of them into its rounds."""

    median: float
    p90: float
    samples: list[list[float]] = field(repr=False)
    calls_per_round: list[int] = field(repr=False)
    p99: float | None = None


@dataclass(frozen=True)
class Speedup:
    """The other engine's time over this one's, with a 95% interval. One process gives no interval."""

    ratio: float
    low: float | None
    high: float | None

    @property
    def is_shown(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 1 <= self.high

    @property
    def is_too_wide(self) -> bool:
        """Whether its interval holds both no difference and one that matters, so that it tells nothing."""
        return bool(self.low and self.high and not self.is_shown and max(self.high, 1 / self.low) > MAX_TIE)


@dataclass(frozen=True)
class GenerationSpeed:
    """`steps_ms` is by process, then call, then step. A call's first step is its prefill."""

    first_token_ms: float
    prefill_tokens_per_s: float | None
    tokens_per_s: float | None
    token_ms: dict[str, float] | None
    real_time_factor: float | None
    prefill_speedup: dict[str, Speedup]
    decode_speedup: dict[str, Speedup]
    steps_ms: list[list[list[float]]] = field(repr=False)


@dataclass(frozen=True)
class TrainingSpeed:
    steps_per_s: float
    samples_per_s: float


@dataclass(frozen=True)
class Quality:
    """A metric on the user's rows, and fp32 PyTorch's. `low` to `high` is the 95% interval of their difference."""

    metric: str
    value: float
    reference: float | None
    low: float | None
    high: float | None
    rows: int


@dataclass(frozen=True)
class QuantisationLoss:
    """Against the model in fp32, where the check is against the engine's own rounded weights.

    `top_agreement` is a share of the `answers`. A model that generates has the next three, and others the last two.
    """

    top_agreement: float | None
    answers: int
    kl_divergence: float | None = None
    perplexity: float | None = None
    reference_perplexity: float | None = None
    relative_error: float | None = None
    cosine: float | None = None


@dataclass
class Result:
    """docs/results.md describes each field. Parts that do not apply are None."""

    case: Case
    engine: str
    status: Status
    threads: int
    device: str
    recipe: str | None = None
    toolchain: dict[str, str] | None = None
    stage: str | None = None
    error: str | None = None
    error_kind: Kind | None = None
    ending: str | None = None
    check: Check | None = None
    latency_ms: Latency | None = None
    speedup: dict[str, Speedup] | None = None
    generation: GenerationSpeed | None = None
    training: TrainingSpeed | None = None
    items_per_s: float | None = None
    cpu_over_wall: float | None = None
    peak_memory_mb: float | None = None
    compile_s: float | None = None
    cached: bool | None = None
    load_s: float | None = None
    first_call_ms: float | None = None
    size_mb: float | None = None
    weight_types: list[str] | None = None
    device_memory_mb: float | None = None
    on_target: bool = True
    software_device: bool = False
    tf32: bool = False
    # The Case's, unless the engine computes in another.
    precision: str = ""
    schedule: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reproducer: str | None = None
    concurrency: int | None = None
    streams: int | None = None
    quality: Quality | None = None
    other_metrics: list[Quality] | None = None
    changed_rows: int | None = None
    quantisation_loss: QuantisationLoss | None = None

    def __post_init__(self) -> None:
        self.precision = self.precision or self.case.precision

    def __repr__(self) -> str:
        timed = f", {self.latency_ms.median:.3g} ms" if self.latency_ms else ""
        return f"<Result of {self.model} on {self.engine} in {self.precision}: {self.outcome}{timed}>"

    def failing(self, error: StageError) -> "Result":
        facts: dict[str, Any] = {"stage": error.stage, "error_kind": error.kind, "ending": error.ending}
        return replace(self, status="failed", error=error.message, **facts)

    @property
    def case_id(self) -> str:
        return self.case.id

    @property
    def model(self) -> str:
        return self.case.model

    @property
    def target(self) -> str:
        return self.case.target

    @property
    def is_failure(self) -> bool:
        return self.status in ("wrong", "failed")

    @property
    def is_proven(self) -> bool:
        """Whether it passed a check that could have failed."""
        return self.status == "ok" and (self.check is None or self.check.conclusive)

    @property
    def outcome(self) -> str:
        """The status as reports show it."""
        return "unproven" if self.status == "ok" and not self.is_proven else self.status

    def to_json(self) -> dict[str, Any]:
        derived = {name: getattr(self, name) for name in ("case_id", "model", "target")}
        return {**derived, **asdict(self), "case": self.case.to_json()}
