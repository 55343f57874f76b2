"""What the pipeline asks of a source. Importing a source imports no framework."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sharkbench.core.case import Case
from sharkbench.tasks.footprint import Footprint

if TYPE_CHECKING:
    from sharkbench.scenarios.generation.model.workload import Generative
    from sharkbench.workloads.workload import Workload

# Has a worker fill a folder with `function(folder, *arguments)`, once, and gives the folder and the function's facts.
Maker = Callable[..., tuple[Path, dict[str, Any]]]


@dataclass(frozen=True)
class Inspection:
    """The Case with its task and shapes filled in, and the heavy modules that loading will import."""

    case: Case
    imports: list[str] = field(default_factory=list)
    fingerprint: str | None = None
    footprint: Footprint | None = None

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "case": self.case.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Inspection":
        footprint = data["footprint"] and Footprint(**data["footprint"])
        return cls(Case.from_json(data["case"]), data["imports"], data["fingerprint"], footprint)


class Source(Protocol):
    packages: tuple[str, ...]

    def identity(self) -> dict[str, Any] | None:
        """Hashes of what has been fetched so far; None if only running the source can tell."""

    def inspect(self, case: Case) -> Inspection:
        """In a worker. Refuses what cannot be served, before any weights are fetched."""

    def fetch_weights(self, case: Case) -> None: ...

    def load(self, case: Case) -> "Workload | Generative":
        """In a worker. Gives the same weights in every process."""

    def processor_files(self) -> dict[str, Path]: ...
