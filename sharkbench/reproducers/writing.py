"""Fills a reproducer's folder. This runs in a worker, since it reads MLIR and may compile."""

import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from sharkbench.compiler.compilation import Compilation
from sharkbench.compiler.kernels.schedule import Schedule, schedule_for
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.program import MLIR_FILE, Program
from sharkbench.errors import is_crash
from sharkbench.errors.stages import stage
from sharkbench.files import describe_files, inside
from sharkbench.reproducers.document import (
    BISECT_SCRIPT,
    DOCUMENT_FILE,
    INPUT_FILE,
    LOG_FILE,
    REPORT_FILE,
    RUN_SCRIPT,
    Reproducer,
)
from sharkbench.reproducers.failing_pass import failing_pass
from sharkbench.reproducers.report import report_of
from sharkbench.reproducers.scripts import BISECTING, run_script
from sharkbench.toolchains.compiler import Toolchain

# The stage of an error in our own part of compiling.
BINDING = "bind"


def of_program(folder: Path, reproducer: Reproducer, log: str, program: Path, compilation: Compilation) -> None:
    with stage(BINDING):
        text = _bound(Program.open(program, with_weights=False), compilation.schedule, compilation.target.backend)
    with stage("compile"):
        of_text(folder, reproducer, log, text, compilation.toolchain)


def of_unbound(folder: Path, reproducer: Reproducer, log: str, program: Path) -> None:
    """For a Program that our own kernels could not be bound in."""
    shutil.copyfile(program / MLIR_FILE, folder / MLIR_FILE)
    write(folder, reproducer, log, f"It is a fault of sharkbench, met while it bound its kernels in `{MLIR_FILE}`.")


def of_text(folder: Path, reproducer: Reproducer, log: str, text: str, toolchain: Toolchain | None) -> None:
    """For a compile failure. Given the `toolchain`, it finds the pass."""
    reproducer = replace(reproducer, mlir=reproducer.mlir or INPUT_FILE)
    (source := folder / str(reproducer.mlir)).write_text(text, encoding="utf-8")
    if toolchain and reproducer.limit is None:
        found = failing_pass(toolchain, reproducer.flags, source, is_crash(reproducer.ending))
        reproducer = replace(reproducer, failing_pass=found)
    write(folder, reproducer, log)


def of_artifact(
    folder: Path, reproducer: Reproducer, log: str, artifact: Path, remarks: str = "", golden: Path | None = None
) -> None:
    """`golden` is the one that it failed on, which may have sets that the Artifact's own lacks.

    Where the compiler is not installed, our kernels cannot be bound, and the script runs the module as it is.
    """
    manifest = Manifest.open(artifact)
    for name in (name for name in manifest.files if not (golden and name.startswith(f"{GOLDEN_FOLDER}/"))):
        inside(folder, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(inside(artifact, name), folder / name)
    if golden:
        shutil.copytree(golden, folder / GOLDEN_FOLDER, copy_function=shutil.copyfile)
    replace(manifest, flags=reproducer.flags, files=describe_files(folder), checked=False, conclusive=None).save(folder)
    if find_spec("iree.compiler"):
        from sharkbench.artifacts.writing import program_of

        reproducer = replace(reproducer, mlir=reproducer.mlir or INPUT_FILE)
        schedule = replace(schedule_for(()), **manifest.schedule)
        text = _bound(program_of(artifact, with_weights=False), schedule, manifest.backend)
        (folder / str(reproducer.mlir)).write_text(text, encoding="utf-8")
    write(folder, reproducer, log, remarks)


def write(folder: Path, reproducer: Reproducer, log: str, remarks: str = "") -> None:
    """The files that every kind has."""
    texts = {
        LOG_FILE: f"{log.strip() or reproducer.error}\n",
        RUN_SCRIPT: run_script(folder, reproducer, log),
        BISECT_SCRIPT: BISECTING,
        REPORT_FILE: report_of(folder, reproducer, log, remarks),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
    hashes = describe_files(folder)
    replace(reproducer, files=[*hashes, DOCUMENT_FILE], hashes=hashes).save(folder)


def _bound(program: Program, schedule: Schedule, backend: str) -> str:
    from sharkbench.compiler.binding import bind_program

    return bind_program(program, schedule, backend).mlir
