"""The ids of runs, and what else a user may call one."""

import uuid
from datetime import UTC, datetime

from sharkbench.errors import RequestError
from sharkbench.suite.history.database import History
from sharkbench.suite.night import Night, Outcome

KEYWORDS = ("latest", "previous", "accepted")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_id(started: str, mark: str = "") -> str:
    return f"{datetime.fromisoformat(started):%Y%m%d-%H%M%S}-{(mark or uuid.uuid4().hex)[:6]}"


def find_night(history: History, name: str, shards: tuple[str | None, ...] = (), **within: object) -> Night:
    """Finds a run by its id, a prefix or suffix of that, or a keyword, which `shards` and `within` narrow."""
    if name in KEYWORDS:
        nights = [
            each for each in history.nights(finished=True, **within) if not shards or each.request.shard in shards
        ]
        if name == "previous":
            alike = [(each.series, each.request.shard) for each in nights]
            nights = [each for each, kind in zip(nights[:-1], alike, strict=False) if kind == alike[-1]]
        elif name == "accepted":
            nights = [night for night in nights if night.accepted]
        if not nights:
            raise RequestError(f"The history has no {name} run that fits. See: sharkbench history list")
        return nights[-1]
    found = [night for night in history.nights() if name and (night.id.startswith(name) or night.id.endswith(name))]
    if len(found) != 1:
        raise RequestError(
            f"{len(found)} runs are called {name}. Give {', '.join(KEYWORDS)}, or an id from: sharkbench history list"
        )
    if not found[0].finished:
        raise RequestError(f"The run {found[0].id} has not finished. Finish it with: sharkbench nightly --resume")
    return found[0]


def find_case(history: History, case_id: str, run: str | None) -> tuple[Night, Outcome]:
    """Finds a Case in the named run, or else in the latest that has it."""
    for night in [find_night(history, run)] if run else reversed(history.nights(finished=True)):
        if any(row[0] == case_id for row in history.figures(night)):
            return night, history.outcome(night.id, case_id)
    raise RequestError(
        f"{f'The run {run}' if run else 'The history'} has no Case {case_id}. "
        "Copy an id from a night's report, or give a reproducer's folder."
    )
