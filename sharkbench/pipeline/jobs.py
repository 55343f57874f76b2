"""The three jobs: compile and bench, compile, and bench."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharkbench.builds.build import Build, Model, Placement
from sharkbench.builds.calibration import is_calibrated
from sharkbench.core.case import Case
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.result import Result
from sharkbench.engines import DEFAULT_ENGINES, engine_named
from sharkbench.engines.iree import describe_artifact
from sharkbench.engines.ort import describe_folder
from sharkbench.errors import MachineError, RequestError, StageError, Unavailable
from sharkbench.errors.symptom import headline
from sharkbench.graphs.executable import RUNTIME_PACKAGE as GRAPHS_RUNTIME
from sharkbench.graphs.executable import holds_graphs
from sharkbench.machine.packages import require
from sharkbench.pipeline import intake
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.compiled import remember
from sharkbench.pipeline.failures import leave_reproducer
from sharkbench.pipeline.output import require_writable, write_candidate
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import Candidate, examine, failed, new_result, qualify, refused
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import Settings
from sharkbench.request.validity import limit_for, require_inference, require_used, require_valid, with_own_capture
from sharkbench.sources import is_artifact, kind_by_name
from sharkbench.sources.mlir.finding import gives_program
from sharkbench.sources.mlir.opening import open_program_source

log = logging.getLogger(__name__)


def compile_and_bench(cases: list[Case], settings: Settings, live: object | None = None) -> list[Result]:
    with open_run(settings) as run:
        run.require_bindings()
        return [result for candidates in qualify_all(run, cases, live) for result in bench(run, candidates)]


def compile_to(output: Path, case: Case, settings: Settings, live: object | None = None) -> Result:
    """Writes one engine's files, unless they failed to build or are wrong."""
    (name,) = settings.engines
    if not engine_named(name).writes_files:
        raise RequestError(f"The {name} engine has no files to write. Use --engine iree or ort.")
    require_writable(output)
    with open_run(settings) as run:
        (candidates,) = qualify_all(run, [case], live, "compile")
        candidate = candidates[name]
        if candidate.result.status == "skipped":
            raise RequestError(str(candidate.result.error))
        if candidate.folder:
            write_candidate(candidate, output, run.cache.scratch)
            if name == "iree" and live is None:
                remember(run, case)
        return candidate.result


def bench_artifact(folder: Path, settings: Settings) -> list[Result]:
    """Needs neither the compiler nor PyTorch."""
    with open_run(settings) as run:
        run.require_bindings()
        candidate = examine_artifact(run, folder)
        return bench(run, {candidate.result.engine: candidate})


def examine_artifact(run: Run, folder: Path) -> Candidate:
    run.cache.hold_folder(folder)
    manifest = intake.open_checkable(folder)
    require_inference(manifest.case, run.settings)
    if holds_graphs(folder):
        require((GRAPHS_RUNTIME,), "This folder")
        return examine(run, manifest.case, "ort", describe_folder(folder), folder / GOLDEN_FOLDER)
    prepared = describe_artifact(folder, run.settings.device, run.devices, run.runtime)
    if prepared.obstacle:
        raise RequestError(prepared.obstacle)
    return leave_reproducer(run, examine(run, manifest.case, "iree", prepared, folder / GOLDEN_FOLDER))


