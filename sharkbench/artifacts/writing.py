"""Compiles a Program to an Artifact, and recovers the Program from one."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from sharkbench.artifacts.readme import README_FILE, instructions
from sharkbench.artifacts.shipping import public_notes, write_public_golden
from sharkbench.compiler.binding import bind_program
from sharkbench.compiler.compilation import Compilation, flags_needed_by
from sharkbench.compiler.packing import Packing
from sharkbench.compiler.target import Target
from sharkbench.compiler.unsupported import converts, refuse_unsupported_ops
from sharkbench.core.archive import WEIGHTS_FILE, read_archive, write_archive
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, MODULE_FILE, PROCESSOR_FOLDER, Manifest
from sharkbench.core.program import MLIR_FILE, Program
from sharkbench.core.recipe import Tuning
from sharkbench.errors import StageError, is_crash
from sharkbench.files import describe_file, describe_files
from sharkbench.machine.packages import installed_version
from sharkbench.toolchains.compiler import Toolchain

STATISTICS = "--iree-scheduling-dump-statistics"


def compile_program(
    folder: Path,
    program: Program,
    golden: Golden,
    case: Case,
    toolchain: Toolchain,
    target: Target,
    processor_files: Mapping[str, Path],
    tuning: Tuning,
    notes: Sequence[str] = (),
    is_public: bool = False,
    commits: Mapping[str, str] | None = None,
) -> dict[str, float]:
    """Gives the compiler's own figures. An Artifact that `is_public` gets only the generated sets of the Golden."""
    needed = flags_needed_by(program, target.backend)
    compilation = Compilation(case, program.recipe, toolchain, target, tuning, needed)
    flags, schedule = compilation.flags, compilation.schedule
    bound = bind_program(program, schedule, target.backend)
    try:
        figures = _compile(toolchain, flags, bound.mlir, folder)
    except StageError as error:
        if not (program.is_verbatim or is_crash(error.ending) or converts(bound.mlir, toolchain, flags)):
            refuse_unsupported_ops(program, toolchain, flags, error.log)
        raise

    weights = {name: program.weights[name] for name in bound.plain}
    weights |= {name: packing.pack(program.weights[plain]) for name, (plain, packing) in bound.packed.items()}
    write_archive(folder / WEIGHTS_FILE, weights)
    (folder / MLIR_FILE).write_text(program.mlir, encoding="utf-8")
    if is_public:
        golden = write_public_golden(golden, case, folder / GOLDEN_FOLDER)
    else:
        shutil.copytree(golden.folder, folder / GOLDEN_FOLDER, copy_function=shutil.copyfile)
    for name, path in processor_files.items():
        (folder / PROCESSOR_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / PROCESSOR_FOLDER / name)

    manifest = Manifest(
        case=case,
        signature=program.signature,
        recipe=program.recipe,
        rewrites=program.rewrites,
        toolchain=toolchain.describe(),
        runtime_version=toolchain.version,
        architecture=target.architecture,
        cpu=target.cpu,
        cpu_features=target.required_features,
        flags=flags,
        schedule=asdict(schedule) if target.backend == "cpu" else {},
        packed={name: {"plain": plain, **asdict(packing)} for name, (plain, packing) in bound.packed.items()},
        weight_bytes=bound.weight_bytes,
        backend=target.backend,
        files=describe_files(folder),
        notes=public_notes(notes),
        is_verbatim=program.is_verbatim,
        program_flags=program.flags,
        sharkbench_version=installed_version("sharkbench"),
        commits=dict(commits or {}),
    )
    (folder / README_FILE).write_text(instructions(manifest, golden), encoding="utf-8")
    replace(manifest, readme=describe_file(folder / README_FILE)).save(folder)
    return figures | {"module_bytes": manifest.files[MODULE_FILE]["size"]}


def _compile(toolchain: Toolchain, flags: list[str], mlir: str, folder: Path) -> dict[str, float]:
    counts = folder / "statistics.json"
    counting = [f"{STATISTICS}-format=json", f"{STATISTICS}-file={counts}"]
    if any(flag.startswith(STATISTICS) for flag in flags):
        counting = []
    done = toolchain.compile_to(folder / MODULE_FILE, [*flags, *counting], mlir)
    figures = {"compile_s": done.seconds, "compiler_bytes": done.peak_bytes}
    with suppress(OSError, ValueError, LookupError):  # A fork of IREE may count otherwise.
        counted = json.loads(counts.read_bytes())["stream-aggregate"]["execution"]
        # Totals over all functions and initialisers. Transient allocations count only if their size is known.
        figures |= {"dispatches": counted["dispatch-count"], "scratch_bytes": counted["transient-memory-size"]}
    counts.unlink(missing_ok=True)
    return figures


def program_of(folder: Path, with_weights: bool = True) -> Program:
    """Packing loses nothing, so an Artifact can be built again for another target or IREE release."""
    manifest = Manifest.open(folder)
    weights = read_archive(folder / WEIGHTS_FILE) if with_weights else {}
    for name, record in manifest.packed.items() if with_weights else ():
        layout = {key: value for key, value in record.items() if key not in ("plain", "shape")}
        packing = Packing(tuple(record["shape"]), **layout)
        weights[record["plain"]] = packing.unpack(weights.pop(name))
    mlir = (folder / MLIR_FILE).read_text(encoding="utf-8")
    program = Program(mlir, weights, manifest.signature, manifest.recipe, manifest.rewrites)
    return replace(program, is_verbatim=manifest.is_verbatim, flags=manifest.program_flags)
