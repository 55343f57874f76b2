"""A night as JSON and as CSV: its Results as other commands write them, and what the night adds to each."""

from dataclasses import replace
from typing import Any

from sharkbench.core.result import Result
from sharkbench.report.files import json_document
from sharkbench.report.spreadsheet import to_csv
from sharkbench.suite.causes import cause_of
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.review import Review


def to_night_json(reviews: list[Review]) -> str:
    results = [_result_json(review.night, outcome) for review in reviews for outcome in review.outcomes]
    return json_document(reviews[-1].night.environment, results, runs=list(map(_run_json, reviews)))


def to_night_csv(reviews: list[Review]) -> str:
    listed = [(review.night, outcome) for review in reviews for outcome in review.outcomes]
    return to_csv([_result(outcome) for _, outcome in listed], [_columns(*each) for each in listed])


def _result(outcome: Outcome) -> Result:
    if (race := outcome.race) and race.speedup:
        return replace(outcome.result, latency_ms=race.latency_ms, speedup={"baseline": race.speedup})
    return outcome.result


def _result_json(night: Night, outcome: Outcome) -> dict[str, Any]:
    own = {"failure": True, "signals": True, "expected": True, "findings": True, "race": True, "triage": True}
    added = outcome.model_dump(mode="json", include=own, exclude={"race": {"latency_ms", "reproducer"}})
    return _result(outcome).to_json() | added | _shared(night, outcome)


def _shared(night: Night, outcome: Outcome) -> dict[str, Any]:
    cause = outcome.expected.cause if outcome.expected else outcome.failure and cause_of(outcome.failure)
    return {"run": night.id, "cause": cause, "worse": outcome.is_worse, "command": outcome.planned.command}


def _run_json(review: Review) -> dict[str, Any]:
    night = review.night
    return {
        **night.model_dump(
            include={"id", "started", "finished", "accepted", "machine", "suite", "series", "toolchain"}
        ),
        "shard": night.request.shard,
        "min_change": night.request.min_change,
        "previous": review.previous and review.previous.id,
        "worse": review.is_worse,
        "changes": [{"case_id": outcome.case_id, **finding.model_dump()} for outcome, finding in review.changes],
    }


def _columns(night: Night, outcome: Outcome) -> dict[str, Any]:
    signals = outcome.signals.model_dump(exclude={"error"})
    return {
        "iree": night.version,
        "expected": bool(outcome.expected),
        "findings": "; ".join(finding.kind for finding in outcome.findings),
        "speed": outcome.race and outcome.race.verdict,
        "compiler_s": signals.pop("compile_s"),
        **signals,
        **_shared(night, outcome),
    }
