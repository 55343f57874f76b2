"""Takes one of the fuzzer's programs through the stages of any other Case, with no fall-back that hides a fault."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sharkbench.builds.build import Build, Model
from sharkbench.core.case import Case
from sharkbench.core.manifest import Manifest
from sharkbench.engines import iree
from sharkbench.engines.base import Variant
from sharkbench.errors import MachineError, RequestError, StageError
from sharkbench.errors.symptom import WRONG_NUMBERS, symptom_of
from sharkbench.pipeline.intake import build_from_model
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import Candidate, failed, qualify
from sharkbench.pipeline.run import Run
from sharkbench.sources.fuzz.program import NOISE, FuzzProgram
from sharkbench.sources.fuzz.source import IMPORTS, FuzzSource
from sharkbench.store.cache import Cache
from sharkbench.triage.probe import in_worker, scratch_folder


@contextmanager
def with_own_cache(run: Run) -> Iterator[Run]:
    """An hour's programs would crowd the user's models out of the cache, and none is asked for twice."""
    with scratch_folder(run) as root, Cache(root) as cache:
        own = replace(run, cache=cache, touched=[])
        vars(own).update(toolchain=run.toolchain, tank=None)
        yield own


def with_pytorch(run: Run, function: Callable[..., Any], *arguments: Any) -> Any:
    return in_worker(run, (*IMPORTS, function.__module__), "load", function, *arguments)


def build_and_check(run: Run, case: Case, program: FuzzProgram) -> Candidate:
    source, case = FuzzSource(case, program), replace(case, axes=program.axes)
    model = Model(source, case, {"source": source.identity(), "request": {}}, IMPORTS, case.model)
    try:
        build = build_from_model(run, model, place(run, case, compiles=True))
        candidate = _try(run, build, own := iree.variants(build)[0][0])
        # With other flags it is still the same recipe, and its numbers are then what a user gets.
        retry = own.retry(candidate.result) if candidate.result.stage == "compile" else None
        return _try(run, build, retry) if retry else candidate
    except StageError as error:
        return failed(run, case, "iree", error)
    except MachineError:
        raise
    except RequestError as error:
        return failed(run, case, "iree", StageError("load", str(error)))


def _try(run: Run, build: Build, variant: Variant) -> Candidate:
    alone = dict.fromkeys(iree.ENGINE.variants, lambda _: [[Variant(variant.name, variant.prepare)]])
    return qualify(run, build, "iree", replace(iree.ENGINE, variants=alone))


def is_within_noise(candidate: Candidate) -> bool:
    """The check holds a channel that hardly varies to a far finer bound than a program is conditioned for.

    Integers have no noise, however large they are.
    """
    if not (candidate.result.status == "wrong" and (check := candidate.result.check) and candidate.artifact):
        return False
    (entry,) = Manifest.open(candidate.artifact).signature.entry_points.values()
    is_small = all(each is not None and 0 < each < NOISE for each in (check.relative_error, check.worst_element_error))
    return is_small and candidate.wrong_outputs <= {spec.name for spec in entry.outputs if "float" in spec.dtype}


def symptom_in(candidate: Candidate) -> str | None:
    """None if it passed, or is off by no more than noise."""
    if not (result := candidate.result).is_failure or is_within_noise(candidate):
        return None
    return WRONG_NUMBERS if result.status == "wrong" else symptom_of(str(result.error), candidate.log)
