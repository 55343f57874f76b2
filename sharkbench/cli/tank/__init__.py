"""`sharkbench tank`."""

import typer

from sharkbench.cli.tank.build import build
from sharkbench.cli.tank.listing import list_tank
from sharkbench.cli.tank.move import pull, push
from sharkbench.cli.tank.upkeep import gc, verify

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The catalog of models, and the store of builds.")
app.command("list")(list_tank)
for command in (build, push, pull, verify, gc):
    app.command()(command)
