"""`tank push` and `tank pull`."""

import logging
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Placement, StoredArtifact
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, MANIFEST_FILE, Manifest
from sharkbench.core.result import Result
from sharkbench.engines.iree import ENGINE, describe_artifact
from sharkbench.errors import RequestError, Unavailable
from sharkbench.machine.packages import installed_version
from sharkbench.pipeline.compiled import last_compiled
from sharkbench.pipeline.jobs import examine_artifact
from sharkbench.pipeline.output import require_writable, write_output
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import qualify
from sharkbench.pipeline.recall import build_of, checkable
from sharkbench.pipeline.run import Run, open_run
from sharkbench.pipeline.tank_choice import MAX_SHOWN, PIN, Query, choose, matching_rows, named_rows
from sharkbench.request.settings import parse_request
from sharkbench.runtime.compatibility import RUNTIME_PACKAGE, same_release
from sharkbench.sources import is_artifact
from sharkbench.store import TANK_VARIABLE, default_tank
from sharkbench.store.cache import Cache, cache_root
from sharkbench.store.records import SHARED_KINDS, Row, StoredRecord
from sharkbench.store.remotes import is_folder, open_remote
from sharkbench.store.tank import Tank
from sharkbench.store.transfer import Traffic
from sharkbench.tank.requests import Requests, gather_requests
from sharkbench.text import some_of
from sharkbench.toolchains.compiler import COMPILER_PACKAGE

log = logging.getLogger(__name__)


@dataclass
class Transferred:
    """`folders` has each pulled Artifact's, by its record's digest. `results` are of what had to be compiled."""

    rows: list[Row] = field(default_factory=list)
    traffic: Traffic = field(default_factory=Traffic)
    folders: dict[str, Path] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)


def push(url: str, models: list[str], suite: str | None, given: dict[str, Any], force: bool = False) -> Transferred:
    """Pushes the named records, or else all that were built here. One that was pulled may be a private tank's."""
    remote = open_remote(url, bool(given.get("offline")))
    with Cache(cache_root()) as cache:
        tank = Tank(cache)
        if is_folder(url) and not Path(url).exists() and any(url.lower() in row.names for row in tank.rows):
            raise RequestError(f"{url} is a model, and the tank comes first. Run: sharkbench tank push URL {url}")
        requests = gather_requests(models, suite, given, partial(_every_in, tank))
        rows = [] if models or suite else _built_here(tank)
        for query in _queries(requests):
            if not (suite or query.digest) and (unrecorded := _unrecorded(cache, named_rows(tank.rows, query), query)):
                from sharkbench.tank.building import record_case

                record_case(*unrecorded, requests, requests.catalog.names_of(query.case.model))
                tank = Tank(cache)
            found = [row for row in named_rows(tank.rows, query) if row.digest.startswith(query.digest or "")]
            if not found and not suite:
                raise RequestError(
                    f"{query.case.model} is not built here. Run: sharkbench tank build {query.case.model}"
                )
            rows += found
        if not rows:
            raise RequestError(
                "There is nothing to push. Name a model that you have compiled, or run: sharkbench tank build MODEL"
            )
        rows = _without_user_data(rows)
        pushed = tank.push([tank.local[digest] for digest in {row.digest: row for row in rows}], remote, force)
        return Transferred([stored.row for stored in pushed], tank.traffic)


def _unrecorded(cache: Cache, rows: list[Row], query: Query) -> tuple[Case, dict[str, Any]] | None:
    """An Artifact's folder, or what `compile` has built of a model, if that is newer than its records."""
    # A record's time is in whole seconds.
    since = max((datetime.fromisoformat(row.time).timestamp() + 1 for row in rows), default=0)
    if not is_artifact(query.case.model):
        return last_compiled(cache, query.usual.model, since)
    folder = Path(query.case.model).expanduser()
    is_newer = (folder / MANIFEST_FILE).stat().st_mtime > since
    return (Case(query.case.model, target=Manifest.open(folder).case.target), {}) if is_newer else None


def _built_here(tank: Tank) -> list[Row]:
    rows = [row for row in tank.rows if tank.local_records.is_built_here(tank.local[row.digest])]
    if others := sorted({row.names[0] for row in tank.rows} - {row.names[0] for row in rows}):
        log.info("what was pulled is pushed only by its name: %s", some_of(others, MAX_SHOWN))
    return rows


def _without_user_data(rows: list[Row]) -> list[Row]:
    """Leaves out the builds in which release 0.1.0 kept the user's inputs."""
    public = [row for row in rows if not row.case.private_values or row.case.is_redacted]
    if names := sorted({row.names[0] for row in rows if row not in public}):
        message = (
            f"A build of {some_of(names, MAX_SHOWN)} holds the texts or files that it was checked on, and is not "
            "pushed. Build it again from the model, with: sharkbench tank build MODEL"
        )
        if not public:
            raise RequestError(message)
        log.warning("%s", message)
    return public


