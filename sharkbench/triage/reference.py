"""Another build of a program as the reference for its inner values, where PyTorch cannot be.

A build counts only in a run that gives the expected outputs, and that same run supplies every value.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sharkbench.builds.artifact import COMPILING
from sharkbench.compiler.compilation import Compilation
from sharkbench.compiler.target import ask_target, split_target
from sharkbench.core.case import Case
from sharkbench.core.golden import Miss
from sharkbench.core.program import NO_DEMOTION
from sharkbench.core.recipe import Tuning
from sharkbench.engines.iree import describe_artifact
from sharkbench.errors import MachineError, RequestError, StageError
from sharkbench.errors.symptom import headline
from sharkbench.pipeline.run import Run
from sharkbench.reproducers.document import Reproducer
from sharkbench.toolchains.compiler import Toolchain, installed_toolchain
from sharkbench.toolchains.lookup import VERSION, open_toolchain
from sharkbench.triage import tracing
from sharkbench.triage.probe import in_worker

VMVX = "--iree-hal-local-target-device-backends=vmvx"
# Any other flag of these changes a function's types, or what it computes.
INPUT_FLAGS, HARMLESS_INPUT_FLAGS = "--iree-input-", ("--iree-input-type", NO_DEMOTION)
log = logging.getLogger(__name__)


class NoReference(RequestError):
    """No build gives the expected outputs."""


@dataclass(frozen=True)
class Reference:
    name: str
    compilation: Compilation

    def trace(self, run: Run, artifact: Path, text: str, miss: Miss | None, folder: Path) -> str | None:
        """Saves all values of the call that failed in `folder`, or says why they cannot be trusted."""
        exposed = folder / "artifact"
        try:
            in_worker(
                run, COMPILING, "compile", tracing.compile_exposed, artifact, text, miss, self.compilation, exposed
            )
            prepared = describe_artifact(exposed, runtime=self.compilation.toolchain.runtime)
            if prepared.obstacle:
                return f"cannot run: {prepared.obstacle}"
            bindings = prepared.runtime.bindings if prepared.runtime else None
            with run.using_cpu(), run.pool.worker(prepared.imports, "run", bindings) as worker:
                fault = worker.call("run", tracing.record, prepared, run.threads, miss, folder)
        except StageError as error:
            return f"fails at {error.stage}: {headline(error.message)[:200]}"
        return fault and f"gives other outputs too: {fault[:200]}"


def find_reference(run: Run, source: Path, reproducer: Reproducer, good: str | None, folder: Path) -> Reference:
    """The first that proves itself, with its trace in `folder`. `good` is a toolchain that is known to pass."""
    reasons = []
    for reference in _candidates(run, reproducer, good):
        log.info("trying as the reference: %s", reference.name)
        if not (reason := reference.trace(run, source, reproducer.text_in(source), reproducer.miss, folder)):
            return reference
        reasons.append(f"  {reference.name} {reason}")
    raise NoReference(
        "\n".join(["There is no reference for a smaller program, since no build gives the expected outputs:", *reasons])
        + "\nCheck the expected outputs and the tolerance, or name a toolchain that passes, with --good."
    )


def _candidates(run: Run, reproducer: Reproducer, good: str | None) -> Iterator[Reference]:
    failing = run.toolchain or installed_toolchain()
    own = split_target(reproducer.case.target, reproducer.flags)[2]
    needed = [flag for flag in own if flag.startswith(HARMLESS_INPUT_FLAGS)]
    kept = [flag for flag in own if flag in needed or not flag.startswith(INPUT_FLAGS)]
    # A folder that a reproducer names could hold any program.
    good = good or (reproducer.last_good if VERSION.fullmatch(reproducer.last_good or "") else None)
    passing = [open_toolchain(run.cache, good, run.settings.offline) or installed_toolchain()] if good else []
    builds = [(each, needed, "with no flags but the CPU's") for each in (*passing, failing, installed_toolchain())]
    builds += [(each, kept, "with the same flags") for each in (*passing, installed_toolchain()) if each != failing]
    builds += [(failing, [*needed, VMVX], "on its VMVX backend")]
    for (toolchain, flags), how in {(each, tuple(flags)): how for each, flags, how in builds}.items():
        if compilation := _compilation(run, toolchain, flags):
            yield Reference(f"IREE {toolchain.version} {how}", compilation)


def _compilation(run: Run, toolchain: Toolchain, flags: tuple[str, ...]) -> Compilation | None:
    try:
        target = ask_target(run.ask, toolchain, Case(""), "bare", "cpu")
    except MachineError:
        raise
    except (RequestError, StageError):
        return None
    return Compilation(Case("", recipe="bare", iree_flags=flags), "bare", toolchain, target, Tuning())
