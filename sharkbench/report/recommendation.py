"""What to ship, and how sure that is, in words."""

import math

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.result import Result
from sharkbench.engines import engine_named
from sharkbench.evaluation.outcome import MIN_ROWS, Evaluation
from sharkbench.text import counted


def title_of(result: Result) -> str:
    return f"{result.engine} in {result.case.precision}"


def amount(evaluation: Evaluation, percent: float) -> str:
    number = f"{percent:.2g}" if percent < 1 else f"{round(percent, 1):g}"
    return f"{number}%" if evaluation.metric.is_relative else f"{number} point{'s' * (number != '1')}"


def recommendation(evaluation: Evaluation) -> str:
    ranked, chosen = evaluation.ranked, evaluation.recommended
    if not ranked or not evaluation.reference:
        return "No recommendation: " + ("there is no reference to compare with." if ranked else "no engine was timed.")
    faster = ranked[: ranked.index(chosen)] if chosen else ranked
    if chosen:
        streams = f", with streams={chosen.streams}" * ((chosen.streams or 1) > 1)
        sentences = [f"Recommended: {title_of(chosen)}{streams}.", _quality(evaluation, chosen)]
        if speedup := (chosen.speedup or {}).get(evaluation.reference):
            sentences.append(f"It is {speedup.ratio:.2f} times as fast as {evaluation.reference.replace('_', ' in ')}.")
    else:
        allowed = amount(evaluation, evaluation.max_drop)
        sentences = [f"No recommendation: nothing was shown to lose at most {allowed} of {evaluation.metric.name}."]
    for each in faster:
        if evaluation.judgement(each) == "within":
            why = "about as fast, and further from the reference"
            why = why if engine_named(each.engine).writes_files else "quicker, but has no files to write"
            sentences.append(f"{title_of(each)} is {why}.")
    if unsure := " or ".join(title_of(each) for each in faster if evaluation.judgement(each) == "too few rows"):
        sentences.append(f"The rows are too few to tell whether {'the faster ' * bool(chosen)}{unsure} would do.")
    return " ".join(sentences)


def doubt_about(evaluation: Evaluation, result: Result) -> list[str]:
    if evaluation.judgement(result) != "too few rows" or not (loss := evaluation.loss(result)) or not result.quality:
        return []
    (seen, _, worst), rows, allowed = loss, result.quality.rows, evaluation.max_drop
    verb = "is" if rows == 1 else "are"
    doubt = f"{counted(rows, 'row')} {verb} too few to tell whether it loses more than {amount(evaluation, allowed)}."
    if seen >= allowed or not math.isfinite(worst):
        return [doubt]
    # An interval shrinks with the root of the rows, or with the rows themselves while no answer changes.
    power = 1 if result.changed_rows == 0 else 2
    needed = max((rows + 4) * ((worst - seen) / (allowed - seen)) ** power, MIN_ROWS)
    unit = 10 ** int(math.log10(needed))
    return [f"{doubt} About {math.ceil(needed / unit) * unit:,} might do."]


def _quality(evaluation: Evaluation, chosen: Result) -> str:
    if PRECISIONS[chosen.precision].is_full and not chosen.tf32:
        return "It computes in fp32, and passed the check."
    seen, _, worst = evaluation.loss(chosen) or (0, 0, 0)
    found = f"is {amount(evaluation, seen)} worse" if seen > 0 else "is no worse"
    return (
        f"Its {evaluation.metric.name} {found} on these rows, and with 95% confidence at most "
        f"{amount(evaluation, max(worst, 0))} worse."
    )
