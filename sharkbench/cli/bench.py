"""`sharkbench bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude


@options.takes(options.TIMING, options.TOOLCHAIN, options.COMMON)
def bench(folder: Annotated[Path, typer.Argument(metavar="DIR", help="An Artifact's folder.")], **given: Any) -> None:
    """Check an Artifact against its Golden, and time it."""
    with command(given.pop("verbose")):
        from sharkbench.pipeline import jobs
        from sharkbench.report.files import ReportFiles
        from sharkbench.request.settings import Settings

        reports = ReportFiles(given)
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
        conclude(jobs.bench_artifact(folder.expanduser(), settings), reports)