def pull(
    url: str | None,
    models: list[str],
    suite: str | None,
    given: dict[str, Any],
    output: Path | None = None,
    to: str | None = None,
    with_baselines: bool = False,
) -> Transferred:
    if not (url := url or default_tank()):
        raise RequestError(f"There is no default tank. Give --from URL, or set {TANK_VARIABLE}.")
    if not (models or suite):
        raise RequestError("Name what to pull, or give --suite NAME. sharkbench tank list --from URL shows the names.")
    if output and (to or suite or len(models) > 1 or len(_queries(gather_requests(models, None, given))) > 1):
        raise RequestError("-o writes one Artifact. Give one NAME and one shape, and neither --suite nor --to.")
    if to is not None and not (to.strip() and is_folder(to)):
        raise RequestError("--to writes a folder. To copy to another tank, pull to a folder and upload that.")
    if output:
        require_writable(output)
    remote, settings = open_remote(url, bool(given.get("offline"))), gather_requests([], None, given).settings
    with open_run(replace(settings, engines=("iree",))) as run:
        tank = Tank(run.cache, remote)
        rows = sorted(tank.remote_rows.values(), key=lambda row: row.time, reverse=True)
        moved, chosen = Transferred([], tank.traffic), []
        for query in _queries(gather_requests(models, suite, given, partial(_every_in, tank))):
            query = query if suite else _in_its_only_precision(rows, query)
            try:
                chosen += _to_carry(rows, query) if to else [(*choose(run, rows, query, may_move=True), query)]
            except Unavailable as error:
                if not suite:
                    raise
                log.warning("%s", error)
        if not chosen:
            raise RequestError(f"{remote} has nothing of the suite {suite}.")
        records: dict[str, StoredRecord] = {}
        for row, fits, query in chosen:
            stored = records[row.digest] = tank.record(row.digest)
            if to or with_baselines:
                tank.fetch(stored, [entry for entry in stored.record.entries if entry.kind in SHARED_KINDS])
            if not to:
                _deliver(run, tank, stored.row, fits, query, moved, output)
        moved.rows = [stored.row for stored in records.values()]
        if to:
            Tank(run.cache).push(list(records.values()), open_remote(to))
        return moved


def _queries(requests: Requests) -> list[Query]:
    named = tuple(name for name in ("target", "recipe", "precision", "weights") if name in requests.options)
    cases = (case for model in requests.models for case in parse_request(model, requests.options)[0])
    return [Query.of(replace(case, full_size=not requests.suite), requests.catalog, named) for case in cases]


def _in_its_only_precision(rows: list[Row], query: Query) -> Query:
    stored = {row.case.precision for row in named_rows(rows, query)}
    if "precision" in query.named or query.digest or len(stored) != 1 or query.case.precision in stored:
        return query
    log.warning("the tank has %s only in %s, so that is pulled", query.case.model, precision := stored.pop())
    return replace(query, case=replace(query.case, precision=precision))


def _every_in(tank: Tank, kind: str) -> list[str]:
    return sorted({row.names[0] for row in tank.rows if row.names[0].startswith(f"{kind}:")})


def _to_carry(rows: list[Row], query: Query) -> list[tuple[Row, bool, Query]]:
    """What `pull --to` copies: the latest build for each kind of machine, since the destination is unknown."""
    matching = matching_rows(rows, query)
    if "target" in query.named:
        matching = [row for row in matching if query.case.target in (row.case.target, row.case.backend)] or matching
    kinds = {repr((replace(row.case, model=""), row.fit, "source" in row.keys)): row for row in reversed(matching)}
    return [(row, True, query) for row in kinds.values()]


def _deliver(run: Run, tank: Tank, row: Row, fits: bool, query: Query, moved: Transferred, output: Path | None) -> None:
    """Fetches the Artifact, or compiles the Program. Either is checked here, unless its builder has checked it."""
    asked = replace(query.case, model=f"{query.case.model}{PIN}{row.digest}") if query.digest else query.case
    if query.digest and "target" not in query.named:
        asked = replace(asked, target=row.case.backend)
    if not fits:
        log.info("no Artifact of %s fits, so its Program is compiled", row.names[0])
        _require_compiler(run, row)
    build = build_of(run, tank, row, fits, asked, Placement() if fits else place(run, asked, compiles=True))
    folder, candidate = build.origin.folder if isinstance(build.origin, StoredArtifact) else None, None
    if not fits:
        candidate = qualify(run, checkable(build), "iree", ENGINE)
    elif folder and _awaits_check(run, folder):
        log.info("%s was built for another machine than its builder's, so it is checked here", row.names[0])
        candidate = examine_artifact(run, folder)
    if candidate:
        moved.results.append(candidate.result)
        folder = candidate.folder
    if folder and output:
        write_output(folder, output, candidate.result if candidate else None)
    if folder:
        moved.folders[row.digest] = output or folder


def _require_compiler(run: Run, row: Row) -> None:
    """One of the runtime's own release, or what it built could not run here."""
    compiler, runtime = map(installed_version, (COMPILER_PACKAGE, RUNTIME_PACKAGE))
    if run.toolchain or (compiler and same_release(runtime, compiler)):
        return
    fixes = [f"pip install {COMPILER_PACKAGE}=={runtime}"] if runtime else []
    if row.fit and not same_release(runtime, row.fit.runtime_version):
        fixes.insert(0, f"pip install {RUNTIME_PACKAGE}=={row.fit.runtime_version}")
    fixes = fixes or [f"pip install {COMPILER_PACKAGE} {RUNTIME_PACKAGE}"]
    have = (
        f"{COMPILER_PACKAGE} {compiler} is of another release" if compiler else f"{COMPILER_PACKAGE} is not installed"
    )
    raise RequestError(
        f"No Artifact in the tank fits this machine and IREE runtime {runtime or '(none)'}, and its Program cannot be "
        f"compiled for them, since {have}. Run: {'. Or else: '.join(fixes)}"
    )


def _awaits_check(run: Run, folder: Path) -> bool:
    if Manifest.open(folder).checked:
        return False
    obstacle = describe_artifact(folder, run.settings.device, run.devices).obstacle
    return not obstacle and bool(Golden.open(folder / GOLDEN_FOLDER).sets)
