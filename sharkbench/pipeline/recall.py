"""Takes a model's files, or a build of it, out of a tank by name. None of this needs PyTorch or the Hub."""

import logging
from dataclasses import replace
from functools import partial

from sharkbench.builds.build import Build, Placement, StoredArtifact, StoredProgram
from sharkbench.core.case import LATE_FIELDS, Case
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.tasks import DIFFUSION_PARTS
from sharkbench.errors import RequestError, Unavailable
from sharkbench.files import hash_value
from sharkbench.pipeline.placement import context_of
from sharkbench.pipeline.run import Run
from sharkbench.pipeline.tank_choice import PIN, Query, choose, named_rows, of_latest_edition, revision_of
from sharkbench.request.settings import catalog_of
from sharkbench.sources.files.repository import Folder
from sharkbench.store.records import ARTIFACT, GOLDEN, PROCESSOR, PROGRAM, SOURCE, Row
from sharkbench.store.tank import Tank

# In a stored source: the model's own files, and those of an adapter's base.
REPOSITORY_FOLDERS = ("model", "base")
log = logging.getLogger(__name__)


def stored_source(run: Run, case: Case) -> Folder | None:
    assert run.tank
    if (query := Query.of(case, catalog_of(run.settings))).digest:
        return None  # What is pinned is a build, and another would be made from these.
    rows = [
        row
        for row in named_rows(run.tank.rows, query)
        if revision_of(row.case) == revision_of(case) and case.weights in ("random", row.case.weights)
    ]
    # A pipeline's record has the weights of its own part alone.
    rows = [row for row in rows if row.case.task == case.task and row.case.task in DIFFUSION_PARTS] or rows
    if not (rows := rows and [row for row in of_latest_edition(rows) if SOURCE in row.keys]):
        return None
    if not (stored := (sealed := run.tank.record(rows[0].digest)).record.first(SOURCE)):
        return None
    log.info("%s is not at hand, so its files come from the tank", case.model)
    entry, folder = run.tank.unpack(sealed, stored), None
    for name in reversed(REPOSITORY_FOLDERS):
        if (entry.folder / name).is_dir():
            folder = Folder(entry.folder / name, case.model, entry.facts.get(name), folder)
    return folder


def stored_builds(run: Run, cases: list[Case], cause: Unavailable, placement: Placement) -> list[Build]:
    """For a model that is not at hand, because of `cause`."""
    assert run.tank
    catalog = catalog_of(run.settings)
    queries = [Query.of(case, catalog, ("recipe",) * run.settings.tests_compiler) for case in cases]
    if not named_rows(run.tank.rows, queries[0]):
        raise cause
    try:
        chosen = [choose(run, run.tank.rows, query) for query in queries]
    except Unavailable as error:
        raise Unavailable(f"{cause} {error}") from error
    if cases[0].private_values and any(row.case.is_redacted for row, _ in chosen):
        raise Unavailable(
            f"{cause} The tank's build has only hashes of your inputs, so it cannot be checked on them. Leave them out."
        )
    log.info("%s is not at hand, so its build comes from the tank", cases[0].model)
    return [
        checkable(build_of(run, run.tank, *each, case, placement)) for each, case in zip(chosen, cases, strict=True)
    ]


def checkable(build: Build) -> Build:
    if not ((golden := Golden.open(build.golden)).sets or golden.is_empty):
        raise RequestError(
            f"The tank's {build.case.model} has no inputs to be checked on: it takes only its maker's own, which do "
            "not travel. Pull an Artifact that fits this machine, or compile the model itself."
        )
    return build


def build_of(run: Run, tank: Tank, row: Row, fits: bool, asked: Case, placement: Placement) -> Build:
    """What goes to the compiler is the request's alone. Flags from a tank could name any file."""
    sealed = tank.record(row.digest)
    own = {name: getattr(asked, name) for name in LATE_FIELDS}
    case = replace(sealed.record.case, recipe=sealed.record.recipe, trust_remote_code=False, **own)
    notes = (f"This is the tank's build of {row.time}, sha256:{row.digest[:12]}.",)
    context = replace(context_of(run, placement), step=partial(run.step, is_own=PIN in asked.model))
    parts = [sealed.record.first(kind) for kind in (PROGRAM, GOLDEN, PROCESSOR) if kind in row.keys]
    if not fits and len(found := list(filter(None, parts))) == 3:
        tank.fetch(sealed, found)
        program, golden, processor = (tank.unpack(sealed, each) for each in found)
        own_notes = map(str, golden.facts.get("notes", ()))
        stored = StoredProgram(program, processor.folder)
        return Build(case, stored, context, golden.folder, golden.digest, (*notes, *own_notes))
    if not (artifact := sealed.record.first(ARTIFACT)):
        raise RequestError(f"The record of {row.names[0]} has no Artifact and no whole Program. Build it again.")
    entry = tank.unpack(sealed, artifact)
    manifest = Manifest.open_intact(entry.folder)
    digest, own_notes = hash_value(manifest.files), map(str, manifest.notes)
    origin = StoredArtifact(entry.folder, entry if fits else None)
    return Build(case, origin, context, entry.folder / GOLDEN_FOLDER, digest, (*notes, *own_notes))
