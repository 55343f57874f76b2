"""`tank build`: takes models through the stages, and writes a record of each build."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import groupby
from multiprocessing.pool import ThreadPool
from operator import attrgetter
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from sharkbench.artifacts.shipping import public_notes, write_public_golden
from sharkbench.builds.build import Build, StoredArtifact, StoredProgram
from sharkbench.core.case import Case, require_count
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import Manifest
from sharkbench.core.result import Result
from sharkbench.engines import DEFAULT_ENGINES
from sharkbench.errors import RequestError
from sharkbench.files import hash_file, hash_value
from sharkbench.pipeline.jobs import qualify_all
from sharkbench.pipeline.output import with_verdict
from sharkbench.pipeline.placement import place
from sharkbench.pipeline.qualify import Candidate, refused
from sharkbench.pipeline.recall import REPOSITORY_FOLDERS
from sharkbench.pipeline.run import Run, open_run
from sharkbench.request.settings import parse_options
from sharkbench.store import records
from sharkbench.store.cache import Entry
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import (
    ARTIFACT,
    GOLDEN,
    PROCESSOR,
    PROGRAM,
    SOURCE,
    Fit,
    Record,
    StoredEntry,
    StoredRecord,
)
from sharkbench.tank.requests import Requests, require_files

MAX_JOBS = 256
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    cases: list[Case]
    names: list[str]


def build_all(requests: Requests, with_baselines: bool = False, jobs: int = 1, name: str | None = None) -> list[Result]:
    """Builds and records each model. One of several that cannot be served is a Result, and the others go on."""
    if not requests.models:
        raise RequestError("Name a MODEL, or give --suite NAME. sharkbench tank list shows both.")
    require_count("jobs", jobs, MAX_JOBS)
    require_files(requests)
    work = [
        _Job(list(cases), [name.lower()] if name else requests.catalog.names_in(model, member))
        for model in requests.models
        for member, cases in groupby(
            parse_options(model, requests.options, full_size=not requests.suite)[0], attrgetter("model")
        )
    ]
    if name is not None and (len(work) > 1 or name.split() != [name] or "@" in name):
        raise RequestError("--name gives one model a name of one word, such as support-bot-v2.")
    settings = replace(requests.settings, engines=DEFAULT_ENGINES if with_baselines else ("iree",))
    jobs, results = min(jobs, len(work)), []
    with ExitStack() as stack:
        runs = [stack.enter_context(open_run(settings, among=jobs)) for _ in range(jobs)]
        place(runs[0], work[0].cases[0], compiles=True)  # A wrong target or flag is the request's fault.
        existing, idle = LocalRecords(runs[0].cache).all(), SimpleQueue[Run]()
        if name is None:
            _require_own_names(work, existing)
        for run in runs:
            idle.put(run)

        def one(job: _Job) -> list[Result]:
            run = idle.get()
            try:
                return list(_build(run, job, existing))
            except RequestError as error:
                if len(work) == 1:
                    raise
                return [refused(run, case, error) for case in job.cases]
            finally:
                idle.put(run)

        for number, own in enumerate(stack.enter_context(ThreadPool(jobs)).imap(one, work), 1):
            log.info("%d of %d: %s is %s", number, len(work), own[0].model, own[0].outcome)
            results += own
    for result in (result for result in results if result.engine == "iree"):
        _compare_with_expectation(result, requests)
    return results


def record_case(case: Case, settings: dict[str, Any], requests: Requests, names: list[str]) -> None:
    """For what `compile` has built, so the cache holds most of it."""
    job, model = _Job([case], names), case.model
    with open_run(replace(requests.settings, engines=("iree",), **settings)) as run:
        _require_own_names([job], existing := LocalRecords(run.cache).all())
        if failures := [result for result in _build(run, job, existing) if result.is_failure]:
            raise RequestError(f"{model} no longer builds as it was compiled. {failures[0].error}")


def _require_own_names(work: list[_Job], existing: list[StoredRecord]) -> None:
    """Refuses two local models of one name. That is the end of a path, which runs of a trainer share."""

    def place_of(model: str) -> Path | None:
        path = Path(model.partition(".py:")[0] + ".py" * (".py:" in model)).expanduser()
        return path.resolve() if path.exists() else None

    owners = {each.record.names[0]: each.record.case.model for each in sorted(existing, key=lambda it: it.record.time)}
    for job in work:
        name, model = job.names[0], job.cases[0].model
        other, owners[name] = owners.get(name, model), model
        if len({place_of(model), place_of(other)} - {None}) > 1:
            raise RequestError(
                f"{other} and {model} would both be called {name}. "
                f"Build this one with --name OTHER-NAME, or with --name {name} as the other's successor."
            )


def _build(run: Run, job: _Job, existing: list[StoredRecord]) -> Iterator[Result]:
    run.touched.clear()
    for candidates in qualify_all(run, job.cases, None, "compile", builds_only=True):
        if record := record_of(run, candidates["iree"], job.names):
            candidates["iree"].result.details["record"] = LocalRecords(run.cache).add_built(record, existing).digest
        run.touched.clear()
        yield from (candidate.result for candidate in candidates.values())


def record_of(run: Run, candidate: Candidate, names: list[str]) -> Record | None:
    """A build's record. A Program that IREE fails on is kept, for another compiler. A wrong Artifact is not."""
    if not (build := candidate.build):
        return None
    given = build.origin.entry if isinstance(build.origin, (StoredProgram, StoredArtifact)) else None
    touched = [*filter(None, [given]), *run.touched]
    programs, goldens = ([entry for entry in touched if entry.kind == kind] for kind in (PROGRAM, GOLDEN))
    artifacts = [entry for entry in touched if entry.kind == ARTIFACT and entry.folder == candidate.folder]
    if not (programs or artifacts):
        return None
    if build.case.private_values:
        goldens = [_public(run, golden, build.case) for golden in goldens]
    # The last variant that was tried is the one that passed, and the first is the one that was asked for.
    entries = [*(programs[-1:] if artifacts else programs[:1]), *goldens]
    entries.append(_copied(run, PROCESSOR, build.origin.processor_files(), {}))
    if "torch" in run.settings.engines:
        entries += [*(entry for entry in touched if entry.kind == "onnx"), *_source(run, candidate, build)]
    manifest, local_records = Manifest.open(artifacts[0].folder) if artifacts else None, LocalRecords(run.cache)
    stored = list(map(local_records.keep, {entry.folder: entry for entry in entries}.values()))
    if manifest:
        stored.append(_with_manifest(run, local_records.keep(artifacts[0]), with_verdict(manifest, candidate.result)))
    return Record(
        format_version=records.FORMAT_VERSION,
        names=names,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        edition=hash_value(build.model.key["source"] if build.has_model else build.golden_digest)[:16],
        case=build.case.redacted(),
        recipe=manifest.recipe if manifest else build.case.recipe,
        fit=Fit(**{name: getattr(manifest, name) for name in Fit.model_fields}) if manifest else None,
        entries=stored,
    )


