"""What a scenario is. Importing one needs only numpy, since a deployed Artifact is checked and called through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sharkbench.core.case import Case
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.limits import Limit
from sharkbench.core.precision import FP32, Precision
from sharkbench.core.result import QuantisationLoss
from sharkbench.core.signature import Call, Signature
from sharkbench.errors import RequestError
from sharkbench.measure.check import Verdict
from sharkbench.measure.clock import Round
from sharkbench.measure.race import Timing
from sharkbench.measure.replay import Replay

if TYPE_CHECKING:
    from sharkbench.frontend.lower import Exportable
    from sharkbench.processing.context import Context
    from sharkbench.processing.items import Item
    from sharkbench.processing.module import Module
    from sharkbench.tasks.spec import ModelSpec
    from sharkbench.workloads.calibration import Pass


class Session(Protocol):
    """An engine that is loaded, with the Golden that it is checked and timed on."""

    def warm_up(self) -> float:
        """Gives the seconds of the first call."""

    def estimate(self) -> float:
        """The seconds of one timed call. After it, the process has used as much memory as a race will."""

    def check(self) -> Verdict: ...

    def time(self, calls: int) -> Round: ...

    def request(self) -> None:
        """One timed call, as a client under load makes it."""


class Serving(Protocol):
    """An engine that is loaded, with the processor's files, so that it takes a user's items."""

    def answers(self, items: "Sequence[Item]") -> list[dict[str, Any]]:
        """As `predict` gives them."""

    def likelihoods(self, items: "Sequence[Item]") -> list[dict[str, Any]]:
        """Of a language model, for each text."""

    def request(self, items: "Sequence[Item]", new_tokens: int | None) -> Callable[[], object]:
        """The model's own work on them, with its inputs prepared beforehand."""


class Scenario(ABC):
    """What is run, checked and timed. A process times at least `min_calls`, and `choice_sets` pick a variant.

    With `varies_inputs`, the Golden's other sets are variations of the user's arrays, and not generated.
    """

    name: str
    min_calls: int
    choice_sets: int
    varies_inputs: bool
    # Whether `compile` gives an Artifact the model's full size.
    widens: bool = True
    # What a Case means by leaving an option out, where `compile` would choose otherwise.
    implied: Mapping[str, Any] = {}
    # Of the weights, in memory, beyond those that a forward pass needs.
    more_copies: float = 0
    limits: tuple[Limit, ...] = ()

    @abstractmethod
    def serves(self, case: Case) -> bool: ...

    @abstractmethod
    def built(self, signature: Signature) -> bool: ...

    @abstractmethod
    def spec_class(self) -> "type[ModelSpec]":
        """How a checkpoint whose Task names this scenario is sized, and made into a Workload."""

    @abstractmethod
    def module_class(self) -> "type[Module]":
        """What `load` gives."""

    def task_for(self, name: str) -> str:
        """The task that it runs of a model which has this one."""
        return name

    def workload(self, loaded: Any, case: Case) -> Any:
        """Its Workload, from the one that a source loads."""
        return loaded

    @abstractmethod
    def entry_points(self, workload: Any) -> "Exportable":
        """What the frontend captures of a Workload."""

    @abstractmethod
    def write_golden(self, folder: Path, workload: Any, precision: Precision) -> list[str]:
        """Runs the reference, and gives notes for the user."""

    def calibration_passes(self, workload: Any, items: "Sequence[Item]", context: "Context") -> "list[Pass]":
        """Runs of the model that show its activations, on the user's `items` if there are any."""
        return []

    def sensitivity_passes(self, workload: Any, items: "Sequence[Item]", context: "Context") -> "list[Pass]":
        """The same, for where every matrix must be seen. A change in any of their answers matters as much."""
        return self.calibration_passes(workload, items, context)

    def write_reference(self, folder: Path, workload: Any, context: "Context", is_trained: bool) -> None:
        """What the model answers in fp32, before its weights are rounded."""
        self.write_golden(folder, workload, FP32)

    def quantisation_loss(self, loaded: Any, folder: Path) -> QuantisationLoss:
        """How far an engine is from that."""
        check = self.session(loaded, Golden.open(folder)).check().check
        return QuantisationLoss(
            check.top_agreement, check.top_answers, relative_error=check.relative_error, cosine=check.cosine
        )

    @abstractmethod
    def over(self, call: Call, signature: Signature) -> Any:
        """What an engine loads for this scenario, made of a compiled module's entry points."""

    @abstractmethod
    def session(self, loaded: Any, golden: Golden) -> Session: ...

    def served_signature(self, golden: Golden) -> Signature:
        """What any engine takes, and not only our own."""
        return golden.signature

    def serving(self, loaded: Any, golden: Golden, context: "Context", options: dict[str, Any]) -> Serving:
        """`options` are those of `predict`."""
        raise RequestError(f"An Artifact for {self.name} gives no answers. Leave out --mode.")

    def metrics(self, golden: Golden, own: Timing, others: Mapping[str, Timing]) -> dict[str, Any]:
        """The fields of a Result that it fills, besides the latency."""
        return {}

    @abstractmethod
    def replay(self, golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
        """The calls that lead to a judged output: the one that missed, or else an early one of the first set."""

    @abstractmethod
    def tool_inputs(self, golden: Golden, signature: Signature, midway: bool) -> dict[str, list[str]]:
        """IREE's `--input` for each timed entry point, the main one first. `midway` asks for a half-full state."""

    def repeats(self, case: Case, entry_point: str) -> int:
        """How often one timed call runs an entry point."""
        return 1

    def advice(self, case: Case) -> str:
        """For a user who is told to compile what was timed: sentences, each with a space after it."""
        return ""

    @abstractmethod
    def usage(self, case: Case, golden: Golden) -> tuple[str, str]:
        """For an Artifact's README: the Python call, and what to expect of IREE's own tool."""
