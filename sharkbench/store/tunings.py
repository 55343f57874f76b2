"""Keeps what `tune` found, for later compiles on the same CPU."""

import logging
import uuid
from pathlib import Path
from typing import Any

from sharkbench.core.recipe import Tuning
from sharkbench.errors import RequestError
from sharkbench.files.documents import read_document, write_document

FORMAT_VERSION = 1
TUNINGS_FOLDER = "tunings"
log = logging.getLogger(__name__)


def read_tuning(path: Path) -> Tuning | None:
    """The stored tuning, if any. A damaged file costs its speed-up, and not the run."""
    if not path.exists():
        return None
    try:
        return read_document(path, FORMAT_VERSION, lambda data: Tuning.from_json(data["tuning"]))
    except RequestError as error:
        log.warning("what tune stored is ignored; run tune again. %s", error)
        return None


def write_tuning(path: Path, tuning: Tuning, evidence: dict[str, Any]) -> None:
    """Stores a tuning atomically. `evidence` is for people: what was tuned, and what it gained."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    write_document(partial, FORMAT_VERSION, {"tuning": tuning.to_json(), **evidence})
    partial.replace(path)
