"""All that decides what the compiler makes of a Program."""

from dataclasses import dataclass, replace
from pathlib import Path

from sharkbench.compiler.kernels.schedule import Schedule, schedule_for
from sharkbench.compiler.mlir import NAMED_OP_PREFIX
from sharkbench.compiler.target import SPIRV_BACKENDS, Target, compile_flags
from sharkbench.core.case import Case
from sharkbench.core.manifest import Manifest
from sharkbench.core.program import KEEPS_FLOAT64, NO_DEMOTION, Program
from sharkbench.core.recipe import Tuning
from sharkbench.errors import StageError
from sharkbench.errors.symptom import with_line
from sharkbench.ops import training
from sharkbench.toolchains.compiler import Toolchain

# Where it groups dispatches to run side by side, IREE may write a tensor in place before the last one has read it.
IN_ORDER = "--iree-stream-partitioning-favor=debug"
# The KV cache is written in place too, but nothing reads what it held before.
WRITES_IN_PLACE = ("torch.aten.slice_scatter", f'"{NAMED_OP_PREFIX}scatter"')


@dataclass(frozen=True)
class Compilation:
    case: Case
    recipe: str
    toolchain: Toolchain
    target: Target
    tuning: Tuning
    needed_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        case = self.case
        tiles_early = case.has_dynamic_sizes or case.mode == "train"
        return compile_flags(
            self.recipe, case.iree_flags, self.tuning.flags, self.target.name, tiles_early, self.needed_flags
        )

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


def flags_needed_by(program: Program, backend: str) -> tuple[str, ...]:
    """Metal has no float64, nor have many of Vulkan's devices."""
    if program.is_verbatim:
        return program.flags
    mlir = program.mlir
    updates = any(f'"{NAMED_OP_PREFIX}{each.op_name}"' in mlir for each in (training.Sgd, training.AdamW))
    writes = program.recipe != "bare" and any(each in mlir for each in WRITES_IN_PLACE)
    keeps_float64 = KEEPS_FLOAT64 in mlir and backend not in SPIRV_BACKENDS
    return (NO_DEMOTION,) * keeps_float64 + (IN_ORDER,) * (updates or writes)


class CompileError(StageError):
    """It knows the folder of the Program that failed, and how that was compiled."""

    def __init__(self, error: StageError, program: Path, compilation: Compilation, is_verbatim: bool) -> None:
        # Only in the user's own MLIR does a line mean anything.
        message = with_line(error.message, error.log) if is_verbatim else error.message
        super().__init__(error.stage, message, error.lasting, error.log, error.ending, error.kind)
        self.program, self.compilation = program, compilation
