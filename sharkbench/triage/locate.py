"""Finds the first layer where wrong numbers begin, and who is to blame."""

import logging
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.golden import Miss
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import REWRITES, Tuning
from sharkbench.engines.base import Model, Prepared
from sharkbench.engines.iree import IreeEngine
from sharkbench.errors import RequestError, StageError
from sharkbench.errors.symptom import headline
from sharkbench.pipeline import intake
from sharkbench.pipeline.placement import place, placed
from sharkbench.pipeline.qualify import examine
from sharkbench.pipeline.run import Run
from sharkbench.scenarios import replay_in
from sharkbench.sources import is_artifact
from sharkbench.text import counted
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.triage.layers import COMPILE, MIN_SHARE, Exposable, Location, Value, first_wrong
from sharkbench.triage.probe import probe, runnable, scratch_folder
from sharkbench.triage.subject import Subject, loadable, require_failure

EXPOSING = ("torch", "sharkbench.triage.values.exposure", __name__)
MAX_FAILED_PLACES = 8
log = logging.getLogger(__name__)


def locate(run: Run, subject: Subject) -> Location:
    try:
        return _locate(run, subject)
    except StageError as error:
        raise RequestError(
            f"Its layers cannot be looked at: {headline(error.message)}\nTry sharkbench reduce."
        ) from error


def _locate(run: Run, subject: Subject) -> Location:
    """PyTorch runs the Program first. If that is wrong too, IREE has no part in it."""
    if subject.reproducer or not subject.folder:
        require_failure(subject, ("wrong",), "locate")
    assert subject.folder
    finder = _Finder(run, subject.folder, subject.reproducer.miss if subject.reproducer else None)
    log.info("running the Program in PyTorch")
    fault, exposables = finder.ask("survey")
    if fault and subject.reproducer:
        return _in_lowering(run, subject, finder)
    if not subject.reproducer:
        return Location("none", COMPILE, finder.bound, list(finder.expose(range(len(exposables)))[1].values()))
    if not subject.results:
        with scratch_folder(run) as folder:
            seen = probe(run, subject.folder, subject.reproducer, finder.toolchain, folder)
        if not seen.is_wrong:
            raise RequestError(f"On IREE {finder.toolchain.version} it {seen}\nGive the one that is wrong with --iree.")
    return _blame_rewrite(run, subject, finder.in_compiling(exposables))


class _Finder:
    def __init__(self, run: Run, folder: Path, miss: Miss | None) -> None:
        self.run, self.folder, self.miss, self.toolchain = run, folder, miss, run.toolchain or installed_toolchain()
        self.bound = replay_in(folder, miss).expected.bound.whole

    def ask(self, method: str, *arguments: Any) -> Any:
        with self.run.using_cpu(), self.run.pool.worker(EXPOSING, "check") as worker:
            return worker.call("check", _ask_exposure, self.folder, self.miss, method, *arguments)

    def expose(self, chosen: Any) -> tuple[bool, dict[int, Value]]:
        """Whether the outputs are still wrong with these values exposed, and the values' errors."""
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
            return replace(self._by_halves(exposables), notes=[f"{why}, so a few were exposed at a time."])
        pattern, first = first_wrong(list(values.values()))
        return Location(pattern, COMPILE, self.bound, list(values.values()), first)

    def _by_halves(self, exposables: list[Exposable]) -> Location:
        """Exposes only what is still needed after one place. If any of that is wrong, the fault lies before."""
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


def _in_lowering(run: Run, subject: Subject, finder: _Finder) -> Location:
    model = _model_of(run, subject)
    log.info("the Program is wrong by itself, so each step of lowering is run")
    with run.using_cpu(), run.pool.worker(model.imports, "load") as worker:
        step, values = worker.call("check", _first_wrong_step, model, finder.folder, finder.miss)
    pattern, first = first_wrong(values)
    return Location(pattern, step, finder.bound, values, first, step if step in REWRITES else None)


def _blame_rewrite(run: Run, subject: Subject, location: Location) -> Location:
    """Each rewrite prepares those after it, so they are added in order. The first that makes it wrong is to blame."""
    assert subject.folder
    applied = [name for name in REWRITES if name in Manifest.open(subject.folder).rewrites]
    if not applied:
        return replace(location, notes=[*location.notes, "It uses none of our rewrites."])
    try:
        model = _model_of(run, subject)
    except RequestError as error:
        return replace(location, notes=[*location.notes, f"Our rewrites could not be tried one by one. {error}"])
    build = placed(run, intake.build_from_model(run, model), place(run, model.case, compiles=True))

    def is_wrong(count: int) -> bool:
        log.info("building with the first %d of %d rewrites", count, len(applied))
        try:
            prepared = IreeEngine().prepare_with(build, "tuned", Tuning(tuple(set(REWRITES) - set(applied[:count]))))
        except StageError:
            return False
        return examine(run, model.case, "iree", IreeEngine(), prepared, build.golden).result.status == "wrong"

    if is_wrong(0):
        return replace(location, notes=[*location.notes, "It is wrong without any of our rewrites too."])
    if (blamed := bisect_left(range(1, len(applied) + 1), True, key=is_wrong)) == len(applied):
        return replace(location, notes=[*location.notes, "Built afresh it is not wrong, so no rewrite can be named."])
    return replace(location, rewrite=applied[blamed])


def _model_of(run: Run, subject: Subject) -> Model:
    assert subject.folder
    case, built, is_trusted = subject.case, Manifest.open(subject.folder), subject.is_trusted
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
    call, files = IreeEngine().load(prepared, threads), []
    for number, (entry_point, inputs) in enumerate(replay_in(prepared.folder, miss).calls):
        files.append(folder / f"{number}.npz")
        np.savez(files[-1], **call(entry_point, inputs))  # type: ignore[arg-type]
    return files
