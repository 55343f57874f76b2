"""A Transformers checkpoint, with or without an adapter, as a source."""

import json
import logging
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import Case
from sharkbench.core.errors import RequestError
from sharkbench.core.files import hash_file
from sharkbench.core.versions import require
from sharkbench.models.sources.base import Inspection
from sharkbench.models.sources.repository import Folder, Repository, open_repository, read_json

if TYPE_CHECKING:
    from sharkbench.models.generation.workload import Generative
    from sharkbench.models.workload import Workload

CONFIG, ADAPTER_CONFIG, PROCESSOR_CONFIG = "config.json", "adapter_config.json", "preprocessor_config.json"
GENERATION_CONFIG = "generation_config.json"
SENTENCE_ENCODER_MARK = "modules.json"
# In order of preference. Optimiser states and training arguments are pickles, and are never opened.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
PROCESSOR_FILES = (
    "tokenizer*.json", "tokenizer.model", "vocab.*", "merges.txt", "s*piece*.model", "*.spm",
    "special_tokens_map.json", "added_tokens.json", "*processor_config.json", "chat_template.*", CONFIG,
    GENERATION_CONFIG,
)  # fmt: skip
log = logging.getLogger(__name__)


class Checkpoint:
    """Transformers is shown a folder of links to just the files that were hashed, so the key misses nothing."""

    def __init__(self, repository: Repository, case: Case, offline: bool, scratch: Path) -> None:
        self.packages: tuple[str, ...] = ("torch", "transformers", "numpy")
        require(self.packages, "Loading a checkpoint")
        view = Path(tempfile.mkdtemp(dir=scratch))
        self.folder, self.adapter_folder = view / "model", view / "adapter"
        self._hashes: dict[str, str] = {}
        self._offline = offline
        self._base, self._adapter = repository, None
        if ADAPTER_CONFIG in repository.files:
            require(("peft",), "Merging an adapter")
            self.packages += ("peft",)
            self._base, self._adapter = _base_of(repository, offline), repository
            self._show(repository, ADAPTER_CONFIG, self.adapter_folder)
            self._show_weights(repository, ADAPTER_WEIGHTS, self.adapter_folder)  # They say what the head is.
        if CONFIG not in self._base.files:
            raise _not_a_model(self._base)
        for file in self._base.files:
            is_code = case.trust_remote_code and file.endswith(".py")
            if is_code or file in (CONFIG, PROCESSOR_CONFIG, GENERATION_CONFIG):
                self._show(self._base, file, self.folder)
        self.is_sentence_encoder = SENTENCE_ENCODER_MARK in self._base.files
        if self.is_sentence_encoder:
            self._base.get(SENTENCE_ENCODER_MARK)  # Offline, only what was downloaded is listed.

    @property
    def has_adapter(self) -> bool:
        return self._adapter is not None

    def identity(self) -> dict[str, Any]:
        commits = [repository.commit for repository in (self._base, self._adapter) if repository]
        return {"commits": commits, "files": dict(self._hashes), "sentence_encoder": self.is_sentence_encoder}

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.models.sources.pretrained import inspect_checkpoint

        return inspect_checkpoint(self, case)

    def fetch_weights(self, case: Case) -> None:
        if case.weights == "pretrained":
            self._show_weights(self._base, WEIGHTS, self.folder)

    def load(self, case: Case) -> "Workload | Generative":
        from sharkbench.models.sources.pretrained import load_checkpoint

        return load_checkpoint(self, case)

    def processor_files(self) -> dict[str, Path]:
        """A training checkpoint may have none. An adapter's own replace the base model's."""
        return {
            file: repository.get(file)
            for repository in filter(None, (self._base, self._adapter))
            for file in repository.files
            if any(fnmatch(file, pattern) for pattern in PROCESSOR_FILES)
        }

    def _show_weights(self, repository: Repository, choices: tuple[str, ...], folder: Path) -> None:
        first = next((file for file in choices if file in repository.files), None)
        if first is None:
            fix = "Run once without --offline" if repository.commit and self._offline else "Save the weights there"
            raise RequestError(
                f"{repository.name} has no weights: none of {', '.join(choices)}. {fix}, or use --weights random."
            )
        shards = (
            sorted(set(read_json(repository, first).get("weight_map", {}).values())) if first.endswith(".json") else []
        )
        if missing := [shard for shard in shards if shard not in repository.files]:
            raise RequestError(
                f"{repository.name} lacks {', '.join(missing)}, which {first} lists. Copy or download all shards."
            )
        log.info("reading the weights of %s", repository.name)
        for file in (first, *shards):
            self._show(repository, file, folder)

    def _show(self, repository: Repository, file: str, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        if file.endswith(".json"):  # Transformers reads plain UTF-8 only.
            content = read_json(repository, file)
            (folder / file).write_text(json.dumps(_without_kernel_choices(content) if file == CONFIG else content))
        else:
            (folder / file).symlink_to(repository.get(file))
        try:
            with (folder / file).open("rb") as stream:
                if stream.read(24) == b"version https://git-lfs.":
                    raise RequestError(
                        f"{file} of {repository.name} is only a Git LFS pointer. Run `git lfs pull` there."
                    )
            self._hashes[f"{folder.name}/{file}"] = hash_file(folder / file)
        except OSError as error:
            raise RequestError(f"{file} of {repository.name} cannot be read: {error.strerror}.") from error


def _without_kernel_choices(config: dict[str, Any]) -> dict[str, Any]:
    """Such a setting can name code on the Hub, which Transformers would fetch and run. PyTorch uses its default."""
    return {
        key: _without_kernel_choices(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "attn_implementation" not in key and "experts_implementation" not in key
    }


def _base_of(adapter: Repository, offline: bool) -> Repository:
    if CONFIG in adapter.files and set(WEIGHTS) & set(adapter.files):
        return adapter
    config = read_json(adapter, ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path")
    fix = f"Set base_model_name_or_path in its {ADAPTER_CONFIG}."
    if not name:
        raise RequestError(f"The adapter {adapter.name} names no base model. {fix}")
    if isinstance(adapter, Folder) and not Path(name).is_dir():
        # A relative path was relative to wherever training ran.
        name = next(
            (str(near / name) for near in (adapter.path, *adapter.path.parents[:2]) if (near / name).is_dir()),
            name,
        )
    try:
        return open_repository(name, None if Path(name).is_dir() else config.get("revision"), offline)
    except RequestError as error:
        raise RequestError(f"The base model of the adapter {adapter.name} is not at hand. {error} {fix}") from error


def _not_a_model(repository: Repository) -> RequestError:
    inner = sorted(repository.path.glob(f"*/*{CONFIG}")) if isinstance(repository, Folder) else []
    names = list(dict.fromkeys(f"{repository.name.rstrip('/')}/{path.parent.name}" for path in inner))
    fix = f"Pass one of its folders: {', '.join(names[-5:])}." if names else "Pass a model that save_pretrained wrote."
    return RequestError(f"{repository.name} has no {CONFIG}, so it is not a Transformers model. {fix}")