def _public(run: Run, golden: Entry, case: Case) -> Entry:
    """A Golden without the user's own inputs. Its key differs, so it never passes for the full one."""

    def copy(folder: Path) -> dict[str, Any]:
        with run.cache.writing():
            write_public_golden(Golden.open(golden.folder), case, folder)
        return golden.facts | {"notes": public_notes(golden.facts["notes"])}

    return replace(run.cache.get(GOLDEN, {"public": golden.digest}, copy), seconds=golden.seconds)


def _with_manifest(run: Run, artifact: StoredEntry, manifest: Manifest) -> StoredEntry:
    """Swaps in a manifest with the check's verdict. The cache's own was written before the check."""
    written = LocalRecords(run.cache).keep(run.cache.get("manifest", asdict(manifest), manifest.save))
    return artifact.model_copy(update={"files": artifact.files | written.files})


def _source(run: Run, candidate: Candidate, build: Build) -> list[Entry]:
    """The checkpoint's files. Code and saved graphs are never stored, or a tank could have them run."""
    repositories = build.model.source.repositories if build.has_model else None
    if repositories is None:
        candidate.result.notes.append("A tank does not store such a model. For the baselines, carry its own files too.")
    if not repositories:
        return []
    placed = dict(zip(REPOSITORY_FOLDERS, repositories, strict=False))
    files = {f"{folder}/{name}": path for folder, each in placed.items() for name, path in each.used.items()}
    return [_copied(run, SOURCE, files, {folder: each.commit for folder, each in placed.items()})]


def _copied(run: Run, kind: str, files: Mapping[str, Path], facts: dict[str, Any]) -> Entry:
    def copy(folder: Path) -> dict[str, Any]:
        run.cache.copy_in(files, folder)
        return facts

    key = {"hashes": {name: hash_file(path) for name, path in files.items()}, "facts": facts}
    return replace(run.cache.get(kind, key, copy), seconds=0)


def _compare_with_expectation(result: Result, requests: Requests) -> None:
    names = requests.catalog.names_of(result.model)
    expected = [each for each in requests.catalog.expected_failures if each.covers(names, result.case)]
    if not expected or result.status in ("skipped", "compiled"):
        return
    if met := [each for each in expected if each.is_met_by(result.stage, result.error or "", result.status == "wrong")]:
        result.details["expected_failure"] = {"cause": met[0].cause, "fault": met[0].fault}
    else:
        result.notes.append(f"It was expected to fail at {expected[0].stage}: {expected[0].cause}")
