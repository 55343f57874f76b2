"""The files of a model, in a local folder or on the Hugging Face Hub."""

import json
import logging
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError, Unavailable, summarise
from sharkbench.machine.packages import require

HUB_TIMEOUT_S = 30
MAX_JSON_BYTES = 256 << 20
# A repository is known by one of these.
CONFIG, ADAPTER_CONFIG, PIPELINE_INDEX = MARKS = ("config.json", "adapter_config.json", "model_index.json")
# One that has none, such as one of GGUF files, is found offline by this, which the Hub gives to all.
LAST_MARK = ".gitattributes"
log = logging.getLogger(__name__)


class Repository(ABC):
    """`files` are the names at its top level, and `used` holds those that were asked for so far."""

    is_public = False

    def __init__(self, name: str, commit: str | None) -> None:
        self.name, self.commit, self.files = name, commit, self.files_in("")
        self.used: dict[str, Path] = {}

    @abstractmethod
    def get(self, file: str) -> Path: ...

    @abstractmethod
    def files_in(self, folder: str) -> list[str]: ...


class Folder(Repository):
    """An adapter that came out of a tank has its `base` model with it."""

    def __init__(self, path: Path, name: str, commit: str | None = None, base: "Folder | None" = None) -> None:
        self.path, self.base = path.resolve(), base
        super().__init__(name, commit)

    def get(self, file: str) -> Path:
        return self.used.setdefault(file, self.path / file)

    def files_in(self, folder: str) -> list[str]:
        children = (self.path / folder).glob("*") if folder else self.path.iterdir()  # Only a subfolder may be absent.
        return sorted(child.name for child in children if child.exists())


class Subfolder(Repository):
    def __init__(self, parent: Repository, folder: str) -> None:
        self._parent, self._folder = parent, folder
        super().__init__(f"{parent.name}/{folder}", parent.commit)

    def get(self, file: str) -> Path:
        return self._parent.get(f"{self._folder}/{file}")

    def files_in(self, folder: str) -> list[str]:
        return self._parent.files_in(f"{self._folder}/{folder}".rstrip("/"))


class Hub(Repository):
    """Pinned to the commit that the revision named when it was opened."""

    def __init__(self, name: str, revision: str | None, marks: tuple[str, ...] = MARKS) -> None:
        import huggingface_hub

        info = huggingface_hub.model_info(name, revision=revision, timeout=HUB_TIMEOUT_S)
        self.is_public = not (info.private or info.gated)
        self._paths = sorted(sibling.rfilename.rpartition("/") for sibling in info.siblings or ())
        super().__init__(name, info.sha)
        # A download by the revision's own name lets --offline resolve that name later.
        names = {sibling.rfilename for sibling in info.siblings or ()}
        for file in names & set(marks) or names & {LAST_MARK}:
            huggingface_hub.hf_hub_download(name, file, revision=revision, etag_timeout=HUB_TIMEOUT_S)

    def get(self, file: str) -> Path:
        import huggingface_hub

        try:
            path = huggingface_hub.hf_hub_download(self.name, file, revision=self.commit)
        except Exception as error:
            raise _explain(error, self.name, self.commit) from error
        return self.used.setdefault(file, Path(path))

    def files_in(self, folder: str) -> list[str]:
        return [file for parent, _, file in self._paths if parent == folder]


def hub_file(model: str, suffix: str) -> tuple[str, str] | None:
    """The repository and the file of OWNER/NAME/PATH, if that ends in `suffix`."""
    parts = model.split("/")
    is_local = model.startswith(("/", ".", "~")) or Path(parts[0]).exists()
    is_file = len(parts) > 2 and model.lower().endswith(suffix) and not is_local
    return ("/".join(parts[:2]), "/".join(parts[2:])) if is_file else None


def open_repository(name: str, revision: str | None, offline: bool, *wanted: str) -> Repository:
    """A repository that has none of the usual marks is known by a `wanted` file."""
    path, marks = Path(name).expanduser(), (*MARKS, *wanted)
    if name and path.is_dir():
        if revision:
            raise RequestError(f"--revision is for Hub models, and {name} is a local folder. Leave it out.")
        return Folder(path, name)
    if not name.strip() or name.startswith(("/", ".", "~")) or name.count("/") > 1 or name.endswith("/"):
        raise Unavailable(f"There is no folder {name!r}. Give a model's folder, or a Hub id such as owner/name.")
    require(("huggingface-hub",), "A model from the Hub")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        if not offline:
            return Hub(name, revision, marks)
        if downloaded := _downloaded(name, revision, marks):
            return downloaded
    except Exception as error:
        if _status(error) in (None, 429, 500, 502, 503, 504) and (downloaded := _downloaded(name, revision, marks)):
            log.warning("the Hub cannot be reached, so this is the copy of %s that was downloaded before", name)
            return downloaded
        raise _explain(error, name, revision) from error
    raise Unavailable(f"{name} is not a folder here, and has not been downloaded. Run once without --offline.")


def read_json(repository: Repository, file: str) -> Any:
    path = repository.get(file)
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is larger than {MAX_JSON_BYTES >> 20} MiB")
        content = json.loads(path.read_bytes())  # From bytes, a byte-order mark and UTF-16 are understood.
        if not isinstance(content, dict):
            raise ValueError("it holds no JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise RequestError(
            f"{file} of {repository.name} cannot be read: {error}. Mend it, or save the model again."
        ) from error
    return content


def _downloaded(name: str, revision: str | None, marks: tuple[str, ...]) -> Folder | None:
    import huggingface_hub

    for file in (*marks, LAST_MARK) if marks == MARKS else marks:
        try:
            found = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
        except ValueError:
            return None
        if isinstance(found, str):
            snapshot = Path(found).parents[file.count("/")]
            return Folder(snapshot, name, commit=snapshot.name)
    return None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)


def _explain(error: Exception, name: str, revision: str | None) -> RequestError:
    from huggingface_hub import errors

    login = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return Unavailable(f"{name} is gated. Ask for access at https://huggingface.co/{name}, then {login}.")
    if isinstance(error, errors.HFValidationError):
        return Unavailable(f"{name!r} is neither a folder nor a Hub id such as owner/name. Check the spelling.")
    if revision and _status(error) == 404 and not isinstance(error, errors.RepositoryNotFoundError):
        return RequestError(f"The Hub has no revision {revision!r} of {name}. Check --revision.")
    if _status(error) in (401, 403, 404):
        return Unavailable(
            f"{name} is not a folder here, and the Hub does not serve it (HTTP {_status(error)}). "
            f"Check the spelling. If it is private or gated, {login}."
        )
    return Unavailable(
        f"Cannot download {name} from the Hub ({summarise(error, 1)}). "
        "Check the network, the proxy and the free disk space, or pass a local folder."
    )
