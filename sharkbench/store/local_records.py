"""The records in the cache: what `tank build` made, and what was pulled. Their files are the cache's blobs."""

import hashlib
import os
import re
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from sharkbench.errors import RequestError
from sharkbench.store.cache import Cache, Entry, mark_used
from sharkbench.store.ownership import BLOBS_FOLDER, BUILT, DIGEST, ENTRIES_FOLDER, RECORDS_FOLDER
from sharkbench.store.records import Record, StoredEntry, StoredRecord, require_known_version


class LocalRecords:
    def __init__(self, cache: Cache) -> None:
        self._cache, self.folder = cache, cache.root / RECORDS_FOLDER

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.json"

    def digests(self) -> list[str]:
        return [name.removesuffix(".json") for name in _names_in(self.folder) if re.fullmatch(rf"{DIGEST}\.json", name)]

    def get(self, digest: str) -> StoredRecord | None:
        """Reads and verifies a record. None if it is absent or damaged."""
        with suppress(OSError, RequestError):
            if (stored := StoredRecord(self.path(digest).read_bytes(), self.folder)).digest == digest:
                return stored
        return None

    def all(self) -> list[StoredRecord]:
        return list(filter(None, map(self.get, self.digests())))

    def summaries(self) -> dict[str, tuple[dict[str, Any], int]]:
        """By digest: the fields of a Row, with the entries that are here, and the size of the files that are.

        Thousands are read for a list, so they are not validated again. Their hashes show that they are unchanged.
        """
        here, found = self.blobs(), {}
        for digest in self.digests():
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                with open(f"{self.folder}/{digest}.json", "rb") as file:  # noqa: PTH123
                    content = file.read()
                if hashlib.sha256(content).hexdigest() == digest:
                    found[digest] = _summary(from_json(content), digest, here)
        return found

    def blobs(self) -> set[str]:
        return set(_names_in(self._cache.root / BLOBS_FOLDER))

    def put(self, stored: StoredRecord) -> None:
        self._cache.hold([stored.digest])
        if self.get(stored.digest):
            mark_used(self.path(stored.digest))
            return
        with self._cache.writing():
            self.folder.mkdir(exist_ok=True)
            self._cache.owned.mark(self.path(stored.digest))
            partial = self._cache.scratch / uuid.uuid4().hex
            partial.write_bytes(stored.content)
            partial.replace(self.path(stored.digest))

    def is_built_here(self, stored: StoredRecord) -> bool:
        owned, entries = self._cache.owned, self._cache.root / ENTRIES_FOLDER
        if owned.is_marked(path := self.path(stored.digest), BUILT):
            return True
        # Release 0.1.0 marked nothing. What it pulled lies under other keys than the record's.
        places = [entries / each.kind / each.key for each in stored.record.entries]
        return not owned.is_marked(path) and all(place.exists() for place in places)

    def keep(self, entry: Entry) -> StoredEntry:
        """Describes an entry for a record, and makes sure that each of its files is a blob."""
        self._cache.hold(entry.hashes.values())
        for name, digest in entry.hashes.items():
            blob, path = self._cache.blob(digest), entry.folder / name
            if not (blob.exists() and blob.samefile(path)) and not self._cache.has_blob(digest):
                self._cache.link(path, blob)
        files = {name: (digest, entry.size(name)) for name, digest in entry.hashes.items()}
        return StoredEntry(kind=entry.kind, key=entry.key_hash, files=files, facts=entry.facts, seconds=entry.seconds)

    def add_built(self, record: Record, others: list[StoredRecord]) -> StoredRecord:
        """Stores a build's record in place of its request's earlier one. If nothing changed, that keeps its digest."""
        stored = StoredRecord(record.to_bytes(), self.folder)
        record = stored.record
        earlier = [each for each in others if _request_of(each.record) == _request_of(record)]
        for each in earlier:
            if each.record.names == record.names and all(entry in each.record.entries for entry in record.entries):
                stored = each
        self.put(stored)
        with self._cache.writing():
            self._cache.owned.mark(self.path(stored.digest), BUILT)
            for each in earlier:
                if each.digest != stored.digest:
                    self._cache.owned.remove(self.path(each.digest))
        return stored


def _summary(record: dict[str, Any], digest: str, here: set[str]) -> tuple[dict[str, Any], int]:
    require_known_version(record, digest)
    sizes: dict[str, int] = {}
    keys: dict[str, list[str]] = {}
    for entry in record.pop("entries"):
        sizes |= (own := dict(entry["files"].values()))
        if here.issuperset(own):  # A pull fetches only what it needs.
            keys.setdefault(entry["kind"], []).append(entry["key"])
    record.update(digest=digest, size=sum(sizes.values()), keys=keys)
    return record, sum(map(sizes.__getitem__, here.intersection(sizes)))


def _request_of(record: Record) -> tuple[object, ...]:
    case = record.case.redacted().changed_fields() | {"model": record.names[0]}
    return case, record.fit


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (Paths take too long to make for so many.)
    except (FileNotFoundError, NotADirectoryError):
        return []
