"""IREE: the Case lowered to a Program, compiled to an Artifact, and run as a user would run it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.artifacts.shipping import public_case
from sharkbench.compiler.compilation import Compilation, CompileError
from sharkbench.compiler.target import Target, ask_target
from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import MODULE_FILE, PROCESSOR_FOLDER, Manifest
from sharkbench.core.program import Program
from sharkbench.core.recipe import Tuning
from sharkbench.core.result import Result
from sharkbench.core.signature import Call
from sharkbench.engines.base import Build, Model, Prepared, main_types
from sharkbench.engines.iree_tools import NO_STATE, ToolModule
from sharkbench.engines.onnx_graphs.entries import GRAPH_FILE, exported_graph, signature_in
from sharkbench.engines.onnx_graphs.export import private_copy
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.files import files_under, hash_file
from sharkbench.machine.gpu import Device
from sharkbench.machine.packages import versions
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE, find_place
from sharkbench.runtime.device import list_devices
from sharkbench.runtime.module import Module
from sharkbench.scenarios import scenario_of
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.generator import Generator, Stepped
from sharkbench.store.cache import Entry
from sharkbench.toolchains.compiler import COMPILER_PACKAGE, Toolchain, installed_toolchain
from sharkbench.toolchains.runtime import KeptRuntime

# The one rewrite that rounds more than the model does. A model that it upsets keeps all the others.
WINOGRAD = "conv_as_winograd"
STORED, DIRECT = "what tune stored", f"tuned without {WINOGRAD}"
# These serve our CPU kernels. On a GPU, IREE's own code for the plain op is the safer choice.
CPU_REWRITES = (WINOGRAD, "narrow_weights")
TUNE_NOTE = "Uses what tune found on this CPU:"
COMPILING = ("sharkbench.artifacts.writing",)


class IreeEngine:
    packages: tuple[str, ...] = (COMPILER_PACKAGE, RUNTIME_PACKAGE)
    needs_model = False
    writes_files = True

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        if build.model and build.case.capture == "onnx":
            yield ["stock"]
            return
        if build.tuning and not build.ignores_tuning:
            yield [STORED]
        yield [build.case.recipe]
        if build.model and build.case.recipe == "tuned":
            tuned = tried.get("tuned")
            if tuned and tuned.status == "wrong" and WINOGRAD in tuned.details["rewrites"]:
                yield [DIRECT]
            yield ["stock"]

    def prepare(self, build: Build, variant: str) -> Prepared:
        if build.ready:
            return self._describe(build, build.ready)
        tuning = build.tuning if variant == STORED else Tuning((WINOGRAD,) if variant == DIRECT else ())
        assert tuning
        prepared = self.prepare_with(build, "stock" if variant == "stock" else "tuned", tuning)
        if variant == STORED:
            note = f"{TUNE_NOTE} {tuning}. --ignore-tune gives the defaults."
            return replace(prepared, details={**prepared.details, "tune": "used"}, notes=(note,))
        if build.case.capture == "onnx" and build.case.recipe == "tuned":
            return replace(prepared, notes=("An ONNX graph goes through IREE's own importer, with no rewrites.",))
        return replace(prepared, details=prepared.details | ({"tune": "ignored"} if build.tuning else {}))

    def prepare_with(self, build: Build, recipe: str, tuning: Tuning) -> Prepared:
        toolchain = build.toolchain or installed_toolchain()
        target = ask_target(build.ask, toolchain, build.case, recipe, build.target)
        toolchain = replace(toolchain, is_threaded=not build.has_one_core)
        *earlier, program = self._program(build, recipe, tuning)
        processor_files = (
            build.model.source.processor_files()
            if build.model
            else files_under(build.processor or Path(build.artifact or "", PROCESSOR_FOLDER))
        )
        case = public_case(build.case)
        key = {
            "case": replace(case, model=build.model.name if build.model else case.model, ids=None).to_json(),
            "notes": build.notes,
            "program": program.digest,
            "golden": build.golden_digest,
            "processor": {name: hash_file(path) for name, path in processor_files.items()},
            "toolchain": toolchain.describe(),
            "target": asdict(target),
            "tuning": replace(tuning, disabled_rewrites=()).to_json(),
        }
        arguments = (program.folder, build.golden, case, toolchain, target, processor_files, tuning, build.notes)
        try:
            artifact = build.step("artifact", key, _compile, *arguments, first_stage="compile", imports=COMPILING)
        except StageError as error:
            compilation = Compilation(build.case, recipe, toolchain, target, tuning)
            raise CompileError(error, program.folder, compilation) from error
        return self._describe(build, *earlier, program, artifact)

    def _describe(self, build: Build, *entries: Entry) -> Prepared:
        wanted, runtime = build.gpu.index if build.gpu else None, build.toolchain.runtime if build.toolchain else None
        prepared = describe_artifact(entries[-1].folder, wanted, build.devices_of, runtime)
        details = {**prepared.details, "from_artifact": build.model is None, "compiler": entries[-1].facts}
        return replace(prepared, entries=entries, details=details)

    def _program(self, build: Build, recipe: str, tuning: Tuning) -> list[Entry]:
        """Last, after what it is made from."""
        case, model = build.case, build.model
        if build.program:
            return [build.program]
        if model is None:
            assert build.artifact
            key: dict[str, Any] = {"artifact": Manifest.open(build.artifact).files}
            return [build.step("program", key, _recover, build.artifact, first_stage="load")]
        key = {"how": [case.capture, case.precision], "importer": versions(*self.packages)}
        if case.capture == "onnx":
            graph = exported_graph(build, "checked")
            key |= {"graph": graph.digest, "optimiser": versions("onnxscript")}
            step = partial(build.step, first_stage="lower", imports=(*model.imports, "onnxscript"))
            return [graph, step("program", key, _lower_onnx, graph.folder, case.precision)]
        disabled = sorted({*case.disabled_rewrites, *tuning.disabled_rewrites, *CPU_REWRITES * (case.backend != "cpu")})
        key |= {"model": model.key, "recipe": [recipe, disabled]}
        return [build.step("program", key, _lower, model, recipe, disabled, first_stage="load", imports=model.imports)]

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.folder
        if prepared.runtime:
            if not prepared.runtime.bindings:
                return ToolModule(prepared.folder, prepared.runtime, threads, prepared.device).call
            _require_loaded(prepared.runtime)
        self._module = Module(prepared.folder, threads, prepared.device.index if prepared.device else None)
        return self._module._call

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        call = self.load(prepared, threads)
        return Stepped(CompiledDecoder(self._module.signature, call))

    def device_bytes(self) -> int | None:
        """By its own count, for a device whose driver tells nothing."""
        return self._module._device_bytes() if hasattr(self, "_module") else None


def describe_artifact(
    folder: Path,
    wanted: int | str | None = None,
    devices_of: Callable[[str], list[Device]] = list_devices,
    runtime: KeptRuntime | None = None,
) -> Prepared:
    manifest = Manifest.open(folder)
    device, obstacle = find_place(manifest, folder, wanted, devices_of, runtime.version if runtime else None)
    if runtime and not runtime.bindings and manifest.signature.generation:
        obstacle = obstacle or NO_STATE
    return Prepared(
        manifest.toolchain | ({"runtime_sha256": runtime.sha256} if runtime else {}),
        imports=("iree.runtime",),
        folder=folder,
        size=sum(manifest.files[name]["size"] for name in (MODULE_FILE, WEIGHTS_FILE)),
        recipe=manifest.recipe,
        details={
            "architecture": manifest.architecture,
            "cpu": manifest.cpu,
            "flags": manifest.flags,
            "rewrites": manifest.rewrites,
            "schedule": manifest.schedule,
            "weight_bytes": manifest.weight_bytes,
        },
        obstacle=obstacle,
        weight_types=main_types(manifest.weight_bytes),
        device=device,
        precision=manifest.case.precision,
        runtime=runtime,
    )


def _require_loaded(runtime: KeptRuntime) -> None:
    """An editable installation of IREE can come before anything on the path."""
    import iree.runtime

    if not Path(iree.runtime.__file__).is_relative_to(runtime.folder):
        raise StageError(
            "run", f"{iree.runtime.__file__} was loaded in place of runtime {runtime.version}. Uninstall it."
        )


def _lower(folder: Path, model: Model, recipe: str, disabled_rewrites: list[str]) -> None:
    from sharkbench.frontend.lower import lower

    entry_points = scenario_of(model.case).entry_points(model.load())
    lower(entry_points, recipe, disabled_rewrites, model.case.precision, model.case.capture).save(folder)


def _lower_onnx(folder: Path, graph: Path, precision: str) -> None:
    from sharkbench.frontend.onnx.importer import lower_onnx

    with private_copy(graph / GRAPH_FILE, folder) as path:
        lower_onnx(path, signature_in(graph), precision).save(folder)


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
) -> dict[str, float]:
    from sharkbench.artifacts.writing import compile_program

    with stage("compile"):
        opened = Program.open(program), Golden.open(golden)
        return compile_program(folder, *opened, case, toolchain, target, processor_files, tuning, notes, is_public=True)
