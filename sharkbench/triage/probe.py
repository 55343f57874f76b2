"""Tries a program on a toolchain, and says whether it passes, fails as a reproducer does, or fails otherwise."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharkbench.builds.artifact import COMPILING
from sharkbench.compiler.compilation import Compilation
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER, MODULE_FILE, Manifest
from sharkbench.core.program import Program
from sharkbench.engines.base import Prepared
from sharkbench.engines.iree import describe_artifact
from sharkbench.errors import RequestError, StageError
from sharkbench.errors.symptom import WRONG_NUMBERS, are_alike, headline, symptom_of
from sharkbench.files import describe_file, inside
from sharkbench.pipeline.qualify import examine
from sharkbench.pipeline.run import Run
from sharkbench.reproducers.document import Reproducer
from sharkbench.toolchains.compiler import Toolchain


@dataclass(frozen=True)
class ProbeResult:
    """How a program fared on a toolchain. Without a `stage`, it passed."""

    stage: str | None = None
    error: str = ""
    log: str = ""
    is_wrong: bool = False
    miss: Miss | None = None
    ending: str | None = None

    def reproduces(self, reproducer: Reproducer) -> bool:
        symptom = WRONG_NUMBERS if self.is_wrong else symptom_of(self.error, self.log)
        is_same_stage = (self.stage == "compile") == (reproducer.kind == "compile")
        return self.stage is not None and is_same_stage and are_alike(symptom, reproducer.symptom)

    def __str__(self) -> str:
        if self.stage is None:
            return "passes"
        return f"{'gives wrong numbers' if self.is_wrong else f'fails at {self.stage}'}: {headline(self.error)[:300]}"


@contextmanager
def scratch_folder(run: Run) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=run.cache.scratch, ignore_cleanup_errors=True) as name:
        yield Path(name)


def in_worker(run: Run, imports: tuple[str, ...], stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
    with run.using_cpu(), run.pool.worker(imports, stage) as worker:
        return worker.call(stage, function, *arguments)


def try_compile(run: Run, toolchain: Toolchain, flags: list[str], text: str, folder: Path) -> ProbeResult:
    try:
        in_worker(run, COMPILING, "compile", toolchain.compile_to, folder / MODULE_FILE, flags, text)
    except StageError as error:
        return ProbeResult(error.stage, error.message, error.log, ending=error.ending)
    return ProbeResult()


def probe(run: Run, source: Path, reproducer: Reproducer, toolchain: Toolchain, folder: Path) -> ProbeResult:
    """Compiles the reproducer in `source` into `folder`. With an Artifact, `folder` becomes one and is checked."""
    if not reproducer.mlir:
        raise RequestError(
            f"{source} was made without IREE's compiler. Make it again: sharkbench compile {source} -o DIR"
        )
    compiled = try_compile(run, toolchain, reproducer.flags, reproducer.text_in(source), folder)
    if compiled.stage or not reproducer.has_artifact:
        return compiled
    manifest = Manifest.open(source)
    for name in manifest.files.keys() - {MODULE_FILE}:
        run.cache.link(inside(source, name), folder / name)
    files = manifest.files | {MODULE_FILE: describe_file(folder / MODULE_FILE)}
    replace(manifest, files=files, toolchain=toolchain.describe(), runtime_version=toolchain.version).save(folder)
    return check_artifact(run, folder, toolchain)


def check_artifact(run: Run, folder: Path, toolchain: Toolchain) -> ProbeResult:
    prepared = runnable(run, folder, toolchain)
    candidate = examine(run, Manifest.open(folder).case, "iree", prepared, folder / GOLDEN_FOLDER)
    result, is_wrong = candidate.result, candidate.result.status == "wrong"
    return ProbeResult(result.stage, result.error or "", candidate.log, is_wrong, candidate.miss, result.ending)


def runnable(run: Run, folder: Path, toolchain: Toolchain) -> Prepared:
    prepared = describe_artifact(folder, run.settings.device, run.devices, toolchain.runtime)
    if prepared.obstacle:
        raise RequestError(prepared.obstacle)
    return prepared


def compile_changed(folder: Path, program: Program, golden: Golden, source: Path, toolchain: Toolchain) -> None:
    """In a worker: makes an Artifact of a changed Program, in the way that the one in `source` was made."""
    from sharkbench.artifacts.writing import compile_program

    like = Compilation.repeating(Manifest.open(source), toolchain)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    compile_program(folder, program, golden, like.case, toolchain, like.target, {}, like.tuning)
