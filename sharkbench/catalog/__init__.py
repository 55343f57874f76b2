"""The catalog: facts about models, as data. Ours is in tank/, and a user may add folders."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from sharkbench.catalog.paths import WHERE_PATHS_START, local_model, model_beside
from sharkbench.catalog.reading import mistake, read_catalog_file
from sharkbench.catalog.schema import CatalogEntry, CatalogFile, Shapes, Suite, short_name
from sharkbench.core.case import GENERATION_FIELDS, Case, local_path
from sharkbench.errors import RequestError

HERE = Path(__file__).parent
# A wheel holds it inside the package, and a checkout beside it.
TANK = HERE / "data" if (HERE / "data").is_dir() else HERE.parents[1] / "tank"
OWN_FILES = ("models.toml", "suites.toml", "architectures.toml", "expectations.toml")


class Catalog:
    """Each layer is one folder's files. A later layer replaces what has the same name."""

    def __init__(self, layers: list[list[CatalogFile]]) -> None:
        self.entries: dict[str, CatalogEntry] = {}
        self.suites: dict[str, Suite] = {}
        for files in layers:
            self.entries |= _by_name(entry for file in files for entry in file.models)
            self.suites |= _suites_of(files)
        files = [file for files in layers for file in files]
        self.architectures = {name: settings for file in files for name, settings in file.architectures.items()}
        self.expected_failures = [failure for file in files for failure in file.expected_failures]

    def find(self, model: str) -> CatalogEntry | None:
        """By its name, or else the first with this id, with or without the owner."""
        name = model.lower()
        with_id = (entry for entry in self.entries.values() if name in (entry.id.lower(), short_name(entry.id)))
        return self.entries.get(name) or next(with_id, None)

    def entry_for(self, model: str) -> CatalogEntry | None:
        """A folder here comes before a name in the catalog."""
        return None if Path(model).expanduser().is_dir() else self.find(model)

    def names_of(self, model: str) -> list[str]:
        """What a tank knows a model by, its own name first. An entry's alias stands for its task too."""
        if not (entry := self.entry_for(model)):
            is_path = Path(model.partition(".py:")[0] + ".py" * (".py:" in model)).expanduser().exists()
            own = short_name(str(Path(model).expanduser().resolve())) if is_path else model
            names = [own, short_name(own), model]
        elif self.find(entry.id) is entry and not (
            entry.id.startswith((".", "/", "~")) or model_beside(entry.file, entry.id)
        ):
            names = [entry.id, entry.name, short_name(entry.id)]
        else:
            names = [entry.name]
        return list(dict.fromkeys(name.lower() for name in names))

    def names_in(self, model: str, member: str) -> list[str]:
        """Of what MODEL came to. A member of a folder goes by its path from there, and by its last name."""
        folder = Path(self.applied(Case(model)).model).expanduser()
        if folder not in Path(member).parents:
            return self.names_of(model)
        return list(dict.fromkeys([Path(member).relative_to(folder).as_posix().lower(), short_name(member)]))

    def applied(self, case: Case) -> Case:
        """The entry fills in what the request leaves open. Its shapes go together, and with its task."""
        if not (entry := self.entry_for(case.model)):
            return case
        given = case.changed_fields().keys()
        case = replace(case, model=_local_form(entry) or case.model, revision=case.revision or entry.revision)
        if case.task not in (None, entry.task) or case.revision != entry.revision or case.ip_adapter:
            return case
        if entry.inputs and not (case.inputs or case.items):
            case = replace(case, inputs=str(entry.file.parent / Path(entry.inputs).expanduser()))
        sizes = {} if case.inputs or case.items or case.dynamic else entry.sizes
        if (given & Shapes.model_fields.keys()) - {"batch_size"}:
            sizes = {name: size for name, size in sizes.items() if name == "batch_size"}
        if case.full_size and entry.file.parent == TANK:  # Our own lengths are for timing, and so is a batch of 1.
            sizes = {name: size for name, size in sizes.items() if name not in ("seq_len", "prompt_len", "new_tokens")}
            sizes = {name: size for name, size in sizes.items() if (name, size) != ("batch_size", 1)}
        if case.mode == "train":  # It runs a language model's forward pass.
            sizes = {name: size for name, size in sizes.items() if name not in GENERATION_FIELDS}
        defaults = {"task": entry.task, "num_labels": entry.num_labels, **sizes}
        return replace(case, **{name: value for name, value in defaults.items() if name not in given})  # type: ignore[arg-type]

    def suite(self, name: str) -> Suite:
        if name.lower() not in self.suites:
            near = get_close_matches(name.lower(), self.suites, 1) or self.suites
            raise RequestError(f"There is no suite {name!r}. Use {' or '.join(near)}, or add yours with --catalog.")
        return self.suites[name.lower()]

    def members(self, name: str, every: Callable[[str], list[str]]) -> list[str]:
        """The MODELs of a suite. `every` lists all models of a kind that only their library knows."""
        suite = self.suite(name)
        if unused := sorted(set(suite.tags) - {tag for entry in self.entries.values() for tag in entry.tags}):
            raise mistake(suite.file, f"suites.{name}.tags", f"no model has the tag {unused[0]}. Give it to one")
        tagged = [
            entry.name
            for entry in self.entries.values()
            if (suite.every == "checkpoint" or set(entry.tags) & set(suite.tags))
            and not set(entry.tags) & set(suite.except_tags)
        ]
        listed = [model if self.find(model) else _member(suite, name, model) for model in suite.models]
        derived = every(suite.every) if suite.every and suite.every != "checkpoint" else []
        if members := [*listed, *tagged, *derived]:
            return list(dict.fromkeys(members))
        raise mistake(suite.file, f"suites.{name}", "it selects no model. Give it models or tags")


