"""`compare`: what differs between two runs, or between two toolchains."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sharkbench.core.case import only_given
from sharkbench.errors import RequestError
from sharkbench.measure.change import Rule
from sharkbench.request.settings import parse_request
from sharkbench.store.cache import Cache, cache_root
from sharkbench.suite.changes import changes_between, race_finding
from sharkbench.suite.commands import PASSING
from sharkbench.suite.execution.races import run_races
from sharkbench.suite.execution.tasks import RaceTask
from sharkbench.suite.history.database import History, open_history
from sharkbench.suite.history.naming import KEYWORDS, find_night
from sharkbench.suite.night import Night, Outcome, Request
from sharkbench.suite.nightly import open_executor, run_nightly
from sharkbench.suite.review import Review, removed, review_of
from sharkbench.toolchains.lookup import pinned

# The rest would describe the Cases, which two runs have settled already.
FOR_RUNS = ("threads", "device", "processes", "iterations", "timeout", "memory_limit", "offline")


@contextmanager
def compared(first: str, second: str, request: Request) -> Iterator[tuple[History, Review]]:
    """Compares two runs or, given a suite or models, two toolchains. Nothing is recorded, so no baseline moves."""
    given = only_given(request.options)
    if not (request.suite or request.models):
        with open_history(must_exist=first in KEYWORDS) as history:
            if request.targets or given.keys() - set(FOR_RUNS):
                raise RequestError("These options are for two toolchains. Add --suite NAME, or leave them out.")
            yield history, _compare(history, _run_named(history, first), _run_named(history, second), request)
        return
    toolchains = [pinned(name, bool(given.get("offline"))) for name in (first, second)]
    with (
        Cache(cache_root()) as cache,
        tempfile.TemporaryDirectory(dir=cache.scratch) as folder,
        open_history(Path(folder), is_temporary=True) as history,
    ):
        requests = [request.updated(options=given | {"iree": iree}, status_only=True) for iree in toolchains]
        old, new = (run_nightly(history, each).night for each in requests)
        yield history, _compare(history, old, new, request)


def _run_named(history: History, name: str) -> Night:
    try:
        return find_night(history, name)
    except RequestError as error:
        raise RequestError(f"{error}\nTo compare two toolchains, add --suite NAME or a MODEL.") from error


def _compare(history: History, old: Night, new: Night, request: Request) -> Review:
    review, stored = review_of(history, new), history.outcomes(old)
    after = {each.case_id: _unraced(each).updated(baseline=old.id) for each in review.outcomes}
    if not (before := _paired(stored, after)):
        raise RequestError(f"The runs {old.id} and {new.id} share no model on one target. Give two of one suite.")
    settings = parse_request("", only_given({name: request.options.get(name) for name in FOR_RUNS}))[1]
    rule = Rule(request.min_change / 100, len(after), settings.processes)
    tasks = [
        RaceTask(new, each, old, before[case_id], rule)
        for case_id, each in after.items()
        if case_id in before and each.basis == before[case_id].basis
        if each.result.status == before[case_id].result.status == "ok" and not request.status_only
    ]
    if tasks:
        with open_executor(settings, request, [task.planned for task in tasks]) as (executor, transfer):
            for each in run_races(executor, transfer, history.blobs, tasks):
                after[each.case_id] = each
                history.blobs.take_from(transfer.cache, [] if each.failure else each.shareable_reproducers)
    outcomes = []
    for case_id, each in after.items():
        earlier = before.get(case_id)
        findings = [*changes_between(earlier, each), race_finding(earlier, each)]
        outcomes.append(each.updated(findings=list(filter(None, findings))))
    paired = {each.case_id for each in before.values()}
    return replace(
        review,
        night=new.updated(request=new.request.updated(min_change=request.min_change)),
        outcomes=outcomes,
        previous=old,
        changes=removed([each for case_id, each in stored.items() if case_id not in paired]),
        is_comparison=True,
        before=before,
        good={case_id: old for case_id, each in before.items() if each.case_id == case_id and each.state in PASSING},
        runs=review.runs | {old.id: old},
    )


def _unraced(outcome: Outcome) -> Outcome:
    """Its night's race, and what a slowdown left, were against another run."""
    if outcome.failure:
        return outcome.updated(race=None)
    result = replace(outcome.result, reproducer=None)
    return outcome.updated(race=None, reproducer=None, triage=[], result=result)


def _paired(old: dict[str, Outcome], new: dict[str, Outcome]) -> dict[str, Outcome]:
    """The old outcomes by the new ids. Runs with other options share no Case, so theirs go by model and target."""
    if shared := old.keys() & new.keys():
        return {case_id: old[case_id] for case_id in shared}
    by_model = {(each.planned.label, each.planned.case.target): each for each in old.values()}
    found = {case_id: by_model.get((each.planned.label, each.planned.case.target)) for case_id, each in new.items()}
    return {case_id: each for case_id, each in found.items() if each}
