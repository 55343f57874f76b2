"""Resolves the CASE of bisect, reduce and locate to a folder: a reproducer, or an Artifact that passes."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case, only_given, refuse_options
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.result import Result
from sharkbench.errors import TIME, RequestError
from sharkbench.errors.symptom import headline
from sharkbench.pipeline.jobs import qualify_all
from sharkbench.pipeline.run import Run, open_run
from sharkbench.reproducers.document import Reproducer, is_reproducer
from sharkbench.reproducers.trust import refuse_file_flags, refuse_file_flags_in
from sharkbench.request.settings import Settings, parse_one_shape, parse_request
from sharkbench.sources import is_artifact
from sharkbench.sources.graphs.source import kind_of
from sharkbench.sources.mlir.finding import gives_program
from sharkbench.suite.history.database import History, open_history
from sharkbench.suite.history.naming import CASE_ID, find_case
from sharkbench.suite.night import Night, Outcome
from sharkbench.suite.privacy import original_case
from sharkbench.suite.transfer import FileTransfer
from sharkbench.toolchains.lookup import VERSION

# What a reproducer or a night has settled. The rest of a Case's options would ask for another Case.
OPEN_FIELDS = ("model", "trust_remote_code")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TriageInput:
    """What triage works on. Without a `reproducer` it passes, and `folder` is its Artifact if it has one.

    `case` names the model behind it, which may be loaded only if it `is_trusted`. `results` are of building it now.
    """

    folder: Path | None
    reproducer: Reproducer | None
    case: Case
    is_trusted: bool
    results: list[Result]


@contextmanager
def open_input(name: str, options: dict[str, Any]) -> Iterator[tuple[Run, TriageInput]]:
    options = only_given(options)
    run_name, path = options.pop("run", None), Path(name).expanduser()
    if CASE_ID.fullmatch(name.lower()) and not path.exists():
        asked = _refuse_other_case(options, "a Case of a nightly run")
        with open_history(must_exist=True) as history:
            night, outcome = find_case(history, name.lower(), run_name)
            with open_night_input(history, night, outcome, options, asked.trust_remote_code) as opened:
                yield opened
        return
    if run_name:
        raise RequestError(f"--run chooses among the runs that have a Case id, and {name} is none. Leave it out.")
    if is_reproducer(path):
        asked, reproducer = _refuse_other_case(options, "a reproducer"), Reproducer.open(path)
        with _open({"iree": _release_of(reproducer, options), **_limits_of(reproducer), **options}) as run:
            yield run, _stored(run, path, asked.trust_remote_code)
    else:
        case, _ = parse_one_shape("This command", name, options)
        with _open(options) as run:
            yield run, _built(run, case)


@contextmanager
def open_night_input(
    history: History, night: Night, outcome: Outcome, options: dict[str, Any], is_allowed: bool
) -> Iterator[tuple[Run, TriageInput]]:
    """Opens a run's kept reproducer, or builds again. Runs travel, so their code runs only if that `is_allowed`."""
    if "iree" not in options and not (may_run_toolchain(night) or is_allowed):
        raise RequestError(
            f"The run {night.id} names the build folder {night.iree}, and may be someone else's. "
            f"To run the compiler in that folder, add: {shlex.join(['--iree', night.iree])}"
        )
    own = {name: value for name, value in night.request.options.items() if name in Settings.__dataclass_fields__}
    with _open({**own, "iree": night.iree, "rebuild": None, **options}) as run:
        case = original_case(run.cache, outcome.planned.case)
        if outcome.reproducer and history.blobs.restore(run.cache, outcome.reproducer):
            folder = FileTransfer(run.cache).unpack(outcome.reproducer)
            is_trusted = bool(options.get("trust_remote_code")) or (is_allowed and not is_artifact(case.model))
            if not is_allowed:
                refuse_file_flags_in(folder)
            yield run, TriageInput(folder, Reproducer.open(folder), case, is_trusted, [])
        else:
            yield run, _built(run, loadable(case, is_allowed))


def may_run_toolchain(night: Night) -> bool:
    """A release comes from the user's own package index, but a folder could hold any program."""
    return night.is_own or bool(VERSION.fullmatch(night.iree))


