"""Exports runs to a zip file, and imports them from one or from another history."""

import json
import shutil
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from sharkbench.core.case import Case
from sharkbench.errors import RequestError, summarise
from sharkbench.files import MANIFEST_FILE, hash_file
from sharkbench.files.outputs import require_replaceable
from sharkbench.store.records import Document, first_fault
from sharkbench.suite.history.database import History, open_history, slimmed, to_json_bytes
from sharkbench.suite.night import Night, Outcome, Planned
from sharkbench.suite.privacy import redacted_night, redacted_planned
from sharkbench.suite.transfer import blobs_in

FORMAT_VERSION = 1
RUNS_FOLDER, BLOBS_FOLDER, MAX_RUN_BYTES = "runs/", "blobs/", 2 << 30
SQLITE_MAGIC = b"SQLite format 3\0"
# Gives the path of a blob with this digest and size, if it has it.
Blobs = Callable[[str, int], Path | None]


class Exported(Document):
    format_version: int
    night: Night
    plan: list[Planned]
    outcomes: list[Outcome]

    @property
    def blobs(self) -> dict[str, int]:
        artifacts = [outcome.artifact for outcome in self.outcomes if outcome.artifact]
        reproducers = [files for outcome in self.outcomes for files in outcome.shareable_reproducers]
        return blobs_in([*artifacts, *reproducers, self.night.runtime.files if artifacts else None])


def export_nights(history: History, nights: list[Night], path: Path, with_artifacts: bool) -> None:
    require_replaceable(path, "export", "history export", [history.path])
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, digests = path.with_name(f".{uuid.uuid4().hex}"), set[str]()
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for night in nights:
                run = _read(history, night)
                archive.writestr(f"{RUNS_FOLDER}{night.id}.json", to_json_bytes(run.model_dump(mode="json")))
                digests.update(run.blobs if with_artifacts else ())
            for digest in filter(history.blobs.has, sorted(digests)):
                archive.write(history.blobs.folder / digest, BLOBS_FOLDER + digest, zipfile.ZIP_STORED)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def import_nights(history: History, source: Path, with_artifacts: bool) -> list[tuple[Night, bool]]:
    """Imports all finished runs of the source, or none, and gives each with whether it is new here.

    A run that is here already gets back the Artifacts that it has lost.
    """
    found = []
    with _opened(source, history) as (runs, blobs), history.writing():
        for run in (each for each in runs if each.night.finished):
            night, known = run.night.updated(is_own=False), history.nights(id=run.night.id)
            found.append((night, not known))
            here = set()
            for digest, size in run.blobs.items() if with_artifacts else ():
                if (path := blobs(digest, size)) and hash_file(path) == digest:
                    history.blobs.add(path, digest)
                    here.add(digest)
            whole = {
                each.case_id: each.artifact
                for each in run.outcomes
                if each.artifact and here.issuperset(blobs_in([each.artifact, night.runtime.files]))
            }
            if not known:
                history.add(
                    night, run.plan, [each if each.case_id in whole else slimmed(each) for each in run.outcomes]
                )
            elif whole:
                stored = history.outcomes(known[0])
                history.save(known[0], [stored[key].updated(artifact=whole[key]) for key in whole.keys() & stored])
    return found


def _read(history: History, night: Night) -> Exported:
    outcomes = [slimmed(each) if _holds_inputs(history, each) else each for each in history.outcomes(night).values()]
    plan = list(map(redacted_planned, history.plan(night)))
    return Exported(format_version=FORMAT_VERSION, night=redacted_night(night), plan=plan, outcomes=outcomes)


def _holds_inputs(history: History, outcome: Outcome) -> bool:
    """Whether its Artifact's Golden has the user's inputs, as it does if the manifest names them unhashed."""
    digest, _ = (outcome.artifact or {}).get(MANIFEST_FILE, ("", 0))
    if not history.blobs.has(digest):
        return bool(digest and outcome.planned.case.private_values)
    case = Case.from_json(json.loads((history.blobs.folder / digest).read_bytes())["case"])
    return case != case.redacted()


@contextmanager
def _opened(source: Path, into: History) -> Iterator[tuple[Iterator[Exported], Blobs]]:
    if not source.exists():
        raise RequestError(f"{source} does not exist. Give a file from sharkbench history export, or another history.")
    if _is_history(source):
        with open_history(source, must_exist=True) as other:
            if other.path.samefile(into.path):
                raise RequestError(f"{source} is this very history. Give another.")
            runs = (_read(other, night) for night in other.nights(finished=True))
            yield runs, lambda digest, size: other.blobs.folder / digest if other.blobs.has(digest) else None
        return
    try:
        with zipfile.ZipFile(source) as archive, tempfile.TemporaryDirectory(dir=into.path.parent) as scratch:
            members = {member.filename: member for member in archive.infolist()}

            def blob(digest: str, size: int) -> Path | None:
                if not (member := members.get(BLOBS_FOLDER + digest)) or member.file_size != size:
                    return None
                if not (path := Path(scratch, digest)).exists():
                    with archive.open(member) as packed, path.open("wb") as file:
                        shutil.copyfileobj(packed, file)
                return path

            documents = [each for name, each in members.items() if name.startswith(RUNS_FOLDER) and not each.is_dir()]
            if not documents:
                raise zipfile.BadZipFile("it holds no run")
            yield (_parsed(archive, member, source) for member in documents), blob
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise RequestError(f"{source} is no export, or is damaged ({summarise(error, 1)}). Export it again.") from error


def _parsed(archive: zipfile.ZipFile, member: zipfile.ZipInfo, source: Path) -> Exported:
    if member.file_size > MAX_RUN_BYTES:
        raise RequestError(f"A run in {source} is larger than {MAX_RUN_BYTES >> 30} GiB. Export it in shards.")
    try:
        document = json.loads(archive.read(member))
    except (ValueError, RecursionError):
        raise RequestError(f"A run in {source} is refused: it is not JSON. Export it again.") from None
    try:
        if (run := Exported.model_validate(document)).format_version <= FORMAT_VERSION:
            return run
    except ValidationError as error:
        if not (isinstance(document, dict) and document.get("format_version") not in (None, FORMAT_VERSION)):
            raise RequestError(f"A run in {source} is refused: {first_fault(error)}. Export it again.") from None
    raise RequestError(f"{source} has a later format than version {FORMAT_VERSION}. Upgrade sharkbench.")


def _is_history(path: Path) -> bool:
    if path.is_dir():
        return True
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC
