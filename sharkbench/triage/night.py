"""`nightly --triage`: reduces, locates and bisects one Case of each new cause, within a budget."""

import logging
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharkbench.errors import OutOfTime, SharkbenchError, summarise
from sharkbench.errors.symptom import headline
from sharkbench.files import hash_value
from sharkbench.pipeline.run import Run
from sharkbench.reproducers.document import make_scripts_runnable
from sharkbench.store.cache import REPRODUCER
from sharkbench.store.records import Files
from sharkbench.suite.causes import by_cause, cause_of
from sharkbench.suite.commands import good_run, triage_commands, triage_steps
from sharkbench.suite.history.database import History
from sharkbench.suite.night import Finding, Night, Outcome
from sharkbench.suite.review import Review
from sharkbench.suite.transfer import FileTransfer
from sharkbench.toolchains.lookup import VERSION
from sharkbench.triage.bisect import bisect, toolchains_between
from sharkbench.triage.inputs import TriageInput, may_run_toolchain, open_night_input
from sharkbench.triage.layers import Value
from sharkbench.triage.locate import locate
from sharkbench.triage.reduce import reduce

log = logging.getLogger(__name__)


def triage_night(history: History, review: Review, budget: float) -> Review:
    """Runs each triage command that applies, with an even share of the time that is left."""
    jobs = [(each.case_id, job) for each in _chosen(history, review) for job in triage_steps(each)]
    outcomes, until = {outcome.case_id: outcome for outcome in review.outcomes}, time.monotonic() + budget
    located: dict[str, Value | None] = {}
    for number, (case_id, job) in enumerate(jobs):
        outcome, seconds = outcomes[case_id], (until - time.monotonic()) / (len(jobs) - number)
        log.info("triage: %s %s, for at most %.0f s", job, outcome.planned.label, max(seconds, 0))
        triage = _Triage(history, review.night, outcome, seconds, located.get(case_id))
        outcome = outcomes[case_id] = triage.after(job)
        located[case_id] = triage.first
        if review.night.is_recorded:
            history.save(review.night, [outcome])
    changes = [(outcomes.get(outcome.case_id, outcome), finding) for outcome, finding in review.changes]
    return replace(review, outcomes=list(outcomes.values()), changes=changes)


def _chosen(history: History, review: Review) -> list[Outcome]:
    """The smallest Case of each cause that is neither expected nor in the run before, and the worst new slowdown."""
    earlier = history.outcomes(review.previous).values() if review.previous else ()
    known = {_fault_of(each) for each in earlier if not each.expected}
    groups = [
        [each for each in cause.outcomes if each.reproducer and _fault_of(each) not in known]
        for cause in by_cause(review.outcomes)
        if not cause.is_expected
    ]
    chosen = [
        min(own, key=lambda each: sum(size for _, size in (each.reproducer or {}).values())) for own in groups if own
    ]
    slower = [outcome for outcome, finding in review.changes if finding.kind == "slower" and not outcome.failure]
    return chosen + sorted(slower, key=_speedup)[:1]


def _fault_of(outcome: Outcome) -> tuple[str, ...]:
    """Identifies its failure across runs. All wrong numbers look alike, so those go by the Case as well."""
    failure = outcome.failure
    return (failure.stage, cause_of(failure), outcome.case_id * failure.is_wrong) if failure else ()


def _speedup(outcome: Outcome) -> float:
    return outcome.race.speedup.ratio if outcome.race and outcome.race.speedup else 1


class _Triage:
    """`first` is where its wrong numbers begin, once that is known."""

    def __init__(
        self, history: History, night: Night, outcome: Outcome, seconds: float, first: Value | None = None
    ) -> None:
        self.history, self.night, self.outcome, self.seconds, self.first = history, night, outcome, seconds, first

    def after(self, job: str) -> Outcome:
        until = time.monotonic() + self.seconds
        try:
            if self.seconds <= 0:
                raise OutOfTime
            opened = open_night_input(self.history, self.night, self.outcome, {}, is_allowed=True)
            with opened as (run, given), run.pool.limited(until=until):
                text = str({"locate": self._locate, "bisect": self._bisect, "reduce": self._reduce}[job](run, given))
        except OutOfTime:
            command = self._commands().get(job)
            text = "The budget ran out." + f" Run: {command}" * bool(command)
        except Exception as error:  # The night's verdict stands, and its reports must still be written.
            log.debug("triage failed", exc_info=True)
            text = headline(str(error) if isinstance(error, SharkbenchError) else summarise(error))
        return self.outcome.updated(triage=[*self.outcome.triage, Finding(kind=job, text=text)])

    def _locate(self, run: Run, given: TriageInput) -> object:
        self.first = (location := locate(run, given)).first
        return location

    def _reduce(self, run: Run, given: TriageInput) -> object:
        good = self._last_good()
        is_at_hand = good and may_run_toolchain(good) and (VERSION.fullmatch(good.iree) or Path(good.iree).is_dir())
        passing = good.iree if good and is_at_hand else None
        reduction = reduce(run, given, scratch := run.cache.scratch / "reduced", self.seconds, passing, self.first)
        key = {"reduced": hash_value([self.night.id, self.outcome.case_id])}
        folder = run.cache.get(REPRODUCER, key, partial(os.replace, scratch)).folder
        make_scripts_runnable(folder)
        self.outcome = self.outcome.updated(reduced=(files := FileTransfer(run.cache).pack(folder)))
        self._record(run, files)
        return replace(reduction, folder=str(folder))

    def _bisect(self, run: Run, given: TriageInput) -> object:
        if not (good := self._last_good()):
            return "No earlier run on this machine passed, so there is no good toolchain to start from."
        if good.toolchain == self.night.toolchain:
            return f"It passed on the same compiler in run {good.id}, so something else has changed."
        first, bad = good.iree, self.night.iree
        if first == bad or not (VERSION.fullmatch(first) or Path(first).is_dir()):
            return (
                f"It passed on {good.version}, whose build is gone. Use git bisect run with the reproducer's bisect.sh."
            )
        if not may_run_toolchain(good):
            command = self._commands().get("bisect")
            return f"It passed in run {good.id}, whose build folder may be someone else's. To use it, run: {command}"
        names = toolchains_between(first, bad, [], run.settings.offline)
        found = bisect(run, given, names, self.night.request.min_change / 100)
        files, result = FileTransfer(run.cache).pack(Path(str(found.reproducer))), self.outcome.result
        self.outcome = self.outcome.updated(reproducer=files, result=replace(result, reproducer=found.reproducer))
        self._record(run, files)
        return found

    def _record(self, run: Run, files: Files) -> None:
        bundles = [files] * (files in self.outcome.shareable_reproducers)
        self.history.record(self.night, self.outcome, run.cache, bundles)

    def _last_good(self) -> Night | None:
        nights = self.history.nights(machine=self.night.machine)
        states = self.history.states(self.outcome.case_id)
        return good_run(self.night, self.outcome, states, {each.id: each for each in nights})

    def _commands(self) -> dict[str, str]:
        return triage_commands(self.night, self.outcome, self._last_good(), self.night.is_recorded)
