"""Judges an engine's outputs against a Golden."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from sharkbench.core.golden import Bound, Excerpt, Expected, Golden, Miss
from sharkbench.core.precision import precision_named
from sharkbench.core.result import Check
from sharkbench.measure.conclusive import Variations, doubts
from sharkbench.measure.distance import Distance, distance, ordinary, scale_of
from sharkbench.measure.noise import channel_errors

EXCERPT_LENGTH = 16


@dataclass(frozen=True)
class Verdict:
    """`fault` names the first wrong output and the place; None if all passed. `doubt` says why it is inconclusive."""

    check: Check
    fault: str | None
    miss: Miss | None = None
    doubt: str | None = None
    wrong_outputs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Comparison:
    """`bound` is the one that `distance` was held to. Both are relative to `size`, the reference's RMS."""

    distance: Distance | None
    fault: str | None = None
    needed_float64: bool = False
    # For each row of the output that holds the answers, whether its greatest is where the reference's is.
    agreements: tuple[bool, ...] = ()
    # Or, for each of its embeddings, the cosine to the reference's.
    cosines: tuple[float, ...] = ()
    miss: Miss | None = None
    bound: float = 0
    size: float = 1
    # Its entry point and name.
    output: tuple[str, str] | None = None
    excerpt: Excerpt | None = None

    def placed(self, golden: Golden, number: int, output: str, step: int | None = None) -> "Comparison":
        """As that of one output of one set."""
        found = replace(self, output=(golden.sets[number].entry_point, output))
        if not self.fault:
            return found
        where = f"step {step}, " * (step is not None) + f"input set {number + 1} of {len(golden.sets)}"
        errors = [getattr(self.distance, name, math.inf) for name in ("whole", "element")]
        whole, element = (error if math.isfinite(error) else None for error in errors)
        miss = Miss(number, output, step or 0, whole, element, self.excerpt)
        return replace(found, fault=f"Output {output} {self.fault} ({where}).", miss=miss)


def verdict_of(comparisons: list[Comparison], golden: Golden, varied: Variations) -> Verdict:
    def unit(comparison: Comparison) -> float:
        """In a lower precision, errors are reported as shares of how much the output varies."""
        own = (
            varied.get(comparison.output)
            if comparison.output and not precision_named(golden.precision).is_full
            else None
        )
        return comparison.size / own.spread if own and own.spread and not own.is_constant else 1

    def worst(errors: Iterable[float]) -> float | None:
        error = max(errors, default=0.0)
        return error if math.isfinite(error) else None

    agreed = [each for comparison in comparisons for each in comparison.agreements]
    cosines = [each for comparison in comparisons for each in comparison.cosines]
    silent = [name for _, name in doubts(varied)]
    summary = Check(
        worst(each.distance.whole * unit(each) if each.distance else math.inf for each in comparisons),
        worst(each.distance.element if each.distance else math.inf for each in comparisons),
        golden.reference,
        len(golden.sets),
        any(comparison.needed_float64 for comparison in comparisons),
        top_agreement=sum(agreed) / len(agreed) if agreed else None,
        top_answers=len(agreed),
        bound=worst(each.bound * unit(each) for each in comparisons),
        conclusive=bool(golden.sets) and not silent,
        cosine=sum(cosines) / len(cosines) if cosines else None,
    )
    first = next((comparison for comparison in comparisons if comparison.fault), Comparison(None))
    fault = with_reported_error(first.fault, summary, is_of_spread=not precision_named(golden.precision).is_full)
    wrong = frozenset(comparison.miss.output for comparison in comparisons if comparison.miss)
    return Verdict(summary, fault, first.miss, None if summary.conclusive else _doubt(silent, golden), wrong)


def with_reported_error(fault: str | None, check: Check, is_of_spread: bool = False) -> str | None:
    """A fault tells of the first wrong output, and tables show the largest error. This explains the second figure."""
    if not fault or not check.relative_error or (figure := f"{check.relative_error:.1e}") in fault:
        return fault
    unit = ", as a share of the output's spread" * is_of_spread
    return f"{fault} Reports show {figure}, the largest error of any output and input set{unit}."


def _doubt(silent: list[str], golden: Golden) -> str:
    if not golden.sets:
        return (
            "Nothing is proven: the model took only its owner's inputs, which were not shipped. Check the model itself."
        )
    if golden.is_given:
        return (
            f"Nothing is proven: {silent[0]} is expected to be empty, zero or NaN throughout, so a module that "
            "computed nothing might pass too. Add a set of inputs on which it is not."
        )
    advice = "Give inputs on which it varies with --inputs" + ", or use more bits" * (
        not precision_named(golden.precision).is_full
    )
    return (
        f"Nothing is proven: on all inputs tried, output {silent[0]} is empty, NaN, or varies by less than "
        f"{golden.precision}'s bound, so a model that ignored its inputs would pass too. {advice}."
    )


