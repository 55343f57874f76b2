"""What `locate` finds: each value's error, and which of them is where the fault begins."""

from dataclasses import dataclass, field
from statistics import median

from sharkbench.errors import RequestError

# Where a Program can go wrong, besides the passes of lowering.
CAPTURE, IMPORT, STORED, COMPILE = "capture", "import", "stored", "compile"
# A jump has a tenth of the bound, a third of the largest error of any one value, and ten times the usual one.
MIN_SHARE, OF_THE_LARGEST, OF_THE_USUAL = 0.1, 1 / 3, 10


class UnknownToPyTorch(RequestError):
    """A Program has an op that PyTorch cannot run."""


@dataclass(frozen=True)
class Exposable:
    """A value used beyond its source line, so worth making an output. `last_read` such values precede its last use."""

    module: str
    line: str
    last_read: int


@dataclass(frozen=True)
class Value:
    """One value's relative `error`, with all that came before, and the `own_error` that it adds to its operands'.

    The shares are of the check's bounds, by whichever of its two measures is worse. `ops` are those of its source line
    that make it, of which any may add the error, and `op` words them.
    """

    entry_point: str
    module: str
    line: str
    op: str
    error: float
    own_error: float
    share: float
    own_share: float
    ops: tuple[str, ...] = ()

    @property
    def layer(self) -> str:
        return self.module.rpartition(" (")[0] or self.module

    @property
    def place(self) -> str:
        return f"{self.module}{f' at {self.line}' if self.line else ''}"


@dataclass(frozen=True)
class Location:
    """`pattern` is jump, drift, or none for a model that passes; or vanishes, where exposing `first` mends it.

    `step` is where the fault came in: COMPILE, CAPTURE, IMPORT, STORED or a pass. A `rewrite` may be to blame.
    """

    pattern: str
    step: str
    bound: float
    values: list[Value]
    first: Value | None = None
    rewrite: str | None = None
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self._where() + f" {self._who()}" * (self.pattern != "none")

    def _who(self) -> str:
        if self.rewrite:
            how = (
                "IREE compiles it wrongly, or its kernel is wrong"
                if self.step == COMPILE
                else "the graph is wrong after it"
            )
            return f"Our rewrite {self.rewrite} is to blame: {how}. Try --disable-rewrite {self.rewrite}."
        return {
            COMPILE: "The Program is right in PyTorch, so the fault comes in as it is compiled or run.",
            CAPTURE: "The captured graph already differs from the model, before any rewrite.",
            IMPORT: "The graph is right, and its MLIR is not. No rewrite is to blame.",
            STORED: "This Program differs from what its model lowers to now, which is right. No rewrite is to blame.",
        }.get(self.step, f"The graph is wrong after our step {self.step}, which is no rewrite.")

    def _where(self) -> str:
        if not (first := self.first):
            return "It passes the check." if self.pattern == "none" else "No value that can be seen is wrong."
        return {
            "jump": f"The wrong numbers begin in {first.place}: {first.op} adds an error of {first.own_error:.1e}.",
            "drift": f"No layer jumps. The error grows by drift, and first passes the bound in {first.place}.",
            "vanishes": f"The fault vanishes when the result of {first.place} is exposed. It lies next to that.",
        }[self.pattern]


def first_wrong(values: list[Value]) -> tuple[str, Value | None]:
    """Finds the first jump, or else a drift. A value's own error tells it from one that passes an error on."""
    shares = [value.own_share for value in values] or [0]
    usual = median(filter(None, shares)) if any(shares) and sum(map(bool, shares)) > OF_THE_USUAL else 0
    least = min(1, max(MIN_SHARE, max(shares) * OF_THE_LARGEST, usual * OF_THE_USUAL))
    if jump := next((value for value in values if value.own_share >= least), None):
        return "jump", jump
    return "drift", next((value for value in values if value.share >= 1), None)
