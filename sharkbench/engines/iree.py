"""IREE: the Case lowered to a Program, compiled to an Artifact, and run as a user would run it."""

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
from sharkbench.core.stages import stage
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.measure.check import Call
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE, obstacle
from sharkbench.runtime.module import load
from sharkbench.store.keys import versions


class IreeEngine:
    packages: tuple[str, ...] = (COMPILER_PACKAGE, RUNTIME_PACKAGE)
    needs_model = False
    writes_files = True

    def variants(self, case: Case) -> list[list[str]]:
        return [[recipe] for recipe in dict.fromkeys((case.recipe, "stock"))]

    def prepare(self, build: Build, variant: str) -> Prepared:
        toolchain = installed_toolchain()
        target = resolve_target(toolchain, compile_flags(variant, build.case.iree_flags))
        if build.model:
            key = {"model": build.model.key, "recipe": variant, "importer": versions(*self.packages)}
            program = build.step(
                "program", key, _lower, build.model, variant, first_stage="load", imports=build.model.imports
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
        }
        arguments = (program.folder, build.golden, build.case, toolchain, target, processor_files)
        artifact = build.step("artifact", key, _compile, *arguments, first_stage="compile")
        prepared = describe_artifact(artifact.folder)
        details = {**prepared.details, "from_artifact": build.artifact is not None}
        return replace(prepared, entries=(program, artifact), details=details)

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.folder
        return load(prepared.folder, threads)._call


def describe_artifact(folder: Path) -> Prepared:
    manifest = Manifest.open(folder)
    return Prepared(
        manifest.toolchain,
        imports=("iree.runtime",),
        folder=folder,
        size=sum(manifest.files[name]["size"] for name in (MODULE_FILE, WEIGHTS_FILE)),
        recipe=manifest.recipe,
        details={"cpu": manifest.cpu, "flags": manifest.flags, "rewrites": manifest.rewrites},
        obstacle=obstacle(manifest, folder),
    )


def _lower(folder: Path, model: Model, recipe: str) -> None:
    from sharkbench.frontend.lower import lower

    lower(model.load(), recipe).save(folder)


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
) -> None:
    from sharkbench.compiler.artifact import compile_program

    with stage("compile"):
        compile_program(folder, Program.open(program), Golden.open(golden), case, toolchain, target, processor_files)
