"""The texts, images and recordings that a user gives."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharkbench.core.tasks import KINDS, TEXT
from sharkbench.errors import RequestError

TEXT_FILE, PAIRS = "text_file", "pairs"
MAX_TEXT_FILE_BYTES = 256 << 20
# The high bytes of UTF-16's Latin, Greek, Cyrillic, Hebrew and Arabic letters.
CONTROL_BYTES = bytes(range(9))
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Item:
    """`place` names the line of a text that came from a file. `pair` is a second text, which the model reads too."""

    kind: str
    value: Any
    place: str | None = None
    pair: str | None = None

    @property
    def name(self) -> str:
        """The text itself, or the file's path."""
        if self.pair is not None:
            return f"{self.value} | {self.pair}"
        is_named = isinstance(self.value, (str, os.PathLike))
        return os.fsdecode(self.value) if is_named else f"the {self.kind}"

    def apart(self) -> "list[Item]":
        """A pair as two single texts."""
        return [self] if self.pair is None else [Item(self.kind, text, self.place) for text in (self.value, self.pair)]


def listed(value: Any) -> list[Any]:
    """A column of strings, as numpy or pandas holds it, is several values. An array of numbers is one."""
    if getattr(getattr(value, "dtype", None), "kind", "") in ("U", "O", "T") and value.ndim == 1:
        return value.tolist()
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def gather(given: Iterable[tuple[str, Any]], checks_files: bool = True) -> list[Item]:
    """From pairs of a kind and one or several values. `checks_files` names a missing one before any work is done."""
    items = []
    for kind, values in given:
        if kind == PAIRS:
            items += [Item(TEXT, first, pair=second) for first, second in _pairs(values)]
            continue
        for value in listed(values):
            if kind == TEXT_FILE:
                items += [Item(TEXT, line, f"line {number} of {value}") for number, line in read_texts(value).items()]
                continue
            if checks_files and kind != TEXT and isinstance(value, (str, os.PathLike)):
                existing_file(value, "sound" if kind == "audio" else kind)
            items.append(Item(kind, value))
    return items


def is_pair(value: Any) -> bool:
    is_row = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 1
    return is_row and len(value) == 2 and all(isinstance(each, str) for each in value)


def _pairs(given: Any) -> list[Any]:
    """Of any iterable, such as a zip of two columns."""
    pairs = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if not all(map(is_pair, pairs)):
        raise RequestError("pairs takes a list with two strings in each item, as in pairs=[(query, text)].")
    return pairs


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
        text = content.decode(encoding := encoding_of(content))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise RequestError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, as with iconv.")
    warn_of_guess(encoding, path)
    # Files that were joined have marks in the middle. Other separators, such as a form feed, end no line.
    lines = (line.lstrip("\ufeff").strip() for line in re.split("\r\n?|\n", text))
    if not (texts := {number: line for number, line in enumerate(lines, 1) if line}):
        raise RequestError(f"{path} holds no text. Write one text on each line.")
    return texts


def warn_of_guess(encoding: str, path: Path) -> None:
    if encoding == "cp1252":  # Other code pages cannot be told from it.
        log.warning("%s is not UTF-8, and is read as Windows-1252. If that is wrong, save it as UTF-8.", path)


def encoding_of(content: bytes) -> str:
    """UTF-8 if it is valid, since statistics misread short texts. UTF-8 too if no other encoding fits."""
    with suppress(UnicodeError):
        content.decode()
        # UTF-16 without a byte-order mark can be valid UTF-8, of which half is control characters.
        if len(content) < 4 or len(content.translate(None, CONTROL_BYTES)) > 0.6 * len(content):
            return "utf-8"
    from charset_normalizer import from_bytes

    unmarked = ["utf_16_le", "utf_16_be"] if 0 in content else ["cp1252"]
    match = from_bytes(content, cp_isolation=["utf_16", "utf_32", *unmarked]).best()
    return match.encoding if match else "utf-8"
