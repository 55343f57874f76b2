"""Leaves a folder for each failure of the `iree` engine, which shows that failure without sharkbench."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build
from sharkbench.compiler.compilation import Compilation, CompileError
from sharkbench.compiler.target import Target, without_host
from sharkbench.core.manifest import Manifest
from sharkbench.errors import MEMORY, TIME, RequestError, StageError
from sharkbench.errors.symptom import WRONG_NUMBERS, headline, symptom_of
from sharkbench.machine.environment import environment
from sharkbench.machine.packages import installed_version
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run
from sharkbench.reproducers import writing
from sharkbench.reproducers.document import Reproducer, make_scripts_runnable
from sharkbench.request.commands import LIVE_MODULE_PREFIX, compile_command, options_of
from sharkbench.store.cache import REPRODUCER
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, error_in, installed_toolchain


def leave_reproducer(run: Run, candidate: Candidate) -> Candidate:
    """Also for a recipe that another stood in for. The Result names the folder."""
    failed = candidate if candidate.result.is_failure else candidate.preferred
    if failed is None or candidate.result.engine != "iree" or failed.result.reproducer:
        return candidate
    try:
        folder = _written(run, failed, candidate.build)
    except StageError as error:
        candidate.result.notes.append(f"No reproducer could be written. {headline(error.message)}")
        return candidate
    candidate.result.reproducer = failed.result.reproducer = str(folder)
    return candidate


def _compile_failure(run: Run, failed: Candidate, compilation: Compilation) -> Reproducer:
    # Our list of the unsupported ops is not what IREE prints.
    error = error_in(failed.log) if failed.result.stage == "lower" else None
    plain = _plain(run, failed, compilation.toolchain.describe(), error)
    # The folder is for a public bug report, and the compiler never saw the user's inputs.
    flags = _pinned(run, compilation.flags, compilation.target)
    return replace(plain, kind="compile", case=plain.case.redacted(), flags=flags, cpu=compilation.target.cpu)


def flags_of(run: Run, manifest: Manifest) -> list[str]:
    """Those of an Artifact, with the CPU that "host" meant."""
    return _pinned(run, manifest.flags, Target(manifest.architecture, manifest.cpu, tuple(manifest.cpu_features)))


def _pinned(run: Run, flags: list[str], target: Target) -> list[str]:
    with suppress(RequestError, StageError):  # There may be no compiler, or a broken one.
        return without_host(run.ask, run.toolchain or installed_toolchain(), flags, target)
    return flags


def of_passing(run: Run, artifact: Path) -> Path:
    """So that an Artifact can be built again on other toolchains, and raced."""
    manifest = Manifest.open(artifact)
    plain = Reproducer("slowdown", manifest.case, "bench", "", manifest.toolchain, flags=manifest.flags)
    return keep(run, plain, [manifest.files], writing.of_artifact, "", artifact)


def keep(run: Run, reproducer: Reproducer, key: list[Any], write: Callable[..., None], *arguments: Any) -> Path:
    """`write` fills a folder of the cache, in a worker. `key` tells apart whatever the document does not."""
    whole = {"document": asdict(reproducer), "more": key}
    described = replace(reproducer, environment=environment())
    folder = run.step(REPRODUCER, whole, write, described, *arguments, first_stage="compile", is_own=True).folder
    make_scripts_runnable(folder)
    return folder


def _written(run: Run, failed: Candidate, build: Build | None) -> Path:
    result, log = failed.result, failed.log
    if isinstance(error := failed.error, CompileError):
        key = [error.program.parent.name, asdict(error.compilation.schedule)]
        reproducer = _compile_failure(run, failed, error.compilation)
        try:
            return keep(run, reproducer, key, writing.of_program, log, error.program, error.compilation)
        except StageError as again:
            if again.stage != writing.BINDING:
                raise
        return keep(run, _before_iree(run, failed), key, writing.of_unbound, log, error.program)
    if failed.artifact:
        manifest = Manifest.open(failed.artifact)
        plain = _plain(run, failed, manifest.toolchain)
        device = None if manifest.backend == "cpu" else result.device
        reproducer = replace(plain, kind="run", flags=flags_of(run, manifest), cpu=manifest.cpu, device=device)
        if result.status == "wrong":
            reproducer = replace(reproducer, kind="wrong", symptom=WRONG_NUMBERS, miss=failed.miss)
        golden, digest = (build.golden, build.golden_digest) if build else (None, "")
        return keep(run, reproducer, [manifest.files, digest], writing.of_artifact, log, failed.artifact, "", golden)
    return keep(run, _before_iree(run, failed), [], writing.write, log)


def _before_iree(run: Run, failed: Candidate) -> Reproducer:
    result = failed.result
    toolchain = run.toolchain.describe() if run.toolchain else {"version": installed_version(COMPILER_PACKAGE) or ""}
    options = options_of(result) | ({"iree": run.settings.iree} if run.toolchain else {})
    command = None if result.model.startswith(LIVE_MODULE_PREFIX) else compile_command(result.model, options)
    return replace(_plain(run, failed, toolchain), command=command)


def _plain(run: Run, failed: Candidate, toolchain: dict[str, str], error: str | None = None) -> Reproducer:
    result, error = failed.result, error or str(failed.result.error)
    limit = {TIME: run.settings.timeout, MEMORY: float(f"{run.memory_bytes:.1e}")}.get(result.ending or "")
    symptom = symptom_of(error, failed.log)
    return Reproducer(
        "frontend",
        result.case,
        str(result.stage),
        error,
        toolchain,
        symptom,
        result.ending,
        threads=run.threads,
        limit=limit,
    )