def open_catalog(folders: Iterable[str] = ()) -> Catalog:
    return Catalog(
        [list(map(_read, files)) for files in ([TANK / name for name in OWN_FILES], *map(_files_in, folders))]
    )


def _read(path: Path) -> CatalogFile:
    """Once for each state of the file, since a suite asks for every model."""
    found = path.stat()
    return _read_once(path, found.st_mtime_ns, found.st_size)


@lru_cache(256)
def _read_once(path: Path, *state: int) -> CatalogFile:
    return read_catalog_file(path)


def _files_in(folder: str) -> list[Path]:
    path = Path(folder).expanduser().absolute()
    if path.is_file():
        return [path]
    # Editors and macOS leave hidden copies beside a file, and a project's own settings are no catalog.
    files = [each for each in sorted(path.glob("*.[tT][oO][mM][lL]")) if not each.name.startswith((".", "pyproject"))]
    if not files:
        fault = "holds no .toml file" if path.is_dir() else "does not exist"
        raise RequestError(f"--catalog {folder} {fault}. Give a folder with a file such as models.toml.")
    return files


def _by_name(entries: Iterable[CatalogEntry]) -> dict[str, CatalogEntry]:
    named: dict[str, CatalogEntry] = {}
    for entry in entries:
        if (first := named.setdefault(entry.name, entry)) is not entry:
            advice = f"{first.id} in {first.file.name} is called {entry.name} too. Give one of them an alias"
            raise mistake(entry.file, f"models.id ({entry.id})", advice)
    return named


def _suites_of(files: list[CatalogFile]) -> dict[str, Suite]:
    suites: dict[str, Suite] = {}
    for name, suite in (item for file in files for item in file.suites.items()):
        if (first := suites.setdefault(name, suite)) is not suite:
            raise mistake(suite.file, f"suites.{name}", f"{first.file.name} has a suite of this name. Rename one")
    return suites


def _local_form(entry: CatalogEntry) -> str | None:
    """MODEL for an entry that is not on the Hub."""
    return local_model(entry.file, f"models.id ({entry.id})", entry.id) or (entry.id if ":" in entry.id else None)


def _member(suite: Suite, name: str, model: str) -> str:
    key = f"suites.{name}.models ({model})"
    if not (found := local_model(suite.file, key, model)) and local_path(model):
        raise mistake(suite.file, key, f"it lies only in the working folder. {WHERE_PATHS_START}")
    return found or model
