"""One of torchvision's classifiers as a source. Only torchvision knows its weights' file, so it has no identity."""

from dataclasses import replace
from pathlib import Path

from sharkbench.core.case import GENERATION_FIELDS, Case, refuse_options
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.workloads.base import AnyWorkload

TORCHVISION_PREFIX, TASK = "torchvision:", "image-classification"


class TorchvisionModel(Source):
    packages = ("torch", "torchvision", "numpy", "pillow")

    def __init__(self, case: Case, offline: bool, scratch: Path) -> None:
        require(self.packages, "A torchvision model")
        refuse_options(case, ("num_labels", "layers", "ip_adapter", *GENERATION_FIELDS), "a torchvision model")
        if case.task not in (None, TASK):
            raise RequestError(f"A torchvision model can do only {TASK}. Leave out --task.")
        self.name, self.offline, self.scratch = case.model.removeprefix(TORCHVISION_PREFIX).lower(), offline, scratch

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.torchvision.loading import inspect_model

        return inspect_model(self.name, replace(case, task=TASK), self.scratch, self.offline)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.torchvision.loading import load_model

        return load_model(self.name, replace(case, task=TASK), self.scratch)

    def _has_public_weights(self, case: Case) -> bool:
        return True
