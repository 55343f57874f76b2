"""Completes the Results of a race."""

from collections.abc import Callable
from statistics import median

from sharkbench.machine.resources import default_threads
from sharkbench.measure import statistics
from sharkbench.measure.race import RacePlan, Timing
from sharkbench.pipeline.failures import leave_reproducer
from sharkbench.pipeline.qualify import Candidate
from sharkbench.pipeline.run import Run


def record_race(
    run: Run,
    passed: dict[str, Candidate],
    plan: RacePlan,
    timings: dict[str, Timing],
    compared: Callable[[Timing], statistics.Samples],
) -> None:
    """Speed-ups are ratios of the seconds that `compared` gives."""
    finished = {name: compared(timing) for name, timing in timings.items() if not timing.error}
    for name, timing in timings.items():
        result = passed[name].result
        if timing.error:
            passed[name].result, passed[name].error = result.failing(timing.error), timing.error
            continue
        result.latency_ms = statistics.latency(timing.samples)
        result.items_per_s = (result.case.batch_size or 1) * 1e3 / result.latency_ms.median
        result.cpu_over_wall = timing.cpu_over_wall
        result.peak_memory_mb = timing.peak_memory / 1e6
        result.load_s = median(startup.load_seconds for startup in timing.startups)
        result.first_call_ms = median(startup.first_call_seconds for startup in timing.startups) * 1e3
        result.speedup = {
            other: statistics.speedup(finished[name], theirs) for other, theirs in finished.items() if other != name
        } or None
        result.schedule = "blocks" if plan.in_blocks else "alternating"
        if plan.in_blocks:
            result.notes.append("The engines do not fit in memory together, so they took turns in blocks.")
        if run.threads > default_threads():
            result.notes.append(f"{run.threads} threads shared {default_threads()} physical cores.")
    for candidate in passed.values():
        leave_reproducer(run, candidate)
