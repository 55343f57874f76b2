"""All that decides what the compiler makes of a Program."""

from dataclasses import dataclass, replace
from pathlib import Path

from sharkbench.compiler.kernels.schedule import Schedule, schedule_for
from sharkbench.compiler.target import Target, compile_flags
from sharkbench.core.case import Case
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.errors import StageError
from sharkbench.toolchains.compiler import Toolchain


@dataclass(frozen=True)
class Compilation:
    case: Case
    recipe: str
    toolchain: Toolchain
    target: Target
    tuning: Tuning

    @property
    def flags(self) -> list[str]:
        case = self.case
        return compile_flags(self.recipe, case.iree_flags, self.tuning.flags, self.target.name, case.has_dynamic_sizes)

    @property
    def schedule(self) -> Schedule:
        return replace(schedule_for(self.target.features), **self.tuning.schedule)

    @classmethod
    def repeating(cls, manifest: Manifest, toolchain: Toolchain) -> "Compilation":
        """With the flags and the kernels of an Artifact."""
        name = manifest.case.target if manifest.backend == "cpu" else f"{manifest.backend}:{manifest.architecture}"
        target = Target(manifest.architecture, manifest.cpu, tuple(manifest.cpu_features), manifest.backend, name)
        tuning = Tuning(schedule=manifest.schedule, flags=tuple(manifest.flags))
        return cls(manifest.case, manifest.recipe, toolchain, target, tuning)


class CompileError(StageError):
    """It knows the folder of the Program that failed, and how that was compiled."""

    def __init__(self, error: StageError, program: Path, compilation: Compilation) -> None:
        super().__init__(error.stage, error.message, error.lasting, error.log, error.ending, error.kind)
        self.program, self.compilation = program, compilation
