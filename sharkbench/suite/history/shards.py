"""Joins the shards of a nightly run into one run."""

import hashlib
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.files import hash_value
from sharkbench.suite.history.database import History
from sharkbench.suite.history.exchange import import_nights
from sharkbench.suite.history.naming import find_night, new_id
from sharkbench.suite.night import Night, without_result
from sharkbench.suite.plan import shard_of


def find_shard(history: History, name: str, with_artifacts: bool) -> Night:
    """The run with this name. A file or a history is imported, and its latest run is the shard."""
    if not (source := Path(name).expanduser()).exists():
        return find_night(history, name)
    if not (found := import_nights(history, source, with_artifacts)):
        raise RequestError(f"{name} has no finished run. Finish it with nightly --resume.")
    return max((night for night, _ in found), key=lambda night: night.started)


def merge_shards(history: History, shards: list[Night]) -> Night:
    """Replaces the shards with one run. If one is missing, its Cases are reported, and the others stay for a retry."""
    first, plan = min(shards, key=lambda night: night.started), history.plan(shards[0])
    if whole := [night.id for night in shards if not night.request.shard]:
        raise RequestError(f"The run {whole[0]} is no shard. To add whole runs to a history, use: history import")
    numbers = [shard_of(str(night.request.shard)) for night in shards]
    differences = {
        "machines. Give every shard the same --machine NAME": {night.machine for night in shards},
        "suites or options": {(night.series, tuple(each.case.id for each in history.plan(night))) for night in shards},
        "toolchains": {hash_value([night.toolchain, night.runtime.sha256]) for night in shards},
        "numbers of shards": {count for _, count in numbers},
    }
    if differing := [what for what, values in differences.items() if len(values) > 1]:  # type: ignore[arg-type]
        raise RequestError(f"These shards are not of one night: they have different {differing[0]}.")
    if len(set(numbers)) < len(numbers):
        raise RequestError("One shard is given twice, from two runs. Give one run of each shard.")
    outcomes = {case_id: each for night in shards for case_id, each in history.outcomes(night).items()}
    merged = first.updated(
        id=new_id(first.started, hashlib.sha256(str(sorted(night.id for night in shards)).encode()).hexdigest()),
        finished=max(str(night.finished) for night in shards),
        accepted=all(night.accepted for night in shards),
        is_own=all(night.is_own for night in shards),
        request=first.request.updated(shard=None),
    )
    missing = "It has no Result, since its shard is missing."
    with history.writing():
        for night in shards if len(shards) == numbers[0][1] else ():
            history.remove(night)
        if not history.nights(id=merged.id):
            history.add(merged, plan, [outcomes.get(each.case.id) or without_result(each, missing) for each in plan])
    return merged
