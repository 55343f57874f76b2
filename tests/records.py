"""Records of made-up files, for trying the store without building a model."""

import hashlib
import json
import random

from sharkbench.core.case import Case
from sharkbench.store.cache import Cache
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import Record
from sharkbench.store.remotes import open_remote
from sharkbench.store.tank import Tank


def noise(seed, size=3000):
    return random.Random(seed).randbytes(size)


def shelve(root, name, files):
    """`files` has the content of each, or its pieces."""

    def write(folder):
        for path, content in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            with (folder / path).open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)

    with Cache(root) as cache:
        local_records = LocalRecords(cache)
        entries = [local_records.keep(cache.get("artifact", {"name": name}, write))]
        facts = {"names": [name], "time": "2026-01-01T00:00:00+00:00", "case": Case(name), "recipe": "tuned"}
        return local_records.add_built(Record(format_version=1, fit=None, entries=entries, **facts), [])


def push(root, url, force=False):
    with Cache(root) as cache:
        tank = Tank(cache)
        tank.push(list(tank.local.values()), open_remote(str(url)), force)
        return tank.traffic


def pull(root, url):
    """The files of every record, by its name, and what was moved."""
    with Cache(root) as cache:
        tank, pulled = Tank(cache, open_remote(str(url))), {}
        for digest, row in tank.remote_rows.items():
            stored = tank.record(digest)
            entry = tank.unpack(stored, stored.record.entries[0])
            pulled[row.names[0]] = {name: (entry.folder / name).read_bytes() for name in entry.hashes}
        return pulled, tank.traffic


def forge(tank, change):
    """Rewrites the one record of a folder's tank, as its owner could, with hashes to match."""
    index = json.loads((tank / "index.json").read_text())
    (row,) = index["records"]
    record = json.loads(blob_in(tank, row["digest"]).read_text())
    change(record)
    content = json.dumps(record).encode()
    row["digest"] = hashlib.sha256(content).hexdigest()
    blob_in(tank, row["digest"]).parent.mkdir(exist_ok=True)
    blob_in(tank, row["digest"]).write_bytes(content)
    (tank / "index.json").write_text(json.dumps(index))


def blob_in(tank, digest):
    return tank / "blobs" / digest[:2] / digest
