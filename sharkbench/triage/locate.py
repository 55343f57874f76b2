"""Finds the first layer where wrong numbers begin, and who is to blame."""

import logging
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.builds.build import Model
from sharkbench.core.golden import Miss
from sharkbench.core.manifest import MANIFEST_FILE, Manifest
from sharkbench.core.program import float64_notes
from sharkbench.core.recipe import REWRITES, Tuning
from sharkbench.engines.base import Prepared
from sharkbench.engines.iree import load_call, prepare_with
from sharkbench.errors import RequestError, StageError
from sharkbench.errors.symptom import headline
from sharkbench.pipeline import intake
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import examine
from sharkbench.pipeline.run import Run
from sharkbench.scenarios import replay_in
from sharkbench.sources import is_artifact
from sharkbench.text import counted
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.triage.inputs import TriageInput, loadable, require_failure
from sharkbench.triage.layers import COMPILE, MIN_SHARE, Exposable, Location, Value, first_wrong
from sharkbench.triage.probe import in_worker, probe, runnable, scratch_folder

EXPOSING = ("torch", "sharkbench.triage.values.exposure", __name__)
MAX_FAILED_PLACES = 8
log = logging.getLogger(__name__)


def locate(run: Run, given: TriageInput) -> Location:
    try:
        return _locate(run, given)
    except StageError as error:
        raise RequestError(
            f"Its layers cannot be looked at: {headline(error.message)}\nTry sharkbench reduce."
        ) from error


def first_wrong_value(run: Run, folder: Path, miss: Miss | None) -> Value | None:
    """From one compile with every value exposed, so None where that mends the fault."""
    locator = _Locator(run, folder, miss)
    with suppress(StageError):
        is_wrong, values = locator.expose(range(len(locator.ask("run_reference")[1])))
        return first_wrong(list(values.values()))[1] if is_wrong else None
    return None


def _locate(run: Run, given: TriageInput) -> Location:
    """Runs the Program in PyTorch first. If that is wrong too, IREE has no part in it."""
    if (not given.folder and not given.reproducer) or (given.folder and _is_verbatim(given.folder)):
        raise RequestError(
            f"{given.case.model} is MLIR, and has no reference for the values inside it. Use sharkbench reduce. "
            "For a model's reproducer, give its own folder."
        )
    if given.reproducer:
        require_failure(given, ("wrong",), "locate")
    assert given.folder
    locator = _Locator(run, given.folder, given.reproducer.miss if given.reproducer else None)
    log.info("running the Program in PyTorch")
    fault, exposables = locator.ask("run_reference")
    if fault and given.reproducer:
        return _in_lowering(run, given, locator)
    if not given.reproducer:
        return Location("none", COMPILE, locator.bound, list(locator.expose(range(len(exposables)))[1].values()))
    if not given.results:
        with scratch_folder(run) as folder:
            result = probe(run, given.folder, given.reproducer, locator.toolchain, folder)
        if not result.is_wrong:
            raise RequestError(
                f"On IREE {locator.toolchain.version} it {result}\nGive the one that is wrong with --iree."
            )
    location = locator.in_compiling(exposables)
    return _blame_rewrite(
        run, given, replace(location, notes=[*float64_notes(given.folder, given.reproducer.flags), *location.notes])
    )


def _is_verbatim(folder: Path) -> bool:
    return (folder / MANIFEST_FILE).is_file() and Manifest.open(folder).is_verbatim


