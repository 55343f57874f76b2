"""Makes a reduced program's failure ready to file: a reproducer that is reduced again, confirmed and bisected."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from sharkbench.errors import MEMORY, TIME, MachineError, RequestError, StageError
from sharkbench.fuzzing.findings import FuzzFinding
from sharkbench.pipeline.failures import leave_reproducer
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run
from sharkbench.reproducers import writing
from sharkbench.reproducers.document import DOCUMENT_FILE, LOG_FILE, RUN_SCRIPT, Reproducer
from sharkbench.sources.fuzz.program import ARRAYS_FILE, FILE, FuzzProgram
from sharkbench.text import markdown_block
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.toolchains.runtime import RUN_TOOL, runtime_tool
from sharkbench.triage.inputs import TriageInput
from sharkbench.triage.probe import in_worker, scratch_folder
from sharkbench.triage.reduce import EDITING, FaultBeforeIree, reduce
from sharkbench.triage.releases import first_bad_release

REDUCING_SECONDS = 120
# A script has to reach a limit itself, or starts all of sharkbench, so it gets a multiple of the limits.
SCRIPT_ROOM = 3
BEFORE_IREE = "IREE runs this MLIR as PyTorch does, so the fault lies before it: in capture, a rewrite or the import."
log = logging.getLogger(__name__)


def write_reproducer(
    run: Run, finding: FuzzFinding, program: FuzzProgram, failure: Candidate, folder: Path
) -> FuzzFinding:
    """Fills the new `folder`, and gives the finding with what that showed."""
    if not (written := leave_reproducer(run, failure).result.reproducer):
        raise MachineError(f"{finding.model} fails, and {failure.result.notes[-1]}")
    reproducer = Reproducer.open(source := Path(written))
    is_iree, ops = reproducer.kind != "frontend", None
    try:
        if is_iree:
            ops = reduce(run, TriageInput(source, reproducer, reproducer.case, True, []), folder, REDUCING_SECONDS).ops
    except FaultBeforeIree:
        is_iree = False
    except MachineError:
        raise
    except RequestError as error:  # It may fail only now and then.
        log.debug("its MLIR stays as it is. %s", error)
    if ops is None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(source, folder, copy_function=shutil.copyfile)
    (folder / FILE).write_text(program.source, encoding="utf-8")
    arrays = program.weights | program.input_set(failure.miss.set if failure.miss else 0)
    np.savez(folder / ARRAYS_FILE, **arrays)  # type: ignore[arg-type]
    if reproducer.command:  # It names the whole program, which another release may not draw.
        command = reproducer.command.replace(failure.result.model, f"{FILE}:build", 1)
        _write_again(run, folder, replace(reproducer, command=command), "")
    return finding.model_copy(update={"ops": ops, "fault": "iree" if is_iree else "before iree"})


def complete(run: Run, finding: FuzzFinding, folder: Path, releases: list[str]) -> FuzzFinding:
    """Runs the folder's own script, searches these older releases, and writes the report with both answers."""
    reproducer = Reproducer.open(folder)
    is_confirmed = _script_shows_it(run, folder, reproducer)
    if releases and is_confirmed and finding.fault == "iree":
        sentence, last_good, first_bad = first_bad_release(run, folder, reproducer, releases)
        reproducer = replace(reproducer, bisected=sentence, last_good=last_good, first_bad=first_bad)
    remarks = [
        *[BEFORE_IREE] * (finding.fault != "iree" and reproducer.has_artifact),
        *[f"`{RUN_SCRIPT}` did not show it again, so it may depend on chance."] * (not is_confirmed),
        f"The fuzzer reduced {finding.model} to this, in PyTorch. The folder has it as `{FILE}`."
        + " The MLIR is as much of its decomposition as the failure needs." * bool(finding.ops),
        markdown_block("\n".join(finding.program), "python"),
    ]
    _write_again(run, folder, reproducer, "\n\n".join(remarks))
    answers = {"is_confirmed": is_confirmed, "first_bad": reproducer.first_bad, "bisected": reproducer.bisected}
    return finding.model_copy(update=answers)


def _write_again(run: Run, folder: Path, reproducer: Reproducer, remarks: str) -> None:
    """Its scripts, its report, and the document that lists its files."""
    (folder / DOCUMENT_FILE).unlink()
    printed = (folder / LOG_FILE).read_text(encoding="utf-8")
    printed = "" if printed == f"{reproducer.error}\n" else printed
    in_worker(run, EDITING, "compile", writing.write, folder, reproducer, printed, remarks)


def _script_shows_it(run: Run, folder: Path, reproducer: Reproducer) -> bool:
    toolchain = run.toolchain or installed_toolchain()
    with scratch_folder(run) as tools, run.pool.widened(SCRIPT_ROOM):
        (tools / "iree-compile").symlink_to(toolchain.executable)
        (tools / RUN_TOOL).symlink_to(runtime_tool(RUN_TOOL, toolchain.runtime))
        try:
            return bool(in_worker(run, EDITING, "run", _status_of_script, folder, tools) == 1)
        except StageError as error:
            return error.ending in (TIME, MEMORY) and error.ending == reproducer.ending


def _status_of_script(folder: Path, tools: Path) -> int:
    """One for a failure before IREE calls sharkbench, which must leave the user's cache alone."""
    with tempfile.TemporaryDirectory(dir=tools) as cache:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        variables = os.environ | {"IREE_TOOLS": str(tools), "PATH": path, "SHARKBENCH_CACHE": cache}
        return subprocess.run(["sh", folder / RUN_SCRIPT], env=variables, capture_output=True).returncode