def loadable(case: Case, is_trusted: bool) -> Case:
    """Vets a Case that someone else may have written. Unless it `is_trusted`, nothing that it names may run."""
    kind = kind_of(Path(case.model).expanduser())
    if is_trusted:
        return replace(case, trust_remote_code=True) if kind in ("pt2", "torchscript") else case
    if case.trust_remote_code or ".py:" in case.model or kind == "torchscript":
        raise RequestError(f"That needs the model {case.model}, which runs code. To allow it, add --trust-remote-code.")
    refuse_file_flags(case.iree_flags)
    return case


def require_failure(given: TriageInput, kinds: tuple[str, ...], command: str) -> tuple[Path, Reproducer]:
    """Gives its folder and its reproducer, and refuses a failure of a kind that the command cannot serve."""
    if not (given.folder and (reproducer := given.reproducer)):
        raise RequestError(f"{given.case.model} does not fail, so there is nothing to {command}.")
    if reproducer.kind not in kinds:
        advice = {
            "frontend": "That is before IREE sees it.",
            "slowdown": "Its report has the time of each dispatch, and sharkbench bisect finds the release.",
        }.get(reproducer.kind, "There are no numbers to look at. Use sharkbench reduce or bisect.")
        raise RequestError(
            f"{command} cannot serve a failure at {reproducer.stage}: {headline(reproducer.error)}\n{advice}"
        )
    return given.folder, reproducer


def _open(options: dict[str, Any]) -> Any:
    settings = parse_request("", options)[1]
    return open_run(replace(settings, engines=("iree",), tests_compiler=True))


def _refuse_other_case(options: dict[str, Any], what: str) -> Case:
    asked = parse_request("", options)[0][0]
    refuse_options(asked, tuple(asked.changed_fields().keys() - {*OPEN_FIELDS}), f"{what}, which has its own")
    return asked


def _release_of(reproducer: Reproducer, options: dict[str, Any]) -> str | None:
    if VERSION.fullmatch(version := reproducer.toolchain.get("version", "")):
        return version
    if "iree" not in options:
        log.warning("it was made with the build %s, and the installed IREE is used. Give that with --iree DIR", version)
    return None


def _limits_of(reproducer: Reproducer) -> dict[str, Any]:
    """The limit that it met, and the threads that it ran on."""
    limit = reproducer.limit
    met = {"timeout": limit} if reproducer.ending == TIME else {"memory_limit": limit and limit / 1e9}
    return met | {"threads": reproducer.threads if reproducer.has_artifact else None}


def _stored(run: Run, folder: Path, is_trusted: bool) -> TriageInput:
    reproducer = Reproducer.open(folder)
    run.cache.hold_folder(folder)
    if missing := [name for name in reproducer.files if not (folder / name).is_file()]:
        raise RequestError(f"The reproducer {folder} lacks {missing[0]}. Copy the whole folder again.")
    if not is_trusted:
        refuse_file_flags_in(folder)
    return TriageInput(folder, reproducer, reproducer.case, is_trusted, [])


def _built(run: Run, case: Case) -> TriageInput:
    """Builds and checks the Case. After a fallback, it gives the failure of the Case's own recipe."""
    (candidates,) = qualify_all(run, [case], None, "compile")
    candidate = candidates["iree"].preferred or candidates["iree"]
    result = candidate.result
    if result.status == "skipped" or (result.is_failure and not result.reproducer):
        raise RequestError(f"{result.error} {' '.join(candidates['iree'].result.notes)}")
    folder = Path(result.reproducer) if result.reproducer else candidate.folder
    reproducer = Reproducer.open(Path(result.reproducer)) if result.reproducer else None
    if folder and not reproducer and Golden.open(folder / GOLDEN_FOLDER).is_empty:
        folder = None  # There is nothing to race or to look at.
    if is_artifact(case.model) and not gives_program(case.model):
        # It may come from a tank, so the model that it names is not the user's own choice.
        named = Manifest.open(Path(case.model).expanduser()).case
        return TriageInput(folder, reproducer, named, case.trust_remote_code, [result])
    return TriageInput(folder, reproducer, case, True, [result])
