"""Decides which Cases need a race against their baseline, and runs those races."""

import logging
from collections.abc import Iterator

from sharkbench.suite.execution.executor import Executor, run_tasks
from sharkbench.suite.execution.tasks import RaceTask
from sharkbench.suite.history.blobs import BlobStore
from sharkbench.suite.night import Outcome
from sharkbench.suite.transfer import FileTransfer

log = logging.getLogger(__name__)


def run_races(executor: Executor, transfer: FileTransfer, blobs: BlobStore, tasks: list[RaceTask]) -> Iterator[Outcome]:
    """Yields each task's outcome with its Race, as that ends."""
    needed = []
    for task in tasks:
        new, old, runtimes = task.outcome, task.before, (task.night.runtime, task.baseline.runtime)
        bundles = [new.artifact or {}, old.artifact or {}, *(runtime.files for runtime in runtimes)]
        if new.module == old.module and runtimes[0].sha256 == runtimes[1].sha256:
            yield task.not_timed("same")
        elif not any(worker.has_hardware_for(task) for worker in executor.workers()):
            yield task.not_timed("not raced", note="It was built for other hardware.")
        elif new.artifact and old.artifact and all(blobs.restore(transfer.cache, files) for files in bundles):
            transfer.send(*bundles)
            needed.append(task)
        else:
            yield task.not_timed("not raced", note="An Artifact is damaged, or no longer kept.", is_baseline_lost=True)
    for number, (task, answer) in enumerate(run_tasks(executor, needed, exclusive=True), 1):
        outcome = answer or task.not_timed("failed", note="Each worker that raced it was lost.")
        log.info(
            "race %d of %d: %s is %s", number, len(needed), task.planned.label, outcome.race and outcome.race.verdict
        )
        yield transfer.with_local_reproducer(outcome)
