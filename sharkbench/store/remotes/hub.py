"""A tank on the Hugging Face Hub."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import fsspec

from sharkbench.errors import RequestError
from sharkbench.errors.secrets import without_secrets
from sharkbench.machine.packages import require
from sharkbench.store.remotes.base import FRESH, AccessDenied, Moved, Remote, status_of

MAX_MESSAGE = 600
NOT_FOUND = ("RepositoryNotFoundError", "BucketNotFoundError")


class HubRemote(Remote):
    access_advice = "Log in with `hf auth login`, or set HF_TOKEN."
    # The Hub allows few commits an hour, and turns down those that are made in parallel.
    files_per_write, writers = 100, 1

    def __init__(self, url: str) -> None:
        require(("huggingface-hub",), "A tank on the Hub")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        super().__init__(url, fsspec.filesystem("hf", **FRESH))
        logging.getLogger("huggingface_hub.utils._http").addFilter(_hide_signatures)

    def read(self, path: str, offset: int = 0) -> Iterator[bytes]:
        self._fs.invalidate_cache()  # It remembers sizes, and the index changes.
        return super().read(path, offset)

    def write(self, files: dict[str, Path], moved: Moved) -> None:
        """Uploads files in one commit. The client reports no progress."""
        from huggingface_hub import CommitOperationAdd, HfApi

        with self.explaining():
            root = self._fs.resolve_path(self._root)
            sources = {f"{root.path}/{path}".lstrip("/"): str(source) for path, source in files.items()}
            if hasattr(root, "bucket_id"):
                HfApi().batch_bucket_files(root.bucket_id, add=[(source, path) for path, source in sources.items()])
            else:
                HfApi().create_commit(
                    root.repo_id,
                    [CommitOperationAdd(path, source) for path, source in sources.items()],
                    commit_message="Push to the tank",
                    repo_type=root.repo_type,
                    revision=root.revision,
                )
        moved(sum(source.stat().st_size for source in files.values()))

    def explain(self, error: Exception, path: str) -> RequestError:
        # The Hub answers alike for a repository that is not there and for one that it hides.
        if any(type(each).__name__ in NOT_FOUND for each in (error, error.__cause__)):
            return AccessDenied(f"{self} is private, or is not there. {self.access_advice} Or else create it first.")
        said = " ".join(without_secrets(getattr(error, "server_message", None) or str(error)).split())[:MAX_MESSAGE]
        if (status := status_of(error)) == 429:
            return RequestError(f"{self} asks to wait (HTTP 429): {said.rstrip('.')}. Run the command again then.")
        if status in (400, 413, 422):
            return RequestError(f"{self} turns the request down (HTTP {status}): {said}")
        return super().explain(error, path)


def _hide_signatures(record: logging.LogRecord) -> bool:
    """Redacts the client's log: it has the URL of each retried request, and those of large files are signed."""
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True
