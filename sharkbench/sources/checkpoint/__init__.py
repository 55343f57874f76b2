"""A Transformers checkpoint, with or without an adapter, as a source."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.tasks import SENTENCE_EMBEDDING
from sharkbench.errors import RequestError
from sharkbench.files import hash_file
from sharkbench.machine.packages import require, versions
from sharkbench.processing.files import TOKENIZER_FILE, VOCABULARY_FILES
from sharkbench.processing.pooling import MODULES_FILE, PROMPTS_FILE, SETTINGS_FILES, Step, steps_in
from sharkbench.processing.resolved import RESOLVED_FILE, Resolved
from sharkbench.sources.base import Inspection, Maker, Source
from sharkbench.sources.files.repository import (
    ADAPTER_CONFIG,
    CONFIG,
    Folder,
    Repository,
    Subfolder,
    open_repository,
    read_json,
)
from sharkbench.sources.files.staging import WEIGHTS, StagingFolder
from sharkbench.sources.quantised.formats import refuse_unreadable
from sharkbench.workloads.base import AnyWorkload

GENERATION_CONFIG = "generation_config.json"
PROCESSOR_CONFIGS = ("preprocessor_config.json", "processor_config.json")
READERS = ("tokenizers", "pillow", "av", "soxr", "charset-normalizer")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
TOKENIZER_FILES = (
    "tokenizer*.json", "tokenizer.model", "vocab.*", "merges.txt", "bpe.codes", "s*piece*.model", "*.spm",
    "special_tokens_map.json", "added_tokens.json", "chat_template.*",
)  # fmt: skip
SENTENCE_FILES = (MODULES_FILE, SETTINGS_FILES, PROMPTS_FILE)
PROCESSOR_FILES = (*TOKENIZER_FILES, *SENTENCE_FILES, "*processor_config.json", CONFIG, GENERATION_CONFIG)
# What the library's answers depend on, beside the files.
RESOLVED_BY = ("task", "num_labels", "trust_remote_code")


class Checkpoint(Source):
    """`repositories` holds the one that was named, and then an adapter's base."""

    repositories: list[Repository]

    def __init__(
        self, repository: Repository, case: Case, offline: bool, scratch: Path, make: Maker | None = None
    ) -> None:
        """Without `make`, its library is not asked, and `folder` holds all of the processor's files as they are."""
        require(("torch", "transformers", "numpy"), "Loading a checkpoint")
        # timm builds the backbones of some models, and the rest read real inputs.
        self.packages = ("torch", "transformers", "numpy", "timm", *READERS * bool(case.items))
        self._staging = staging = StagingFolder(scratch, offline)
        self.folder = staging.root / "model"
        self.adapter_folder = staging.root / "adapter" if ADAPTER_CONFIG in repository.files else None
        self._base, self._adapter = repository, None
        if self.adapter_folder:
            require(("peft",), "Merging an adapter")
            self.packages += ("peft",)
            self._base, self._adapter = _base_of(repository, offline), repository
            staging.add(repository, ADAPTER_CONFIG, self.adapter_folder)
            staging.add_weights(repository, ADAPTER_WEIGHTS, self.adapter_folder)  # They say what the head is.
        self.repositories = list(dict.fromkeys((repository, self._base)))
        self._modules_owner = repository if MODULES_FILE in repository.files else self._base
        if CONFIG not in self._base.files:
            raise _not_a_model(self._base)
        for file in self._base.files:
            is_code = case.trust_remote_code and file.endswith(".py")
            if is_code or file in (CONFIG, GENERATION_CONFIG):
                staging.add(self._base, file, self.folder)
        self._resolved: Folder | None = None
        if make and _matching(self._processor_owners(), (*VOCABULARY_FILES, *PROCESSOR_CONFIGS)):
            self._resolved = Folder(self._resolve(case, make), case.model)
        for file, owner in self._processor_owners().items():
            is_read = case.items or not make or file in (MODULES_FILE, RESOLVED_FILE, *PROCESSOR_CONFIGS) or "/" in file
            if is_read and file not in (CONFIG, GENERATION_CONFIG):
                staging.add(owner, file, self.folder, is_settings=file != MODULES_FILE)

    def identity(self) -> dict[str, Any]:
        commits = [repository.commit for repository in (self._base, self._adapter) if repository]
        return {"commits": commits, "files": dict(self._staging.hashes)}

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.checkpoint.loading import inspect_checkpoint

        if case.weights == "pretrained":
            refuse_unreadable(self._base, self.folder, bool(self._adapter))
        return inspect_checkpoint(self.folder, self.adapter_folder, case)

    def fetch_weights(self, case: Case) -> None:
        if case.weights == "pretrained":
            self._staging.add_weights(self._base, WEIGHTS, self.folder)
            for step in self._steps() if case.task == SENTENCE_EMBEDDING else ():
                if step.kind == "Dense":
                    dense = Subfolder(self._modules_owner, step.folder)
                    self._staging.add_weights(dense, WEIGHTS, self.folder / step.folder)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.checkpoint.loading import load_checkpoint

        return load_checkpoint(self.folder, self.adapter_folder, case)

    @contextmanager
    def streamed(self, case: Case) -> Iterator[AnyWorkload]:
        from sharkbench.sources.checkpoint.loading import load_checkpoint
        from sharkbench.workloads.streaming.mode import Streaming

        with Streaming(self._staging.root) as streaming:
            yield load_checkpoint(self.folder, self.adapter_folder, case, streaming.loading)

    def processor_files(self) -> dict[str, Path]:
        return {file: repository.get(file) for file, repository in self._processor_owners().items()}

    def _has_public_weights(self, case: Case) -> bool:
        is_seeded = case.weights == "random" and not self._adapter
        return is_seeded or all(each.is_public for each in self.repositories)

    def _resolve(self, case: Case, make: Maker) -> Path:
        hashes = self._staging.hashes | {file: hash_file(path) for file, path in self.processor_files().items()}
        marks = ((self._base, CONFIG), (self._adapter, ADAPTER_CONFIG))
        folders = [str(repository.get(mark).parent) for repository, mark in marks if repository]
        options = {name: getattr(case, name) for name in RESOLVED_BY}
        return make(_ask_library, folders, options, hashes | versions("tokenizers", "sentence-transformers"))[0]

    def _processor_owners(self) -> dict[str, Repository]:
        """A training checkpoint may have none. An adapter's own replace the base model's, and the library's both."""
        owners = dict.fromkeys(_matching(self._base.files, PROCESSOR_FILES), self._base)
        if adapter := self._adapter:
            # Files that belong together come from one place.
            replaced = TOKENIZER_FILES * bool(_matching(adapter.files, VOCABULARY_FILES))
            for file in _matching(owners, replaced + SENTENCE_FILES * (MODULES_FILE in adapter.files)):
                del owners[file]
            owners |= dict.fromkeys(_matching(adapter.files, PROCESSOR_FILES), adapter)
        for step in (step for step in self._steps() if CONFIG in self._modules_owner.files_in(step.folder)):
            owners[f"{step.folder}/{CONFIG}"] = self._modules_owner
        if self._resolved and self._resolved.files:
            if not Resolved.open(self._resolved.path).refusal:  # The library may use a tokenizer of another form.
                owners.pop(TOKENIZER_FILE, None)
            owners |= dict.fromkeys(self._resolved.files, self._resolved)
        return owners

    def _steps(self) -> list[Step]:
        owner = self._modules_owner
        steps = steps_in(owner.get(MODULES_FILE)) if MODULES_FILE in owner.files else []
        return [step for step in steps if step.folder]


