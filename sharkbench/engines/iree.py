"""IREE: the Case lowered to a Program, compiled to an Artifact, and run as a user would run it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sharkbench.compiler.target import Target, compile_flags, resolve_target
from sharkbench.compiler.toolchain import COMPILER_PACKAGE, Toolchain, installed_toolchain
from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.case import Case
from sharkbench.core.files import files_under, hash_file
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import MODULE_FILE, PROCESSOR_FOLDER, Manifest
from sharkbench.core.program import Program
from sharkbench.core.result import Result
from sharkbench.core.stages import stage
from sharkbench.core.tuning import Tuning
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.engines.stepped import Stepped
from sharkbench.measure.check import Call
from sharkbench.measure.generation_check import Generator
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE, obstacle
from sharkbench.runtime.generation.decoder import CompiledDecoder
from sharkbench.runtime.module import Module
from sharkbench.store.keys import versions

# The one rewrite that rounds more than the model does. A model that it upsets keeps all the others.
WINOGRAD = "conv_as_winograd"
STORED, DIRECT = "what tune stored", f"tuned without {WINOGRAD}"


class IreeEngine:
    packages: tuple[str, ...] = (COMPILER_PACKAGE, RUNTIME_PACKAGE)
    needs_model = False
    writes_files = True

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        if build.tuning and not build.ignores_tuning:
            yield [STORED]
        yield [build.case.recipe]
        if build.model and build.case.recipe == "tuned":
            tuned = tried.get("tuned")
            if tuned and tuned.status == "wrong" and WINOGRAD in tuned.details["rewrites"]:
                yield [DIRECT]
            yield ["stock"]

    def prepare(self, build: Build, variant: str) -> Prepared:
        tuning = build.tuning if variant == STORED else Tuning((WINOGRAD,) if variant == DIRECT else ())
        assert tuning
        prepared = self.prepare_with(build, "stock" if variant == "stock" else "tuned", tuning)
        if variant == STORED:
            note = f"Uses what tune found on this CPU: {tuning}. --ignore-tune gives the defaults."
            return replace(prepared, details={**prepared.details, "tune": "used"}, notes=(note,))
        return replace(prepared, details=prepared.details | ({"tune": "ignored"} if build.tuning else {}))

    def prepare_with(self, build: Build, recipe: str, tuning: Tuning) -> Prepared:
        toolchain = installed_toolchain()
        target = resolve_target(toolchain, compile_flags(recipe, build.case.iree_flags))
        if build.model:
            disabled = sorted({*build.case.disabled_rewrites, *tuning.disabled_rewrites})
            key: dict[str, Any] = {
                "model": build.model.key,
                "recipe": [recipe, disabled],
                "importer": versions(*self.packages),
            }
            program = build.step(
                "program", key, _lower, build.model, recipe, disabled, first_stage="load", imports=build.model.imports
            )
            processor_files = build.model.source.processor_files()
        else:
            assert build.artifact
            key = {"artifact": Manifest.open(build.artifact).files}
            program = build.step("program", key, _recover, build.artifact, first_stage="load")
            processor_files = files_under(build.artifact / PROCESSOR_FOLDER)
        key = {
            "case": build.case.to_json(),
            "program": program.digest,
            "golden": build.golden_digest,
            "processor": {name: hash_file(path) for name, path in processor_files.items()},
            "toolchain": toolchain.describe(),
            "target": asdict(target),
            "tuning": replace(tuning, disabled_rewrites=()).to_json(),
        }
        arguments = (program.folder, build.golden, build.case, toolchain, target, processor_files, tuning)
        artifact = build.step("artifact", key, _compile, *arguments, first_stage="compile")
        prepared = describe_artifact(artifact.folder)
        details = {**prepared.details, "from_artifact": build.artifact is not None}
        return replace(prepared, entries=(program, artifact), details=details)

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.folder
        return Module(prepared.folder, threads)._call

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        assert prepared.folder
        module = Module(prepared.folder, threads)
        return Stepped(CompiledDecoder(module.signature, module._call))


def describe_artifact(folder: Path) -> Prepared:
    manifest = Manifest.open(folder)
    return Prepared(
        manifest.toolchain,
        imports=("iree.runtime",),
        folder=folder,
        size=sum(manifest.files[name]["size"] for name in (MODULE_FILE, WEIGHTS_FILE)),
        recipe=manifest.recipe,
        details={
            "cpu": manifest.cpu,
            "flags": manifest.flags,
            "rewrites": manifest.rewrites,
            "schedule": manifest.schedule,
            "weight_bytes": manifest.weight_bytes,
        },
        obstacle=obstacle(manifest, folder),
        # Biases and gains stay fp32, so a type is named only if it holds a real share.
        weight_types=tuple(
            name for name, size in manifest.weight_bytes.items() if size >= sum(manifest.weight_bytes.values()) / 100
        ),
    )


def _lower(folder: Path, model: Model, recipe: str, disabled_rewrites: list[str]) -> None:
    from sharkbench.frontend.lower import lower

    lower(model.load(), recipe, disabled_rewrites).save(folder)


def _recover(folder: Path, artifact: Path) -> None:
    from sharkbench.compiler.artifact import program_of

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
) -> None:
    from sharkbench.compiler.artifact import compile_program

    with stage("compile"):
        compile_program(
            folder, Program.open(program), Golden.open(golden), case, toolchain, target, processor_files, tuning
        )
