"""`compare`: what differs between two runs, or between two toolchains."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sharkbench.core.case import only_given
from sharkbench.errors import RequestError
from sharkbench.measure.change import Rule
from sharkbench.request.settings import parse_request
from sharkbench.store.cache import Cache, cache_root
from sharkbench.suite.changes import changes_between, race_finding
from sharkbench.suite.contests import Pairing, raced
from sharkbench.suite.history.database import History, open_history
from sharkbench.suite.history.naming import KEYWORDS, find_night
from sharkbench.suite.night import Night, Request
from sharkbench.suite.nightly import open_crew, run_nightly
from sharkbench.suite.review import Review, removed, review_of
from sharkbench.toolchains.lookup import pinned

# The rest would describe the Cases, which two runs have settled already.
FOR_RUNS = ("threads", "device", "processes", "iterations", "timeout", "memory_limit", "offline")


@contextmanager
def compared(first: str, second: str, request: Request) -> Iterator[tuple[History, Review]]:
    """With a suite or models, the two are toolchains. Their runs are not recorded, so no baseline moves."""
    given = only_given(request.options)
    if not (request.suite or request.models):
        with open_history(must_exist=first in KEYWORDS) as history:
            if request.targets or given.keys() - set(FOR_RUNS):
                raise RequestError("These options are for two toolchains. Add --suite NAME, or leave them out.")
            nights = [_run_named(history, name) for name in (first, second)]
            yield history, _compare(history, nights[0], nights[1], request.model_copy(update={"options": given}))
        return
    toolchains = [pinned(name, bool(given.get("offline"))) for name in (first, second)]
    with (
        Cache(cache_root()) as cache,
        tempfile.TemporaryDirectory(dir=cache.scratch) as folder,
        open_history(Path(folder)) as history,
    ):
        nights = [
            run_nightly(
                history, request.model_copy(update={"options": given | {"iree": iree}, "status_only": True})
            ).night
            for iree in toolchains
        ]
        timing = {name: value for name, value in given.items() if name in FOR_RUNS}
        yield history, _compare(history, nights[0], nights[1], request.model_copy(update={"options": timing}))


def _run_named(history: History, name: str) -> Night:
    try:
        return find_night(history, name)
    except RequestError as error:
        raise RequestError(f"{error}\nTo compare two toolchains, add --suite NAME or a MODEL.") from error


def _compare(history: History, old: Night, new: Night, request: Request) -> Review:
    before = history.outcomes(old)
    after = {each.case_id: each.model_copy(update={"race": None}) for each in review_of(history, new).outcomes}
    if not before.keys() & after.keys():
        raise RequestError(
            f"The runs {old.id} and {new.id} share no Case. Give two of one suite, with the same options."
        )
    pairings = [
        Pairing(new, each, old, before[case_id])
        for case_id, each in after.items()
        if case_id in before and each.basis == before[case_id].basis
        if each.result.status == before[case_id].result.status == "ok" and not request.status_only
    ]
    if pairings:
        settings = parse_request("", request.options)[1]
        rule = Rule(request.min_change / 100, len(after), settings.processes)
        with open_crew(settings, request, [each.outcome.planned for each in pairings]) as (crew, cache, courier):
            for each in raced(crew, pairings, rule, history.kept, cache, courier):
                after[each.case_id] = each
                for files in () if each.failure else each.shareable_reproducers:
                    history.kept.take_from(cache, files)
    outcomes = []
    for case_id, each in after.items():
        findings = [
            *changes_between(before.get(case_id), each),
            *filter(None, [race_finding(before.get(case_id), each)]),
        ]
        outcomes.append(each.model_copy(update={"findings": findings}))
    gone = removed([each for case_id, each in before.items() if case_id not in after])
    shown = new.model_copy(update={"request": new.request.model_copy(update={"min_change": request.min_change})})
    return Review(shown, outcomes, old, gone, is_comparison=True)
