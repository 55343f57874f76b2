"""Races the engines that passed the check."""

import logging

from sharkbench.core.golden import Golden
from sharkbench.core.result import Result
from sharkbench.pipeline.load import bench_under_load
from sharkbench.pipeline.qualify import Candidate, race_candidates
from sharkbench.pipeline.results import record_race
from sharkbench.pipeline.run import Run
from sharkbench.scenarios import scenario_of

log = logging.getLogger(__name__)


def bench(run: Run, candidates: dict[str, Candidate]) -> list[Result]:
    if run.settings.concurrency:
        return [result for clients in run.settings.concurrency for result in bench_under_load(run, candidates, clients)]
    if passed := {name: candidate for name, candidate in candidates.items() if candidate.process}:
        log.info("bench: %s", ", ".join(passed))
        plan, timings = race_candidates(run, passed, run.settings.processes, iterations=run.settings.iterations)
        record_race(run, passed, plan, timings, lambda timing: timing.samples)
        finished = {name: timing for name, timing in timings.items() if not timing.error}
        for name, timing in finished.items():
            result, process = passed[name].result, passed[name].process
            assert process
            others = {other: theirs for other, theirs in finished.items() if other != name}
            vars(result).update(scenario_of(result.case).metrics(Golden.open(process.golden), timing, others))
    return [candidate.result for candidate in candidates.values()]
