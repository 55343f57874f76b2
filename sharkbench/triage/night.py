"""`nightly --triage`: reduces, locates and bisects one Case of each new cause, within a budget."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sharkbench.core.errors import MachineError, OutOfTime, SharkbenchError
from sharkbench.core.files import hash_value
from sharkbench.core.reproducer import make_scripts_runnable
from sharkbench.core.symptom import headline
from sharkbench.pipeline.run import Run
from sharkbench.pipeline.toolchains import VERSION
from sharkbench.store.cache import REPRODUCER
from sharkbench.suite.causes import by_cause, cause_of
from sharkbench.suite.courier import Courier
from sharkbench.suite.history.database import History
from sharkbench.suite.night import Finding, Night, Outcome
from sharkbench.suite.review import Review
from sharkbench.triage.bisect import bisect, toolchains_between
from sharkbench.triage.locate import locate
from sharkbench.triage.reduce import reduce
from sharkbench.triage.subject import Subject, open_night_subject

# So many earlier runs are searched for one in which the Case passed.
MAX_EARLIER = 60
log = logging.getLogger(__name__)


def triage_night(history: History, review: Review, budget: float) -> Review:
    """Each job gets an even share of the time that is left."""
    jobs = [(outcome.case_id, job) for outcome in _chosen(history, review) for job in _jobs_for(outcome)]
    outcomes, until = {outcome.case_id: outcome for outcome in review.outcomes}, time.monotonic() + budget
    for number, (case_id, job) in enumerate(jobs):
        outcome, seconds = outcomes[case_id], (until - time.monotonic()) / (len(jobs) - number)
        log.info("triage: %s %s, for at most %.0f s", job, outcome.planned.label, max(seconds, 0))
        outcome = outcomes[case_id] = _Triage(history, review.night, outcome, seconds).after(job)
        if not review.night.request.cases:
            history.save(review.night, [outcome])
    changes = [(outcomes.get(outcome.case_id, outcome), finding) for outcome, finding in review.changes]
    return replace(review, outcomes=list(outcomes.values()), changes=changes)


def _chosen(history: History, review: Review) -> list[Outcome]:
    """The smallest Case of each cause that is neither expected nor in the run before, and the worst new slowdown."""
    earlier = history.outcomes(review.previous).values() if review.previous else ()
    known = {(each.failure.stage, cause_of(each.failure)) for each in earlier if each.failure}
    new = [
        cause for cause in by_cause(review.outcomes) if not cause.is_expected and (cause.stage, cause.text) not in known
    ]
    groups = [[each for each in cause.outcomes if each.reproducer] for cause in new]
    chosen = [
        min(own, key=lambda each: sum(size for _, size in (each.reproducer or {}).values())) for own in groups if own
    ]
    slower = [outcome for outcome, finding in review.changes if finding.kind == "slower" and not outcome.failure]
    return chosen + sorted(slower, key=_speedup)[:1]


def _speedup(outcome: Outcome) -> float:
    return outcome.race.speedup.ratio if outcome.race and outcome.race.speedup else 1


def _jobs_for(outcome: Outcome) -> list[str]:
    if not outcome.failure:
        return ["bisect"]
    if outcome.failure.stage in ("load", "capture"):
        return []
    return [*["locate"] * outcome.failure.is_wrong, "bisect", "reduce"]


class _Triage:
    def __init__(self, history: History, night: Night, outcome: Outcome, seconds: float) -> None:
        self.history, self.night, self.outcome, self.seconds = history, night, outcome, seconds

    def after(self, job: str) -> Outcome:
        jobs: dict[str, Callable[[Run, Subject], object]] = {
            "locate": locate,
            "bisect": self._bisect,
            "reduce": self._reduce,
        }
        until = time.monotonic() + self.seconds
        try:
            if self.seconds <= 0:
                raise OutOfTime
            opened = open_night_subject(self.history, self.night, self.outcome, {})
            with opened as (run, subject), run.pool.limited(until=until):
                text = str(jobs[job](run, subject))
        except OutOfTime:
            text = f"The budget ran out. Run: sharkbench {job} {self.outcome.case_id}"
        except MachineError:
            raise
        except SharkbenchError as error:
            text = headline(str(error))
        return self.outcome.model_copy(update={"triage": [*self.outcome.triage, Finding(kind=job, text=text)]})

    def _reduce(self, run: Run, subject: Subject) -> object:
        reduction = reduce(run, subject, scratch := run.cache.scratch / "reduced", self.seconds)
        key = {"reduced": hash_value([self.night.id, self.outcome.case_id])}
        folder = run.cache.get(REPRODUCER, key, lambda empty: _move(scratch, empty)).folder
        make_scripts_runnable(folder)
        self.outcome = self.outcome.model_copy(update={"reduced": (files := Courier(run.cache).pack(folder))})
        if not self.night.request.cases:
            with self.history.writing():
                self.history.kept.take_from(run.cache, files)
                self.history.save(self.night, [self.outcome])
        return replace(reduction, folder=str(folder))

    def _bisect(self, run: Run, subject: Subject) -> object:
        if not (good := self._last_good()):
            return "No earlier run of this series passed, so there is no good toolchain to start from."
        if good.toolchain == self.night.toolchain:
            return f"It passed on the same compiler in run {good.id}, so something else has changed."
        bad, first = (
            each.version if VERSION.fullmatch(each.version) else _folder_of(each) for each in (self.night, good)
        )
        if not first or not bad or first == bad or not (VERSION.fullmatch(first) or Path(first).is_dir()):
            return (
                f"It passed on {good.version}, whose build is gone. Use git bisect run with the reproducer's bisect.sh."
            )
        names = toolchains_between(first, bad, [], run.settings.offline)
        return bisect(run, subject, names, self.night.request.min_change / 100)

    def _last_good(self) -> Night | None:
        if race := None if self.outcome.failure else self.outcome.race:
            return next(iter(self.history.nights(id=race.baseline)), None)
        earlier = [each for each in self.history.nights(series=self.night.series) if each.started < self.night.started]
        passed = ((self.outcome.case_id, "ok"), (self.outcome.case_id, "compiled"))
        found = (
            each
            for each in earlier[: -MAX_EARLIER - 1 : -1]
            if any(row[:2] in passed for row in self.history.figures(each))
        )
        return next(found, None)


def _folder_of(night: Night) -> str | None:
    return night.request.options.get("iree")


def _move(source: Path, folder: Path) -> None:
    folder.rmdir()
    source.rename(folder)
