"""Verifies the cache or a remote against its hashes, and garbage-collects the cache."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from sharkbench.errors import RequestError
from sharkbench.files import files_under, hash_file
from sharkbench.store.cache import Cache, has_hash, read_entry
from sharkbench.store.index import INDEX_FILE, read_index
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.ownership import ENTRY_FILE, INDUCTOR_FOLDER, files_of
from sharkbench.store.records import blobs_of
from sharkbench.store.remotes.base import NotFound
from sharkbench.store.tank import Tank
from sharkbench.store.transfer import REPAIR, Progress, Traffic, blob_path, parallel_map, retrying

SIZE = r"[0-9]{1,18}(\.[0-9]+)? ?([kmgt](i?b)?|b)?"


@dataclass
class Verified:
    fix: str
    checked: Traffic = field(default_factory=Traffic)
    faults: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        found = f"Faults: {len(self.faults)}. {self.fix}" if self.faults else "All is intact."
        return "".join(f"{fault}.\n" for fault in self.faults) + f"Checked {self.checked}. {found}"


@dataclass(frozen=True)
class Pruned:
    """What pruning did. `size` is what is left, in bytes. `builds` names the models whose records went."""

    removed: int
    freed: int
    size: int
    builds: list[str]


@dataclass(frozen=True)
class _Item:
    """What is pruned as a whole. `sizes` is by inode, since files are shared. A run holds it by its `name`."""

    path: Path
    name: str
    used: float
    sizes: dict[int, int]
    blobs: list[str]


def verify_cache(cache: Cache) -> Verified:
    """Hashes every file again, and removes what is damaged, so that the next run builds or pulls it."""
    verified = Verified("They are removed, to be built or pulled again.")
    blobs, places = cache.owned.blobs(), cache.owned.entries()
    cache.hold(path.name for path in (*blobs, *places))
    progress = Progress("verify", sum(_sizes(blobs).values()), verified.checked)
    digests: dict[int, str] = {}

    def matches(path: Path, digest: str) -> bool:
        with suppress(OSError):
            if (found := path.stat()).st_ino not in digests:
                digests[found.st_ino] = hash_file(path)
                progress.moved(found.st_size, blobs=1)
            return digests[found.st_ino] == digest
        return False

    damaged = [blob for blob in blobs if blob.exists() and not matches(blob, blob.name)]
    for place in places:
        with cache.lock(place.name):
            try:
                entry = read_entry(place)
                faults = [name for name, digest in entry.hashes.items() if not matches(entry.folder / name, digest)]
            except RequestError as error:
                faults = [] if "format version" in str(error) or not place.exists() else [ENTRY_FILE]
            if faults:
                verified.faults.append(f"{faults[0]} of the {place.parent.name} {place.name[:12]} is damaged")
                with cache.writing():
                    cache.owned.remove(place)
    damaged += [path for path in cache.owned.records() if not has_hash(path, path.stem) and path.exists()]
    for path in damaged:
        verified.faults.append(f"{path.relative_to(cache.root)} is damaged")
        with cache.writing():
            cache.owned.remove(path)
    return verified


def verify_remote(tank: Tank) -> Verified:
    remote, verified = tank.remote, Verified(REPAIR)
    assert remote
    sizes: dict[str, int] = {}
    owners: dict[str, str] = {}
    tank.local.clear()  # The remote's own copies of the records are to be read.
    for row in tank.remote_rows.values():
        try:
            blobs = blobs_of(tank.record(row.digest).record.entries)
        except RequestError as error:
            verified.faults.append(f"the record of {row.names[0]} is unusable. {error}".rstrip("."))
            continue
        sizes |= blobs
        owners |= dict.fromkeys(blobs, row.names[0])
    progress = Progress("verify", sum(sizes.values()), verified.checked)

    def fault_of(digest: str) -> str | None:
        hasher, count = hashlib.sha256(), 0
        with suppress(NotFound):
            for chunk in remote.read(blob_path(digest)):
                hasher.update(chunk)
                progress.moved(len(chunk))
                if (count := count + len(chunk)) > sizes[digest]:
                    break
            return None if hasher.hexdigest() == digest else "is damaged"
        return "is missing"

    faults = parallel_map(lambda digest: retrying(lambda: fault_of(digest)), sizes)
    verified.checked.blobs = len(sizes)
    verified.faults += [f"{blob_path(digest)} of {owners[digest]} {fault}" for digest, fault in faults.items() if fault]
    if read_index(remote).is_stale:
        verified.faults.append(f"{INDEX_FILE} lacks a push, which readers over HTTP do not see")
    return verified


def parse_size(text: str) -> int:
    with suppress(ValidationError, OverflowError):
        if re.fullmatch(SIZE, text.strip(), re.I):
            count = TypeAdapter(ByteSize).validate_python(text)
            # Someone who writes 20 does not mean bytes, and would lose the whole cache.
            if not (text.strip()[-1].isdigit() and 0 < count < 10_000):
                return count
    raise RequestError(f"--max-size {text} is not a size. Write it with its unit, such as 20GB, 500MiB or 0.")


def prune(cache: Cache, max_size: int, dry_run: bool = False) -> Pruned:
    """Removes unreferenced blobs, and then evicts the least recently used, until the rest fits or is in use.

    It works on a disk with no byte free, so the cache need not be open.
    """
    local_records = LocalRecords(cache)
    with cache.writing(), cache.holds() as held:
        items, blobs = _items(cache, local_records), {blob.name: _sizes([blob]) for blob in cache.owned.blobs()}
        blob_users = Counter([*held, *(digest for item in items for digest in item.blobs)])
        owners = [*(item.sizes for item in items), *blobs.values()]
        links = Counter(inode for sizes in owners for inode in sizes)
        before = size = sum({inode: each for sizes in owners for inode, each in sizes.items()}.values())
        doomed: list[Path] = []

        def drop(path: Path, sizes: dict[int, int]) -> None:
            nonlocal size
            doomed.append(path)
            links.subtract(sizes.keys())
            size -= sum(each for inode, each in sizes.items() if not links[inode])

        for digest in (digest for digest in blobs if not blob_users[digest]):
            drop(cache.blob(digest), blobs[digest])
        removed = 0
        for item in sorted(items, key=lambda item: item.used):
            if size > max_size and item.name not in held:
                removed += 1
                drop(item.path, item.sizes)
                blob_users.subtract(item.blobs)
                for digest in (digest for digest in item.blobs if digest in blobs and not blob_users[digest]):
                    drop(cache.blob(digest), blobs[digest])
        records = (local_records.get(path.stem) for path in doomed if path.parent == local_records.folder)
        builds = sorted({stored.record.names[0] for stored in records if stored})
        # Blobs first, since what names them may be all that shows them to be ours.
        for path in () if dry_run else sorted(doomed, key=lambda path: path != cache.blob(path.name)):
            cache.owned.remove(path)
    return Pruned(removed, before - size, size, builds)


def _items(cache: Cache, local_records: LocalRecords) -> list[_Item]:
    def item(path: Path, name: str, files: Iterable[Path], blobs: Iterable[str] = ()) -> _Item:
        document = path / ENTRY_FILE if (path / ENTRY_FILE).exists() else path
        return _Item(path, name, document.stat().st_mtime if document.exists() else 0, _sizes(files), [*{*blobs}])

    def hashes_in(place: Path) -> Iterable[str]:
        with suppress(RequestError):
            return read_entry(place).hashes.values()
        return ()

    items = [item(place, place.name, files_of(place), hashes_in(place)) for place in cache.owned.entries()]
    for path in cache.owned.records():
        stored = local_records.get(path.stem)
        items.append(item(path, path.stem, [path], blobs_of(stored.record.entries) if stored else ()))
    items += [item(path, path.name, [path]) for path in cache.owned.downloads()]
    # A run holds torch.compile's folders by the kind of their entries.
    return items + [item(path, INDUCTOR_FOLDER, files_under(path).values()) for path in cache.owned.inductor_folders()]


def _sizes(paths: Iterable[Path]) -> dict[int, int]:
    sizes = {}
    for path in paths:
        with suppress(FileNotFoundError):
            found = path.stat()
            sizes[found.st_ino] = found.st_size
    return sizes
