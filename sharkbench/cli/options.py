"""The options that commands share. Case and Settings declare most of them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from sharkbench.cli.console import command
from sharkbench.core.case import OPTIONS
from sharkbench.core.options import Option, plain_flag
from sharkbench.request.settings import KNOWN

Command = Callable[..., None]


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A Hub id, a catalog name, a folder, FILE.py:FUNCTION, torchvision:NAME, architecture:TYPE, "
        "op:NAME, onnx-op:NAME, or a .pt2, TorchScript, .gguf or .onnx file.",
    ),
]


def annotations_of(declared: dict[str, Option]) -> dict[str, Any]:
    return {
        name: Annotated[
            bool if own.given_as is bool else own.given_as | None,
            option(own.help, own.metavar, own.flag or plain_flag(name)),
        ]
        for name, own in declared.items()
    }


def _declared(tag: str | None = None) -> dict[str, Any]:
    """The options of Case and Settings with a tag, or else those of Case."""
    return annotations_of({name: own for name, own in KNOWN.items() if (tag in own.tags if tag else name in OPTIONS)})


ENGINES, ITEMS, TIMING, TOOLCHAIN = map(_declared, ("engines", "item", "timing", "toolchain"))
LOAD, CALIBRATION = map(_declared, ("load", "calibration"))
BUILDING = _declared() | _declared("building")
COMMON = {
    **_declared("common"),
    "json": Annotated[str | None, option("Also writes the Results, with raw samples, as JSON.", "FILE")],
    "csv": Annotated[str | None, option("Also writes the Results as CSV.", "FILE")],
    "markdown": Annotated[str | None, option("Also writes the table as Markdown.", "FILE")],
    "html": Annotated[str | None, option("Also writes the Results as one page.", "FILE")],
}
VERBOSE = {"verbose": Annotated[bool, option("Shows tracebacks, and what workers print.", None, "--verbose", "-v")]}


def _parameters(annotations: dict[str, Any]) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=kind,
            default=False if kind.__origin__ is bool else None,
        )
        for name, kind in annotations.items()
    ]


def takes(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Makes a command of a function, which gets these groups of options as its `**given`."""
    shared = {name: kind for group in (*groups, VERBOSE) for name, kind in group.items()}

    def decorate(function: Command) -> Command:
        @wraps(function)
        def run(verbose: bool, **given: Any) -> None:
            with command(verbose):
                function(**given)

        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        run.__signature__ = signature.replace(parameters=own + _parameters(shared))  # type: ignore[attr-defined]
        run.__annotations__.update(shared)
        return run

    return decorate
