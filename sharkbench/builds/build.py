"""What an engine gets: a Case with its Golden, where it comes from, and what the pipeline lends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from sharkbench.core.case import Case
from sharkbench.core.manifest import PROCESSOR_FOLDER, Manifest
from sharkbench.core.precision import FP32
from sharkbench.core.recipe import Tuning
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.files import files_under
from sharkbench.machine.allocator import release_large_blocks
from sharkbench.machine.gpu import Device
from sharkbench.processing.items import Item
from sharkbench.scenarios import scenario_of
from sharkbench.sources.base import ProgramSource, Source
from sharkbench.store.cache import Entry
from sharkbench.toolchains.compiler import Toolchain

NEEDS_WHOLE_MODEL = (
    "This needs the whole model in fp32, which does not fit in memory. "
    "Raise --memory-limit, or use --weights random with fewer --layers."
)


@dataclass(frozen=True)
class Weights:
    """What a model's weights are like. `linear_bytes` are those of its nn.Linear layers.

    `precision` is the lower one that an ONNX file is saved in.
    """

    bytes: int = 0
    linear_bytes: int = 0
    has_convolutions: bool = False
    precision: str | None = None


@dataclass(frozen=True)
class Calibration:
    """The user's own rows, on which a quantised build is calibrated. `digest` hashes their contents."""

    items: tuple[Item, ...] = ()
    digest: str | None = None


@dataclass(frozen=True)
class RoundedWeights:
    """An engine's own quantised weights. In a worker, `restore` gives a Workload the values that they stand for."""

    entry: Entry
    restore: Callable[[Path, Any], Any]

    def put_into(self, workload: Any) -> Any:
        return self.restore(self.entry.folder, workload)


@dataclass(frozen=True)
class Model:
    """A source with the Case that it serves. `key` changes whenever the Workload could.

    `name` is the same however MODEL was spelt, and `tuning` is what `tune` stored for it on this CPU. It is
    loaded as it was saved, even where ours are `rounded` weights.
    """

    source: Source
    case: Case
    key: dict[str, Any]
    imports: tuple[str, ...]
    name: str = ""
    weights: Weights = Weights()
    tuning: Tuning | None = None
    calibration: Calibration = Calibration()
    processing: dict[str, Any] = field(default_factory=dict)
    rounded: RoundedWeights | None = None
    is_streamed: bool = False

    def load(self) -> Any:
        """The Workload, of the kind that its scenario has."""
        if self.is_streamed:
            raise StageError("load", NEEDS_WHOLE_MODEL)
        with stage("load"):
            return scenario_of(self.case).workload(self.source.load(self.case), self.case)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The same, for a step that can also do with a model that `is_streamed`. Use it only inside."""
        if not self.is_streamed:
            yield self.load()
            return
        release_large_blocks()
        with ExitStack() as stack:
            with stage("load"):
                loaded = stack.enter_context(self.source.streamed(self.case))
                workload = scenario_of(self.case).workload(loaded, self.case)
            yield workload

    def processor_files(self) -> dict[str, Path]:
        return self.source.processor_files()

    def commits(self) -> dict[str, str]:
        """Of each repository on the Hub that it is read from."""
        return {each.name: each.commit for each in self.source.repositories or () if each.commit}


@dataclass(frozen=True)
class StoredProgram:
    """From a tank, or else from a `source` that gives no Workload."""

    entry: Entry
    processor: Path | None
    source: ProgramSource | None = None

    def processor_files(self) -> dict[str, Path]:
        return files_under(self.processor) if self.processor else {}

    def commits(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class StoredArtifact:
    """It is built again from its Program, unless it is a tank's `entry`, which serves as it is."""

    folder: Path
    entry: Entry | None = None

    def processor_files(self) -> dict[str, Path]:
        return files_under(self.folder / PROCESSOR_FOLDER)

    def commits(self) -> dict[str, str]:
        return Manifest.open(self.folder).commits


class Step(Protocol):
    def __call__(
        self,
        kind: str,
        key: dict[str, Any],
        function: Callable[..., Any],
        *arguments: Any,
        first_stage: str,
        imports: tuple[str, ...] = (),
    ) -> Entry:
        """The cache's entry for `key`. On a miss, a worker runs `function(empty_folder, *arguments)`."""


@dataclass(frozen=True)
class Placement:
    """`target` names its architecture. `cuda` is the same GPU as CUDA knows it. `absence` says what is missing."""

    target: str = "cpu"
    gpu: Device | None = None
    cuda: Device | None = None
    absence: str | None = None


@dataclass(frozen=True)
class Context:
    """`ask` calls a function in a worker, after some imports. Without a `toolchain`, the installed one compiles."""

    step: Step
    ask: Callable[..., Any]
    devices_of: Callable[[str], list[Device]]
    placement: Placement
    threads: int
    cores: int
    toolchain: Toolchain | None
    ignores_tuning: bool


@dataclass(frozen=True)
class Build:
    """`golden_in` gives the Golden of an engine that computes in another precision, or on its own rounded weights."""

    case: Case
    origin: Model | StoredProgram | StoredArtifact
    context: Context
    golden: Path
    golden_digest: str
    notes: tuple[str, ...] = ()
    golden_in: Callable[[str, RoundedWeights | None], Path] | None = None

    @property
    def has_model(self) -> bool:
        return isinstance(self.origin, Model)

    @property
    def program_source(self) -> ProgramSource | None:
        return self.origin.source if isinstance(self.origin, StoredProgram) else None

    @property
    def has_fixed_options(self) -> bool:
        """Whether it was built before, so that only the options of compiling and running are open."""
        return self.program_source.has_own_options if self.program_source else not self.has_model

    @property
    def runs_as_saved(self) -> bool:
        """Whether the rivals get an ONNX file in its own types."""
        is_file = self.has_model and self.model.source.kind == "onnx"
        return is_file and self.case.precision in (FP32.name, self.model.weights.precision)

    @property
    def model(self) -> Model:
        assert isinstance(self.origin, Model)
        return self.origin
