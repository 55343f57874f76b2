"""A folder of links to just the files that were hashed. A library sees only that, so the cache key misses nothing."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError, Unavailable
from sharkbench.files import hash_file
from sharkbench.sources.files.repository import CONFIG, Repository, read_json

# In order of preference. Optimiser states and training arguments are pickles, and are never opened.
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
log = logging.getLogger(__name__)


class StagingFolder:
    def __init__(self, scratch: Path, offline: bool) -> None:
        self.root, self._offline = Path(tempfile.mkdtemp(dir=scratch)), offline
        self.hashes: dict[str, str] = {}

    def add(self, repository: Repository, file: str, folder: Path, is_settings: bool = True) -> None:
        """Links a file, or writes settings anew, since libraries read only plain UTF-8."""
        path = folder / file.replace(".fp16.", ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if file.endswith(".json") and is_settings:
            content = read_json(repository, file)
            path.write_text(json.dumps(_without_kernel_choices(content) if file == CONFIG else content))
        else:
            path.symlink_to(repository.get(file))
        try:
            with path.open("rb") as stream:
                if stream.read(24) == b"version https://git-lfs.":
                    raise RequestError(
                        f"{file} of {repository.name} is only a Git LFS pointer. Run `git lfs pull` there."
                    )
            self.hashes[str(path.relative_to(self.root))] = hash_file(path)
        except OSError as error:
            raise RequestError(f"{file} of {repository.name} cannot be read: {error.strerror}.") from error

    def add_weights(self, repository: Repository, choices: tuple[str, ...], folder: Path) -> None:
        first = next((file for file in choices if file in repository.files), None)
        if first is None:
            fix = "Run once without --offline" if repository.commit and self._offline else "Save the weights there"
            raise Unavailable(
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
            self.add(repository, file, folder)


def _without_kernel_choices(config: dict[str, Any]) -> dict[str, Any]:
    """Such a setting can name code on the Hub, which Transformers would fetch and run. PyTorch uses its default."""
    return {
        key: _without_kernel_choices(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "attn_implementation" not in key and "experts_implementation" not in key
    }
