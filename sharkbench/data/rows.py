"""A data set as rows of an item and a label, whatever its format."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharkbench.core.tasks import AUDIO, IMAGE, TEXT
from sharkbench.data.columns import Columns, Wanted
from sharkbench.data.tables import READERS, is_blank, read_table
from sharkbench.errors import RequestError
from sharkbench.processing.items import Item

SUFFIXES = {
    IMAGE: (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"),
    AUDIO: (".wav", ".flac", ".mp3", ".m4a", ".mp4", ".ogg", ".opus", ".webm", ".aif", ".aiff", ".caf", ".au"),
}


@dataclass(frozen=True)
class Row:
    """The item's `place` names the row. `label` is as the file has it."""

    item: Item
    label: Any = None


def open_data(name: str | os.PathLike[str], wanted: Wanted, scratch: Path) -> tuple[Columns, Iterator[Row]]:
    """Files that a table holds as bytes are written into `scratch`."""
    path = require_data(name)
    if path.is_dir():
        return _by_class(path, wanted)
    header, records = read_table(path, wanted)
    if not header:
        raise RequestError(f"{path} is empty. Give it a header, such as text,label, and a row for each example.")
    columns = wanted.columns_in(header, path)

    def row(number: int, place: str, record: dict[str, Any]) -> Row:
        for own in filter(None, (columns.input, columns.pair, columns.label)):
            if is_blank(record.get(own)):
                raise RequestError(f"{path}, {place} has nothing under {own!r}. Fill that in, or delete the row.")
        try:
            item = _item(record[columns.input], columns.kinds, path.parent, scratch / f"{number}")
            pair = _text(record[columns.pair]) if columns.pair else None
        except RequestError as error:
            raise RequestError(f"{path}, {place}: {error}") from error
        return Row(replace(item, place=place, pair=pair), record[columns.label] if columns.label else None)

    return columns, (row(number, *each) for number, each in enumerate(records))


def require_data(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if not (path.is_file() or path.is_dir()):
        cause = "can be read only once. Save it as a file" if path.exists() else "is not there. Check the path"
        raise RequestError(f"The data {path} {cause}.")
    if path.is_file() and path.suffix.lower() not in READERS:
        raise RequestError(f"The name of {path} does not tell its format. End it in one of: {', '.join(READERS)}.")
    return path


def _text(cell: Any) -> str:
    """A list is of a text's words. A spreadsheet keeps any number as a float."""
    if isinstance(cell, list) and all(isinstance(each, str) for each in cell):
        return " ".join(cell)
    if isinstance(cell, (list, dict, bytes)):
        raise RequestError(f"A text is a string or a list of words, and not a {type(cell).__name__} of other things.")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _item(cell: Any, kinds: tuple[str, ...], folder: Path, spare: Path) -> Item:
    if TEXT in kinds:
        return Item(TEXT, _text(cell))
    content, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
    name = name.strip() if isinstance(name, str) else ""
    kind = next((kind for kind in kinds if name.lower().endswith(SUFFIXES[kind])), kinds[0])
    if isinstance(content, bytes):
        spare.write_bytes(content)
        return Item(kind, str(spare))
    for path in (folder / own for own in (name, name.replace("\\", "/")) if own):
        if os.path.isfile(path):  # noqa: PTH113 (A name may be too long for a path.)
            return Item(kind, str(path.absolute()))
    raise RequestError(f"There is no file {name[:200]!r}. Paths start at the table's folder.")


def _by_class(folder: Path, wanted: Wanted) -> tuple[Columns, Iterator[Row]]:
    """Each folder inside it is a class. Files that lie in it directly have no labels."""
    kinds = tuple(kind for kind in wanted.kinds if kind != TEXT)
    if not kinds:
        raise RequestError(f"{folder} is a folder, and this model takes texts. Give a table, such as a CSV file.")

    def items() -> Iterator[Item]:
        for root, folders, names in os.walk(folder, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            for path in (Path(root, name) for name in sorted(names) if not name.startswith(".")):
                if kind := next((kind for kind in kinds if path.suffix.lower() in SUFFIXES[kind]), None):
                    yield Item(kind, str(path.absolute()), path.relative_to(folder).as_posix())

    if not (first := next(items(), None)):
        raise RequestError(
            f"{folder} holds no {' or '.join(kinds)} files. They end in {', '.join(SUFFIXES[kinds[0]])}."
        )
    has_classes = bool(wanted.labels) and any("/" in str(item.place) for item in items())
    if has_classes and "/" not in str(first.place):
        raise RequestError(
            f"{folder / str(first.place)} is in no class's folder. Move it into one, or out of {folder}."
        )
    rows = (Row(item, str(item.place).partition("/")[0] if has_classes else None) for item in items())
    return Columns(kinds, "file", None, "folder" if has_classes else None), rows
