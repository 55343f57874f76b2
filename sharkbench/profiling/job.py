"""The profile job: checks each Artifact, then times its dispatches in turns with the machine's limits."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from sharkbench.compiler.kernels import probes
from sharkbench.compiler.kernels.schedule import Schedule, schedule_for
from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.core.axes import SYMBOLS
from sharkbench.core.case import RANGES, Case, flag_for, refuse_options
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, MODULE_FILE, Manifest
from sharkbench.core.result import Result
from sharkbench.errors import RequestError
from sharkbench.measure.dispatch_times import DispatchTimes, time_dispatches
from sharkbench.pipeline import jobs
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run, open_run
from sharkbench.profiling.profile import Dispatch, MachineLimits, Profile
from sharkbench.request.settings import Settings
from sharkbench.request.validity import require_valid
from sharkbench.runtime.tools import CPU_DRIVER, call_arguments
from sharkbench.scenarios import scenario_of, tool_calls_in
from sharkbench.sources import is_artifact
from sharkbench.toolchains.compiler import Toolchain, installed_toolchain

ROUND_SECONDS, MIN_CALLS, PROBE_CALLS = 0.7, 3, 5
SIZES = dict(zip(RANGES.values(), SYMBOLS, strict=True))
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Call:
    folder: Path
    entry_point: str
    arguments: list[str]
    count: int
    sizes: dict[str, int]


def profile(
    cases: list[Case], settings: Settings, entry_point: str | None = None
) -> tuple[list[Result], list[Profile]]:
    """One of each for each Case. There are no Profiles if any failed its check."""
    with open_run(replace(settings, engines=("iree",))) as run:
        toolchain = run.toolchain or installed_toolchain()
        candidates = [_checked(run, case) for case in cases]
        results = [candidate.result for candidate in candidates]
        if absent := [result.error for result in results if result.status == "compiled"]:
            raise RequestError(str(absent[0]))
        if any(result.is_failure for result in results):
            return results, []
        calls = [_profiled_call(run, *each, entry_point) for each in zip(cases, candidates, strict=True)]
        log.info("profile: finding the dispatches")
        with run.using_cpu(), run.pool.worker((), "compile") as worker:
            listed = [
                worker.call("compile", _list_dispatches, each.folder, toolchain, each.entry_point, each.sizes)
                for each in calls
            ]
            schedule = worker.call("compile", _compile_probes, run.cache.scratch, installed_toolchain())
        probe_rounds, *rounds = zip(*_rounds(run, calls), strict=True)
        limits = _limits(schedule, probe_rounds)
        return results, [
            replace(_profile(case.model, result, limits, dispatches, times), entry_point=call.entry_point)
            for case, result, call, dispatches, times in zip(cases, results, calls, listed, rounds, strict=True)
        ]


def machine_limits(run: Run) -> MachineLimits:
    schedule = _compile_probes(run.cache.scratch, installed_toolchain())
    return _limits(schedule, [probe for (probe,) in _rounds(run, [])])


def _limits(schedule: Schedule, rounds: Sequence[DispatchTimes]) -> MachineLimits:
    return MachineLimits(
        probes.multiply_flops(schedule) / median(each.each_ms["multiply"] for each in rounds) / 1e6,
        probes.READ_BYTES / median(each.each_ms["read"] for each in rounds) / 1e6,
    )


def _checked(run: Run, case: Case) -> Candidate:
    """An Artifact is profiled as it is, and not built again."""
    if is_artifact(case.model):
        refuse_options(
            case, tuple(case.changed_fields().keys() - {"model", *SIZES}), "an Artifact, which is profiled as it is"
        )
        require_valid(Manifest.open(Path(case.model).expanduser()).case, "profile", None)
        return jobs.examine_artifact(run, Path(case.model).expanduser())
    (candidates,) = jobs.qualify_all(run, [case], None, "profile")
    return candidates["iree"]


def _profiled_call(run: Run, asked: Case, candidate: Candidate, entry_point: str | None) -> _Call:
    assert candidate.folder and candidate.checked
    case, calls = candidate.result.case, tool_calls_in(candidate.folder, midway=True)
    if (name := entry_point or next(iter(calls))) not in calls:
        raise RequestError(f"This model has no --entry-point {name}. Use {' or '.join(calls)}.")
    seconds = candidate.checked.call_seconds / scenario_of(case).repeats(case, name)
    count = run.settings.iterations or max(round(ROUND_SECONDS / seconds), MIN_CALLS)
    sizes = {
        symbol: size for own, symbol in SIZES.items() if is_artifact(asked.model) and (size := getattr(asked, own))
    }
    arguments = _arguments_at(candidate.folder, name, sizes, run.cache.scratch) if sizes else calls[name]
    return _Call(candidate.folder, name, arguments, count, sizes)


def _arguments_at(folder: Path, name: str, sizes: dict[str, int], scratch: Path) -> list[str]:
    """With the timed inputs cut short, or repeated."""
    entry, golden = Manifest.open(folder).signature.entry_points[name], Golden.open(folder / GOLDEN_FOLDER)
    if fixed := [flag_for(own) for own, symbol in SIZES.items() if symbol in sizes and symbol not in entry.ranges]:
        raise RequestError(f"{folder} is built for one {fixed[0]}. Leave that out, or profile the model itself.")
    timed, arrays = golden.inputs(next(each for each in golden.timed_sets if each.entry_point == name)), {}
    for spec in entry.inputs:
        places = (np.arange(size) % own for size, own in zip(spec.shape_at(sizes), spec.shape, strict=True))
        arrays[spec.name] = timed[spec.name][np.ix_(*places)]
    files = Path(tempfile.mkdtemp(dir=scratch))
    for number, array in enumerate(entry.bind(arrays).values()):
        np.save(files / f"{number}.npy", array)
    return call_arguments(name, [f"@{files}/{number}.npy" for number in range(len(arrays))], CPU_DRIVER)


def _list_dispatches(folder: Path, toolchain: Toolchain, entry_point: str, sizes: dict[str, int]) -> list[Dispatch]:
    from sharkbench.profiling.dispatches import list_dispatches

    return list_dispatches(folder, toolchain, entry_point, sizes)


def _compile_probes(folder: Path, toolchain: Toolchain) -> Schedule:
    flags = compile_flags("tuned", ())
    schedule = schedule_for(resolve_target(toolchain, flags).features)
    toolchain.run([*flags, "-o", str(folder / MODULE_FILE)], probes.probe_module(schedule))
    return schedule


def _rounds(run: Run, calls: list[_Call]) -> list[list[DispatchTimes]]:
    """The probes come first in each round."""
    ones = f"--input={'x'.join(map(str, probes.READ_SHAPE))}xf32=1"
    probing = ["--device=local-task", f"--module={MODULE_FILE}", "--function=forward", ones]
    tasks: list[tuple[object, ...]] = [(run.cache.scratch, probing, run.threads, PROBE_CALLS)]
    tasks += [(call.folder, call.arguments, run.threads, call.count, run.runtime) for call in calls]
    rounds = []
    with run.using_cpu(alone=True), run.pool.worker((), "bench") as worker:
        for number in range(1, run.settings.processes + 1):
            log.info("  round %d of %d", number, run.settings.processes)
            rounds.append([worker.call("bench", time_dispatches, *task) for task in tasks])
    return rounds


def _profile(
    model: str, result: Result, limits: MachineLimits, dispatches: list[Dispatch], rounds: tuple[DispatchTimes, ...]
) -> Profile:
    """A dispatch in a loop runs many times, and one in a branch perhaps never."""
    counts = {name: count for name, count in rounds[0].counts.items() if count}
    unknown = [each.name for each in dispatches if each.name not in counts]
    if unknown and counts.keys() - {each.name for each in dispatches}:
        raise RequestError(
            f"{model} has no dispatch {unknown[0]}, so another sharkbench or IREE built it. "
            f"Build it again with: sharkbench compile {model} -o DIR"
        )
    timed = [
        each.run(counts[each.name], median(times.each_ms[each.name] for times in rounds))
        for each in dispatches
        if each.name in counts
    ]
    calls = [times.call_ms for times in rounds]
    slowest_first = sorted(timed, key=lambda each: -each.ms)
    return Profile(model, str(result.recipe), result.threads, limits, median(calls), calls, slowest_first)
