"""One of torchvision's models as a source. Only torchvision knows its weights' file, so it has no identity."""

from pathlib import Path

from sharkbench.core.case import GENERATION_FIELDS, Case, refuse_options
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.sources.torchvision import PREFIX
from sharkbench.workloads.base import AnyWorkload


class TorchvisionModel(Source):
    packages = ("torch", "torchvision", "numpy", "pillow")

    def __init__(self, case: Case, offline: bool, scratch: Path) -> None:
        require(self.packages, "A torchvision model")
        refuse_options(case, ("num_labels", "layers", "ip_adapter", *GENERATION_FIELDS), "a torchvision model")
        self.name, self.offline, self.scratch = case.model.removeprefix(PREFIX).lower(), offline, scratch

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.torchvision.loading import inspect_model

        return inspect_model(self.name, case, self.scratch, self.offline)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.torchvision.loading import load_model

        return load_model(self.name, case, self.scratch)

    def _has_public_weights(self, case: Case) -> bool:
        return True
