"""The tasks of a nightly run or another command, and what the scheduler knows of the workers that take them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from sharkbench.measure.change import Rule
from sharkbench.pipeline.run import Run
from sharkbench.suite.night import Night, Outcome, Planned, Race, RuntimeFiles


@dataclass(frozen=True)
class BuildTask:
    """Builds and checks a Case. It goes to a `cpu` of this kind, if there is one."""

    planned: Planned
    toolchain: dict[str, str]
    cpu: str = ""
    is_only_request: bool = False


@dataclass(frozen=True)
class RaceTask:
    """Races the Artifact of `outcome` against that of `before`, each on its own run's runtime."""

    night: Night
    outcome: Outcome
    baseline: Night
    before: Outcome
    rule: Rule

    @property
    def planned(self) -> Planned:
        return self.outcome.planned

    @property
    def cpu(self) -> str:
        return self.outcome.cpu

    def not_timed(self, verdict: Any, **fields: Any) -> Outcome:
        return self.outcome.updated(race=Race(verdict=verdict, baseline=self.baseline.id, **fields))


@dataclass(frozen=True)
class OwnTask(ABC):
    """Another command's, which executes itself. Any kind of CPU will do."""

    planned: Planned
    cpu: ClassVar[str] = ""

    @abstractmethod
    def execute(self, run: Run) -> Any: ...


Task = BuildTask | RaceTask | OwnTask


@dataclass(frozen=True)
class WorkerInfo:
    """`devices` are the targets that a worker runs, and `refusals` say why it cannot even build for others."""

    host: str
    machine: str
    cpu: str
    code: str
    toolchain: dict[str, str]
    runtime: RuntimeFiles
    devices: list[str]
    refusals: dict[str, str]
    environment: dict[str, Any]

    def has_hardware_for(self, task: Task) -> bool:
        """Code for the target "cpu" is built for one kind of CPU, and is compared on that kind alone."""
        target = task.planned.case.target
        return target in self.devices and (target != "cpu" or task.cpu == self.cpu)
