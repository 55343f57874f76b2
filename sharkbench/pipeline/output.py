"""Copies an engine's files out of the cache, without touching any of the user's."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.artifacts.readme import README_FILE, is_own_readme
from sharkbench.artifacts.shipping import public_case, public_notes, write_public_golden
from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import (
    GOLDEN_FOLDER,
    MANIFEST_FILE,
    MODULE_FILE,
    PROCESSOR_FOLDER,
    Manifest,
    has_changed_signature,
)
from sharkbench.core.result import Result
from sharkbench.engines import ort
from sharkbench.errors import RequestError
from sharkbench.files import describe_files, files_under, hash_file, inside
from sharkbench.files.documents import read_document, write_document
from sharkbench.files.outputs import is_writable
from sharkbench.graphs.executable import RUNTIME_PACKAGE as GRAPHS_RUNTIME
from sharkbench.graphs.executable import GraphDocument, holds_graphs
from sharkbench.graphs.step_layout import FORMAT_VERSION as GRAPH_VERSION
from sharkbench.machine.packages import installed_version
from sharkbench.pipeline.qualify import Candidate
from sharkbench.reproducers.document import DOCUMENT_FILE, Reproducer, is_reproducer
from sharkbench.scenarios import scenario_of
from sharkbench.text import some_of

STAGING = ".sharkbench-partial"


def require_writable(folder: Path, for_reproducer: bool = False) -> None:
    """Refuses, before anything is built, a place that holds other things or edits, or cannot be written."""
    if not is_writable(folder, as_folder=True):
        raise RequestError(f"Cannot write to {folder}: it is not a writable folder, or in one. Choose another with -o.")
    earlier = _earlier_output(folder)
    is_replaced = earlier and is_reproducer(folder) == for_reproducer
    if folder.exists() and not is_replaced and any(child.name != STAGING for child in folder.iterdir()):
        held = "a reproducer" if is_reproducer(folder) else "files that sharkbench did not write"
        raise RequestError(f"{folder} holds {held}. Choose an empty or a new folder with -o.")
    _require_unedited(folder, earlier)


def write_output(source: Path, folder: Path, result: Result | None = None) -> None:
    """An earlier output is replaced only once the new one is whole, and files added to it stay.

    The copy's document records the `result` of checking these files.
    """
    staging, names = folder / STAGING, list(files_under(source))
    _require_unedited(folder, earlier := _earlier_output(folder))
    if clashes := [name for name in names if (folder / name).exists() and name not in earlier]:
        raise RequestError(f"{folder / clashes[0]} would be overwritten. Move it, or choose another folder with -o.")
    try:
        for name in names:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, staging / name)
        if result:
            _record(source, staging, result)
        # In this order, an interruption leaves a document and only such files as it describes: safe to rewrite.
        documents = [name for name in names if name in (MANIFEST_FILE, ort.DOCUMENT_FILE, DOCUMENT_FILE)]
        for name in sorted(earlier.keys() - set(documents), key=lambda name: name.endswith(".json")):
            inside(folder, name).unlink(missing_ok=True)
        for name in sorted(names, key=lambda name: name not in documents):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
    except OSError as error:
        raise RequestError(
            f"Cannot write to {folder}: {error.strerror}. Make room, or choose another folder with -o."
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_candidate(candidate: Candidate, folder: Path, scratch: Path) -> None:
    """ONNX Runtime's graphs get what an Artifact has around its module."""
    assert candidate.folder
    if not (holds_graphs(candidate.folder) and candidate.build):
        write_output(candidate.folder, folder, candidate.result)
        return
    build, whole = candidate.build, Path(tempfile.mkdtemp(dir=scratch))
    processor = {f"{PROCESSOR_FOLDER}/{name}": path for name, path in build.origin.processor_files().items()}
    for name, path in (files_under(candidate.folder) | processor).items():
        if name != ort.DOCUMENT_FILE:
            (whole / name).parent.mkdir(parents=True, exist_ok=True)
            (whole / name).symlink_to(path.absolute())
    golden = Golden.open(candidate.process.golden if candidate.process else build.golden)
    write_public_golden(golden, build.case, whole / GOLDEN_FOLDER)
    document = GraphDocument(
        public_case(build.case),
        scenario_of(build.case).served_signature(golden),
        describe_files(whole),
        str(installed_version(GRAPHS_RUNTIME)),
        installed_version("sharkbench"),
        build.origin.commits(),
    )
    write_document(whole / ort.DOCUMENT_FILE, GRAPH_VERSION, _graph_document(candidate.folder) | document.to_json())
    write_output(whole, folder, candidate.result)


def with_verdict(manifest: Manifest, result: Result) -> Manifest:
    """The cache's manifest is written before the check, and this one after it."""
    return replace(manifest, **_verdict(result, manifest.notes))


def _verdict(result: Result, notes: list[str]) -> dict[str, Any]:
    checked = result.status == "ok"
    conclusive = result.is_proven if checked else None
    return {"checked": checked, "conclusive": conclusive, "notes": public_notes([*notes, *result.notes])}


def _record(source: Path, copy: Path, result: Result) -> None:
    if not holds_graphs(source):
        with_verdict(Manifest.open(source), result).save(copy)
        return
    content = _graph_document(source)
    write_document(copy / ort.DOCUMENT_FILE, GRAPH_VERSION, content | _verdict(result, content["notes"]))


def _graph_document(folder: Path) -> dict[str, Any]:
    return read_document(folder / ort.DOCUMENT_FILE, GRAPH_VERSION, dict)


def _earlier_output(folder: Path) -> dict[str, dict[str, Any]]:
    """Its files, each with the size and the hash that it was written with, where those are known."""
    try:
        if is_reproducer(folder):
            reproducer = Reproducer.open(folder)
            return {name: reproducer.hashes.get(name, {}) for name in reproducer.files}
        if (folder / ort.DOCUMENT_FILE).is_file():
            if files := _graph_document(folder).get("files"):
                return {**files, ort.DOCUMENT_FILE: {}}
            if any((folder / name).is_file() for name in ort.GRAPHS):
                return {name: {} for name in ort.FILES}
    except RequestError:
        pass
    try:
        manifest = Manifest.open(folder)
    except RequestError:
        return {}
    return {**manifest.files, MANIFEST_FILE: {}, README_FILE: manifest.readme}


def _require_unedited(folder: Path, earlier: dict[str, dict[str, Any]]) -> None:
    if edited := [name for name, written in earlier.items() if _is_edited(inside(folder, name), written)]:
        raise RequestError(
            f"In {folder}, {some_of(edited, 5)} changed after sharkbench wrote it, and would be overwritten. "
            "Move or delete that, or choose another folder with -o."
        )


def _is_edited(path: Path, written: dict[str, Any]) -> bool:
    if not path.is_file():
        return False
    if path.name == MANIFEST_FILE and not written:
        return has_changed_signature(path.parent)
    if not written:
        return path.name == README_FILE and not is_own_readme(path)
    # A binary that is cut short is a broken copy, which compiling again mends.
    is_cut = path.name in (MODULE_FILE, WEIGHTS_FILE) and path.stat().st_size < written["size"]
    return not is_cut and hash_file(path) != written["sha256"]
