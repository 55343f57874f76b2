"""`sharkbench run`."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import command
from sharkbench.core.errors import RequestError
from sharkbench.report.text import printable

log = logging.getLogger(__name__)


@options.takes({name: options.COMMON[name] for name in ("device", "threads", "verbose")})
def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An Artifact's folder.")],
    text: Annotated[list[str] | None, typer.Option(help="A prompt. May be repeated.")] = None,
    audio: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A recording. May be repeated.")] = None,
    new_tokens: Annotated[int | None, typer.Option(metavar="N", help="At most. [default: all that fit]")] = None,
    num_beams: Annotated[int | None, typer.Option(metavar="N", help="[default: as it was compiled]")] = None,
    no_chat: Annotated[bool, typer.Option("--no-chat", help="Leaves out the chat template.")] = False,
    language: Annotated[str | None, typer.Option(metavar="CODE", help="Such as en. [default: detected]")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also writes the answers.")] = None,
    **given: Any,
) -> None:
    """Continue a text, or transcribe a recording, with an Artifact."""
    with command(given["verbose"]):
        from sharkbench.core.case import MAXIMA, require_count
        from sharkbench.processing.module import load

        if bool(text) == bool(audio):
            raise RequestError("Give either --text or --audio.")
        for name, count in (("new_tokens", new_tokens), ("num_beams", num_beams)):
            require_count(name, count, MAXIMA[name])
        if (json_file := json_file and json_file.expanduser()) and (
            json_file.is_dir() or not json_file.parent.is_dir()
        ):
            raise RequestError(f"Cannot write {json_file}. Give --json a file in a folder that exists.")
        answerer, answers = load(folder, given["threads"], given["device"])._answerer, []
        shared: dict[str, Any] = {"max_new_tokens": new_tokens, "num_beams": num_beams, "write": _write}
        for item in text or audio or ():
            answers += answerer.answer(text and item, audio and item, not no_chat, language, **shared)
            _write("\n")
            if not answers[-1]["is_complete"] and not new_tokens:
                fix = "Compile with more --new-tokens." if text else "Part of a window's speech may be missing."
                log.warning("the cache filled up before the model ended its answer. %s", fix)
        if json_file:
            json_file.write_text(json.dumps({"schema": 1, "answers": answers}, indent=1) + "\n")


def _write(text: str) -> None:
    encoding = sys.stdout.encoding
    try:
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except BrokenPipeError:  # The reader has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None
