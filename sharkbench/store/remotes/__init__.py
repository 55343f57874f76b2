"""Where a tank may be. Each kind of place is one of fsspec's file systems."""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from sharkbench.core.errors import RequestError
from sharkbench.store.remotes.base import Remote
from sharkbench.store.remotes.buckets import GcsRemote, HubRemote, S3Remote
from sharkbench.store.remotes.folder import FolderRemote
from sharkbench.store.remotes.http import HttpRemote

KINDS: dict[str, Callable[[str], Remote]] = {
    "http": HttpRemote, "https": HttpRemote, "s3": S3Remote, "gs": GcsRemote, "gcs": GcsRemote, "hf": HubRemote,
}  # fmt: skip
FORMS = "A tank is a folder, or a URL that starts with https://, http://, s3://, gs:// or hf://."


def is_folder(url: str) -> bool:
    return "://" not in url or url.lower().startswith("file://")


def open_remote(url: str, offline: bool = False) -> Remote:
    """Nothing is asked of it yet."""
    if not url.strip():
        raise RequestError(f"The tank's URL is empty. {FORMS}")
    scheme, separator, rest = url.strip().partition("://")
    if re.match(r"[\w.-]+:\d+(/|$)", url) and not Path(url).exists():
        raise RequestError(f"{url} lacks its scheme. Write http://{url}")
    if is_folder(url):
        return FolderRemote(unquote(rest) if separator else url)
    if scheme.lower() not in KINDS or not rest.strip("/"):
        raise RequestError(f"{scheme}://{'...' * bool(rest)} names no tank. {FORMS}")
    if offline:
        raise RequestError("--offline never connects, and this tank is not a folder. Drop it, or give a folder.")
    return KINDS[scheme.lower()](f"{scheme.lower()}://{rest.rstrip('/')}")