def qualify_all(
    run: Run, cases: list[Case], live: object | None, command: str = "compile-and-bench", builds_only: bool = False
) -> Iterator[dict[str, Candidate]]:
    """Yields the engines of one Case at a time, so that nothing is being built while they are timed.

    Unless it `builds_only`, a tank's build may stand in for a model that is not at hand.
    """
    if live is None and gives_program(cases[0].model):
        yield from _qualify_programs(run, cases, command)
        return
    engines = {name: engine_named(name) for name in run.settings.engines}
    from_artifact = live is None and is_artifact(cases[0].model)
    source = None if live is not None else kind_by_name(cases[0].model)
    cases = [with_own_capture(case, source) for case in cases]
    named = () if from_artifact or set(engines) == set(DEFAULT_ENGINES) else tuple(engines)
    approve = partial(require_valid, command=command, source=source, named_engines=named)
    approve(cases[0])
    require_used(cases[0], tuple(engines), command)
    require_inference(cases[0], run.settings)
    if run.settings.calibration and (from_artifact or not is_calibrated(cases[0]) or "iree" not in engines):
        raise RequestError(
            "--calibration is for building a model on the iree engine, with --precision int8 and the tuned recipe. "
            "Give those, or leave it out."
        )
    for name, engine in engines.items():
        if not (from_artifact and engine.needs_model) and not limit_for(cases[0], command, source, name):
            require(engine.packages, f"The {name} engine")
    placement = place(run, cases[0], compiles="iree" in engines)
    if placement.absence and command != "compile":
        raise _cannot_run(cases[0], placement)
    all_failed = partial(_all_failed, run)

    def one(build: Build, name: str) -> Candidate:
        if build.has_model and (limit := limit_for(build.case, command, build.model.source.kind, name)):
            return Candidate(new_result(run, build.case, name, "skipped", "load", limit.reason))
        candidate = qualify(run, build, name, engines[name])
        if name == "iree":
            candidate.result.details["is_public"] = build.has_model and build.model.source.is_public(build.case)
        return leave_reproducer(run, candidate)

    def candidates(case: Case, make_build: Callable[[], Build]) -> dict[str, Candidate]:
        try:
            build = make_build()
        except StageError as error:
            return all_failed(case, error)
        return {name: one(build, name) for name in engines}

    def of_model(model: Model) -> dict[str, Candidate]:
        return candidates(model.case, partial(intake.build_from_model, run, model, placement))

    def of_widened(model: Model) -> dict[str, Candidate]:
        """Nobody asked for dynamic sizes, so a model that cannot have them gets its timed ones."""
        try:
            found = of_model(model)
            result = next(iter(found.values())).result
            if not result.is_failure:
                return found
            cause = str(result.error)
        except MachineError:
            raise
        except RequestError as error:
            cause = str(error)
        run.touched.clear()
        fixed = model.case.fixed()
        found = of_model(*intake.open_models(run, [fixed], live, approve))
        for candidate in (each for each in found.values() if each.folder):
            candidate.result.notes.append(f"{_reach_of(model.case)} at once: {headline(cause)}")
        return found

    if from_artifact:
        yield candidates(cases[0], lambda: intake.build_from_artifact(run, cases[0], placement))
        return
    try:
        models = intake.open_models(run, cases, live, approve)
    except StageError as error:
        yield from (all_failed(case, error) for case in cases)
        return
    except Unavailable as error:
        if builds_only or run.settings.rebuild or not intake.tank_may_stand_in(run, cases[0].model):
            raise
        from sharkbench.pipeline.recall import stored_builds

        yield from (
            candidates(build.case, partial(replace, build)) for build in stored_builds(run, cases, error, placement)
        )
        return
    for number, model in enumerate(models, 1):
        log.info("case %d of %d: %s", number, len(models), model.case.shape_label)
        try:
            yield of_widened(model) if model.case.dynamic and not cases[0].dynamic else of_model(model)
        except RequestError as error:
            if number == 1:
                raise
            # The sweep keeps what it has measured.
            yield all_failed(model.case, StageError("load", str(error), kind=error.kind))


def _qualify_programs(run: Run, cases: list[Case], command: str) -> Iterator[dict[str, Candidate]]:
    """MLIR files and reproducers. Of several, one that cannot be served is a Result, and the others go on."""
    require_valid(cases[0], command, None)
    require_used(cases[0], run.settings.engines, command)
    require(engine_named("iree").packages, "The iree engine")
    for case in cases:
        try:
            source = open_program_source(case)
            placement = place(run, source.case, compiles=True)
            if placement.absence and command != "compile" and source.case.target == case.target:
                raise _cannot_run(case, placement)
            build = intake.build_from_source(run, source, placement)
            yield {
                name: leave_reproducer(run, qualify(run, build, name, engine_named(name)))
                for name in run.settings.engines
            }
        except StageError as error:
            yield _all_failed(run, case, error)
        except RequestError as error:
            if cases[0].model == cases[-1].model or isinstance(error, MachineError):
                raise
            yield {name: Candidate(replace(refused(run, case, error), engine=name)) for name in run.settings.engines}


def _all_failed(run: Run, case: Case, error: StageError) -> dict[str, Candidate]:
    return {name: leave_reproducer(run, failed(run, case, name, error)) for name in run.settings.engines}


def _cannot_run(case: Case, placement: Placement) -> RequestError:
    return RequestError(
        f"{placement.absence} To build for another machine, use: sharkbench compile MODEL --target "
        f"{case.target} -o DIR. Then run sharkbench bench DIR there."
    )


def _reach_of(widened: Case) -> str:
    if widened.height_range:
        return (
            f"It fits each image to {widened.width} by {widened.height} pixels. Give --height and --width for another "
            "size. It cannot be built for all sizes"
        )
    takes = "samples at a time" if widened.seq_range and widened.seq_range[0] > 1 else "tokens and refuses more"
    return f"It takes {widened.seq_len} {takes}. Give --seq-len for another length. It cannot be built for all lengths"
