"""The source of a MODEL that `gives_program`."""

from pathlib import Path

from sharkbench.core.case import Case
from sharkbench.sources.base import ProgramSource
from sharkbench.sources.mlir.file import MlirFile
from sharkbench.sources.mlir.finding import is_mlir_file
from sharkbench.sources.mlir.reproducer import ReproducerFolder


def open_program_source(case: Case) -> ProgramSource:
    return MlirFile(case) if is_mlir_file(Path(case.model).expanduser()) else ReproducerFolder(case)
