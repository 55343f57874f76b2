"""`sharkbench run`."""

import json
import os
import sys
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from sharkbench.cli import options
from sharkbench.core.tasks import EMBEDDING_TYPES, TEXT
from sharkbench.errors import RequestError
from sharkbench.evaluation.request import ZERO_SHOT
from sharkbench.files.outputs import NPZ_COMMENT, require_replaceable
from sharkbench.text import printable

if TYPE_CHECKING:
    from sharkbench.core.signature import Arrays
    from sharkbench.processing.module import Module

ORDER, PAIR_VALUES = "sharkbench.order", "sharkbench.pairs"
GIVE_INPUTS = "Give --text, --text-file, --pair, --image or --audio, or else --inputs."


class KeepsOrder(TyperCommand):
    """Notes how the options were interleaved, since the answers come in that order."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        # Typer has no annotation for an option that takes two values and may be repeated, and would join them.
        next(each for each in self.params if each.name == "pairs").nargs = 2

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given, _, order = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[ORDER], ctx.meta[PAIR_VALUES] = [each.name for each in order], given.get("pairs") or ()
        return super().parse_args(ctx, args)


@options.takes(
    options.ITEMS, options.annotations_of(ZERO_SHOT), {name: options.COMMON[name] for name in ("device", "threads")}
)
def run(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An Artifact's folder.")],
    inputs: Annotated[str | None, typer.Option(metavar="FILE.npz", help="Arrays, keyed by input name.")] = None,
    pairs: Annotated[
        list[str] | None, options.option("Two texts that are read together. May be repeated.", "FIRST SECOND", "--pair")
    ] = None,
    query: Annotated[str | None, options.option("Makes a pair with each text, and comes first in it.", "TEXT")] = None,
    new_tokens: Annotated[int | None, typer.Option(metavar="N", help="At most. [default: the model's]")] = None,
    num_beams: Annotated[int | None, typer.Option(metavar="N", help="[default: as it was compiled]")] = None,
    no_chat: Annotated[bool, typer.Option("--no-chat", help="Leaves out the chat template.")] = False,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="Of the speech, or to translate into. [default: the model's]")
    ] = None,
    source_language: Annotated[
        str | None, typer.Option(metavar="CODE", help="To translate from. [default: the model's]")
    ] = None,
    system: Annotated[str | None, options.option("The system prompt of a chat.", "TEXT")] = None,
    temperature: Annotated[float | None, options.option("Samples tokens. [default: greedy]", "T")] = None,
    top_p: Annotated[
        float | None, options.option("Samples from the likeliest tokens that add up to this. [default: 1]", "P")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="N", help="Labels, spans, or tokens to sample from. [default: 5, 1, all]")
    ] = None,
    seed: Annotated[int | None, options.option("Makes sampling repeatable.", "N")] = None,
    stop: Annotated[list[str] | None, options.option("Ends an answer before this. May be repeated.", "TEXT")] = None,
    threshold: Annotated[float | None, typer.Option(metavar="SCORE", help="For objects. [default: 0.5]")] = None,
    embedding_type: Annotated[
        str | None, typer.Option(metavar="|".join(EMBEDDING_TYPES), help="[default: float32]")
    ] = None,
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also writes the answers.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE.npz", help="Also as arrays.")] = None,
    **given: Any,
) -> None:
    """Use an Artifact on your own texts, images, recordings or arrays. With none, chat with it."""
    from sharkbench.core.case import MAXIMA, require_count
    from sharkbench.deployment import load
    from sharkbench.inputs.npz import read_inputs
    from sharkbench.processing.items import PAIRS, gather

    remaining = {kind: iter(given[kind] or ()) for kind in options.ITEMS}
    remaining[PAIRS] = ([pair] for pair in context.meta[PAIR_VALUES])
    items = gather((kind, next(remaining[kind])) for kind in context.meta[ORDER] if kind in remaining)
    if query is not None:
        if not items or any(item.kind != TEXT or item.pair is not None for item in items):
            raise RequestError("--query is paired with each --text or line of --text-file. Give some, and only those.")
        items = [replace(item, value=query, pair=item.value) for item in items]
    is_chat = inputs is None and remaining.keys().isdisjoint(context.meta[ORDER])
    if not is_chat and bool(items) == bool(inputs):
        raise RequestError(GIVE_INPUTS)
    if not is_chat and system is not None:
        raise RequestError("--system is for a chat, which reads its turns from stdin. Leave out the other inputs.")
    for name, count in (("new_tokens", new_tokens), ("num_beams", num_beams)):
        require_count(name, count, MAXIMA[name])
    read = [inputs, *(name for kind in options.ITEMS if kind != "text" for name in given[kind] or ())]
    json_file = _writable(json_file, "answers", "--json", read)
    output = _writable(output, "npz", "--output", [*read, json_file])
    module = load(folder, given["threads"], given["device"])
    search: dict[str, Any] = {"max_new_tokens": new_tokens, "num_beams": num_beams, "stop": stop or None}
    search |= {"temperature": temperature, "top_p": top_p, "seed": seed}
    languages = {"language": language, "source_language": source_language}
    postprocessing: dict[str, Any] = {"top_k": top_k, "threshold": threshold, "embedding_type": embedding_type}
    postprocessing |= {name: given[name] or None for name in ZERO_SHOT}
    if is_chat:
        others = {"no_chat": no_chat or None, "json": json_file, "output": output}
        _chat(module, system, search | languages | postprocessing | others)
        return
    own = module._own_options(search | languages | postprocessing | {"chat": not no_chat})
    save = partial(_save, json_file, output)
    if inputs:
        if own.keys() & postprocessing.keys():
            raise RequestError("--inputs gives the model's raw outputs. Leave out the options that shape answers.")
        outputs = module._run_arrays(read_inputs(inputs), own)
        for name, array in outputs.items():
            span = f", from {array.min():.4g} to {array.max():.4g}" if array.size else ""
            _write(f"{name}: {array.dtype}{list(array.shape)}{span}\n")
        save({"outputs": outputs}, outputs)
    else:
        with module._answering({item.kind for item in items}):
            module._run_items(items, own, _write, save)


def _chat(module: "Module", system: str | None, given: dict[str, Any]) -> None:
    try:
        module._require_chat()
    except RequestError as error:
        raise RequestError(f"{GIVE_INPUTS} With none, `run` is a chat. {error}") from error
    from sharkbench.cli.chat import chat

    chat(module, system, given, _write)


def _writable(path: Path | None, kind: str, flag: str, taken: list[Any]) -> Path | None:
    if path := path and path.expanduser():
        if path.is_dir() or not path.parent.is_dir():
            raise RequestError(f"Cannot write {path}. Give {flag} a file in a folder that exists.")
        require_replaceable(path, kind, flag, taken)
    return path


def _save(json_file: Path | None, output: Path | None, document: dict[str, Any], arrays: "Arrays") -> None:
    import numpy as np

    if json_file:
        json_file.write_text(json.dumps({"schema": 1, **document}, indent=1, default=np.ndarray.tolist) + "\n")
    if output:
        with output.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
            archive.comment = NPZ_COMMENT
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding
    try:
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except BrokenPipeError:  # The reader has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None
