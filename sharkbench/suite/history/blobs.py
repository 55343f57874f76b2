"""A history's blob store: Artifacts, runtimes and reproducers, by their hashes. The cache could prune them."""

import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sharkbench.files import hash_file, link_or_copy
from sharkbench.store.cache import Cache
from sharkbench.store.records import Files
from sharkbench.suite.transfer import blobs_in


class BlobStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, digest: str) -> bool:
        with suppress(OSError):
            return hash_file(self.folder / digest) == digest
        return False

    def add(self, source: Path, digest: str) -> None:
        """Stores a file, as a hard link where both are on one disk."""
        target, partial = self.folder / digest, self.folder / f".{uuid.uuid4().hex}"
        if target.exists() and (target.samefile(source) or self.has(digest)):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        link_or_copy(source, target, partial)

    def take_from(self, cache: Cache, bundles: Iterable[Files | None]) -> None:
        for digest in blobs_in(bundles):
            self.add(cache.blob(digest), digest)

    def restore(self, cache: Cache, files: Files) -> bool:
        """Puts the files back into the cache, and says whether it has them all, undamaged."""
        cache.hold(digests := blobs_in([files]))
        for digest in digests:
            if not cache.has_blob(digest):
                if not self.has(digest):
                    return False
                cache.link(self.folder / digest, cache.blob(digest))
        return True

    def remove_all_but(self, digests: set[str]) -> None:
        for path in self.files():
            if path.name not in digests:
                path.unlink(missing_ok=True)

    def files(self) -> list[Path]:
        """The files that we wrote, whole or in part."""
        return [path for path in self.folder.glob("*") if re.fullmatch(r"[0-9a-f]{64}|\.[0-9a-f]{32}", path.name)]
