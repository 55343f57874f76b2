"""Tells from MODEL which kind of source it is."""

from pathlib import Path

from sharkbench.core.case import Case, flag_for
from sharkbench.core.errors import RequestError
from sharkbench.core.manifest import MANIFEST_FILE
from sharkbench.models.sources.base import Source
from sharkbench.models.sources.checkpoint import Checkpoint
from sharkbench.models.sources.python import LiveModule, PythonFile
from sharkbench.models.sources.repository import open_repository
from sharkbench.models.tasks import task_named

MODEL_FORMS = "MODEL is a Hub id, a model's folder, an Artifact's folder, or FILE.py:FUNCTION."


def is_artifact(model: str) -> bool:
    folder = Path(model).expanduser()
    return (folder / MANIFEST_FILE).is_file() and not any(folder.glob("*config.json"))


def open_source(case: Case, live: object | None, offline: bool, scratch: Path) -> Source:
    file, _, function = case.model.rpartition(":")
    if live is not None or file.endswith(".py"):
        refuse_options(case, ("task", "num_labels", "revision", "weights"), "a module that Python code builds")
        return LiveModule(live, scratch) if live is not None else PythonFile(Path(file).expanduser(), function, scratch)
    path = Path(case.model).expanduser()
    if path.suffix == ".py" and not path.is_dir():
        raise RequestError(f"Name the function that returns (module, inputs): {case.model}:FUNCTION")
    if path.is_file():
        in_checkpoint = (path.parent / "config.json").exists()
        raise RequestError(
            f"{case.model} is a file. " + (f"Pass its folder, {path.parent}." if in_checkpoint else MODEL_FORMS)
        )
    if case.task:
        task_named(case.task)
    return Checkpoint(open_repository(case.model, case.revision, offline), case, offline, scratch)


def refuse_options(case: Case, names: tuple[str, ...], kind: str) -> None:
    if given := [flag_for(name) for name in names if name in case.changed_fields()]:
        raise RequestError(f"{' and '.join(given)} cannot apply to {kind}. Leave that out.")
