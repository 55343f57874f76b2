"""Moves runs between histories, as a zip file or from another history, and joins shards into one run."""

import hashlib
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
from sharkbench.files import MANIFEST_FILE, hash_file, hash_value
from sharkbench.files.outputs import require_replaceable
from sharkbench.store.records import Document, first_fault
from sharkbench.suite.courier import blobs_in
from sharkbench.suite.history.database import History, open_history, slimmed
from sharkbench.suite.history.naming import new_id
from sharkbench.suite.night import Night, Outcome, Planned, to_json_bytes, without_result
from sharkbench.suite.plan import shard_of
from sharkbench.suite.privacy import redacted_night, redacted_planned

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
            for digest in filter(history.kept.has, sorted(digests)):
                archive.write(history.kept.folder / digest, BLOBS_FOLDER + digest, zipfile.ZIP_STORED)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def import_nights(history: History, source: Path, with_artifacts: bool) -> list[tuple[Night, bool]]:
    """Each run of the source, and whether it is new here. All of them go in, or none.

    A run that is here already gets back the Artifacts that it has lost.
    """
    found = []
    with _opened(source, history) as (runs, blobs), history.writing():
        for run in runs:
            if not run.night.finished:
                continue
            night = run.night.model_copy(update={"is_own": False})
            found.append((night, is_new := not history.nights(id=night.id)))
            if not (is_new or with_artifacts):
                continue
            here = set()
            for digest, size in run.blobs.items() if with_artifacts else ():
                if (path := blobs(digest, size)) and hash_file(path) == digest:
                    history.kept.add(path, digest)
                    here.add(digest)
            runtime = run.night.runtime.files
            whole = [
                bool(each.artifact) and here.issuperset(blobs_in([each.artifact, runtime])) for each in run.outcomes
            ]
            outcomes = [each if is_whole else slimmed(each) for each, is_whole in zip(run.outcomes, whole, strict=True)]
            if is_new:
                history.add(night, run.plan, outcomes)
                continue
            stored = history.outcomes(night := history.nights(id=run.night.id)[0])
            regained = [each for each in outcomes if each.artifact and each.case_id in stored]
            history.save(
                night, [stored[each.case_id].model_copy(update={"artifact": each.artifact}) for each in regained]
            )
    return found


def merge_shards(history: History, shards: list[Night]) -> Night:
    """The new run replaces them. If one is missing, its Cases are reported, and the others stay to be merged again."""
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
    merged = first.model_copy(
        update={
            "id": new_id(first.started, hashlib.sha256(str(sorted(night.id for night in shards)).encode()).hexdigest()),
            "finished": max(str(night.finished) for night in shards),
            "accepted": all(night.accepted for night in shards),
            "is_own": all(night.is_own for night in shards),
            "request": first.request.model_copy(update={"shard": None}),
        }
    )
    missing = "It has no Result, since its shard is missing."
    with history.writing():
        for night in shards if len(shards) == numbers[0][1] else ():
            history.remove(night)
        if not history.nights(id=merged.id):
            history.add(merged, plan, [outcomes.get(each.case.id) or without_result(each, missing) for each in plan])
    return merged


def _read(history: History, night: Night) -> Exported:
    outcomes = [slimmed(each) if _holds_inputs(history, each) else each for each in history.outcomes(night).values()]
    plan = list(map(redacted_planned, history.plan(night)))
    return Exported(format_version=FORMAT_VERSION, night=redacted_night(night), plan=plan, outcomes=outcomes)


def _holds_inputs(history: History, outcome: Outcome) -> bool:
    """An Artifact whose manifest names the user's inputs, and not their hashes, has them in its Golden too."""
    digest, _ = (outcome.artifact or {}).get(MANIFEST_FILE, ("", 0))
    if not history.kept.has(digest):
        return bool(digest and outcome.planned.case.private_values)
    case = Case.from_json(json.loads((history.kept.folder / digest).read_bytes())["case"])
    return case != case.redacted()


@contextmanager
def _opened(source: Path, into: History) -> Iterator[tuple[Iterator[Exported], Blobs]]:
    if not source.exists():
        raise RequestError(f"{source} does not exist. Give a file from sharkbench history export, or another history.")
    if source.is_dir() or _starts_with(source, SQLITE_MAGIC):
        with open_history(source, must_exist=True) as other:
            if other.path.samefile(into.path):
                raise RequestError(f"{source} is this very history. Give another.")
            runs = (_read(other, night) for night in other.nights(finished=True))
            yield runs, lambda digest, size: other.kept.folder / digest if other.kept.has(digest) else None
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


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic
