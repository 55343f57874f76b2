"""Gathers what reports show of a finished run: its outcomes, and what changed since the run before."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sharkbench.core.case import OPTIONS
from sharkbench.suite.changes import changes_between, phrase, race_finding
from sharkbench.suite.history.database import History
from sharkbench.suite.history.naming import find_night
from sharkbench.suite.night import Finding, Night, Outcome

# Runs that began within this time are of one night.
ONE_NIGHT = timedelta(hours=20)
Listed = list[tuple[Outcome, Finding]]


@dataclass(frozen=True)
class Review:
    """In a comparison, the differences from `previous` are the findings, and there are no `changes` beside them."""

    night: Night
    outcomes: list[Outcome]
    previous: Night | None
    changes: Listed
    is_comparison: bool = False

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
    series = history.nights(series=night.series, finished=True)
    earlier = [
        each for each in series if each.started < night.started and each.request.shard in (None, night.request.shard)
    ]
    if not earlier:
        return Review(night, outcomes, None, [])
    before, changes = history.outcomes(earlier[-1]), []
    for outcome in outcomes:
        old = before.pop(outcome.case_id, None)
        changes += [(outcome, finding) for finding in (*changes_between(old, outcome), *_speed_change(old, outcome))]
    if not (night.request.shard or night.request.cases):
        changes += removed(list(before.values()))
    return Review(night, outcomes, earlier[-1], worst_first(changes))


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
