"""Reads a row's label: a class, a number, a list, or a text's entities."""

import ast
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sharkbench.errors import RequestError
from sharkbench.processing.postprocessing.tokens import OUTSIDE, place_and_kind
from sharkbench.text import some_of

MAX_LISTED, MAX_LITERAL_CHARACTERS = 10, 1_000_000
# Where it starts and ends, and its kind.
Entity = tuple[int, int, str]


def _plain(label: Any) -> str:
    text = re.sub(r"[\s_]+", " ", str(label).strip().casefold())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


class Classes:
    """A model's labels, which rows name in any letter case or give by number. Two of one name are one class."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.was_numbered = list(names), False
        self._whole = {_plain(name): index for index, name in reversed(list(enumerate(names)))}
        synonyms = defaultdict(set)  # ImageNet lists them with commas.
        for name in names:
            for each in name.split(","):
                synonyms[_plain(each)].add(self._whole[_plain(name)])
        self._known = {name: min(own) for name, own in synonyms.items() if len(own) == 1} | self._whole
        # Where the names are numbers themselves, a number that is none of them is a mistake.
        self._takes_numbers = not all(name.lstrip("-").isdecimal() for name in self._whole)

    def index(self, label: Any) -> int:
        for name in (getattr(label, "name", None), label):
            if name is not None and _plain(name) in self._known:
                return self._known[_plain(name)]
        number = {"false": "0", "true": "1"}.get(text := _plain(label), text) if len(self.names) == 2 else _plain(label)
        if self._takes_numbers and re.fullmatch("[0-9]{1,9}", number) and int(number) < len(self.names):
            self.was_numbered = True
            return self._whole[_plain(self.names[int(number)])]
        numbers = f", or their numbers from 0 to {len(self.names) - 1}" * self._takes_numbers
        raise RequestError(
            f"The model has no label {str(label)[:60]!r}. Use {some_of(self.names, MAX_LISTED)}{numbers}."
        )

    def numbering(self) -> str:
        numbered = [f"{index} is {name}" for index, name in enumerate(self.names)]
        return f"Labels that are numbers count as the model's own: {some_of(numbered, MAX_LISTED)}."


def literal(cell: Any) -> Any:
    """A list or a dict that a CSV file holds as text."""
    if isinstance(cell, str) and cell.lstrip()[:1] in "[{" and len(cell) < MAX_LITERAL_CHARACTERS:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := ast.literal_eval(cell.strip()), (list, dict)):
                return value
    return cell


def number_in(cell: Any) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float({"true": 1, "false": 0}.get(_plain(cell), str(cell).replace(",", ".")))):
            return number
    raise RequestError(f"The label {str(cell)[:60]!r} is no number. This model gives a score, so give the true one.")


def answers_in(cell: Any) -> list[str]:
    """One answer, several, or SQuAD's dict of them. None at all stands for the empty answer."""
    value = literal(cell)
    value = value.get("text", cell) if isinstance(value, dict) else value
    answers = [each.get("text", each) if isinstance(each, dict) else each for each in _as_list(value)]
    return [str(int(each) if isinstance(each, float) and each.is_integer() else each) for each in answers] or [""]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class Entities:
    """A text's true entities: in characters, or with `word_starts` in words."""

    entities: frozenset[Entity]
    word_starts: tuple[int, ...] | None = None

    @classmethod
    def of(cls, text: str, cell: Any, classes: Classes) -> "Entities":
        tags = own if isinstance(own := literal(cell), list) else _plain_words(cell)
        if all(isinstance(each, dict) for each in tags):
            return cls(frozenset(_span(each, text, classes) for each in tags))
        starts = tuple(match.start() for match in re.finditer(r"\S+", text))
        if len(tags) != len(starts):
            raise RequestError(f"It has {len(starts)} words and {len(tags)} tags. Give one tag for each word.")
        found: list[Entity] = []
        is_open = False
        for word, tag in enumerate(tags):
            place, kind = place_and_kind(classes.names[classes.index(tag)])
            continues = is_open and place in "IEL" and found[-1][2] == kind
            found.append((found.pop()[0] if continues else word, word + 1, kind))
            is_open = place in "BI"
        return cls(frozenset(each for each in found if each[2] != OUTSIDE), starts)

    def snapped(self, found: Sequence[Entity]) -> set[Entity]:
        """The model's entities in the same units. A word belongs to the one that holds its start."""
        if (starts := self.word_starts) is None:
            return set(found)
        spans = ((bisect_left(starts, start), bisect_left(starts, end), kind) for start, end, kind in found)
        return {span for span in spans if span[0] < span[1]}


def _plain_words(cell: Any) -> list[Any]:
    return str(cell).strip("[] ").replace(",", " ").split()


def _span(given: dict[str, Any], text: str, classes: Classes) -> Entity:
    start, end = given.get("start"), given.get("end")
    if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end <= len(text) and "label" in given):
        raise RequestError("Each entity needs a label, and a start and an end in the text's characters.")
    kinds = Classes(list(dict.fromkeys(place_and_kind(name)[1] for name in classes.names)))
    return start, end, kinds.names[kinds.index(given["label"])]
