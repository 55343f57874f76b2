"""The options that commands share. Their defaults and limits live with Case and Settings."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.support import CAPTURES, DEFAULT_ENGINES, ENGINES, TARGETS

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
Engines = Annotated[
    list[str] | None, option(f"Of {', '.join(ENGINES)}. [default: {','.join(DEFAULT_ENGINES)}]", "NAME[,NAME...]")
]

ITEMS = {
    "text": Annotated[list[str] | None, option("A real text. May be repeated.", "TEXT", "--text")],
    "text_file": Annotated[list[str] | None, option("Real texts, one a line. May be repeated.", "FILE")],
    "image": Annotated[list[str] | None, option("A real image. May be repeated.", "FILE")],
    "audio": Annotated[list[str] | None, option("A real recording. May be repeated.", "FILE")],
}
BUILDING = {
    "task": Annotated[
        str | None,
        option("Overrides the task that the model suggests, such as text-classification.", "TASK", "--task"),
    ],
    "num_labels": Annotated[int | None, option("Allows a new, seeded head with this many labels.", "N")],
    "revision": Annotated[str | None, option("A branch, tag or commit on the Hub.", "REV")],
    "weights": Annotated[
        str | None, option("Random weights need only the config. [default: pretrained]", "pretrained|random")
    ],
    "layers": Annotated[int | None, option("Builds only so many layers. Needs --weights random.", "N")],
    "trust_remote_code": Annotated[
        bool, option("Lets a checkpoint, a saved graph or a reproducer run its own code.", None, "--trust-remote-code")
    ],
    "batch_size": Annotated[
        list[str] | None, option("A list makes a sweep, and LOW:HIGH a dynamic range. [default: 1]", "N[,N...]")
    ],
    "dynamic": Annotated[bool, option("One Artifact for a range of batch sizes and lengths.", None, "--dynamic")],
    "seq_len": Annotated[
        list[str] | None,
        option(
            "Tokens or samples; a list or a range, likewise. [default: 128; compile: up to the model's limit]",
            "N[,N...]",
        ),
    ],
    "prompt_len": Annotated[
        int | None, option("For generation: the prompt's tokens. [default: 128; compile: all that fit]", "N")
    ],
    "new_tokens": Annotated[
        int | None, option("For generation: the tokens to make. [default: 128; compile: all that fit]", "N")
    ],
    "num_beams": Annotated[
        int | None, option("For generation: beam search. [default: 1, greedy; compile: the checkpoint's]", "N")
    ],
    "inputs": Annotated[str | None, option("Your own inputs, keyed by name. They set the shapes.", "FILE.npz")],
    **ITEMS,
    "height": Annotated[int | None, option("Of the image. [default: the model's]", "PIXELS")],
    "width": Annotated[int | None, option("Of the image. [default: the model's]", "PIXELS")],
    "int_type": Annotated[str | None, option("Of the integer inputs. [default: int64]", "int64|int32")],
    "float_type": Annotated[str | None, option("Of the float inputs. [default: float32]", "float32|float16")],
    "ip_adapter": Annotated[str | None, option("An IP-Adapter's weights, for a UNet.", "FILE")],
    "target": Annotated[str | None, option("What to compile for. [default: cpu]", f"{'|'.join(TARGETS)}[:ARCH]")],
    "precision": Annotated[str | None, option("The same for every engine. [default: fp32]", "|".join(PRECISIONS))],
    "tf32": Annotated[bool, option("Lets engines on CUDA multiply fp32 as TF32.", None, "--tf32")],
    "capture": Annotated[str | None, option("How the graph is captured. [default: fx]", "|".join(CAPTURES))],
    "engine_options": Annotated[
        list[str] | None,
        option("May be repeated. doctor --support lists them.", "ENGINE.KEY=VALUE", "--engine-option"),
    ],
    "recipe": Annotated[str | None, option("Our rewrites and kernels, or IREE alone. [default: tuned]", "tuned|stock")],
    "iree_flags": Annotated[
        list[str] | None, option("Passed on to iree-compile. May be repeated.", "FLAG", "--iree-flag")
    ],
    "disabled_rewrites": Annotated[
        list[str] | None, option("Switches off rewrites of the tuned recipe.", "NAME[,NAME...]", "--disable-rewrite")
    ],
    "ignore_tune": Annotated[bool, option("Uses the defaults, whatever tune has stored.", None, "--ignore-tune")],
    "rebuild": Annotated[bool, option("Builds again what the cache holds.", None, "--rebuild")],
    "offline": Annotated[bool, option("Never connects, to the Hub or to a tank.", None, "--offline")],
    "catalog": Annotated[list[str] | None, option("A folder of your own catalog files. May be repeated.", "DIR")],
}
TOOLCHAIN = {
    "iree": Annotated[
        str | None, option("A release, a folder of wheels or a build folder. [default: the installed]", "VERSION|DIR")
    ],
}
TIMING = {
    "processes": Annotated[int | None, option("Sets of fresh processes. [default: 5]", "N")],
    "iterations": Annotated[int | None, option("Timed calls a process. [default: about 3 s for a set]", "N")],
}
COMMON = {
    "device": Annotated[str | None, option("Which GPU, as doctor lists them. [default: the first]", "NUMBER|NAME")],
    "threads": Annotated[int | None, option("For every engine. [default: the usable physical cores]", "N")],
    "timeout": Annotated[float | None, option("For each step of a worker. [default: 1800]", "SECONDS")],
    "memory_limit": Annotated[
        float | None, option("For each worker, and for the engines together. [default: what is free]", "GB")
    ],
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
