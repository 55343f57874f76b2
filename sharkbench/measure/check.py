"""Judges an engine's outputs against a Golden."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sharkbench.core.golden import Expected, Golden, Miss
from sharkbench.core.result import Check
from sharkbench.core.signature import Arrays
from sharkbench.measure.distance import Distance, distance

Call = Callable[[str, Arrays], Arrays]


@dataclass(frozen=True)
class Verdict:
    """`fault` names the first wrong output and the place; None if all passed."""

    check: Check
    fault: str | None
    miss: Miss | None = None


@dataclass(frozen=True)
class Finding:
    distance: Distance | None
    fault: str | None = None
    needed_float64: bool = False
    # For each row of the output that holds the answers, whether its greatest is where the reference's is.
    agreements: tuple[bool, ...] = ()
    miss: Miss | None = None

    def placed(self, golden: Golden, number: int, output: str, step: int | None = None) -> "Finding":
        """With its fault told of one output of one set."""
        if not self.fault:
            return self
        where = f"step {step}, " * (step is not None) + f"input set {number + 1} of {len(golden.sets)}"
        errors = [getattr(self.distance, name, math.inf) for name in ("whole", "element")]
        miss = Miss(number, output, step or 0, *(error if math.isfinite(error) else None for error in errors))
        return replace(self, fault=f"Output {output} {self.fault} ({where}).", miss=miss)


def check(call: Call, golden: Golden) -> Verdict:
    findings = []
    for number, golden_set in enumerate(golden.sets):
        outputs = call(golden_set.entry_point, golden.inputs(golden_set))
        answers = min(golden_set.outputs, key=lambda name: "logits" not in name)
        for name, expected in golden_set.outputs.items():
            exact = golden.array(expected.exact) if expected.exact else None
            reference = golden.array(expected.file)
            found = judge(outputs.get(name), reference, expected, exact)
            if name == answers and found.distance and reference.size:
                found = replace(found, agreements=agreements(outputs[name], reference))
            findings.append(found.placed(golden, number, name))
    return verdict_of(findings, golden)


def agreements(actual: np.ndarray, reference: np.ndarray) -> tuple[bool, ...]:
    """Integers are answers themselves, and a row of one float has none."""
    if reference.dtype.kind != "f":
        return tuple((actual == reference).ravel().tolist())
    if reference.ndim == 0 or reference.shape[-1] == 1:
        return ()
    return tuple(np.ravel(actual.argmax(-1) == reference.argmax(-1)).tolist())


def verdict_of(findings: list[Finding], golden: Golden) -> Verdict:
    def worst(measure: str) -> float | None:
        error = max(getattr(finding.distance, measure, math.inf) for finding in findings)
        return error if math.isfinite(error) else None

    needed_float64 = any(finding.needed_float64 for finding in findings)
    agreed = [each for finding in findings for each in finding.agreements]
    summary = Check(
        worst("whole"),
        worst("element"),
        golden.reference,
        len(golden.sets),
        needed_float64,
        top_agreement=sum(agreed) / len(agreed) if agreed else None,
        top_answers=len(agreed),
        bound=max(expected.bound.whole for each in golden.sets for expected in each.outputs.values()),
    )
    first = next((finding for finding in findings if finding.fault), Finding(None))
    return Verdict(summary, first.fault, first.miss)


def judge(
    actual: np.ndarray | None,
    reference: np.ndarray,
    expected: Expected,
    exact: np.ndarray | None,
    name_of: Callable[[tuple[int, ...]], object] = list,
) -> Finding:
    if actual is None:
        return Finding(None, "is missing")
    if actual.shape != reference.shape:
        return Finding(None, f"has shape {list(actual.shape)}, and the reference has {list(reference.shape)}")
    if actual.dtype != reference.dtype:
        return Finding(None, f"has type {actual.dtype}, and the reference has {reference.dtype}")
    found = distance(actual, reference)
    place = found.place
    if reference.dtype.kind in "biu":  # Large integers would pass for equal in float64.
        if np.count_nonzero(actual != reference) <= math.ceil(expected.bound.whole * (reference.size - 1)):
            return Finding(found)
        place = tuple(np.argwhere(actual != reference)[0].tolist())
    elif found.within(expected.bound):
        return Finding(found)
    if exact is not None and expected.exact_bound and distance(actual, exact).within(expected.exact_bound):
        return Finding(found, needed_float64=True)
    return Finding(
        found,
        f"is {actual[place]!s} at {name_of(place)}, where the reference is {reference[place]!s}; its relative error is "
        f"{found.whole:.1e} as a whole and {found.element:.1e} at worst, and the bounds are "
        f"{expected.bound.whole:.1e} and {expected.bound.element:.1e}",
    )
