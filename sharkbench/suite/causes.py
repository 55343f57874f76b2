"""Failures that differ only in names and numbers have one cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sharkbench.suite.night import Failure, Outcome

GAP, MAX_LENGTH = "…", 200
# Paths, types, SSA values, symbols, lists of sizes, hashes, and numbers that stand alone.
_PARTICULAR = re.compile(
    r"(?<![\w.])(?:\.?/[^\s:'\"]+)+|<[^<>]*\d[^<>]*>+|[%@][\w$.#]+|\[[\d, ?x-]+\]|\b0x[0-9a-f]+\b|\b[0-9a-f]{12,}\b"
    r"|\b\w*_dispatch_\w+|(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?!\w)"
)
# In a stack trace of LLVM's, after the frames that print it.
_FRAME = re.compile(r"^ *#?\d+ +(?:\S+\.so\S* +)?0x[0-9a-f]+ +(mlir::[\w:]+)", re.MULTILINE)


@dataclass(frozen=True)
class Cause:
    stage: str
    text: str
    fault: str | None
    outcomes: list[Outcome]

    @property
    def is_expected(self) -> bool:
        return self.fault is not None


def cause_of(failure: Failure) -> str:
    if failure.is_wrong:
        return "The numbers are wrong."
    text = _general(failure).replace(f"{GAP} of this model's ops:{GAP}", "")
    frame = _FRAME.search(failure.log) if "ended by" in text else None
    return f"{text}, in {frame[1]}" if frame else text


def telling_piece(failure: Failure) -> str:
    """What the messages of all failures of this cause hold."""
    pieces = [piece.strip() for piece in _general(failure).split(GAP) if piece.strip() in failure.error]
    if failure.is_wrong or not pieces:
        return ""
    return pieces[-1] if " ops:" in failure.headline else max(pieces, key=len)


def by_cause(outcomes: Iterable[Outcome]) -> list[Cause]:
    """The unexpected ones first, and of each kind the largest."""
    groups = defaultdict(list)
    for outcome in outcomes:
        if failure := outcome.failure:
            told = (outcome.expected.cause, outcome.expected.fault) if outcome.expected else (cause_of(failure), None)
            groups[failure.stage, *told].append(outcome)
    causes = [Cause(stage, text, fault, own) for (stage, text, fault), own in groups.items()]
    return sorted(causes, key=lambda cause: (cause.is_expected, -len(cause.outcomes), cause.text))


def _general(failure: Failure) -> str:
    # Of a list of unsupported ops, the first op counts, and not the layers that use it.
    line = re.sub(r"(?<= ops:) (\S+), in .*", rf"{GAP}\1", failure.headline)
    return _PARTICULAR.sub(GAP, line)[:MAX_LENGTH]
