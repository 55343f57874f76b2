"""Which of a table's columns hold the inputs and the labels. They are known by their usual names, or named."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sharkbench.core.tasks import AUDIO, IMAGE, TEXT
from sharkbench.errors import RequestError
from sharkbench.text import some_of

FILES = ("file", "file_name", "filename", "path", "file_path", "filepath")
TEXTS = (
    "text", "sentence", "review", "content", "message", "tweet", "comment", "body", "document", "passage", "input",
    "prompt", "source", "utterance", "question", "query", "tokens", "words",
)  # fmt: skip
INPUTS = {IMAGE: ("image", "image_path", *FILES), AUDIO: ("audio", "audio_path", *FILES), TEXT: TEXTS}
PASSAGES = ("context", "passage", "document", "doc", "text", "sentence")
QUERIES = ("query", "question")
PAIRS = (
    *((first, second) for first in QUERIES for second in PASSAGES),
    *((f"{name}{joint}1", f"{name}{joint}2") for name in ("sentence", "text", "question") for joint in ("", "_")),
    ("premise", "hypothesis"), ("text_a", "text_b"), ("sentence_a", "sentence_b"), ("text", "text_pair"),
)  # fmt: skip
LABELS = ("label", "labels", "gold_label", "class", "category", "target", "sentiment", "intent", "topic", "y")
IDS = ("id", "idx", "index")
MAX_LISTED = 12


def plain(name: Any) -> str:
    """As people vary a column's name: in case, and in what joins its words."""
    return re.sub(r"[\s_-]+", "_", str(name).lstrip("\ufeff").strip().casefold())


@dataclass(frozen=True)
class Columns:
    """The names as the file spells them. Of the `kinds`, a file's own name tells which it is.

    The `others` are not read, and are no ids.
    """

    kinds: tuple[str, ...]
    input: str
    pair: str | None
    label: str | None
    others: tuple[str, ...] = ()

    @property
    def is_of_queries(self) -> bool:
        return plain(self.input) in QUERIES


@dataclass(frozen=True)
class Wanted:
    """What a model takes, the names that its labels may have, and the columns that the user has named."""

    kinds: tuple[str, ...] = (IMAGE, AUDIO, TEXT)
    takes_pairs: bool = True
    needs_pairs: bool = False
    labels: tuple[str, ...] = ()
    input_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None

    def known_in(self, cells: Sequence[Any]) -> int:
        """How much a row looks like a header."""
        named = filter(None, (self.input_column, self.pair_column, self.label_column))
        usual = (*(name for kind in self.kinds for name in INPUTS[kind]), *(name for pair in PAIRS for name in pair))
        known = {*map(plain, named), *usual, *self.labels, *LABELS}
        return sum(name in known or name.endswith("_text") for name in set(map(plain, cells)))

    def columns_in(self, header: Sequence[str], file: object) -> Columns:
        names = {plain(name): name for name in header if name.strip()}
        has = f"Its columns are: {some_of([repr(name[:40]) for name in names.values()], MAX_LISTED)}."
        for flag, name in vars(self).items():
            if flag.endswith("_column") and name is not None and plain(name) not in names:
                raise RequestError(f"{file} has no column {name!r}, which --{flag.replace('_', '-')} names. {has}")
        first, second, label = (
            name and plain(name) for name in (self.input_column, self.pair_column, self.label_column)
        )
        if second and not self.takes_pairs:
            raise RequestError("This model reads no pairs of texts. Leave out --pair-column.")
        free = [name for name in names if name != label]
        kinds = tuple(kind for kind in self.kinds if set(INPUTS[kind]).intersection([first] if first else free))
        kinds = tuple(kind for kind in kinds if kind != TEXT) or kinds or self.kinds
        if TEXT in kinds and self.takes_pairs and not second:
            pairs = (pair for pair in PAIRS if set(pair) <= set(free) and first in (None, pair[0]))
            first, second = next(pairs, (first, None))
        first = first or next(
            (name for kind in kinds for name in INPUTS[kind] if name in free and name != second), None
        )
        if not first and TEXT in kinds and len(ending := [name for name in free if name.endswith("_text")]) == 1:
            first = ending[0]
        if not first:
            what = "texts" if TEXT in kinds else f"{kinds[0]} files"
            raise RequestError(
                f"{file} has no column of {what}{' beside its labels' * bool(label)}. {has} Name it with "
                f"--input-column, or head it {INPUTS[kinds[-1]][0]}. A file with no header row needs one."
            )
        if self.needs_pairs and not second:
            raise RequestError(
                f"{file} has no column of contexts. {has} Name it with --pair-column, or head it context."
            )
        label = label or next((name for name in self.labels if name in names and name not in (first, second)), None)
        for name in filter(None, (first, second, label)):
            if sum(plain(each) == name for each in header) > 1:
                raise RequestError(f"{file} has two columns named {names[name]!r}. Rename one.")
        others = tuple(own for name, own in names.items() if name not in (first, second, label, *IDS))
        return Columns(kinds, names[first], second and names[second], label and names[label], others)
