"""The Artifacts and runtimes of runs that may be raced again. A cache can be pruned, so they live with the history."""

import re
import uuid
from contextlib import suppress
from pathlib import Path

from sharkbench.files import hash_file, link_or_copy
from sharkbench.store.cache import Cache
from sharkbench.store.records import Files


class Kept:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, digest: str) -> bool:
        with suppress(OSError):
            return hash_file(self.folder / digest) == digest
        return False

    def add(self, source: Path, digest: str) -> None:
        """As a second name of the same file, where both are on one disk."""
        target, partial = self.folder / digest, self.folder / f".{uuid.uuid4().hex}"
        if target.exists() and (target.samefile(source) or self.has(digest)):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        link_or_copy(source, target, partial)

    def take_from(self, cache: Cache, files: Files) -> None:
        for digest, _ in files.values():
            self.add(cache.blob(digest), digest)

    def lend_to(self, cache: Cache, files: Files) -> bool:
        """Whether the cache now has them all, whole."""
        digests = {digest for digest, _ in files.values()}
        cache.hold(digests)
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
        """Those that we wrote, whole or in part."""
        return [path for path in self.folder.glob("*") if re.fullmatch(r"[0-9a-f]{64}|\.[0-9a-f]{32}", path.name)]
