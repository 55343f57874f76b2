"""What the fuzzer found. Each finding is a reproducer's folder, with one more document that later runs read."""

import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import filelock
from pydantic import Field

from sharkbench.errors import RequestError
from sharkbench.files import hash_value, inside
from sharkbench.files.documents import read_document, write_document
from sharkbench.files.outputs import is_writable
from sharkbench.pipeline.output import STAGING
from sharkbench.reproducers.document import make_scripts_runnable
from sharkbench.store.records import Document

FORMAT_VERSION = 1
DOCUMENT_FILE, LOCK_FILE = "finding.json", ".sharkbench-lock"
MAX_NAME_LENGTH = 40
log = logging.getLogger(__name__)


class Trigger(Document):
    """The features of a reduced program, and how often programs that had them all failed so, and passed."""

    features: list[str]
    hits: Annotated[int, Field(ge=1)] = 1
    passes: Annotated[int, Field(ge=0)] = 0


class FuzzFinding(Document):
    """One cause, under the `options` of its Cases. `program` is the reduced one in PyTorch, with `ops` ops in MLIR.

    It has a `first_bad` release only if an older one passes it, and `is_confirmed` if its own script showed it.
    The `fault` lies before IREE if IREE was never given the program, or ran what it was given as PyTorch does.
    """

    status: Literal["wrong", "failed"]
    stage: str
    cause: str
    symptom: str
    error: str
    options: dict[str, Any]
    model: str
    program: list[str]
    triggers: list[Trigger]
    iree: str
    found: str
    fault: Literal["iree", "before iree"] = "iree"
    ops: int | None = None
    is_reduced: bool = False
    is_confirmed: bool = False
    first_bad: str | None = None
    bisected: str | None = None

    @property
    def id(self) -> str:
        return hash_value([self.options, self.stage, self.cause])[:12]

    @property
    def hits(self) -> int:
        return sum(each.hits for each in self.triggers)

    def with_trial(self, features: list[str], has_failed: bool) -> "FuzzFinding":
        """Counts one more program for the trigger with these features, which may be new."""
        triggers = {tuple(each.features): each for each in self.triggers}
        if own := triggers.get(key := tuple(features)):
            triggers[key] = Trigger(features=features, hits=own.hits + has_failed, passes=own.passes + (not has_failed))
        else:
            triggers[key] = Trigger(features=features)
        return self.model_copy(update={"triggers": [triggers[each] for each in sorted(triggers)]})


class FindingsFolder:
    """Only ever adds folders, and rewrites their own documents. One that the user deletes is forgotten."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.findings: dict[str, FuzzFinding] = {}
        self.folders: dict[str, Path] = {}
        for path in sorted(root.glob(f"[!.]*/{DOCUMENT_FILE}")):
            try:
                finding = read_document(path, FORMAT_VERSION, FuzzFinding.model_validate)
            except RequestError as error:
                reason = "It is damaged. Delete that folder to forget it." if error.__cause__ else error
                log.warning("the finding in %s is passed over. %s", path.parent, reason)
                continue
            self.findings[finding.id], self.folders[finding.id] = finding, path.parent

    def add(self, finding: FuzzFinding, files: Mapping[str, bytes]) -> None:
        """It appears whole, or not at all."""
        shutil.rmtree(staging := self.root / STAGING, ignore_errors=True)
        for name, content in files.items():
            inside(staging, name).parent.mkdir(parents=True, exist_ok=True)
            inside(staging, name).write_bytes(content)
        make_scripts_runnable(staging)
        write_document(staging / DOCUMENT_FILE, FORMAT_VERSION, finding.model_dump())
        folder = self.root / _name_of(finding)
        while folder.exists():
            folder = folder.with_name(f"{folder.name}-again")
        self.findings[finding.id], self.folders[finding.id] = finding, staging.rename(folder)

    def update(self, finding: FuzzFinding) -> None:
        self.findings[finding.id] = finding
        if (folder := self.folders[finding.id]).is_dir():
            write_document(folder / STAGING, FORMAT_VERSION, finding.model_dump())
            (folder / STAGING).replace(folder / DOCUMENT_FILE)


@contextmanager
def open_findings(root: Path) -> Iterator[FindingsFolder]:
    if not is_writable(root, as_folder=True):
        raise RequestError(f"Cannot write to {root}: it is not a writable folder, or in one. Choose another with -o.")
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(root / LOCK_FILE, blocking=False).acquire()
    except filelock.Timeout:
        raise RequestError(f"Another fuzz run is writing to {root}. Wait for it, or choose another -o.") from None
    except OSError as error:
        raise RequestError(f"Cannot write to {root}: {error.strerror}. Choose another folder with -o.") from error
    with lock:
        yield FindingsFolder(root)


def _name_of(finding: FuzzFinding) -> str:
    ops = (each for each in finding.triggers[0].features if re.fullmatch(r"\w+", each))
    kind = "wrong" if finding.status == "wrong" else finding.stage
    return f"{kind}-{'-'.join(ops)[:MAX_NAME_LENGTH]}-{finding.id[:6]}"
