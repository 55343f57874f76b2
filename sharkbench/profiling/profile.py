"""Where an Artifact's time goes."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from sharkbench.core.signature import FORWARD


@dataclass(frozen=True)
class MachineLimits:
    """Measured with the profile's own threads."""

    gflop_per_s: float
    gb_per_s: float


@dataclass(frozen=True)
class Dispatch:
    """One kernel, with all its `calls` in one call of the model. Layers of the same shapes share a kernel."""

    name: str
    kind: str
    layers: list[str]
    calls: int
    flops: int
    bytes: int
    ms: float = 0.0

    def run(self, calls: int, each_ms: float) -> "Dispatch":
        flops, size = (total * calls // self.calls for total in (self.flops, self.bytes))
        return replace(self, calls=calls, flops=flops, bytes=size, ms=calls * each_ms)

    def least_ms(self, limits: MachineLimits) -> tuple[float, float]:
        """What the arithmetic needs, and what the traffic needs if it all goes to memory."""
        return self.flops / limits.gflop_per_s / 1e6, self.bytes / limits.gb_per_s / 1e6

    def lost_ms(self, limits: MachineLimits) -> float:
        return max(self.ms - max(self.least_ms(limits)), 0.0)


@dataclass(frozen=True)
class Profile:
    """`rounds` holds the whole call's time in each round. Other times are medians over the rounds."""

    model: str
    recipe: str
    threads: int
    limits: MachineLimits
    call_ms: float
    rounds: list[float]
    dispatches: list[Dispatch]
    entry_point: str = FORWARD

    @property
    def between_ms(self) -> float:
        """Scheduling, allocation and copies."""
        return max(self.call_ms - sum(each.ms for each in self.dispatches), 0.0)

    def by_kind(self) -> dict[str, list[Dispatch]]:
        kinds: dict[str, list[Dispatch]] = {}
        for dispatch in self.dispatches:
            kinds.setdefault(dispatch.kind, []).append(dispatch)
        return dict(sorted(kinds.items(), key=lambda item: -sum(each.ms for each in item[1])))

    def to_json(self) -> dict[str, Any]:
        dispatches = [{**asdict(each), "lost_ms": each.lost_ms(self.limits)} for each in self.dispatches]
        return {**asdict(self), "between_ms": self.between_ms, "dispatches": dispatches}
