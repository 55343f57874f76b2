"""`sharkbench profile`."""

from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude


@options.takes(options.BUILDING, options.TIMING, options.TOOLCHAIN, options.COMMON)
def profile(
    model: options.Model,
    other: Annotated[str | None, typer.Argument(metavar="[OTHER]", help="Shows the difference to this one.")] = None,
    entry_point: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="decode or prefill; or text, image or audio. [default: decode, text]"),
    ] = None,
    **given: Any,
) -> None:
    """Show where a compiled model's time goes, or how two differ."""
    with command(given.pop("verbose")):
        from sharkbench.profiling import job as job
        from sharkbench.report.files import ReportFiles
        from sharkbench.report.profile import difference_tables, profile_tables
        from sharkbench.request.settings import parse_one_shape

        reports = ReportFiles(given, model, other)
        requests = [parse_one_shape("profile", name, given) for name in (model, other) if name is not None]
        results, profiles = job.profile([case for case, _ in requests], requests[0][1], entry_point)
        tables = [table for each in profiles for table in profile_tables(each)]
        tables += difference_tables(*profiles) if len(profiles) == 2 else []
        conclude(results, reports, tables, profiles=[each.to_json() for each in profiles])
