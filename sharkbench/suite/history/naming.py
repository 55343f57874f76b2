"""The ids of runs, and what else a user may call one."""

import uuid
from datetime import UTC, datetime

from sharkbench.core.errors import RequestError
from sharkbench.suite.history.database import History
from sharkbench.suite.night import Night

KEYWORDS = ("latest", "previous", "accepted")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_id(started: str, mark: str = "") -> str:
    return f"{datetime.fromisoformat(started):%Y%m%d-%H%M%S}-{(mark or uuid.uuid4().hex)[:6]}"


def find_night(history: History, name: str, **within: object) -> Night:
    """By its id, a piece of that, or a keyword. `within` narrows what a keyword may mean."""
    if name in KEYWORDS:
        nights = history.nights(finished=True, **within)
        if name == "previous":
            nights = [night for night in nights[:-1] if night.series == nights[-1].series]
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
