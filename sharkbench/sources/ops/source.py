"""One of PyTorch's op tests as a source."""

from pathlib import Path
from typing import Any

from sharkbench.core.case import REACH_FIELDS, SHAPE_FIELDS, Case, refuse_options
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Maker, Source
from sharkbench.sources.ops import DATABASE, PREFIX, TYPES
from sharkbench.workloads.base import AnyWorkload

IMPORTS = ("torch", "torch._dynamo", DATABASE, "sharkbench.workers.warm_export", "sharkbench.sources.ops.packing")


class OpTest(Source):
    packages = ("torch", "numpy", "expecttest")

    def __init__(self, case: Case, make: Maker) -> None:
        require(self.packages, "An op test")
        refuse_options(case, ("inputs", "height", "width", *SHAPE_FIELDS, *REACH_FIELDS), "an op test")
        self.name, _, dtype = case.model.removeprefix(PREFIX).partition(":")
        self.dtype = dtype or TYPES[0]
        if self.dtype not in TYPES:
            raise RequestError(f"An op is not tested in {dtype!r}. Use {PREFIX}{self.name}:{'|'.join(TYPES)}.")
        self._samples = make(_choose, self.name, self.dtype, imports=IMPORTS)[1]["samples"]

    def identity(self) -> dict[str, Any]:
        return {"op": self.name, "type": self.dtype}

    def inspect(self, case: Case) -> Inspection:
        return Inspection(case, list(IMPORTS))

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.ops.packing import packed

        return packed(self.name, self.dtype, self._samples)

    def _has_public_weights(self, case: Case) -> bool:
        return True


def _choose(_: Path, name: str, dtype: str) -> dict[str, Any]:
    from sharkbench.sources.ops.packing import choose_samples

    return {"samples": choose_samples(name, dtype)}
