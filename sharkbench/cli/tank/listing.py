"""`sharkbench tank list`."""

import gc
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command
from sharkbench.cli.tank.options import From, Suite, some


@options.takes(some("catalog", "offline", "json", "verbose"))
def list_tank(
    pattern: Annotated[
        str | None, typer.Argument(help="Part of a name, or a pattern with *.", show_default=False)
    ] = None,
    url: From = None,
    suite: Suite = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="May be repeated.")] = None,
    **given: Any,
) -> None:
    """Show the catalog, and the builds here and in a remote."""
    with command(given.pop("verbose")):
        gc.disable()  # Thousands of records hold no cycles, and looking for them would take a third of the time.
        from sharkbench.report.files import ReportFiles
        from sharkbench.report.tank import listing_json, listing_text
        from sharkbench.tank import listing

        reports = ReportFiles(given)
        found = listing.list_tank(pattern, url, suite, tag or [], given)
        if reports:
            reports.write([], **listing_json(found))
        print(listing_text(found))
        gc.freeze()  # Nor at the exit.
