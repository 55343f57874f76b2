"""Races tonight's Artifact against the baseline's, each on its own runtime. No stored time is ever compared."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.engines.base import Prepared
from sharkbench.engines.iree import describe_artifact
from sharkbench.engines.iree_tools import device_uri, run_tool
from sharkbench.errors import StageError
from sharkbench.measure import statistics
from sharkbench.measure.change import Rule, judge_change
from sharkbench.measure.clock import Round
from sharkbench.measure.dispatch_times import MILLISECONDS
from sharkbench.measure.race import RacePlan, Runner, Startup, plan_rounds, race
from sharkbench.pipeline.qualify import MEMORY_SHARE
from sharkbench.pipeline.run import Run
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.runtime.device import runtime_flags
from sharkbench.scenarios import scenario_of, tool_calls_in
from sharkbench.suite.night import Race
from sharkbench.toolchains.runtime import BENCHMARK_TOOL, KeptRuntime, runtime_tool

SET_SECONDS = 0.6
# Background load comes and goes within a tenth of a second, so only rounds well below that see the same of it.
ROUND_SECONDS = 0.015
# Each of its rounds starts a process.
TOOL_ROUND_SECONDS = 0.05
NEW, OLD = "new", "old"
# An Artifact's folder, and the runtime that it runs on.
Side = tuple[Path, KeptRuntime]


class _SideFailed(Exception):
    """Its arguments are the side and its error."""


def race_artifacts(run: Run, new: Side, old: Side, baseline: str, rule: Rule) -> Race:
    """`baseline` is the id of the run that built the `old` one."""
    sides, not_raced = {NEW: new, OLD: old}, Race(verdict="not raced", baseline=baseline)
    prepared = {
        side: describe_artifact(folder, run.settings.device, run.devices, runtime)
        for side, (folder, runtime) in sides.items()
    }
    if obstacle := prepared[NEW].obstacle or prepared[OLD].obstacle:
        return not_raced.updated(note=obstacle, is_baseline_lost=not prepared[NEW].obstacle)
    if not Golden.open(new[0] / GOLDEN_FOLDER).sets:
        return not_raced.updated(note="It has no inputs but your own, which its Artifact does not hold.")
    # Both sides need the same clock.
    by_tools = not all(runtime.bindings for _, runtime in sides.values())
    if by_tools and not all(runtime_tool(BENCHMARK_TOOL, runtime).exists() for _, runtime in sides.values()):
        return not_raced.updated(note=f"Without Python bindings, it needs {BENCHMARK_TOOL}.")
    runners: dict[str, Runner] = {
        side: ToolProcess(run, each, sides[side][0])
        if by_tools
        else EngineProcess(run.pool, each, run.threads, sides[side][0] / GOLDEN_FOLDER)
        for side, each in prepared.items()
    }
    min_calls = scenario_of(Manifest.open(sides[NEW][0]).signature).min_calls
    samples: dict[str, statistics.Samples] = {NEW: [], OLD: []}

    def timed(plan: RacePlan) -> tuple[dict[str, statistics.Samples], int]:
        timings = race(runners, plan)
        if any(timing.error for timing in timings.values()):  # Once may be the machine's doing.
            timings = race(runners, replace(plan, in_blocks=True))
        for side in (OLD, NEW):
            if timings[side].error:
                raise _SideFailed(side, timings[side].error)
        memory = sum(timing.peak_memory for timing in timings.values())
        return {side: timing.samples for side, timing in timings.items()}, memory

    def ratios(sets: int) -> list[float]:
        more, _ = timed(RacePlan(sets, rounds, memory > run.memory_bytes * MEMORY_SHARE))
        for side, own in samples.items():
            own += more[side]
        return statistics.log_ratios(more[NEW], more[OLD])

    try:
        with run.using_cpu(alone=True):
            first_calls, memory = timed(RacePlan(1, [1], in_blocks=True))
            seconds = [own[0][0][0] for own in first_calls.values()]
            round_seconds = TOOL_ROUND_SECONDS if by_tools else ROUND_SECONDS
            rounds = plan_rounds(seconds, run.settings.iterations, SET_SECONDS, min_calls, round_seconds)
            change = judge_change(ratios, rule)
    except _SideFailed as failed:
        side, error = failed.args
        if side == NEW:
            return Race(verdict="failed", baseline=baseline, note=str(error))
        return not_raced.updated(note=f"The baseline's Artifact fails here: {error}", is_baseline_lost=True)
    return Race(
        verdict=change.judgement,
        baseline=baseline,
        speedup=statistics.speedup_of(change.second or change.first),
        first=change.first,
        second=change.second,
        latency_ms=statistics.latency(samples[NEW]),
        baseline_ms=statistics.latency(samples[OLD]),
        note=f"Both sides were timed by {BENCHMARK_TOOL}." if by_tools else "",
    )


@dataclass(frozen=True)
class ToolProcess:
    """A Runner for a runtime without bindings. Each round is a process, and gives the mean of its calls."""

    run: Run
    prepared: Prepared
    folder: Path

    def start(self) -> Startup:
        return Startup(0, 0)

    def time(self, calls: int) -> Round:
        device = device_uri(self.prepared.device)
        tool = [str(runtime_tool(BENCHMARK_TOOL, self.prepared.runtime)), *runtime_flags(self.run.threads)]
        commands = [[*tool, *arguments] for arguments in tool_calls_in(self.folder, device).values()]
        with self.run.pool.worker(("", __name__), "bench") as worker:
            seconds = sum(worker.call("bench", _mean_seconds, command, self.folder, calls) for command in commands)
        return Round([seconds], seconds, seconds)

    def peak_memory(self) -> int:
        return 0

    def stop(self) -> None:
        return None


def _mean_seconds(command: list[str], folder: Path, calls: int) -> float:
    """Times a call with IREE's benchmark tool. The first repetition warms up."""
    flags = ["--benchmark_format=json", f"--benchmark_min_time={calls}x", "--benchmark_repetitions=2"]
    printed = run_tool([*command, *flags], folder, "bench")
    try:
        timed = json.JSONDecoder().raw_decode(printed)[0]["benchmarks"][1]
        return timed["real_time"] * MILLISECONDS[timed["time_unit"]] / 1e3
    except (ValueError, LookupError) as error:
        raise StageError("bench", f"{BENCHMARK_TOOL} printed no time: {printed[:200]!r}") from error
