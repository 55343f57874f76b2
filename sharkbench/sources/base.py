"""What the pipeline asks of a source. Importing a source imports no framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sharkbench.core.case import LATE_FIELDS, Case
from sharkbench.sources.files.repository import Repository
from sharkbench.tasks.footprint import Footprint

# Has a worker fill a folder with `function(folder, *arguments)`, once, and gives the folder and the function's facts.
# The keyword `imports` replaces Transformers as what that worker starts with.
Maker = Callable[..., tuple[Path, dict[str, Any]]]
# What may be chosen for any Program that is given.
OPEN_OPTIONS = (*LATE_FIELDS, "recipe", "trust_remote_code")


@dataclass(frozen=True)
class Inspection:
    """The Case with its task and shapes filled in, and the heavy modules that loading will import.

    `processing` is what its Signature will say of labels and images.
    """

    case: Case
    imports: list[str] = field(default_factory=list)
    fingerprint: str | None = None
    footprint: Footprint | None = None
    processing: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "case": self.case.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Inspection":
        footprint = data["footprint"] and Footprint(**data["footprint"])
        return cls(Case.from_json(data["case"]), data["imports"], data["fingerprint"], footprint, data["processing"])


class Source(ABC):
    """`kind` names a saved graph's format. `repositories` hold the files for a tank to keep: None if it may not."""

    packages: tuple[str, ...] = ("torch", "numpy")
    kind: str | None = None
    repositories: list[Repository] | None = None

    @abstractmethod
    def inspect(self, case: Case) -> Inspection:
        """In a worker. Refuses what cannot be served, before any weights are fetched."""

    @abstractmethod
    def load(self, case: Case) -> Any:
        """In a worker. Gives its scenario's Workload, with the same weights in every process."""

    def streamed(self, case: Case) -> AbstractContextManager[Any]:
        """The same Workload, whose large matrices stay in files. It is asked for only if the Footprint allows it."""
        raise NotImplementedError

    def identity(self) -> dict[str, Any] | None:
        """Hashes of what has been fetched so far; None if only running the source can tell."""
        return None

    def fetch_weights(self, case: Case) -> None:
        return None

    def processor_files(self) -> dict[str, Path]:
        return {}

    def is_public(self, case: Case) -> bool:
        """Whether anyone could get both the weights and the inputs."""
        return not case.private_values and self._has_public_weights(case)

    def _has_public_weights(self, case: Case) -> bool:
        """Only seeded weights, torchvision's, and those of a Hub repository that is neither private nor gated count."""
        return False


class ProgramSource(ABC):
    """Gives a Program in place of a Workload, and the Golden that came with it.

    `case` is as it will be built. With `has_own_options`, that is not as it was asked for. `name` is for messages.
    """

    name: str
    case: Case
    has_own_options = False
    processor: Path | None = None

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The hashes of its files."""

    @abstractmethod
    def write_golden(self, folder: Path) -> dict[str, Any]:
        """In a worker. Gives facts, among them `notes` for the user."""

    @abstractmethod
    def write_program(self, folder: Path, golden: Path, facts: dict[str, Any]) -> None:
        """In a worker, with the Golden's folder and facts."""
