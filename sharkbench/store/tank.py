"""The cache's own records together with those of one remote, if there is one."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.store.cache import Cache, Entry
from sharkbench.store.index import INDEX_FILE, publish, read_index
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import ARTIFACT, PROGRAM, SHARED_KINDS, Row, StoredEntry, StoredRecord, blobs_of
from sharkbench.store.remotes.base import Remote
from sharkbench.store.transfer import REPAIR, Traffic, blob_path, download, read_bounded, upload

MAX_RECORD_BYTES = 8 << 20
log = logging.getLogger(__name__)


class Tank:
    """Finds, fetches and pushes records. If a remote that `is_optional` fails, the run warns and builds for itself."""

    def __init__(self, cache: Cache, remote: Remote | None = None, is_optional: bool = False) -> None:
        self.cache, self.local_records, self.remote = cache, LocalRecords(cache), remote
        self.traffic, self._is_optional = Traffic(), is_optional

    @cached_property
    def local(self) -> dict[str, StoredRecord]:
        return {stored.digest: stored for stored in self.local_records.all()}

    @cached_property
    def remote_rows(self) -> dict[str, Row]:
        if not self.remote:
            return {}
        try:
            if not (index := read_index(self.remote)).exists:
                raise RequestError(
                    f"There is no tank in {self.remote}: it has no {INDEX_FILE}. Check it, or push to it."
                )
        except RequestError as error:
            if not self._is_optional:
                raise
            log.warning("going on without the tank. %s", error)
            return {}
        return {row.digest: row for row in index.rows(self.remote)}

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of all records, latest first. One that is only local lists just the entries that are here."""
        blobs = self.local_records.blobs()
        rows = {
            digest: part.row.model_copy(update={"digest": digest})
            for digest, stored in self.local.items()
            if digest not in self.remote_rows and (part := part_in(stored, blobs))
        }
        return sorted((rows | self.remote_rows).values(), key=lambda row: row.time, reverse=True)

    def record(self, digest: str) -> StoredRecord:
        if stored := self.local.get(digest):
            return stored
        assert self.remote
        content = read_bounded(self.remote, blob_path(digest), MAX_RECORD_BYTES)
        if hashlib.sha256(content).hexdigest() != digest:
            raise RequestError(
                f"The record {digest[:12]} in {self.remote} does not match its hash, and was not used. {REPAIR}"
            )
        return StoredRecord(content, self.remote)

    def fetch(self, stored: StoredRecord, entries: list[StoredEntry]) -> None:
        """Brings these entries' blobs, verified, and their record into the cache."""
        blobs = blobs_of(entries)
        self.cache.hold(blobs)
        if self.remote and stored.digest in self.remote_rows:
            download(self.remote, self.cache, blobs, self.traffic)
        elif not all(map(self.cache.has_blob, blobs)):
            raise RequestError(f"Files of {stored.record.names[0]} in the cache are damaged. Pull or build it again.")
        self.local_records.put(stored)

    def unpack(self, stored: StoredRecord, entry: StoredEntry) -> Entry:
        """Makes a cache entry of a record's. It is keyed by content, so nothing else in the cache can pass for it."""
        assert entry.kind in SHARED_KINDS
        key = {"files": entry.files, "facts": entry.facts}
        return self.cache.get_or_fill(entry.kind, key, lambda folder: self._fill(folder, stored, entry))

    def fetch_entry(self, kind: str, folder: Path, key_hash: str) -> Entry | None:
        """Fills the folder with what a build for this key would make, if a record has that."""
        for row in self.rows if kind in SHARED_KINDS else ():
            if key_hash not in row.keys.get(kind, ()):
                continue
            try:
                stored = self.record(row.digest)
                if found := [each for each in stored.record.entries if (each.kind, each.key) == (kind, key_hash)]:
                    entry = self._fill(folder, stored, found[0])
                    log.info("  %s: from the tank", kind)
                    return entry
            except RequestError as error:
                log.warning("the tank's %s is not used. %s", kind, error)
                if any(folder.iterdir()):
                    raise
        return None

    def push(self, records: list[StoredRecord], remote: Remote, force: bool = False) -> list[StoredRecord]:
        """Uploads records, and returns them as the remote has them. One that is here in part goes as that part."""
        remote.require_writable()
        known = read_index(remote).records
        self.cache.hold(digest for stored in records for digest in (stored.digest, *blobs_of(stored.record.entries)))
        here, pushed = self.local_records.blobs(), []
        blobs: dict[str, int] = {}
        for stored in records:
            if not (part := part_in(stored, here)):
                log.warning("too little of %s is here to push; pull or build it again", stored.record.names[0])
                continue
            if stored.digest not in known and part is not stored:
                log.warning(
                    "only part of %s is here, so it goes under another digest; to copy a tank whole, use pull --to",
                    stored.record.names[0],
                )
                stored = part
            self.cache.hold([stored.digest])
            with self.cache.writing():
                (document := self.cache.scratch / stored.digest).write_bytes(stored.content)
            self.cache.link(document, self.cache.blob(stored.digest))
            blobs |= blobs_of(part.record.entries) | {stored.digest: len(stored.content)}
            pushed.append(stored)
        upload(remote, self.cache, blobs, self.traffic, force)
        publish(remote, [stored.row for stored in pushed], self.cache.scratch)
        return pushed

    def _fill(self, folder: Path, stored: StoredRecord, entry: StoredEntry) -> Entry:
        self.fetch(stored, [entry])
        for name, (digest, _) in entry.files.items():
            self.cache.link(self.cache.blob(digest), folder / name)
        hashes = {name: digest for name, (digest, _) in entry.files.items()}
        return Entry(folder, hashes, entry.facts, entry.seconds, cached=True)


def part_in(stored: StoredRecord, blobs: set[str]) -> StoredRecord | None:
    """The record of those entries whose blobs are all among these, if they are of any use."""
    record = stored.record
    entries = [entry for entry in record.entries if blobs.issuperset(blobs_of([entry]))]
    kinds = {entry.kind for entry in entries}
    if len(entries) == len(record.entries):
        return stored
    if not kinds & {ARTIFACT, PROGRAM}:
        return None
    part = record.model_copy(update={"entries": entries, "fit": record.fit if ARTIFACT in kinds else None})
    return StoredRecord(part.to_bytes(), "the cache")
