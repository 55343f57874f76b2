"""A seeded sample of a stream of rows, in constant memory."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from sharkbench.core.tasks import TEXT
from sharkbench.data.rows import Row
from sharkbench.files import hash_file, hash_value
from sharkbench.processing.items import Item

# Rows to calibrate on. More change SmoothQuant's factors little, and an image or a recording holds far more values.
CALIBRATION_TEXTS, CALIBRATION_FILES = 64, 16


def key_of(item: Item) -> bytes:
    """The same for a text and its copies, and for all the rows of one query."""
    own = item.value.strip() if item.kind == TEXT else hash_file(Path(item.value))
    return hashlib.blake2b(own.encode(errors="replace"), digest_size=8).digest()


class Sample:
    """Keeps the rows of the least keys, which are as good as drawn at random, and how many rows each key has."""

    def __init__(self, keys: int = CALIBRATION_TEXTS) -> None:
        self._size, self.count = keys, 0
        self._rows, self._counts, self._greatest = dict[bytes, list[Item]](), dict[bytes, int](), b""

    def add(self, item: Item, key: bytes) -> None:
        self.count += 1
        if key not in self._rows:
            if len(self._rows) == self._size:
                if key > self._greatest:
                    return
                del self._rows[self._greatest], self._counts[self._greatest]
            self._rows[key], self._counts[key] = [], 0
            self._greatest = max(self._rows)
        self._counts[key] += 1
        self._rows[key] += [item] * (self._counts[key] <= self._size)

    @property
    def rows_a_key(self) -> float:
        return sum(self._counts.values()) / max(len(self._counts), 1)

    def take(self, most_rows: int) -> tuple[set[bytes], list[Item]]:
        """Whole keys, with no more than so many rows in all, and enough of their items to calibrate on."""
        keys, items = set[bytes](), list[Item]()
        for key, own in sorted(self._rows.items()):
            enough = CALIBRATION_TEXTS if own[0].kind == TEXT else CALIBRATION_FILES
            if len(items) < enough and self._counts[key] <= most_rows:
                keys.add(key)
                items, most_rows = (items + own)[:enough], most_rows - self._counts[key]
        return keys, items


def sample_of(rows: Iterable[Row]) -> list[Item]:
    sample = Sample()
    for row in rows:
        sample.add(row.item, key_of(row.item))
    return sample.take(sample.count)[1]


def digest_of(items: Iterable[Item]) -> str:
    return hash_value([[key_of(item).hex(), item.pair] for item in items])
