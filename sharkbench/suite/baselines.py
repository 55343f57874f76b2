"""Looks up the earlier outcome that a Case is compared with."""

from functools import cache

from sharkbench.suite.history.database import History
from sharkbench.suite.night import Night, Outcome


class Baselines:
    """The baselines of a machine's suite, or else the outcomes of one `chosen` run."""

    def __init__(self, history: History, machine: str, suite: str, chosen: Night | None = None) -> None:
        self._history = history
        self._night = cache(lambda night_id: history.nights(id=night_id)[0])
        if chosen:
            outcomes = history.outcomes(chosen).values()
            self._built = {each.case_id: {each.basis: chosen.id} for each in outcomes if each.basis}
            self._ran = {each.case_id: {each.basis: chosen.id} for each in outcomes if each.result.status == "ok"}
        else:
            self._built, self._ran = (history.baselines(machine, suite, ran) for ran in (False, True))

    def any_of(self, case_id: str) -> Outcome | None:
        """Its baseline on any hardware: the latest, if there are several."""
        runs = self._built.get(case_id, {}).values()
        return self._history.outcome(max(runs), case_id) if runs else None

    def run_of(self, outcome: Outcome) -> str | None:
        """The id of the run that it is held against: for its signals, or else for its status."""
        runs = self._built.get(outcome.case_id, {})
        return runs.get(outcome.basis) or max(runs.values(), default=None)

    def for_signals(self, outcome: Outcome) -> Outcome | None:
        night_id = self._built.get(outcome.case_id, {}).get(outcome.basis)
        return self._history.outcome(night_id, outcome.case_id) if night_id else None

    def for_race(self, outcome: Outcome) -> tuple[Night, Outcome] | None:
        """The baseline that ran, even if its Artifact is gone: a later one may be slower, so none replaces it."""
        night_id = self._ran.get(outcome.case_id, {}).get(outcome.basis)
        return (self._night(night_id), self._history.outcome(night_id, outcome.case_id)) if night_id else None
