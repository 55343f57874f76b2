"""One of the fuzzer's programs as a source."""

import re
from dataclasses import replace
from typing import Any

from sharkbench.core.case import REACH_FIELDS, SHAPE_FIELDS, Case, refuse_options
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.sources.fuzz import PREFIX
from sharkbench.sources.fuzz.program import FuzzProgram
from sharkbench.workloads.base import AnyWorkload

IMPORTS = ("torch", "torch._dynamo", "sharkbench.sources.fuzz.drawing", "sharkbench.sources.fuzz.workload")
# A reproducer's command repeats a program's own `axes`, so those may be given.
OWN_FIELDS = ("inputs", "height", "width", *SHAPE_FIELDS, *(name for name in REACH_FIELDS if name != "axes"))


class FuzzSource(Source):
    """A `program` that is given stands in for the one that the Case names, of which it is a reduction."""

    def __init__(self, case: Case, program: FuzzProgram | None = None) -> None:
        require(self.packages, "A fuzzer's program")
        if not (match := re.fullmatch(rf"{PREFIX}(\d{{1,18}})\.(\d{{1,18}})", case.model, re.ASCII)):
            raise RequestError(f"A fuzzer's program goes by its seed and its number, as in {PREFIX}1.20.")
        refuse_options(case, OWN_FIELDS, "a fuzzer's program")
        self._numbers, self._program = (int(match[1]), int(match[2])), program

    def identity(self) -> dict[str, Any]:
        return {"fuzz": self._program.digest if self._program else self._numbers}

    def inspect(self, case: Case) -> Inspection:
        return Inspection(replace(case, axes=self._drawn().axes), list(IMPORTS))

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.fuzz.workload import workload_of

        return workload_of(self._drawn())

    def _drawn(self) -> FuzzProgram:
        from sharkbench.sources.fuzz.drawing import draw_program

        return self._program or draw_program(*self._numbers)

    def _has_public_weights(self, case: Case) -> bool:
        return True
