"""What an evaluation found, and the engine and precision that follow from it."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.result import Result
from sharkbench.engines import engine_named
from sharkbench.evaluation.metrics import Metric
from sharkbench.evaluation.scoring import Change
from sharkbench.measure.ranking import fastest_first, ties_of

Judgement = Literal["within", "beyond", "too few rows"]
# With fewer, a bootstrap's interval cannot be trusted.
MIN_ROWS = 20


def name_of(result: Result) -> str:
    """As other Results' speed-ups have it."""
    return f"{result.engine}_{result.case.precision}"


@dataclass
class Evaluation:
    """`reference` names what the others are compared with. `changes` are by each Result's name, the largest first."""

    data: str
    metric: Metric
    max_drop: float
    reference: str | None
    results: list[Result]
    changes: dict[str, list[Change]]
    notes: list[str] = field(default_factory=list)
    written: Path | None = None

    def loss(self, result: Result) -> tuple[float, float, float] | None:
        """In percent: as it was seen, at best and at worst."""
        own = result.quality
        if not own or own.reference is None:
            return None
        scale = (100 if self.metric.lower_is_better else -100) / (own.reference if self.metric.is_relative else 1)
        ends = [-math.inf, math.inf] if own.low is None or own.high is None else [own.low * scale, own.high * scale]
        return (own.value - own.reference) * scale + 0.0, min(ends), max(ends)

    def judgement(self, result: Result) -> Judgement | None:
        """In fp32 the check has proven the answers, so the rows need only not contradict it."""
        if not (loss := self.loss(result)) or not result.quality:
            return None
        seen, best, worst = loss
        is_exact = PRECISIONS[result.precision].is_full and not result.tf32 and result.is_proven
        if (is_exact and seen <= self.max_drop + 1e-3) or (worst <= self.max_drop and result.quality.rows >= MIN_ROWS):
            return "within"
        return "beyond" if best > self.max_drop else "too few rows"

    @property
    def ranked(self) -> list[Result]:
        """Under the highest load."""
        most = max(result.concurrency or 1 for result in self.results)
        return fastest_first([result for result in self.results if (result.concurrency or 1) == most])

    @property
    def recommended(self) -> Result | None:
        """The fastest that is within the drop and has files to ship. Of those that tie, the one that loses least."""
        within = [each for each in self.ranked if self.judgement(each) == "within"]
        within = [each for each in within if engine_named(each.engine).writes_files] or within
        if not within:
            return None

        def harm(result: Result) -> tuple[float, int]:
            return round((self.loss(result) or (0,))[0], 3), result.changed_rows or 0

        return min(ties_of(within, name_of), key=harm)

    def to_json(self) -> dict[str, Any]:
        chosen = self.recommended
        return {
            "data": self.data,
            "max_drop": self.max_drop,
            "reference": self.reference,
            "recommendation": chosen and {"engine": chosen.engine, "precision": chosen.case.precision},
            "judgements": {name_of(result): self.judgement(result) for result in self.results},
            "changes": {name: list(map(asdict, own)) for name, own in self.changes.items()},
            "notes": self.notes,
        }
