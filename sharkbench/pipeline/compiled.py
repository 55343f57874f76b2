"""Remembers what `compile` was asked for, so that `tank push` can send the same build."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case, local_path
from sharkbench.errors import MachineError, RequestError
from sharkbench.pipeline.run import Run
from sharkbench.store.cache import ENTRY_FILE, Cache, read_entry

KIND = "request"
# The Settings that change what is built.
SETTINGS = ("ignore_tune", "calibration", "iree")


def remember(run: Run, case: Case) -> None:
    """Not what holds the user's own inputs. Their paths and texts stay out of the cache's documents."""
    if case.private_values:
        return
    settings = {name: getattr(run.settings, name) for name in SETTINGS}
    settings["calibration"] = settings["calibration"] and str(Path(settings["calibration"]).expanduser().absolute())
    facts = {"model": _spelt(case.model), "case": case.to_json(), "settings": settings}
    with suppress(MachineError):  # A read-only cache serves what it holds.
        run.cache.get(KIND, facts, lambda _: facts)


def last_compiled(cache: Cache, model: str, since: float) -> tuple[Case, dict[str, Any]] | None:
    """The Case and the Settings, if that was after a time."""
    places = (place for place in cache.owned.entries() if place.parent.name == KIND and (place / ENTRY_FILE).exists())
    for _, place in sorted(
        ((time, own) for own in places if (time := (own / ENTRY_FILE).stat().st_mtime) > since), reverse=True
    ):
        with suppress(RequestError):
            if (facts := read_entry(place).facts)["model"] == _spelt(model):
                return replace(Case.from_json(facts["case"]), model=model), facts["settings"]
    return None


def _spelt(model: str) -> str:
    """The same from any working folder."""
    path = local_path(model)
    return f"{path.resolve()}:{model.rpartition(':')[2] * ('.py:' in model)}" if path else model.lower()
