"""`sharkbench compare`."""

from typing import Annotated, Any

import typer

from sharkbench.cli import night_options, options
from sharkbench.cli.console import command, conclude_night


@options.takes(night_options.RUNNING, night_options.FILES)
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A run. With --suite or a MODEL, a toolchain.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another, which is compared with A.")],
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL]...", show_default=False)] = None,
    **given: Any,
) -> None:
    """Say what differs between two runs, or two toolchains."""
    with command(given.pop("verbose")):
        from sharkbench.report.nights.files import NightFiles
        from sharkbench.suite.compare import compared

        files = NightFiles(given)
        with compared(first, second, night_options.request_of(models, given)) as (history, review):
            conclude_night(history, review, files)
