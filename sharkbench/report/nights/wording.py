"""The words and figures that all views of a run share."""

from collections import Counter
from collections.abc import Iterable

from sharkbench.core.case import Case
from sharkbench.core.precision import precision_named
from sharkbench.measure.check import with_reported_error
from sharkbench.report.table import NOTHING, speedup_text
from sharkbench.suite.changes import SIGNALS, state_text
from sharkbench.suite.night import STATES, Night, Outcome, Race
from sharkbench.suite.review import Review
from sharkbench.text import counted, some_of

MAX_BASELINES = 3


def title_of(review: Review) -> str:
    """The suite, the toolchain and the flags."""
    night, previous = review.night, review.previous
    shard = f", shard {night.request.shard}" if night.request.shard else ""
    title = f"{night.suite}{shard} on IREE {night.version}{with_flags(review.flags)}"
    if not (review.is_comparison and previous):
        return title
    theirs = review.previous_flags
    return f"{title} against {previous.version}" + (with_flags(theirs) or " with no flags") * (theirs != review.flags)


def with_flags(flags: str) -> str:
    return f" with {flags}" * bool(flags)


def run_text(night: Night) -> str:
    return f"run {night.id} (IREE {night.version})"


def named_run(review: Review, run: str) -> str:
    """Another run of its machine, which may have been dropped since."""
    return run_text(review.runs[run]) if run in review.runs else f"run {run}"


def brief_run(review: Review, run: str) -> str:
    """For a row. Commands take the end of an id too."""
    if run not in review.runs:
        return f"run {run}"
    is_kept = review.is_recorded or not review.is_comparison
    return f"IREE {review.runs[run].version}" + f" (run {run[-6:]})" * is_kept


def time_of(night: Night) -> str:
    return f"{night.started[:16].replace('T', ' ')} UTC"


def baselines_of(review: Review) -> list[str]:
    """The ids of the runs that its Cases were held against, the most used first."""
    runs = Counter(run for each in review.outcomes for run in {each.baseline, each.race and each.race.baseline} if run)
    return [str(run) for run, _ in runs.most_common()]


def comparison_note(review: Review) -> str:
    """What it was compared with."""
    if review.is_comparison and review.previous:
        return f"Compared with {brief_run(review, review.previous.id)}{with_flags(review.previous_flags)}."
    runs = [named_run(review, run) for run in baselines_of(review)]
    baselines = f" Baseline: {some_of(runs, MAX_BASELINES)}." * bool(runs)
    first = "It is the first run with these options."
    return (f"The run before: {run_text(review.previous)}." if review.previous else first) + baselines


def variant_of(case: Case) -> str:
    """What tells a model's Cases apart."""
    return ", ".join([build_of(case), *case.iree_flags])


def build_of(case: Case) -> str:
    """Its variant without the compiler's flags, for where its run's flags stand beside it."""
    more = [f"from {case.capture}"] * (case.capture != "fx") + ["dynamic"] * case.has_dynamic_sizes
    return ", ".join([case.target, case.recipe, case.precision, *more, *filter(None, [case.training_label])])


def state_counts(states: Iterable[str]) -> dict[str, int]:
    counts = Counter(states)
    return {state: counts[state] for state in reversed(STATES) if counts[state]}


def tally(outcomes: list[Outcome]) -> str:
    return tally_of([each.state for each in outcomes], sum(bool(each.expected) for each in outcomes))


def tally_of(states: list[str], expected: int) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in state_counts(states).items())
    return f"{counted(len(states), 'Case')}: {counts}." + f" {counted(expected, 'failure')} expected." * bool(expected)


def message_of(outcome: Outcome) -> str:
    """Why it is not ok. Release 0.1.0 stored wrong numbers with no word on the figure that reports show."""
    result, message = outcome.result, (outcome.failure or outcome.result).error or ""
    if result.status != "wrong" or not result.check:
        return message
    return with_reported_error(message, result.check, not precision_named(result.precision).is_full) or ""


def why_no_pass(outcome: Outcome) -> str:
    if outcome.state == "unproven":
        return "unproven; its check could not have failed"
    why = f"expected: {outcome.expected.cause}" if outcome.expected else (outcome.failure or outcome.result).error
    return f"{state_text(outcome)}; {why}"


def verdict_of(review: Review) -> str:
    still_open = len(review.open_outcomes)
    accepted = sum(outcome.is_worse for outcome in review.outcomes) - still_open
    if still_open:
        return f"{counted(still_open, 'Case')} got worse" + f", besides {accepted:,} accepted" * bool(accepted) + "."
    return f"Accepted, with {counted(accepted, 'Case')} that got worse." if accepted else "Nothing got worse."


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
