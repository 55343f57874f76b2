"""A night as JSON and as CSV: its Results as other commands write them, and what the night adds to each."""

import shlex
from dataclasses import replace
from typing import Any

from sharkbench.core.case import IMAGE_FIELDS, SHAPE_FIELDS
from sharkbench.core.result import Result
from sharkbench.report.files import json_document
from sharkbench.report.spreadsheet import to_csv
from sharkbench.suite.causes import cause_of
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.review import Review


def to_night_json(reviews: list[Review]) -> str:
    results = [_result_json(review, outcome) for review in reviews for outcome in review.outcomes]
    return json_document(reviews[-1].night.environment, results, runs=list(map(_run_json, reviews)))


def to_night_csv(reviews: list[Review]) -> str:
    listed = [(review, outcome) for review in reviews for outcome in review.outcomes]
    last = [_last_columns(*each) for each in listed]
    more = [_columns(*each) | own for each, own in zip(listed, last, strict=True)]
    return to_csv([_result(outcome) for _, outcome in listed], more, tuple(last[0]))


def _result(outcome: Outcome) -> Result:
    if (race := outcome.race) and race.speedup:
        return replace(outcome.result, latency_ms=race.latency_ms, speedup={"baseline": race.speedup})
    return outcome.result


def _result_json(review: Review, outcome: Outcome) -> dict[str, Any]:
    own = {"failure": True, "signals": True, "expected": True, "findings": True, "race": True, "triage": True}
    added = outcome.model_dump(mode="json", include=own, exclude={"race": {"latency_ms", "reproducer"}})
    added |= {"triage_commands": review.triage_commands(outcome)}
    return _result(outcome).to_json() | added | _shared(review.night, outcome) | _judged(review, outcome)


def _shared(night: Night, outcome: Outcome) -> dict[str, Any]:
    cause = outcome.expected.cause if outcome.expected else outcome.failure and cause_of(outcome.failure)
    return {"run": night.id, "cause": cause, "worse": outcome.is_worse, "command": outcome.planned.command}


def _judged(review: Review, outcome: Outcome) -> dict[str, Any]:
    return {
        "open": review.is_open(outcome),
        "baseline_run": outcome.baseline_run,
        "filled_case_id": outcome.filled and outcome.filled.id,
    }


def _run_json(review: Review) -> dict[str, Any]:
    night = review.night
    return {
        **night.model_dump(
            include={"id", "started", "finished", "accepted", "machine", "suite", "series", "toolchain"}
        ),
        "shard": night.request.shard,
        "flags": review.flags,
        "min_change": night.request.min_change,
        "previous": review.previous and review.previous.id,
        "worse": review.is_worse,
        "open": bool(review.open_outcomes),
        "changes": [{"case_id": outcome.case_id, **finding.model_dump()} for outcome, finding in review.changes],
    }


def _columns(review: Review, outcome: Outcome) -> dict[str, Any]:
    """A night's Result has the Case as it was asked for, so the task and shapes come from the one that was built."""
    signals, filled = outcome.signals.model_dump(exclude={"error"}), outcome.filled or outcome.planned.case
    return {
        **{name: getattr(filled, name) for name in (*SHAPE_FIELDS, *IMAGE_FIELDS)},
        "task": filled.task or outcome.result.details.get("task"),
        "iree": review.night.version,
        "expected": bool(outcome.expected),
        "findings": "; ".join(finding.kind for finding in outcome.findings),
        "speed": outcome.race and outcome.race.verdict,
        "compiler_s": signals["compile_s"],
        **signals,
        **_shared(review.night, outcome),
    }


def _last_columns(review: Review, outcome: Outcome) -> dict[str, Any]:
    result = outcome.result
    return {
        "suite": review.night.suite,
        "started": review.night.started,
        "shape": result.details.get("shape"),
        "iree_flags": shlex.join(outcome.planned.case.iree_flags),
        "compiler_flags": shlex.join(result.details.get("flags", ())),
        "build_s": result.compile_s,
        **_judged(review, outcome),
    }
