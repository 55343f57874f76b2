"""Races the engines that passed the check, and completes their Results."""

import logging
from statistics import median

from sharkbench.core.golden import Golden
from sharkbench.core.result import Result
from sharkbench.machine.resources import default_threads
from sharkbench.measure import statistics
from sharkbench.measure.race import Timing
from sharkbench.pipeline.failures import leave_reproducer
from sharkbench.pipeline.qualify import Candidate, race_candidates
from sharkbench.pipeline.run import Run
from sharkbench.scenarios import scenario_of

log = logging.getLogger(__name__)


def bench(run: Run, candidates: dict[str, Candidate]) -> list[Result]:
    passed = {name: candidate for name, candidate in candidates.items() if candidate.process}
    if passed:
        log.info("bench: %s", ", ".join(passed))
        plan, timings = race_candidates(run, passed, run.settings.processes, iterations=run.settings.iterations)
        finished = {name: timing for name, timing in timings.items() if not timing.error}
        for name, timing in timings.items():
            result = passed[name].result
            if timing.error:
                passed[name].result, passed[name].error = result.failing(timing.error), timing.error
                continue
            _record(result, timing)
            others = {other: theirs for other, theirs in finished.items() if other != name}
            result.speedup = {
                other: statistics.speedup(timing.samples, theirs.samples) for other, theirs in others.items()
            } or None
            if process := passed[name].process:
                vars(result).update(scenario_of(result.case).metrics(Golden.open(process.golden), timing, others))
            result.schedule = "blocks" if plan.in_blocks else "alternating"
            if plan.in_blocks:
                result.notes.append("The engines do not fit in memory together, so they took turns in blocks.")
            if run.threads > default_threads():
                result.notes.append(f"{run.threads} threads shared {default_threads()} physical cores.")
    for candidate in passed.values():
        leave_reproducer(run, candidate)
    return [candidate.result for candidate in candidates.values()]


def _record(result: Result, timing: Timing) -> None:
    result.latency_ms = statistics.latency(timing.samples)
    result.items_per_s = (result.case.batch_size or 1) * 1e3 / result.latency_ms.median
    result.cpu_over_wall = timing.cpu_over_wall
    result.peak_memory_mb = timing.peak_memory / 1e6
    result.load_s = median(startup.load_seconds for startup in timing.startups)
    result.first_call_ms = median(startup.first_call_seconds for startup in timing.startups) * 1e3
