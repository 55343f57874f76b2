"""Finds a model's GGUF files, here or on the Hub, and serves them as a checkpoint."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.files import hash_file
from sharkbench.machine.packages import require, versions
from sharkbench.processing.resolved import RESOLVED_FILE
from sharkbench.sources.base import Maker
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.files.repository import ADAPTER_CONFIG, CONFIG, Folder, Repository, read_json
from sharkbench.sources.files.staging import WEIGHTS
from sharkbench.sources.quantised.formats import GGUF_INDEX
from sharkbench.text import some_of

SUFFIX = ".gguf"
SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)


def only_gguf(repository: Repository, case: Case) -> str | None:
    """The one to load, if the repository has GGUF files and no weights for PyTorch."""
    files = _models_among(repository.files)
    if not files or {*WEIGHTS, ADAPTER_CONFIG} & set(repository.files):
        return None
    # Many have a config that holds only a model_type.
    if case.weights == "random" and CONFIG in repository.files and len(read_json(repository, CONFIG)) > 1:
        return None
    if len(files) > 1:
        name = repository.name.rstrip("/")
        raise RequestError(f"{name} holds {some_of(files, 30)}. Name one, as in {name}/{files[0]}.")
    return files[0]


class GgufCheckpoint(Checkpoint):
    def __init__(
        self, repository: Repository, file: str, case: Case, offline: bool, scratch: Path, make: Maker
    ) -> None:
        require(("gguf",), f"Loading {file}")
        paths = _fetched(repository, file)
        try:
            self._hashes = list(map(hash_file, paths))
        except OSError as error:
            raise RequestError(f"{file} of {repository.name} cannot be read: {error.strerror}.") from error
        key = [self._hashes, versions("gguf", "tokenizers")]
        converted = make(_convert, list(map(str, paths)), case.weights == "pretrained", key)[0]
        super().__init__(Folder(converted, case.model, repository.commit), case, offline, scratch, make)
        (self.folder / GGUF_INDEX).symlink_to(converted / GGUF_INDEX)  # Not hashed, since it says where the files lie.
        self.repositories, self.packages = [repository], (*self.packages, "gguf")

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"gguf": self._hashes}

    def fetch_weights(self, case: Case) -> None:
        return None

    def _processor_owners(self) -> dict[str, Repository]:
        """Where the file's tokenizer is not known, the conversion has written why."""
        return dict.fromkeys({RESOLVED_FILE} & set(self._base.files), self._base) | super()._processor_owners()


def _parts_of(file: str) -> list[str]:
    if not (split := SPLIT.fullmatch(file)):
        return [file]
    return [f"{split[1]}-{number + 1:05}-of-{split[3]}{split[4]}" for number in range(int(split[3]))] or [file]


def _models_among(files: list[str]) -> list[str]:
    """A split model counts once. A projector or an importance matrix counts only where it is alone."""
    found = list(dict.fromkeys(_parts_of(each)[0] for each in files if each.lower().endswith(SUFFIX)))
    return [each for each in found if not re.search(r"mmproj|^imatrix|imatrix\.gguf", each.lower())] or found


def _fetched(repository: Repository, file: str) -> list[Path]:
    near, parts = repository.files_in(file.rpartition("/")[0]), _parts_of(file)
    if missing := [part for part in parts if PurePosixPath(part).name not in near]:
        others = f"Beside it are {some_of(models, 30)}." if (models := _models_among(near)) else "Check the path."
        fix = "Copy or download all parts." if len(missing) < len(parts) else others
        raise RequestError(f"{repository.name} has no file {some_of(missing, 3)}. {fix}")
    return list(map(repository.get, parts))


def _convert(output: Path, paths: list[str], with_weights: bool, _key: list[Any]) -> dict[str, Any]:
    from sharkbench.sources.gguf.conversion import write_checkpoint

    write_checkpoint(output, list(map(Path, paths)), with_weights)
    return {}
