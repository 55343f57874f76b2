"""A remote's index: an append-only log with a file for each push, merged in index.json for readers that cannot list.

So two pushes never write the same file, but for index.json, which the next push repairs.
"""

import hashlib
import json
import logging
import re
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import OnErrorOmit, TypeAdapter

from sharkbench.errors import RequestError
from sharkbench.store.records import FORMAT_VERSION, Row, parsed_or_none, require_known_version
from sharkbench.store.remotes.base import NotFound, Remote
from sharkbench.store.transfer import parallel_map, read_bounded, retrying

INDEX_FILE, PUSHES_FOLDER = "index.json", "pushes"
MAX_INDEX_BYTES = 64 << 20
ROWS = TypeAdapter(list[OnErrorOmit[Row]])
log = logging.getLogger(__name__)


@dataclass
class Index:
    """One push, or several merged. `records` stay as written, so a later release's rows survive our push."""

    pushes: set[str] = field(default_factory=set)
    records: dict[str, Any] = field(default_factory=dict)
    exists: bool = False
    is_stale: bool = False

    def rows(self, remote: Remote) -> list[Row]:
        rows = ROWS.validate_python(list(self.records.values()))
        if unread := len(self.records) - len(rows):
            log.warning("%d records in %s are damaged, or need a later sharkbench, and are left out", unread, remote)
        return rows

    def to_bytes(self) -> bytes:
        content = {"format_version": FORMAT_VERSION, "pushes": sorted(self.pushes), "records": [*self.records.values()]}
        return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def read_index(remote: Remote) -> Index:
    """Reads index.json, and merges in any push that it lacks."""
    try:
        summed = _read(remote, INDEX_FILE)
    except NotFound:
        summed = Index()
    listed = retrying(lambda: remote.names(PUSHES_FOLDER))
    pushes = {name for name in listed or () if re.fullmatch(r"[0-9a-f]{64}\.json", name)}
    if summed is None and not pushes:
        raise RequestError(f"{INDEX_FILE} in {remote} is not a tank's index. Check the URL, or push to the tank again.")
    index = summed or Index()
    late = sorted(pushes - index.pushes)
    for name, push in parallel_map(lambda name: _read(remote, f"{PUSHES_FOLDER}/{name}"), late).items():
        if push is None:
            log.warning("%s/%s in %s is damaged, and is left out", PUSHES_FOLDER, name, remote)
            continue
        index.pushes.add(name)
        index.records |= push.records
        index.exists = index.is_stale = True
    return index


def publish(remote: Remote, rows: list[Row], scratch: Path) -> None:
    """Makes the rows visible, atomically. Their blobs must be there."""

    def write(path: str, content: bytes) -> None:
        (file := scratch / uuid.uuid4().hex).write_bytes(content)
        retrying(lambda: remote.write({path: file}, lambda count: None))
        file.unlink()

    with remote.publishing():
        index = read_index(remote)
        new = {row.digest: row.model_dump(mode="json", exclude_defaults=True) for row in rows}
        if new := {digest: row for digest, row in new.items() if digest not in index.records}:
            content = Index(records=new).to_bytes()
            if len(index.to_bytes()) + len(content) > MAX_INDEX_BYTES:
                raise RequestError(f"The index of {remote} would pass {MAX_INDEX_BYTES >> 20} MiB. Start another tank.")
            write(f"{PUSHES_FOLDER}/{hashlib.sha256(content).hexdigest()}.json", content)
            index = read_index(remote)
            if not new.keys() <= index.records.keys():
                raise RequestError(f"{remote} does not list what was pushed to it. Allow these credentials to list it.")
        # Another push may write an index that lacks ours, or we one that lacks theirs. So each looks again.
        while index.is_stale:
            write(INDEX_FILE, index.to_bytes())
            index = read_index(remote)


def _read(remote: Remote, path: str) -> Index | None:
    """Reads index.json or a push's file. None if it is damaged."""
    content = parsed_or_none(read_bounded(remote, path, MAX_INDEX_BYTES))
    require_known_version(content, f"{path} in {remote}")
    try:
        return Index(set(map(str, content["pushes"])), {str(row["digest"]): row for row in content["records"]}, True)
    except (LookupError, TypeError):
        return None
