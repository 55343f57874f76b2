"""The texts, images and recordings that a user gives."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.core.tasks import KINDS, TEXT
from sharkbench.errors import RequestError

TEXT_FILE = "text_file"
MAX_TEXT_FILE_BYTES = 256 << 20
# UTF-32's mark starts with UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Item:
    """`place` names the line of a text that came from a file."""

    kind: str
    value: Any
    place: str | None = None

    @property
    def name(self) -> str:
        """The text itself, or the file's path."""
        is_named = isinstance(self.value, (str, os.PathLike))
        return os.fsdecode(self.value) if is_named else f"the {self.kind}"


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def gather(given: Iterable[tuple[str, Any]], checks_files: bool = True) -> list[Item]:
    """From pairs of a kind and one or several values. `checks_files` names a missing one before any work is done."""
    items = []
    for kind, values in given:
        for value in listed(values):
            if kind == TEXT_FILE:
                items += [Item(TEXT, line, f"line {number} of {value}") for number, line in read_texts(value).items()]
                continue
            if checks_files and kind != TEXT and isinstance(value, (str, os.PathLike)):
                existing_file(value, "sound" if kind == "audio" else kind)
            items.append(Item(kind, value))
    return items


def require_kinds(items: Iterable[Item], kinds: Collection[str]) -> None:
    if {item.kind for item in items} - set(kinds):
        raise RequestError(
            f"This model takes {' and '.join(kinds)}, and nothing else. Give it --{' or --'.join(kinds)}."
        )


def mixed(items: Any) -> list[tuple[str, Any]]:
    for each in listed(items):
        if not isinstance(each, Mapping) or len(each) != 1 or not each.keys() <= set(KINDS):
            raise RequestError("Each of items is a dict with one key: {'text': ...}, {'image': ...} or {'audio': ...}.")
    return [(kind, [value]) for each in listed(items) for kind, value in each.items()]


def existing_file(name: str | os.PathLike[str], kind: str) -> Path:
    path = Path(name)
    with suppress(RuntimeError):  # ~$photo.jpg names no user.
        path = path.expanduser()
    with suppress(OSError):
        if path.exists() and not path.is_dir():
            return path
    raise RequestError(f"There is no {kind} file {path}. Check the path.")


def read_texts(name: str | os.PathLike[str]) -> dict[int, str]:
    """One text a line, by its number. Blank lines are left out."""
    path = existing_file(name, "text")
    with path.open("rb") as file:
        content = file.read(MAX_TEXT_FILE_BYTES + 1)
    if len(content) > MAX_TEXT_FILE_BYTES:
        raise RequestError(f"{path} is larger than {MAX_TEXT_FILE_BYTES >> 20} MiB. Split it.")
    try:
        text = content.decode(encoding_of(content))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise RequestError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8, for example with iconv.")
    # Files that were joined have marks in the middle. Other separators, such as a form feed, end no line.
    lines = (line.lstrip("\ufeff").strip() for line in re.split("\r\n?|\n", text))
    if not (texts := {number: line for number, line in enumerate(lines, 1) if line}):
        raise RequestError(f"{path} holds no text. Write one text on each line.")
    return texts


def encoding_of(content: bytes) -> str:
    if marked := next((name for mark, name in MARKS.items() if content.startswith(mark)), None):
        return marked
    # Without a mark, UTF-16 shows by the zero bytes of its spaces, line ends and Latin letters.
    even, odd = content[0::2].count(0), content[1::2].count(0)
    return "utf-8" if even + odd <= len(content) // 100 else "utf-16-le" if odd > even else "utf-16-be"
