"""Gets a Case's Program and its Artifact through the cache."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.artifacts.shipping import public_case
from sharkbench.builds.build import Build, Model, StoredArtifact, StoredProgram
from sharkbench.builds.calibration import calibrated
from sharkbench.builds.onnx.entries import exported_graph
from sharkbench.builds.onnx.export import private_copy
from sharkbench.builds.quantised import calibration_key
from sharkbench.compiler.compilation import Compilation, CompileError, flags_needed_by
from sharkbench.compiler.target import Target, ask_target
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import Manifest
from sharkbench.core.precision import PRECISIONS
from sharkbench.core.program import Program
from sharkbench.core.recipe import Tuning
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.files import hash_file
from sharkbench.graphs.calls import GRAPH_FILE, signature_in
from sharkbench.machine.packages import versions
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE
from sharkbench.scenarios import scenario_of
from sharkbench.store.cache import Entry
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, Toolchain, installed_toolchain

PACKAGES = (COMPILER_PACKAGE, RUNTIME_PACKAGE)
# These serve our CPU kernels. On a GPU, IREE's own code for the plain op is the safer choice.
CPU_REWRITES = ("conv_as_winograd", "narrow_weights", "fuse_rotary")
COMPILING = ("sharkbench.artifacts.writing", "iree.runtime")


def build_artifact(build: Build, recipe: str, tuning: Tuning) -> list[Entry]:
    """The Artifact's entry, after those that it is made from."""
    context, case, processor_files = build.context, public_case(build.case), build.origin.processor_files()
    toolchain = context.toolchain or installed_toolchain()
    target = ask_target(context.ask, toolchain, build.case, recipe, context.placement.target)
    toolchain = replace(toolchain, is_threaded=context.cores > 1)
    *earlier, program = _program(build, recipe, tuning)
    commits = build.origin.commits()
    key = {
        "commits": commits,
        "case": replace(case, model=build.model.name if build.has_model else case.model, ids=None).to_json(),
        "notes": build.notes,
        "program": program.digest,
        "golden": build.golden_digest,
        "processor": {name: hash_file(path) for name, path in processor_files.items()},
        "toolchain": toolchain.describe(),
        "target": asdict(target),
        "tuning": replace(tuning, disabled_rewrites=()).to_json(),
    }
    arguments = (program.folder, build.golden, case, toolchain, target, processor_files, tuning, build.notes, commits)
    try:
        artifact = context.step("artifact", key, _compile, *arguments, first_stage="compile", imports=COMPILING)
    except StageError as error:
        opened = Program.open(program.folder, with_weights=False)
        compilation = Compilation(
            build.case, recipe, toolchain, target, tuning, flags_needed_by(opened, target.backend)
        )
        raise CompileError(error, program.folder, compilation, opened.is_verbatim) from error
    return [*earlier, program, artifact]


def _program(build: Build, recipe: str, tuning: Tuning) -> list[Entry]:
    case, origin, step = build.case, build.origin, partial(build.context.step, "program")
    if isinstance(origin, StoredProgram):
        return [origin.entry]
    if isinstance(origin, StoredArtifact):
        return [step({"artifact": Manifest.open(origin.folder).files}, _recover, origin.folder, first_stage="load")]
    key: dict[str, Any] = {"how": [case.capture, case.precision], "importer": versions(*PACKAGES)}
    if case.capture == "onnx" and recipe != "tuned":
        graph, imports = exported_graph(build, "checked"), (*origin.imports, "onnxscript")
        key |= {"graph": graph.digest, "optimiser": versions("onnxscript"), "recipe": recipe}
        return [
            graph,
            step(key, _lower_onnx, graph.folder, case.precision, recipe, first_stage="lower", imports=imports),
        ]
    disabled = sorted({*case.disabled_rewrites, *tuning.disabled_rewrites, *CPU_REWRITES * (case.backend != "cpu")})
    key |= {"model": origin.key, "recipe": [recipe, disabled]}
    if PRECISIONS[case.precision].is_quantised:
        key["calibration"] = origin.rounded.entry.digest if origin.rounded else calibration_key(origin)
    return [step(key, _lower, origin, recipe, disabled, first_stage="load", imports=origin.imports)]


def _lower(folder: Path, model: Model, recipe: str, disabled_rewrites: list[str]) -> dict[str, Any]:
    with model.opened() as workload:
        return _lower_workload(folder, model, workload, recipe, disabled_rewrites)


def _lower_workload(
    folder: Path, model: Model, workload: Any, recipe: str, disabled_rewrites: list[str]
) -> dict[str, Any]:
    from sharkbench.frontend.lower import lower

    case = model.case
    with stage("capture"):
        layers = calibrated(model, workload, recipe)
    quantised = model.rounded.put_into(workload) if model.rounded else ()
    arguments = scenario_of(case).entry_points(workload), recipe, disabled_rewrites, case.precision, case.capture
    try:
        lower(*arguments, calibration=layers, quantised=quantised).save(folder)
    except StageError as error:
        if error.stage != "capture" or model.source.kind != "onnx":
            raise
        # What was captured is our translation, so the model is not at fault, and IREE's importer may take it.
        raise StageError("lower", error.message, error.lasting) from error
    found = {
        "rows": len(model.calibration.items),
        "smoothed": sum(each.smoothing is not None and not each.stays_float for each in layers.values()),
        "float_layers": [
            each.name.removeprefix("model.") for each in layers.values() if each.stays_float and each.name
        ],
    }
    return {"details": {"calibration": found}} if layers else {}


def _lower_onnx(folder: Path, graph: Path, precision: str, recipe: str) -> None:
    from sharkbench.frontend.onnx.importer import lower_onnx

    with private_copy(graph / GRAPH_FILE, folder) as path:
        lower_onnx(path, signature_in(graph), precision, recipe).save(folder)


def _recover(folder: Path, artifact: Path) -> None:
    from sharkbench.artifacts.writing import program_of

    program_of(artifact).save(folder)


def _compile(
    folder: Path,
    program: Path,
    golden: Path,
    case: Case,
    toolchain: Toolchain,
    target: Target,
    processor_files: dict[str, Any],
    tuning: Tuning,
    notes: tuple[str, ...],
    commits: dict[str, str],
) -> dict[str, float]:
    from sharkbench.artifacts.writing import compile_program

    with stage("compile"):
        opened = Program.open(program), Golden.open(golden)
        return compile_program(folder, *opened, case, toolchain, target, processor_files, tuning, notes, True, commits)
