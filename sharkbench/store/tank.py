"""The cache's own records together with those of one remote, if there is one."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path

from sharkbench.errors import RequestError
from sharkbench.store.cache import Cache, Entry
from sharkbench.store.index import INDEX_FILE, publish, read_index
from sharkbench.store.records import (
    ARTIFACT,
    MAX_RECORD_BYTES,
    PROGRAM,
    SHARED_KINDS,
    Record,
    Row,
    Sealed,
    StoredEntry,
    blobs_of,
)
from sharkbench.store.remotes.base import Remote
from sharkbench.store.shelf import Shelf
from sharkbench.store.transfer import Traffic, blob_path, download, read_small, upload

log = logging.getLogger(__name__)


class Tank:
    """With `is_optional`, a remote that fails costs a warning, and the run builds for itself."""

    def __init__(self, cache: Cache, remote: Remote | None = None, is_optional: bool = False) -> None:
        self.cache, self.shelf, self.remote = cache, Shelf(cache), remote
        self.traffic, self._is_optional = Traffic(), is_optional

    @cached_property
    def local(self) -> dict[str, Sealed]:
        return {sealed.digest: sealed for sealed in self.shelf.all()}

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
        """The latest first. Of a record that is only here, the entries that are."""
        blobs = self.shelf.blobs()
        rows = {
            digest: part.row.model_copy(update={"digest": digest})
            for digest, sealed in self.local.items()
            if digest not in self.remote_rows and (part := part_in(sealed, blobs))
        }
        return sorted((rows | self.remote_rows).values(), key=lambda row: row.time, reverse=True)

    def record(self, digest: str) -> Sealed:
        if sealed := self.local.get(digest):
            return sealed
        assert self.remote
        content = read_small(self.remote, blob_path(digest), MAX_RECORD_BYTES)
        if hashlib.sha256(content).hexdigest() != digest:
            raise RequestError(
                f"The record {digest[:12]} in {self.remote} does not match its hash, and was not used. "
                "Mend it with: sharkbench tank push URL --force"
            )
        return Sealed(content, self.remote)

    def fetch(self, sealed: Sealed, entries: list[StoredEntry]) -> None:
        """Afterwards these entries' blobs are in the cache, whole, and the record is on the shelf."""
        blobs = blobs_of(entries)
        self.cache.hold(blobs)
        if self.remote and sealed.digest in self.remote_rows:
            download(self.remote, self.cache, blobs, self.traffic)
        elif not all(map(self.cache.has_blob, blobs)):
            raise RequestError(f"Files of {sealed.record.names[0]} in the cache are damaged. Pull or build it again.")
        self.shelf.put(sealed)

    def unpack(self, sealed: Sealed, entry: StoredEntry) -> Entry:
        """Under a key of its content, so that it is just what the record says, whatever else the cache holds."""
        assert entry.kind in SHARED_KINDS
        key = {"files": entry.files, "facts": entry.facts}
        return self.cache.get_or_fill(entry.kind, key, lambda folder: self._fill(folder, sealed, entry))

    def stand_in(self, kind: str, folder: Path, key_hash: str) -> Entry | None:
        """Fills the folder with what a build for this key would make, if a record has that."""
        for row in self.rows if kind in SHARED_KINDS else ():
            if key_hash not in row.keys.get(kind, ()):
                continue
            try:
                sealed = self.record(row.digest)
                if found := [each for each in sealed.record.entries if (each.kind, each.key) == (kind, key_hash)]:
                    entry = self._fill(folder, sealed, found[0])
                    log.info("  %s: from the tank", kind)
                    return entry
            except RequestError as error:
                log.warning("the tank's %s is not used. %s", kind, error)
                if any(folder.iterdir()):
                    raise
        return None

    def push(self, records: list[Sealed], remote: Remote, force: bool = False) -> list[Sealed]:
        """Gives the records as the remote now has them. One that is here only in part goes as that part."""
        remote.require_writable()
        known = read_index(remote).records
        self.cache.hold(digest for sealed in records for digest in (sealed.digest, *blobs_of(sealed.record.entries)))
        here, pushed = self.shelf.blobs(), []
        blobs: dict[str, int] = {}
        for sealed in records:
            if not (part := part_in(sealed, here)):
                log.warning("too little of %s is here to push; pull or build it again", sealed.record.names[0])
                continue
            if sealed.digest not in known and part is not sealed:
                log.warning(
                    "only part of %s is here, so it goes under another digest; to copy a tank whole, use pull --to",
                    sealed.record.names[0],
                )
                sealed = part
            self.cache.hold([sealed.digest])
            with self.cache.writing():
                (document := self.cache.scratch / sealed.digest).write_bytes(sealed.content)
            self.cache.link(document, self.cache.blob(sealed.digest))
            blobs |= blobs_of(part.record.entries) | {sealed.digest: len(sealed.content)}
            pushed.append(sealed)
        upload(remote, self.cache, blobs, self.traffic, force)
        publish(remote, [sealed.row for sealed in pushed], self.cache.scratch)
        return pushed

    def _fill(self, folder: Path, sealed: Sealed, entry: StoredEntry) -> Entry:
        self.fetch(sealed, [entry])
        for name, (digest, _) in entry.files.items():
            self.cache.link(self.cache.blob(digest), folder / name)
        hashes = {name: digest for name, (digest, _) in entry.files.items()}
        return Entry(folder, hashes, entry.facts, entry.seconds, cached=True)


def entries_in(record: Record, blobs: set[str]) -> list[StoredEntry]:
    return [entry for entry in record.entries if all(digest in blobs for digest, _ in entry.files.values())]


def part_in(sealed: Sealed, blobs: set[str]) -> Sealed | None:
    """The record of those entries whose blobs are all among these, if they are of any use."""
    record = sealed.record
    entries = entries_in(record, blobs)
    kinds = {entry.kind for entry in entries}
    if len(entries) == len(record.entries):
        return sealed
    if not kinds & {ARTIFACT, PROGRAM}:
        return None
    part = record.model_copy(update={"entries": entries, "fit": record.fit if ARTIFACT in kinds else None})
    return Sealed(part.to_bytes(), "the cache")
