"""Judges an engine's outputs against a Golden."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sharkbench.core.golden import Expected, Golden
from sharkbench.core.result import Check
from sharkbench.core.signature import Arrays
from sharkbench.measure.distance import Distance, distance

Call = Callable[[str, Arrays], Arrays]


@dataclass(frozen=True)
class Verdict:
    """`fault` names the first wrong output and the place; None if all passed."""

    check: Check
    fault: str | None


@dataclass(frozen=True)
class Finding:
    distance: Distance | None
    fault: str | None = None
    needed_float64: bool = False
    # For each row of the output that holds the answers, whether its greatest is where the reference's is.
    agreements: tuple[bool, ...] = ()


def check(call: Call, golden: Golden) -> Verdict:
    findings = []
    for number, golden_set in enumerate(golden.sets, 1):
        outputs = call(golden_set.entry_point, golden.inputs(golden_set))
        answers = min(golden_set.outputs, key=lambda name: "logits" not in name)
        for name, expected in golden_set.outputs.items():
            exact = golden.array(expected.exact) if expected.exact else None
            reference = golden.array(expected.file)
            found = judge(outputs.get(name), reference, expected, exact)
            if name == answers and found.distance and reference.size:
                found = replace(found, agreements=agreements(outputs[name], reference))
            where = f"input set {number} of {len(golden.sets)}"
            findings.append(replace(found, fault=found.fault and f"Output {name} {found.fault} ({where})."))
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
    return Verdict(summary, next((finding.fault for finding in findings if finding.fault), None))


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
