"""One of ONNX's node tests as a source."""

import zipfile
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from sharkbench.core.case import REACH_FIELDS, SHAPE_FIELDS, Case, refuse_options
from sharkbench.errors import RequestError, Unavailable
from sharkbench.machine.packages import require, versions
from sharkbench.sources.base import Inspection, Maker, Source
from sharkbench.sources.onnx import KIND, PACKAGES
from sharkbench.sources.onnx.node_tests import ARCHIVE, LEFT_OUT, PREFIX
from sharkbench.workloads.base import AnyWorkload

IMPORTS = ("sharkbench.sources.onnx.node_tests.loading",)


class NodeTest(Source):
    kind, packages = KIND, PACKAGES

    def __init__(self, case: Case, make: Maker) -> None:
        require(self.packages, "An ONNX node test")
        refuse_options(case, ("inputs", "height", "width", *SHAPE_FIELDS, *REACH_FIELDS), "an op test")
        self.name = case.model.removeprefix(PREFIX).removeprefix("test_")
        self._archive = make(_collect, versions("onnx"), imports=("torch",))[0] / ARCHIVE
        if self.name not in (reasons := _reasons(self._archive)):
            near = get_close_matches(self.name, reasons, 1) or ["add"]
            raise RequestError(
                f"ONNX has no node test {self.name!r}. Use one such as {PREFIX}{near[0]}. "
                "See them all with: sharkbench tank list --suite onnx-ops"
            )
        if reasons[self.name]:
            raise Unavailable(f"{self.name} cannot be checked. {reasons[self.name]}")

    def identity(self) -> dict[str, Any]:
        return {"node test": self.name}

    def inspect(self, case: Case) -> Inspection:
        return Inspection(case, list(IMPORTS))

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.onnx.node_tests.loading import load_test

        return load_test(self._archive, self.name)

    def _has_public_weights(self, case: Case) -> bool:
        return True


@cache
def _reasons(archive: Path) -> dict[str, str]:
    """For each test, why it is left out, if it is."""
    with zipfile.ZipFile(archive) as files:
        places = (name.partition("/") for name in files.namelist())
        return {test: files.read(f"{test}/{file}").decode() if file == LEFT_OUT else "" for test, _, file in places}


def _collect(folder: Path, _versions: dict[str, str]) -> dict[str, Any]:
    from sharkbench.sources.onnx.node_tests.collection import write_archive

    write_archive(folder)
    return {}
