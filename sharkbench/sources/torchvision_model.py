"""One of torchvision's classifiers as a source."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import GENERATION_FIELDS, Case, refuse_options
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection

if TYPE_CHECKING:
    from sharkbench.workloads.workload import Workload

PREFIX, TASK = "torchvision:", "image-classification"


class TorchvisionModel:
    def __init__(self, case: Case, offline: bool, scratch: Path) -> None:
        self.packages: tuple[str, ...] = ("torch", "torchvision", "numpy", "pillow")
        require(self.packages, "A torchvision model")
        refuse_options(case, ("num_labels", "layers", "ip_adapter", *GENERATION_FIELDS), "a torchvision model")
        if case.task not in (None, TASK):
            raise RequestError(f"A torchvision model can do only {TASK}. Leave out --task.")
        self.name, self.offline, self.scratch = case.model.removeprefix(PREFIX).lower(), offline, scratch

    def identity(self) -> dict[str, Any] | None:
        """Only torchvision knows which file holds the weights."""
        return None

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.torchvision_loading import inspect_model

        return inspect_model(self, case)

    def fetch_weights(self, case: Case) -> None:
        return None

    def load(self, case: Case) -> "Workload":
        from sharkbench.sources.torchvision_loading import load_model

        return load_model(self, case)

    def processor_files(self) -> dict[str, Path]:
        return {}
