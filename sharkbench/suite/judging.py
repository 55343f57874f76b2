"""Gives each outcome of a run its findings, against the expected failures and its baseline."""

from sharkbench.suite.baselines import Baselines
from sharkbench.suite.changes import lost_baseline, lost_coverage, race_finding, signal_findings
from sharkbench.suite.expectations import Expectations, judge_statuses
from sharkbench.suite.night import Finding, Outcome


def judged(outcomes: list[Outcome], expectations: Expectations, baselines: Baselines) -> list[Outcome]:
    return [
        outcome.updated(
            expected=expected,
            findings=outcome.findings or _findings(outcome, status, baselines),
            baseline=baselines.run_of(outcome),
        )
        for outcome, (expected, status) in zip(outcomes, judge_statuses(outcomes, expectations), strict=True)
    ]


def _findings(outcome: Outcome, status: Finding | None, baselines: Baselines) -> list[Finding]:
    before, other = baselines.for_signals(outcome), baselines.any_of(outcome.case_id)
    coverage = lost_coverage(other, outcome) if other else None
    speed = lost_baseline(outcome) or race_finding(before, outcome)
    return [*filter(None, [status, coverage, speed]), *(signal_findings(before, outcome) if before else ())]