def _matching(files: Iterable[str], patterns: tuple[str, ...]) -> list[str]:
    return [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]


def _ask_library(output: Path, folders: list[str], options: dict[str, Any], _key: dict[str, str]) -> dict[str, Any]:
    """In a worker. `folders` holds the base model's, and then the adapter's."""
    from sharkbench.sources.checkpoint.preprocessing import resolve

    base, case = Folder(Path(folders[0]), folders[0]), Case(folders[-1], **options)
    with tempfile.TemporaryDirectory(dir=output) as scratch:
        named = Folder(Path(folders[-1]), folders[-1], base=base)
        checkpoint = Checkpoint(named, case, True, Path(scratch))
        resolve(output, checkpoint.folder, checkpoint.adapter_folder, case)
    return {}


def _base_of(adapter: Repository, offline: bool) -> Repository:
    if CONFIG in adapter.files and set(WEIGHTS) & set(adapter.files):
        return adapter
    if isinstance(adapter, Folder) and adapter.base:
        return adapter.base
    config = read_json(adapter, ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path")
    fix = f"Set base_model_name_or_path in its {ADAPTER_CONFIG}."
    if not name:
        raise RequestError(f"The adapter {adapter.name} names no base model. {fix}")
    if isinstance(adapter, Folder) and not Path(name).is_dir():
        # A relative path was relative to wherever training ran.
        near = (folder / name for folder in (adapter.path, *adapter.path.parents[:2]))
        name = next((str(path) for path in near if path.is_dir()), name)
    try:
        return open_repository(name, None if Path(name).is_dir() else config.get("revision"), offline)
    except RequestError as error:
        raise type(error)(f"The base model of the adapter {adapter.name} is not at hand. {error} {fix}") from error


def _not_a_model(repository: Repository) -> RequestError:
    inner = sorted(repository.path.glob(f"*/*{CONFIG}")) if isinstance(repository, Folder) else []
    names = list(dict.fromkeys(f"{repository.name.rstrip('/')}/{path.parent.name}" for path in inner))
    fix = f"Pass one of its folders: {', '.join(names[-5:])}." if names else "Pass a model that save_pretrained wrote."
    return RequestError(f"{repository.name} has no {CONFIG}, so it is not a Transformers model. {fix}")
