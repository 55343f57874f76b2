"""What an engine is, and what the pipeline lends it. Importing an engine imports no framework."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from sharkbench.core.case import Case
from sharkbench.core.recipe import Tuning
from sharkbench.core.result import Result
from sharkbench.core.signature import Call
from sharkbench.errors.stages import stage
from sharkbench.machine.gpu import Device
from sharkbench.runtime.device import list_devices
from sharkbench.scenarios.generation.generator import Generator
from sharkbench.sources.base import Source
from sharkbench.store.cache import Entry
from sharkbench.toolchains.compiler import Toolchain
from sharkbench.toolchains.runtime import KeptRuntime

if TYPE_CHECKING:
    from sharkbench.scenarios.generation.model.workload import Generative
    from sharkbench.workloads.workload import Workload


@dataclass(frozen=True)
class Model:
    """A source with the Case that it serves. `key` changes whenever the Workload could.

    `name` is the same however MODEL was spelt. It `is_public` if anyone can get or generate its weights and inputs.
    """

    source: Source
    case: Case
    key: dict[str, Any]
    imports: tuple[str, ...]
    name: str = ""
    is_public: bool = False

    @property
    def generates(self) -> bool:
        return self.case.new_tokens is not None

    def load(self) -> "Workload | Generative":
        with stage("load"):
            return self.source.load(self.case)

    def load_forward(self) -> "Workload":
        return cast("Workload", self.load())

    def load_generative(self) -> "Generative":
        return cast("Generative", self.load())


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
class Build:
    """One Case on its way. It comes from a `model`, or else from an `artifact` that is built again, or from a tank.

    A tank gives an `artifact` that is `ready` as it is, or a `program` with the `processor`'s files.

    `tuning` is what `tune` stored for it on this CPU. `gpu` is the target's device if it is here, and `cuda` is the
    same GPU as CUDA knows it. `ask` calls a function in a worker, after some imports. `tf32_golden` has wider bounds,
    for the engines that really use TF32. Without a `toolchain`, the installed one compiles.
    """

    case: Case
    golden: Path
    golden_digest: str
    step: Step
    threads: int
    model: Model | None = None
    artifact: Path | None = None
    weight_bytes: int | None = None
    notes: tuple[str, ...] = ()
    tuning: Tuning | None = None
    ignores_tuning: bool = False
    linear_bytes: int = 0
    has_convolutions: bool = False
    tf32_golden: Path | None = None
    target: str = "cpu"
    gpu: Device | None = None
    cuda: Device | None = None
    devices_of: Callable[[str], list[Device]] = list_devices
    ask: Callable[..., Any] = lambda imports, function, *arguments: function(*arguments)
    ready: Entry | None = None
    program: Entry | None = None
    processor: Path | None = None
    toolchain: Toolchain | None = None
    has_one_core: bool = False


@dataclass(frozen=True)
class Prepared:
    """An engine's files, ready to load. `obstacle` says why they cannot run on this machine.

    `device` is the GPU that it will use, if any. It, `precision` and `tf32` are what the Result reports.
    """

    toolchain: dict[str, str]
    imports: tuple[str, ...]
    folder: Path | None = None
    model: Model | None = None
    size: int | None = None
    entries: tuple[Entry, ...] = ()
    recipe: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    obstacle: str | None = None
    weight_types: tuple[str, ...] = ("fp32",)
    device: Device | None = None
    precision: str = "fp32"
    tf32: bool = False
    options: dict[str, str] = field(default_factory=dict)
    golden: Path = Path()
    runtime: KeptRuntime | None = None


def main_types(weight_bytes: Mapping[str, int]) -> tuple[str, ...]:
    """Biases and gains stay fp32, so a type is named only if it holds a real share."""
    return tuple(name for name, size in weight_bytes.items() if size >= sum(weight_bytes.values()) / 100)


class Engine(Protocol):
    """It prepares its files, loads them and calls them. It never times or judges itself."""

    packages: tuple[str, ...]
    needs_model: bool
    writes_files: bool

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        """Tiers of ways to run the Case. The first tier with a correct one wins, and in it the fastest.

        `tried` grows with each tier, so a later one can depend on what went wrong.
        """

    def prepare(self, build: Build, variant: str) -> Prepared: ...

    def load(self, prepared: Prepared, threads: int) -> Call:
        """In the engine's own process."""

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        """In place of `load`, for a generation task."""
