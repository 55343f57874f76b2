"""Decides which Cases need a race, and has them raced."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sharkbench.measure.change import Rule
from sharkbench.store.cache import Cache
from sharkbench.suite.courier import Courier
from sharkbench.suite.history.kept import Kept
from sharkbench.suite.night import Night, Outcome, Race
from sharkbench.suite.scheduling import Crew, work_through
from sharkbench.suite.workplace import Contest

GONE = "An Artifact is damaged, or no longer kept."
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pairing:
    night: Night
    outcome: Outcome
    baseline: Night
    before: Outcome


def raced(
    crew: Crew, pairings: list[Pairing], rule: Rule, kept: Kept, cache: Cache, courier: Courier
) -> Iterator[Outcome]:
    """Each outcome with its Race, as that ends."""
    contests, outcomes = [], {each.outcome.case_id: each.outcome for each in pairings}
    for each in pairings:
        new, old, runtimes = each.outcome.artifact, each.before.artifact, (each.night.runtime, each.baseline.runtime)
        race = None
        if each.outcome.module == each.before.module and runtimes[0].sha256 == runtimes[1].sha256:
            race = Race(verdict="same", baseline=each.baseline.id)
        elif not any(_can_race(each.outcome, survey.cpu, survey.devices) for survey in crew.surveys()):
            race = Race(verdict="not raced", baseline=each.baseline.id, note="It was built for other hardware.")
        elif new and old and all(kept.lend_to(cache, files) for files in (new, old, *(own.files for own in runtimes))):
            for files in (new, old, *(own.files for own in runtimes)):
                courier.send(files)
            sides = (new, runtimes[0]), (old, runtimes[1])
            contests.append(Contest(each.outcome.planned, each.outcome.cpu, *sides, each.baseline.id, rule))
        else:
            race = Race(verdict="not raced", baseline=each.baseline.id, note=GONE, is_baseline_lost=True)
        if race:
            yield each.outcome.model_copy(update={"race": race})
    for number, (contest, race) in enumerate(work_through(crew, contests, alone=True), 1):
        race = race or Race(verdict="failed", baseline=contest.baseline, note="Each worker that raced it was lost.")
        log.info("race %d of %d: %s is %s", number, len(contests), contest.planned.label, race.verdict)
        outcome = outcomes[contest.planned.case.id]
        update = {
            "race": race.model_copy(update={"reproducer": None}),
            "reproducer": outcome.reproducer or race.reproducer,
        }
        yield at_home(outcome.model_copy(update=update), courier)


def at_home(outcome: Outcome, courier: Courier) -> Outcome:
    """Its reproducer may have been made on another machine."""
    if not outcome.reproducer:
        return outcome
    folder = courier.bring_reproducer(outcome.reproducer)
    return outcome.model_copy(update={"result": replace(outcome.result, reproducer=str(folder))})


def _can_race(outcome: Outcome, cpu: str, devices: list[str]) -> bool:
    target = outcome.planned.case.target
    return target in devices and (target != "cpu" or outcome.cpu == cpu)
