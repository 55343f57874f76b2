"""What a reproducer says about itself. docs/triage.md describes its folder."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sharkbench.core.case import Case
from sharkbench.core.golden import Miss
from sharkbench.errors import MEMORY, NO_OUTPUT, TIME
from sharkbench.errors.symptom import headline
from sharkbench.files import inside
from sharkbench.files.documents import Stored, read_document, write_document

FORMAT_VERSION = 1
DOCUMENT_FILE, REPORT_FILE, LOG_FILE = "reproducer.json", "REPORT.md", "log.txt"
INPUT_FILE, REDUCED_FILE = "input.mlir", "reduced.mlir"
RUN_SCRIPT, BISECT_SCRIPT = "run.sh", "bisect.sh"
BASELINE_FOLDER = "baseline"
FILES = (DOCUMENT_FILE, REPORT_FILE, LOG_FILE, INPUT_FILE, REDUCED_FILE, RUN_SCRIPT, BISECT_SCRIPT)
# A failure in the `frontend` comes before IREE. With one of the last three kinds, the folder is an Artifact too.
Kind = Literal["frontend", "compile", "run", "wrong", "slowdown"]


@dataclass(frozen=True)
class Reproducer(Stored):
    """`mlir` names the file that the compiler is given, `cpu` is what it was compiled for, and a `device` ran it.

    `ending` is its StageError's, and `limit` is the seconds or the bytes that a worker ran out of.
    A `slowdown` is the time over the `baseline`'s. `bisected` is what `bisect` said, of a regression or of a fix.
    """

    kind: Kind
    case: Case
    stage: str
    error: str
    toolchain: dict[str, str]
    symptom: str = ""
    ending: str | None = None
    mlir: str | None = None
    flags: list[str] = field(default_factory=list)
    cpu: str = ""
    device: str | None = None
    threads: int = 1
    failing_pass: str | None = None
    miss: Miss | None = None
    limit: float | None = None
    command: str | None = None
    baseline: dict[str, str] | None = None
    slowdown: float | None = None
    bisected: str | None = None
    last_good: str | None = None
    first_bad: str | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    hashes: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def has_artifact(self) -> bool:
        return self.kind not in ("frontend", "compile")

    def text_in(self, folder: Path) -> str:
        assert self.mlir
        return inside(folder, self.mlir).read_text(encoding="utf-8")

    def save(self, folder: Path) -> None:
        write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, asdict(self))

    @classmethod
    def open(cls, folder: Path) -> "Reproducer":
        return read_document(folder / DOCUMENT_FILE, FORMAT_VERSION, cls.from_json)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Reproducer":
        """Release 0.1.0 stored only the message."""
        return super().from_json({"ending": ending_in(data["error"])} | data)


def is_reproducer(folder: Path) -> bool:
    return (folder / DOCUMENT_FILE).is_file()


def make_scripts_runnable(folder: Path) -> None:
    """Copies and blobs have no mode."""
    for script in (folder / name for name in (RUN_SCRIPT, BISECT_SCRIPT)):
        if script.exists():
            script.chmod(script.stat().st_mode | 0o111)


def ending_in(message: str) -> str | None:
    signalled = re.search(r"(?:was ended by |^The worker (?:crashed|was killed) \()(SIG[A-Z0-9]+)", headline(message))
    wordings = {"It timed out": TIME, "It ran out of memory": MEMORY, "iree-compile reported success and": NO_OUTPUT}
    return signalled[1] if signalled else next((wordings[each] for each in wordings if message.startswith(each)), None)
