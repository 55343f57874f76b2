"""Tells a history where the fuzzer's findings lie, so that its site can show them."""

from pathlib import Path
from typing import Any

from sharkbench.files import hash_value
from sharkbench.files.documents import read_document, write_document
from sharkbench.store.records import Document
from sharkbench.suite.history.database import History

FORMAT_VERSION = 1


class FuzzRun(Document):
    """The latest that wrote to a `folder` with these `options`. `new` has the ids of the findings that it added."""

    folder: str
    options: dict[str, Any]
    started: str
    iree: str
    seed: int
    programs: int
    new: list[str]
    is_finished: bool


def record_run(history: History, run: FuzzRun) -> None:
    (place := _place_in(history)).mkdir(exist_ok=True)
    name = hash_value([run.folder, run.options])[:12]
    write_document(partial := place / f"{name}.partial", FORMAT_VERSION, run.model_dump())
    partial.replace(place / f"{name}.json")


def latest_runs(history: History) -> list[FuzzRun]:
    """The latest first, of those whose folders are still there."""
    runs = (read_document(path, FORMAT_VERSION, FuzzRun.model_validate) for path in _place_in(history).glob("*.json"))
    return sorted((each for each in runs if Path(each.folder).is_dir()), key=lambda each: each.started, reverse=True)


def _place_in(history: History) -> Path:
    return history.path.with_name(f"{history.path.name}.fuzzing")