class _Locator:
    def __init__(self, run: Run, folder: Path, miss: Miss | None) -> None:
        self.run, self.folder, self.miss, self.toolchain = run, folder, miss, run.toolchain or installed_toolchain()
        self.bound = replay_in(folder, miss).expected.bound.whole

    def ask(self, method: str, *arguments: Any) -> Any:
        return in_worker(self.run, EXPOSING, "check", _ask_exposure, self.folder, self.miss, method, *arguments)

    def expose(self, chosen: Any) -> tuple[bool, dict[int, Value]]:
        """Compiles with these values as more outputs. Gives whether the model's are still wrong, and their errors."""
        log.info("compiling with %s exposed", counted(len(chosen), "value"))
        with scratch_folder(self.run) as scratch:
            self.ask("compile", list(chosen), self.toolchain, artifact := scratch / "artifact")
            prepared = runnable(self.run, artifact, self.toolchain)
            bindings = prepared.runtime.bindings if prepared.runtime else None
            with self.run.using_cpu(), self.run.pool.worker(prepared.imports, "run", bindings) as worker:
                files = worker.call("run", _record, prepared, self.run.threads, self.miss, scratch)
            return self.ask("compare", files)

    def in_compiling(self, exposables: list[Exposable]) -> Location:
        try:
            is_wrong, values = self.expose(range(len(exposables)))
            why = "The fault vanishes when all values are exposed at once"
        except StageError as error:
            is_wrong, why = False, f"With all values exposed, it fails ({headline(error.message)[:200]})"
        if not is_wrong:
            return replace(self._by_bisection(exposables), notes=[f"{why}, so a few were exposed at a time."])
        pattern, first = first_wrong(list(values.values()))
        return Location(pattern, COMPILE, self.bound, list(values.values()), first)

    def _by_bisection(self, exposables: list[Exposable]) -> Location:
        """Bisects the program, exposing only the values live at one place. If any is wrong, the fault lies before."""
        seen: dict[int, Value] = {}
        right, wrong, first = -1, len(exposables), None
        failed: list[int] = []
        while places := [index for index in range(right + 1, wrong) if index not in failed]:
            middle = places[(len(places) - 1) // 2]
            live = [index for index in range(middle + 1) if index == middle or exposables[index].last_read > middle]
            try:
                is_wrong, values = self.expose(live)
            except StageError:
                failed.append(middle)
                if len(failed) > MAX_FAILED_PLACES:
                    raise
                continue
            seen |= {index: value for index, value in values.items() if index not in seen or value.share >= MIN_SHARE}
            if off := [index for index, value in values.items() if value.share >= MIN_SHARE]:
                wrong, first = middle, values[max(off)]
            elif is_wrong:
                right = middle
            else:
                mending = next((index for index in live[:0:-1] if not self.expose([index])[0]), live[0])
                return Location("vanishes", COMPILE, self.bound, _in_order(seen), seen.get(mending))
        return Location("jump", COMPILE, self.bound, _in_order(seen), first)


def _in_order(values: dict[int, Value]) -> list[Value]:
    return [values[index] for index in sorted(values)]


def _in_lowering(run: Run, given: TriageInput, locator: _Locator) -> Location:
    model = _model_of(run, given)
    log.info("the Program is wrong by itself, so each step of lowering is run")
    step, values = in_worker(run, model.imports, "check", _first_wrong_step, model, locator.folder, locator.miss)
    pattern, first = first_wrong(values)
    return Location(pattern, step, locator.bound, values, first, step if step in REWRITES else None)


def _blame_rewrite(run: Run, given: TriageInput, location: Location) -> Location:
    """Finds the first rewrite that makes it wrong. Each prepares those after it, so they are added in order."""
    assert given.folder
    applied = [name for name in REWRITES if name in Manifest.open(given.folder).rewrites]

    def noted(note: str) -> Location:
        return replace(location, notes=[*location.notes, note])

    if not applied:
        return noted("It uses none of our rewrites.")
    try:
        model = _model_of(run, given)
    except RequestError as error:
        return noted(f"Our rewrites could not be tried one by one. {error}")
    build = intake.build_from_model(run, model, place(run, model.case, compiles=True))

    def is_wrong(count: int) -> bool:
        log.info("building with the first %d of %d rewrites", count, len(applied))
        try:
            prepared = prepare_with(build, "tuned", Tuning(tuple(set(REWRITES) - set(applied[:count]))))
        except StageError:
            return False
        return examine(run, model.case, "iree", prepared, build.golden).result.status == "wrong"

    if is_wrong(0):
        return noted("It is wrong without any of our rewrites too.")
    if (blamed := bisect_left(range(1, len(applied) + 1), True, key=is_wrong)) == len(applied):
        return noted("Built afresh it is not wrong, so no rewrite can be named.")
    return replace(location, rewrite=applied[blamed])


def _model_of(run: Run, given: TriageInput) -> Model:
    assert given.folder
    case, built, is_trusted = given.case, Manifest.open(given.folder), given.is_trusted
    if is_artifact(case.model):
        case = Manifest.open(Path(case.model).expanduser()).case
    case = loadable(case, is_trusted)
    own = {name: getattr(built.case, name) for name in ("target", "iree_flags")}
    try:
        (model,) = intake.open_models(run, [replace(case, recipe=built.recipe, **own)], None)
    except (RequestError, StageError) as error:
        raise RequestError(f"That needs the model {case.model}, which cannot be loaded. {error}") from error
    return model


def _ask_exposure(folder: Path, miss: Miss | None, method: str, *arguments: Any) -> Any:
    from sharkbench.triage.values.exposure import Exposure

    return getattr(Exposure(folder, miss), method)(*arguments)


def _first_wrong_step(model: Model, folder: Path, miss: Miss | None) -> tuple[str, list[Value]]:
    from sharkbench.triage.values.lowering import first_wrong_step

    return first_wrong_step(model, folder, miss)


def _record(prepared: Prepared, threads: int, miss: Miss | None, folder: Path) -> list[Path]:
    """Saves each call's outputs."""
    assert prepared.folder
    call, files = load_call(prepared, threads), []
    for number, (entry_point, inputs) in enumerate(replay_in(prepared.folder, miss).calls):
        files.append(folder / f"{number}.npz")
        np.savez(files[-1], **call(entry_point, inputs))  # type: ignore[arg-type]
    return files
