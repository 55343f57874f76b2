"""The ids of runs and Cases, and what else a user may call one."""

import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from sharkbench.errors import RequestError
from sharkbench.files.documents import read_document
from sharkbench.reproducers.document import DOCUMENT_FILE, FORMAT_VERSION, Reproducer
from sharkbench.suite.history.blobs import BlobStore
from sharkbench.suite.history.database import History
from sharkbench.suite.night import Night, Outcome

KEYWORDS = ("latest", "previous", "accepted")
CASE_ID = re.compile("[0-9a-f]{12}")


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
    if not (night := night_with_id(history, name)).finished:
        raise RequestError(f"The run {night.id} has not finished. Finish it with: sharkbench nightly --resume")
    return night


def night_with_id(history: History, name: str) -> Night:
    """The run, finished or not, whose id starts or ends so."""
    found = [night for night in history.nights() if name and (night.id.startswith(name) or night.id.endswith(name))]
    if len(found) != 1:
        raise RequestError(
            f"{len(found)} runs are called {name}. Give {', '.join(KEYWORDS)}, or an id from: sharkbench history list"
        )
    return found[0]


def find_case(history: History, case_id: str, run: str | None) -> tuple[Night, Outcome]:
    """Finds a Case by either of its ids: in the named run, or else in the latest that has it."""
    named = [find_night(history, run)] if run else []
    requested = requested_id(history, case_id, named)
    if runs := [each for each in history.states(requested) if not named or each == named[0].id]:
        return history.nights(id=runs[-1])[0], history.outcome(runs[-1], requested)
    raise RequestError(
        f"{f'The run {run}' if run else 'The history'} has no Case {case_id}. "
        "Copy an id from a night's report, or give a reproducer's folder."
    )


def requested_id(history: History, name: str, preferred: list[Night] | None = None) -> str:
    """The id that nights know a Case by, given the one in its reproducer. Any other name comes back as it is."""
    if CASE_ID.fullmatch(name.lower()) and not history.states(name.lower()):
        for night in [*(preferred or ()), *reversed(history.nights(finished=True))]:
            for outcome in history.troubled(night):
                if name.lower() in other_ids(outcome, history.blobs):
                    return outcome.case_id
    return name


def other_ids(outcome: Outcome, blobs: BlobStore) -> list[str]:
    """A night's id is the request's. A reproducer's is of the Case with its task and shapes filled in."""
    ids = [outcome.filled.id] if outcome.filled else []
    if DOCUMENT_FILE in (files := outcome.reproducer or {}):
        with suppress(RequestError, OSError):  # It may be pruned.
            document = blobs.folder / files[DOCUMENT_FILE][0]
            ids.insert(0, read_document(document, FORMAT_VERSION, Reproducer.from_json).case.id)
    return [each for each in dict.fromkeys(ids) if each != outcome.case_id]
