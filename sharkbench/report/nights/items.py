"""A run's findings and its changes since the run before, as one list that says each thing once."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from sharkbench.report.nights import wording
from sharkbench.suite.changes import PROGRAM_CHANGED, phrase, status_change
from sharkbench.suite.night import STATES, Finding, Outcome
from sharkbench.suite.review import EXPECTATION_KINDS, LASTING_KINDS, Review

SMALL = "small change"
GOOD_KINDS = ("faster", "now passes", "unexpected pass", "no longer slower")
RACE_KINDS = ("slower", "faster", "unclear speed", "not raced", "fails when timed")


@dataclass(frozen=True)
class Item:
    """A finding is `open`, or `accepted` with its run. A `change` since the run before is no finding.

    `run` is the id of the run that its text compares with, and `against` says that in words. It `is_old` if the run
    before had it too, and `since` says how a figure moved from that run, where that is not its baseline.
    """

    outcome: Outcome
    kind: str
    text: str
    state: Literal["open", "accepted", "change"]
    is_worse: bool
    run: str | None
    against: str
    is_old: bool = False
    since: str = ""

    @property
    def is_regression(self) -> bool:
        return self.is_worse and self.state == "open"

    @property
    def is_gain(self) -> bool:
        return self.kind in GOOD_KINDS or self.kind.endswith(" down")

    @property
    def rank(self) -> int:
        """Regressions, accepted findings, the rest, and small changes."""
        return 0 if self.is_regression else 3 if self.kind == SMALL else 1 if self.state == "accepted" else 2

    @property
    def sentence(self) -> str:
        return " ".join(filter(None, [self.text, self.against and f"[{self.against}]", self.since]))


def items_of(review: Review) -> list[Item]:
    """Regressions first; of those the new ones, and wrong numbers before failures and figures."""
    changes: dict[str, list[tuple[Outcome, Finding]]] = defaultdict(list)
    for outcome, change in review.changes:
        changes[outcome.case_id].append((outcome, change))
    items = []
    for outcome in review.outcomes:
        own = changes[outcome.case_id]
        for finding in outcome.findings:
            twin = next((change for _, change in own if _is_twin(review, outcome, finding, change)), None)
            own[:] = [each for each in own if each[1] is not twin]
            items.append(_of_finding(review, outcome, finding, twin))
    for outcome, change in (each for own in changes.values() for each in own):
        run, against = _compared_with(review, outcome, change, is_change=True)
        items.append(
            Item(outcome, change.kind, _text_of(outcome, change.text), "change", change.is_worse, run, against)
        )
    return sorted(items, key=lambda item: (item.rank, item.is_old, STATES.index(item.outcome.state), item.kind))


def by_case(items: list[Item]) -> dict[str, list[Item]]:
    """In the order of each Case's first item."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(item.outcome.case_id, []).append(item)
    return groups


def _is_twin(review: Review, outcome: Outcome, finding: Finding, change: Finding) -> bool:
    """Whether a change tells of the same event as a finding."""
    before = review.before.get(outcome.case_id)
    is_of_status = not before or change == status_change(before, outcome)
    return finding.kind == change.kind or (is_of_status and finding.kind in (*EXPECTATION_KINDS, "no result"))


def _of_finding(review: Review, outcome: Outcome, finding: Finding, twin: Finding | None) -> Item:
    before, text, is_change, since = review.before.get(outcome.case_id), finding.text, False, ""
    if before and twin and finding.kind in EXPECTATION_KINDS:
        text, is_change = twin.text if text[1:] in twin.text else f"{phrase(before, is_past=True)}. {text}", True
    elif twin and _bare(text).startswith(_bare(twin.text)):
        is_change = not outcome.baseline
    elif twin and twin.kind.endswith((" up", " down")):
        since = f"Since the run before: {twin.text.removeprefix('From ').removesuffix(PROGRAM_CHANGED)}"
    run, against = _compared_with(review, outcome, finding, is_change)
    earlier_kinds = [each.kind for each in before.findings] if before and not review.is_comparison else []
    if is_old := not twin and finding.kind in earlier_kinds:
        against = "; ".join(filter(None, [against, "also in the run before"]))
    state: Literal["open", "accepted"] = "accepted" if review.is_closed(finding) else "open"
    return Item(outcome, finding.kind, _text_of(outcome, text), state, finding.is_worse, run, against, is_old, since)


def _bare(text: str) -> str:
    """Without its percentages, which release 0.1.0 did not store."""
    return re.sub(r" \(.*?\)", "", text)


def _text_of(outcome: Outcome, text: str) -> str:
    if outcome.race:  # `against` names it, with its version.
        text = text.replace(f" against run {outcome.race.baseline}", "")
    if outcome.failure and outcome.failure.is_wrong:
        text = text.replace(outcome.failure.error, wording.message_of(outcome))
    return text


def _compared_with(review: Review, outcome: Outcome, finding: Finding, is_change: bool) -> tuple[str | None, str]:
    word = "against" if review.is_comparison else "against the baseline,"
    if finding.kind in RACE_KINDS and outcome.race:
        run: str | None = outcome.race.baseline
    elif review.previous and (is_change or review.is_comparison):
        run, word = review.previous.id, "against" if review.is_comparison else "since"
    elif finding.kind in LASTING_KINDS:
        return None, "against the expected failures" * (finding.kind in EXPECTATION_KINDS)
    else:
        run = outcome.baseline_run
    return run, f"{word} {wording.brief_run(review, run)}" if run else "against the baseline"
