"""The options that the tank's commands share."""

from typing import Annotated, Any

import typer

from sharkbench.cli.options import BUILDING, COMMON

Suite = Annotated[str | None, typer.Option(metavar="NAME", help="A suite of the catalog.", show_default=False)]
From = Annotated[str | None, typer.Option("--from", metavar="URL", help="The tank. [default: $SHARKBENCH_TANK]")]


def some(*names: str) -> dict[str, Any]:
    return {name: (BUILDING | COMMON)[name] for name in names}
