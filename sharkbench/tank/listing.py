"""`tank list`: the catalog, and what is built of it, here and in a remote."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from sharkbench.catalog.schema import CatalogEntry, Suite
from sharkbench.errors import RequestError
from sharkbench.store import default_tank
from sharkbench.store.cache import Cache, cache_root
from sharkbench.store.index import ROWS
from sharkbench.store.records import Row
from sharkbench.store.remotes import is_folder, open_remote
from sharkbench.store.tank import Tank
from sharkbench.tank.requests import gather_requests


@dataclass(frozen=True)
class Listed:
    """A build, with its size here and in the remote: of all its files, shared or not, or None if it is absent."""

    row: Row
    local: int | None
    remote: int | None


@dataclass(frozen=True)
class Listing:
    """`models` has each one's name in a tank, and its entry if the catalog has one."""

    models: dict[str, CatalogEntry | None]
    suites: dict[str, Suite]
    builds: list[Listed]
    is_of_remote: bool = False


def list_tank(
    pattern: str | None, url: str | None, suite: str | None, tags: list[str], given: dict[str, Any]
) -> Listing:
    offline, usual = bool(given.get("offline")), default_tank()
    is_optional = not url
    url = url or (usual if not offline or is_folder(usual) else None)
    remote = open_remote(url, offline) if url else None
    requests = gather_requests([], suite, given)
    catalog, wanted = requests.catalog, {tag.lower() for tag in tags}
    if unknown := sorted(wanted - (known := {tag for entry in catalog.entries.values() for tag in entry.tags})):
        raise RequestError(f"No model has the tag {unknown[0]}. Use one of: {', '.join(sorted(known))}.")

    def is_asked_for(names: list[str]) -> bool:
        return not pattern or any(pattern.lower() in name or fnmatchcase(name, pattern.lower()) for name in names)

    models = {
        names[0]: entry
        for model in (requests.models if suite else catalog.entries)
        for names, entry in [(catalog.names_of(model), catalog.find(model))]
        if is_asked_for(names) and wanted <= set(entry.tags if entry else ())
    }
    tank = Tank(Cache(cache_root()), remote, is_optional)
    local, rows = tank.local_records.summaries(), tank.remote_rows
    sizes = {digest: size for digest, (_, size) in local.items()}
    only_here = ROWS.validate_python([fields for digest, (fields, _) in local.items() if digest not in rows])
    every = {row.digest: row for row in only_here} | rows
    builds = [
        Listed(row, sizes.get(digest), row.size if digest in rows else None)
        for digest, row in every.items()
        if (row.names[0] in models if suite or wanted else is_asked_for(row.names))
    ]
    builds.sort(key=lambda each: (each.row.names[0], each.row.time))
    return Listing(models, {} if pattern or suite or wanted else catalog.suites, builds, not is_optional)
