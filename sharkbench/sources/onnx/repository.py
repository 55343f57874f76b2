"""An ONNX file in a Hub repository or a model's folder, with the tokenizer or the processor that lies there."""

from pathlib import Path, PurePosixPath
from typing import Any

from sharkbench.core.case import Case, refuse_options
from sharkbench.errors import RequestError
from sharkbench.files import hash_file
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Maker
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.files.repository import ADAPTER_CONFIG, CONFIG, Folder, Repository
from sharkbench.sources.files.staging import WEIGHTS
from sharkbench.sources.onnx import KIND, PACKAGES
from sharkbench.text import some_of
from sharkbench.workloads.base import AnyWorkload

SUFFIX, FOLDER, USUAL = ".onnx", "onnx", "model.onnx"


def folder_around(path: Path) -> tuple[Folder, str] | None:
    """The model's folder that a file here belongs to, and its place in that."""
    homes = (path.parent, *path.absolute().parents[1 : 1 + (path.absolute().parent.name == FOLDER)])
    home = next((each for each in homes if (each / CONFIG).is_file()), None)
    return (Folder(home, str(home)), path.absolute().relative_to(home.absolute()).as_posix()) if home else None


def only_file(repository: Repository) -> str | None:
    """The one to run, if the repository has ONNX files and no weights for PyTorch."""
    if {*WEIGHTS, ADAPTER_CONFIG} & set(repository.files):
        return None
    files = [f"{folder}/{name}".lstrip("/") for folder in ("", FOLDER) for name in repository.files_in(folder)]
    files = [each for each in files if each.lower().endswith(SUFFIX)]
    if len(usual := [each for each in files if PurePosixPath(each).name == USUAL] or files) > 1:
        raise RequestError(
            f"{repository.name} holds {some_of(files, 8)}. Name one, as in {repository.name}/{files[0]}."
        )
    return usual[0] if usual else None


def fetched(repository: Repository, file: str, make: Maker) -> list[Path]:
    """The file, and then its external data."""
    require(PACKAGES, f"Loading {file}")
    folder = PurePosixPath(file).parent

    def get(name: str) -> Path:
        place = folder / name
        if place.name not in (near := repository.files_in(str(place.parent).removeprefix("."))):
            others = [each for each in near if each.lower().endswith(SUFFIX)]
            fix = f"Beside it are {some_of(others, 8)}." if others else "Check the path."
            raise RequestError(f"{repository.name} has no file {place}. {fix}")
        return repository.get(str(place))

    path = get(PurePosixPath(file).name)
    return [path, *map(get, make(_list_data, str(path), hash_file(path), imports=("torch", "onnx_ir"))[1]["files"])]


def _list_data(_: Path, path: str, _hash: str) -> dict[str, Any]:
    from sharkbench.sources.onnx.graph import loading
    from sharkbench.sources.onnx.reading import external_files

    with loading(Path(path).name):
        return {"files": external_files(Path(path))}


class OnnxCheckpoint(Checkpoint):
    """Its config says what the graph takes and gives, so it needs no --inputs."""

    kind = KIND

    def __init__(
        self, repository: Repository, file: str, case: Case, offline: bool, scratch: Path, make: Maker
    ) -> None:
        refuse_options(case, ("weights", "layers", "num_labels", "float_type"), "an ONNX file")
        self._files, self._scratch = fetched(repository, file, make), scratch
        self._hashes = list(map(hash_file, self._files))
        super().__init__(repository, case, offline, scratch, make)
        self.packages = (*self.packages, *PACKAGES)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"graph": self._hashes}

    def fetch_weights(self, case: Case) -> None:
        return None

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.onnx.checkpoint import inspect_checkpoint

        return inspect_checkpoint(self.folder, self._files[0], case)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.onnx.checkpoint import load_checkpoint

        return load_checkpoint(self.folder, self._files[0], case, self._scratch)