def judge(
    actual: np.ndarray | None,
    reference: np.ndarray,
    expected: Expected,
    exact: np.ndarray | None = None,
    channels: np.ndarray | None = None,
    name_of: Callable[[tuple[int, ...]], object] = list,
) -> Comparison:
    if actual is None:
        return Comparison(None, "is missing")
    if actual.shape != reference.shape:
        return Comparison(None, f"has shape {list(actual.shape)}, and the reference has {list(reference.shape)}")
    if actual.dtype != reference.dtype:
        return Comparison(None, f"has type {actual.dtype}, and the reference has {reference.dtype}")
    apart, bound = distance(actual, reference), expected.bound
    found = Comparison(apart, bound=bound.whole, size=scale_of(reference)[1])

    def differs(place: tuple[int, ...]) -> str:
        return f"is {actual[place]!s} at {name_of(place)}, where the reference is {reference[place]!s}"

    if reference.dtype.kind in "biu":  # Large integers would pass for equal in float64.
        wrong, allowed = np.argwhere(actual != reference), expected.mismatches(reference.size)
        if len(wrong) <= allowed:
            return found
        first = tuple(wrong[0].tolist())
        fault = f"{differs(first)}; {len(wrong)} differ, and the bound is {allowed}"
        return replace(found, fault=fault, excerpt=_excerpt(actual, reference, first, name_of))
    if not apart.within(bound):
        second = distance(actual, exact) if exact is not None else None
        if not (second and expected.exact_bound and second.within(expected.exact_bound)):
            fault = f"{differs(apart.place)}; {_beyond(apart, bound)}"
            return replace(found, fault=fault, excerpt=_excerpt(actual, reference, apart.place, name_of))
        found = replace(found, distance=second, bound=expected.exact_bound.whole, needed_float64=True)
    if bound.margin is not None and (place := _overtaken(actual, reference, bound.margin)):
        fault = f"has its top answer at {name_of(place)}, which is no near tie: the reference has {reference[place]!s}"
        fault += f" there, and {reference[place[:-1]].max()!s} at its own"
        return replace(found, fault=fault, excerpt=_excerpt(actual, reference, place, name_of))
    if channels is not None and expected.channel_axis is not None:
        errors = channel_errors(actual, reference, expected.channel_axis)
        if errors[worst := int((errors / channels).argmax())] > channels[worst]:
            fault = f"is off by {errors[worst]:.1e} in channel {worst} of axis {expected.channel_axis}"
            fault += f", where the bound is {channels[worst]:.1e}"
            place = tuple(worst * (axis == expected.channel_axis % actual.ndim) for axis in range(actual.ndim))
            return replace(found, fault=fault, excerpt=_excerpt(actual, reference, place, name_of))
    return found


def _excerpt(
    actual: np.ndarray, reference: np.ndarray, place: tuple[int, ...], name_of: Callable[..., object]
) -> Excerpt:
    """All of a small output, or else the elements around a place."""
    length = actual.size if actual.size <= 2 * EXCERPT_LENGTH else EXCERPT_LENGTH
    middle = int(np.ravel_multi_index(place, actual.shape)) if place else 0
    first = max(min(middle - length // 2, actual.size - length), 0)
    expected, got = (tuple(map(str, each.flat[first : first + length])) for each in (reference, actual))
    return Excerpt(str(name_of(place)) if length < actual.size else None, expected, got)


def _beyond(apart: Distance, bound: Bound) -> str:
    if apart.within(replace(bound, gain=None)):
        return f"it is {1 + apart.gain:.4g} times the reference, and rounding explains up to {bound.gain:.1e} off 1"
    return (
        f"its error, relative to its size, is {apart.whole:.1e} as a whole and {apart.element:.1e} at worst, and the "
        f"bounds are {bound.whole:.1e} and {bound.element:.1e}"
    )


def _overtaken(actual: np.ndarray, reference: np.ndarray, margin: float) -> tuple[int, ...] | None:
    """The place of a row's top answer, where the reference puts that more than `margin` below its own."""
    if reference.dtype.kind != "f" or not reference.ndim or not reference.size:
        return None
    chosen, top = actual.argmax(axis=-1, keepdims=True), reference.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        gaps = np.where(ordinary(top), top - np.take_along_axis(reference, chosen, axis=-1), 0)
    row = np.unravel_index(gaps.argmax(), gaps.shape)
    return (*map(int, row[:-1]), int(chosen[row])) if gaps[row] > margin else None
