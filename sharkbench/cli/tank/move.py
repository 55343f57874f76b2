"""`sharkbench tank push` and `sharkbench tank pull`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude
from sharkbench.cli.tank.options import From, Suite, some

Names = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", help="Or NAME@sha256:DIGEST.", show_default=False)
]
NOT_FOR_PULLING = ("trust_remote_code", "engine_options", "tf32", "ignore_tune", "csv", "markdown", "html")
PULLING = {name: kind for name, kind in (options.BUILDING | options.COMMON).items() if name not in NOT_FOR_PULLING}


@options.takes(some("catalog", "offline", "json", "verbose"))
def push(
    url: Annotated[str, typer.Argument(metavar="URL", help="A folder, s3://, gs:// or hf://.")],
    names: Names = None,
    suite: Suite = None,
    force: Annotated[bool, typer.Option("--force", help="Also sends the blobs that are there already.")] = False,
    **given: Any,
) -> None:
    """Send builds to a tank: those that are named, or all that were built here."""
    with command(given.pop("verbose")):
        from sharkbench.report.files import ReportFiles
        from sharkbench.report.tank import moved_json, moved_text
        from sharkbench.tank import moving

        reports = ReportFiles(given)
        moved = moving.push(url, names or [], suite, given, force)
        reports.write([], **moved_json(moved))
        print(moved_text("Pushed", moved))


@options.takes(PULLING)
def pull(
    names: Names = None,
    url: From = None,
    suite: Suite = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR", help="Writes the Artifact.")] = None,
    to: Annotated[str | None, typer.Option(metavar="FOLDER", help="Writes a tank that can be carried.")] = None,
    with_baselines: Annotated[
        bool, typer.Option("--with-baselines", help="Also fetches what PyTorch and ONNX Runtime need.")
    ] = False,
    **given: Any,
) -> None:
    """Fetch the Artifact that fits, or else its Program, and compile that."""
    with command(given.pop("verbose")):
        from sharkbench.report.files import ReportFiles
        from sharkbench.report.tank import moved_json, moved_text
        from sharkbench.tank import moving

        reports = ReportFiles(given, output=output)
        moved = moving.pull(url, names or [], suite, given, output and output.expanduser(), to, with_baselines)
        print(moved_text("Pulled", moved))
        conclude(moved.results, reports, **moved_json(moved))
