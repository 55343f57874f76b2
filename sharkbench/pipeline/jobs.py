"""The three jobs: compile and bench, compile, and bench."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.compiler.toolchain import installed_toolchain
from sharkbench.core.case import Case
from sharkbench.core.errors import RequestError, StageError
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.result import Result
from sharkbench.core.versions import require
from sharkbench.engines import engine_named
from sharkbench.engines.base import Build
from sharkbench.engines.iree import IreeEngine, describe_artifact
from sharkbench.models.sources import is_artifact
from sharkbench.pipeline import intake
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.output import require_writable, write_output
from sharkbench.pipeline.qualify import Entrant, examine, new_result, qualify
from sharkbench.pipeline.run import Run, open_run
from sharkbench.pipeline.settings import Settings

log = logging.getLogger(__name__)


def compile_and_bench(cases: list[Case], settings: Settings, live: object | None = None) -> list[Result]:
    with open_run(settings) as run:
        return [result for entrants in qualify_all(run, cases, live) for result in bench(run, entrants)]


def compile_to(output: Path, case: Case, settings: Settings, live: object | None = None) -> Result:
    """Writes one engine's files, unless they failed to build or are wrong."""
    (name,) = settings.engines
    if not engine_named(name).writes_files:
        raise RequestError(f"The {name} engine has no files to write. Use --engine iree or ort.")
    require_writable(output)
    with open_run(settings) as run:
        (entrants,) = qualify_all(run, [case], live)
        entrant = entrants[name]
        if entrant.result.status == "skipped":
            raise RequestError(str(entrant.result.error))
        if entrant.folder:
            write_output(entrant.folder, output)
        return entrant.result


def bench_artifact(folder: Path, settings: Settings) -> list[Result]:
    """Needs neither the compiler nor PyTorch."""
    with open_run(settings) as run:
        return bench(run, {"iree": examine_artifact(run, folder)})


def examine_artifact(run: Run, folder: Path) -> Entrant:
    manifest = intake.open_intact(folder)
    prepared = describe_artifact(folder)
    if prepared.obstacle:
        raise RequestError(prepared.obstacle)
    return examine(run, manifest.case, "iree", IreeEngine(), prepared, folder / GOLDEN_FOLDER)


def qualify_all(run: Run, cases: list[Case], live: object | None) -> Iterator[dict[str, Entrant]]:
    """Yields the engines of one Case at a time, so that nothing is being built while they are timed."""
    engines = {name: engine_named(name) for name in run.settings.engines}
    from_artifact = live is None and is_artifact(cases[0].model)
    for name, engine in engines.items():
        if not (from_artifact and engine.needs_model):
            require(engine.packages, f"The {name} engine")
    if "iree" in engines and cases[0].iree_flags:
        resolve_target(installed_toolchain(), compile_flags(cases[0].recipe, cases[0].iree_flags))

    def all_failed(case: Case, error: StageError) -> dict[str, Entrant]:
        return {name: Entrant(new_result(run, case, name, "failed", error.stage, error.message)) for name in engines}

    def entrants(case: Case, make_build: Callable[[], Build]) -> dict[str, Entrant]:
        try:
            build = make_build()
        except StageError as error:
            return all_failed(case, error)
        return {name: qualify(run, build, name, engine) for name, engine in engines.items()}

    if from_artifact:
        yield entrants(cases[0], lambda: intake.build_from_artifact(run, cases))
        return
    try:
        models = intake.open_models(run, cases, live)
    except StageError as error:
        yield from (all_failed(case, error) for case in cases)
        return
    for number, model in enumerate(models, 1):
        log.info("case %d of %d: %s", number, len(models), model.case.shape_label)
        try:
            yield entrants(model.case, partial(intake.build_from_model, run, model))
        except RequestError as error:
            if number == 1:
                raise
            yield all_failed(model.case, StageError("load", str(error)))  # The sweep keeps what it has measured.
