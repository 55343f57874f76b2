"""Gathers what reports show of a finished run: its outcomes, and what changed since the run before."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sharkbench.core.case import OPTIONS
from sharkbench.suite.changes import changes_between, phrase, race_finding
from sharkbench.suite.commands import flags_of, good_run, shared_options, triage_commands, triage_steps
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import find_night
from sharkbench.suite.night import Finding, Night, Outcome

# Runs that began within this time are of one night.
ONE_NIGHT = timedelta(hours=20)
# Findings against the expected failures, which only an update of those ends.
EXPECTATION_KINDS = ("new failure", "new fallback", "another stage", "unexpected pass")
# Accepting a run closes any finding but these, which are not against a baseline.
LASTING_KINDS = (*EXPECTATION_KINDS, "no result", "fails when timed")
Listed = list[tuple[Outcome, Finding]]


@dataclass(frozen=True)
class Review:
    """In a comparison, the differences from `previous` are the findings, and there are no `changes` beside them.

    `before` has each Case's outcome in `previous`, and `good` the run that bisecting it starts from. `runs` are its
    machine's, by id. `shared` are the options of all its Cases. A command can name only a run that `is_recorded`.
    """

    night: Night
    outcomes: list[Outcome]
    previous: Night | None
    changes: Listed
    is_comparison: bool = False
    before: dict[str, Outcome] = field(default_factory=dict)
    good: dict[str, Night] = field(default_factory=dict)
    runs: dict[str, Night] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    is_recorded: bool = True

    @property
    def flags(self) -> str:
        return flags_of(self.night, self.shared)

    @property
    def previous_flags(self) -> str:
        """In a comparison they may be others than its own."""
        cases = [each.planned.case for each in self.before.values()]
        return flags_of(self.previous, shared_options(cases)) if self.previous else ""

    def is_closed(self, finding: Finding) -> bool:
        return self.night.accepted and not self.is_comparison and finding.kind not in LASTING_KINDS

    def is_open(self, outcome: Outcome) -> bool:
        """Whether it got worse in a way that has not been accepted."""
        return any(finding.is_worse and not self.is_closed(finding) for finding in outcome.findings)

    @property
    def open_outcomes(self) -> list[Outcome]:
        return list(filter(self.is_open, self.outcomes))

    def triage_commands(self, outcome: Outcome) -> dict[str, str]:
        return triage_commands(self.night, outcome, self.good.get(outcome.case_id), self.is_recorded)

    @property
    def findings(self) -> Listed:
        return worst_first([(outcome, finding) for outcome in self.outcomes for finding in outcome.findings])

    @property
    def is_worse(self) -> bool:
        return any(outcome.is_worse for outcome in self.outcomes)


def worst_first(listed: Listed) -> Listed:
    return sorted(listed, key=lambda item: (not item[1].is_worse, item[1].kind == "small change", item[1].kind))


def review_of(history: History, night: Night, outcomes: list[Outcome] | None = None) -> Review:
    if outcomes is None:
        stored = history.outcomes(night)
        outcomes = [stored[each.case.id] for each in history.plan(night) if each.case.id in stored]
    return Reviewer(history, night.machine).review(night, outcomes)


class Reviewer:
    """Reviews runs of one machine, and reads only once what they share."""

    def __init__(self, history: History, machine: str) -> None:
        self._history, self._states = history, cache(history.states)
        self._runs = {night.id: night for night in history.nights(machine=machine, finished=True)}

    def review(self, night: Night, outcomes: list[Outcome], only: set[str] | None = None) -> Review:
        """With `only`, the other Cases of the run before are neither read nor missed."""
        earlier = [
            each
            for each in self._runs.values()
            if each.series == night.series and each.started < night.started
            if each.request.shard in (None, night.request.shard)
        ]
        previous = earlier[-1] if earlier else None
        before, changes = self._history.outcomes(previous, only) if previous else {}, []
        for outcome in outcomes if previous else ():
            old = before.get(outcome.case_id)
            changes += [(outcome, each) for each in (*changes_between(old, outcome), *_speed_change(old, outcome))]
        if not (night.request.shard or night.request.cases):
            own = {outcome.case_id for outcome in outcomes}
            changes += removed([each for case_id, each in before.items() if case_id not in own])
        good = {
            each.case_id: run
            for each in filter(triage_steps, outcomes)
            if (run := good_run(night, each, self._states(each.case_id), self._runs))
        }
        return Review(
            night,
            outcomes,
            previous,
            worst_first(changes),
            before=before,
            good=good,
            runs=self._runs,
            shared=shared_options([each.planned.case for each in outcomes]),
            is_recorded=night.is_recorded and not self._history.is_temporary,
        )


def removed(outcomes: list[Outcome]) -> Listed:
    return [(each, Finding(kind="removed", text=f"{phrase(each, is_past=True)}; now not run.")) for each in outcomes]


def latest_nights(history: History, run: str | None, machine: str | None, suite: str | None) -> list[Night]:
    """The named run. Or else the latest, after the others that its machine ran that night and that none replaces."""
    last = find_night(history, run or "latest", machine=machine, suite=suite and suite.lower())
    if run:
        return [last]
    since = (datetime.fromisoformat(last.started) - ONE_NIGHT).isoformat()
    latest: list[Night] = []
    for night in history.nights(machine=last.machine, suite=suite and suite.lower(), finished=True):
        if night.started >= since:
            latest = [*(each for each in latest if not _replaces(night, each)), night]
    return latest


def _replaces(later: Night, earlier: Night) -> bool:
    """An edit to a suite's `options` begins another series, and yet its command is the same."""
    if later.series != earlier.series and _asked(later) != _asked(earlier):
        return False
    shards = {later.request.shard, earlier.request.shard}
    return len(shards) == 1 or None in shards or later.toolchain != earlier.toolchain


def _asked(night: Night) -> tuple[object, ...]:
    """What its command said of the Cases."""
    request = night.request
    options = {name: value for name, value in request.options.items() if name in (*OPTIONS, "catalog")}
    return night.suite, sorted(request.models), sorted(request.targets), options


def _speed_change(old: Outcome | None, new: Outcome) -> list[Finding]:
    """Compares the verdicts of two races, and never their times."""
    was, now = old and old.race and old.race.verdict, new.race and new.race.verdict
    if was == now:
        return []
    if finding := race_finding(None, new):
        return [finding]
    is_mended = was == "slower" and now in ("same", "equal")
    return [Finding(kind="no longer slower", text="It is as fast as its baseline.")] * is_mended
