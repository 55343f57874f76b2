"""The words and figures that all views of a run share."""

from collections import Counter

from sharkbench.core.case import Case
from sharkbench.report.table import NOTHING, speedup_text
from sharkbench.suite.changes import SIGNALS, state_text
from sharkbench.suite.night import STATES, Night, Outcome, Race
from sharkbench.suite.review import Review
from sharkbench.text import counted


def title_of(review: Review) -> str:
    night = review.night
    shard = f", shard {night.request.shard}" if night.request.shard else ""
    against = f" against {review.previous.version}" if review.is_comparison and review.previous else ""
    return f"{night.suite}{shard} on IREE {night.version}{against}"


def run_text(night: Night) -> str:
    return f"run {night.id} (IREE {night.version})"


def variant_of(case: Case) -> str:
    """What tells a model's Cases apart."""
    more = [f"from {case.capture}"] * (case.capture != "fx") + ["dynamic"] * case.has_dynamic_sizes
    return ", ".join(
        [case.target, case.recipe, case.precision, *more, *filter(None, [case.training_label]), *case.iree_flags]
    )


def variants_of(outcomes: list[Outcome]) -> list[str]:
    return sorted({variant_of(outcome.planned.case) for outcome in outcomes})


def state_counts(outcomes: list[Outcome]) -> dict[str, int]:
    counts = Counter(outcome.state for outcome in outcomes)
    return {state: counts[state] for state in reversed(STATES) if counts[state]}


def tally(outcomes: list[Outcome]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in state_counts(outcomes).items())
    expected = sum(bool(outcome.expected) for outcome in outcomes)
    remark = f" {counted(expected, 'failure')} expected." if expected else ""
    return f"{counted(len(outcomes), 'Case')}: {states}.{remark}"


def why_no_pass(outcome: Outcome) -> str:
    if outcome.state == "unproven":
        return "unproven; its check could not have failed"
    why = f"expected: {outcome.expected.cause}" if outcome.expected else (outcome.failure or outcome.result).error
    return f"{state_text(outcome)}; {why}"


def verdict_of(outcomes: list[Outcome]) -> str:
    worse = sum(outcome.is_worse for outcome in outcomes)
    return f"{counted(worse, 'Case')} got worse." if worse else "Nothing got worse."


def speed_note(review: Review) -> str:
    request, races = review.night.request, [outcome.race for outcome in review.outcomes if outcome.race]
    if not races:
        return "Nothing was raced." if request.status_only else "Nothing was raced, for want of a baseline."
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(race.verdict for race in races).items())
    return f"Speed: {verdicts}. The smallest change that counts is {request.min_change:g}%."


def speed_text(race: Race | None) -> str:
    if race and race.speedup:
        return f"{speedup_text(race.speedup)} {race.verdict}"
    return {"same": "same module"}.get(race.verdict, race.verdict) if race else NOTHING


def signal_text(outcome: Outcome, name: str) -> str:
    value = getattr(outcome.signals, name)
    return NOTHING if value is None else SIGNALS[name].text(value)
