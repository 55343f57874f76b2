"""`sharkbench run` with nothing to answer: a chat, with a turn for each line of stdin."""

import importlib
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import typer

from sharkbench.cli.console import BAD_REQUEST
from sharkbench.core.options import plain_flag
from sharkbench.errors import CacheFull, RequestError
from sharkbench.processing.module import CHAT_OPTIONS, SAMPLING_OPTIONS, Module, Options, Write
from sharkbench.scenarios.generation.answer_text import stop_strings
from sharkbench.scenarios.generation.decoding.sampling import Sampling
from sharkbench.text import printable

NEW, HELP, ENDINGS, PROMPT = "/new", "/help", ("/exit", "/quit", "/bye"), "> "
KEYS = f"{NEW} starts a new conversation, Ctrl-C stops an answer, and {ENDINGS[0]} or Ctrl-D ends the chat."


def chat(module: Module, system: str | None, given: Options, write: Write) -> None:
    """A turn that fails is left out of the conversation. From a pipe, it also sets the exit status."""
    options, is_terminal, has_failed = _checked(given), bool(sys.stdin and sys.stdin.isatty()), False
    messages = start = [] if system is None else [{"role": "system", "content": system}]
    if is_terminal:
        _tell(KEYS)
    with module._stream():  # Held throughout, so that Ctrl-C cannot land between taking it and giving it back.
        for line in takewhile(lambda line: line.strip() not in ENDINGS, _lines(is_terminal)):
            if line.strip() == NEW:
                messages = start
            elif line.strip() == HELP:
                _tell(KEYS)
            elif line.strip():
                asked = [*messages, {"role": "user", "content": line}]
                try:
                    if (text := _answer(module, asked, options, write)) is not None:
                        messages = [*asked, {"role": "assistant", "content": text}]
                except RequestError as error:
                    can_restart = isinstance(error, CacheFull) and messages is not start
                    _tell(f"error: {error}" + f" {NEW} starts a new conversation." * can_restart)
                    has_failed = True
    if has_failed and not is_terminal:
        raise typer.Exit(BAD_REQUEST)


def _checked(given: Options) -> Options:
    """Before the user has typed anything."""
    options = {name: value for name, value in given.items() if value is not None}
    if unused := [name for name in options if name not in CHAT_OPTIONS]:
        raise RequestError(f"{plain_flag(unused[0])} is not for a chat. Leave it out, or give --text.")
    stop_strings(options.get("stop"))
    return options | vars(Sampling(**{name: options.get(name) for name in SAMPLING_OPTIONS}).warning_if_idle())


def _answer(module: Module, messages: list[dict[str, str]], options: Options, write: Write) -> str | None:
    """What was shown of it, or None if Ctrl-C came before any."""
    pieces: list[str] = []
    try:
        for piece in module.chat(messages, **options, stream=True):
            pieces.append(piece)
            write(piece)
    except KeyboardInterrupt:
        write("\n")
        return "".join(pieces) or None
    except RequestError:
        write("\n" * bool(pieces))
        raise
    write("\n")
    return "".join(pieces)


def _lines(is_terminal: bool) -> Iterator[str]:
    stdin: Any = sys.stdin
    if isinstance(stdin, io.TextIOWrapper):  # So that bytes which are not text fail only their own turn.
        stdin.reconfigure(errors="surrogateescape")
    if not is_terminal:
        yield from (line.rstrip("\r\n") for line in stdin or ())
        return
    if edits := sys.stdout.isatty():
        with suppress(ImportError):
            importlib.import_module("readline")  # It gives `input` line editing and a history.
    while True:
        try:
            if not edits:  # Only answers go into a redirected stdout.
                _tell(PROMPT, end="")
            yield input(PROMPT * edits)
        except KeyboardInterrupt:
            _tell("")
        except EOFError:
            _tell("")
            return


def _tell(message: str, end: str = "\n") -> None:
    print(printable(message), end=end, file=sys.stderr, flush=True)
