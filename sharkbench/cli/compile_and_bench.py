"""`sharkbench compile-and-bench`."""

from typing import Any

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude


@options.takes(options.ENGINES, options.BUILDING, options.TIMING, options.TOOLCHAIN, options.COMMON)
def compile_and_bench(model: options.Model, **given: Any) -> None:
    """Build, check and time a model on every engine."""
    with command(given.pop("verbose")):
        from sharkbench.pipeline import jobs
        from sharkbench.report.files import ReportFiles
        from sharkbench.request.settings import parse_options

        reports = ReportFiles(given, model)
        conclude(jobs.compile_and_bench(*parse_options(model, given)), reports)
