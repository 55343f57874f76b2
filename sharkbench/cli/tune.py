"""`sharkbench tune`."""

from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command, conclude


@options.takes(
    {name: kind for name, kind in options.BUILDING.items() if name != "ignore_tune"}, options.TOOLCHAIN, options.COMMON
)
def tune(
    model: options.Model,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="For the whole command.")] = 600,
    **given: Any,
) -> None:
    """Search for faster settings, and store them for later compiles on this CPU."""
    with command(given.pop("verbose")):
        from sharkbench.report.files import ReportFiles
        from sharkbench.report.search import search_table
        from sharkbench.request.settings import parse_one_shape
        from sharkbench.tuning import search as job

        reports = ReportFiles(given, model)
        search = job.tune(*parse_one_shape("tune", model, given), budget)
        tables = [] if search.default.is_failure else [search_table(search)]
        conclude([search.default], reports, tables, search=search.to_json())
