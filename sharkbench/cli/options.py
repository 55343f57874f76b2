"""The options that commands share. Case and Settings declare most of them."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sharkbench.core.case import OPTIONS, flag_for
from sharkbench.request.settings import KNOWN

Command = Callable[..., None]


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A Hub id, a catalog name, a folder, FILE.py:FUNCTION, torchvision:NAME, architecture:TYPE, "
        "or a .pt2, TorchScript or .onnx file.",
    ),
]


def _declared(tag: str | None = None) -> dict[str, Any]:
    """The options of Case and Settings with a tag, or else those of Case."""
    return {
        name: Annotated[
            bool if own.given_as is bool else own.given_as | None, option(own.help, own.metavar, flag_for(name))
        ]
        for name, own in KNOWN.items()
        if (tag in own.tags if tag else name in OPTIONS)
    }


ENGINES, ITEMS, TIMING, TOOLCHAIN = map(_declared, ("engines", "item", "timing", "toolchain"))
BUILDING = _declared() | _declared("building")
COMMON = {
    **_declared("common"),
    "json": Annotated[str | None, option("Also writes the Results, with raw samples, as JSON.", "FILE")],
    "csv": Annotated[str | None, option("Also writes the Results as CSV.", "FILE")],
    "markdown": Annotated[str | None, option("Also writes the table as Markdown.", "FILE")],
    "html": Annotated[str | None, option("Also writes the Results as one page.", "FILE")],
    "verbose": Annotated[bool, option("Shows tracebacks, and what workers print.", None, "--verbose", "-v")],
}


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
    """Shows Typer these groups of options in place of a command's `**given`."""

    def decorate(function: Command) -> Command:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        shared = {name: kind for group in groups for name, kind in group.items()}
        function.__signature__ = signature.replace(parameters=own + _parameters(shared))  # type: ignore[attr-defined]
        function.__annotations__.update(shared)
        return function

    return decorate
