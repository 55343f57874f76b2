"""Where a tank may be. Each kind of place is one of fsspec's file systems."""

import os
import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from sharkbench.errors import RequestError
from sharkbench.errors.secrets import without_secrets
from sharkbench.store.remotes.base import Remote
from sharkbench.store.remotes.buckets import GcsRemote, S3Remote
from sharkbench.store.remotes.folder import FolderRemote
from sharkbench.store.remotes.http import HttpRemote
from sharkbench.store.remotes.hub import HubRemote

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
    start = scheme if separator else url
    if re.match(r"[\w.-]+:\d+(/|$)|[^/]*:.*@|.*\?.*=", start) and not os.path.exists(url):  # noqa: PTH110
        shown = without_secrets("http://" + re.sub(r"^https?:/*", "", start.partition("?")[0]))
        raise RequestError(f"The tank's URL lacks its scheme. Write {shown} or the like.")
    if is_folder(url):
        return FolderRemote(unquote(rest) if separator else url)
    if scheme.lower() not in KINDS or not rest.strip("/"):
        raise RequestError(f"{scheme}://{'...' * bool(rest)} names no tank. {FORMS}")
    _require_plain(scheme.lower(), rest)
    if offline:
        raise RequestError("--offline never connects, and this tank is not a folder. Drop it, or give a folder.")
    return KINDS[scheme.lower()](f"{scheme.lower()}://{rest.rstrip('/')}")


def _require_plain(scheme: str, rest: str) -> None:
    """Refuses, without showing it, a URL whose secrets could not be told from the rest in a client's messages."""
    if not scheme.startswith("http"):
        if "?" in rest or re.match(r"[^/]*(:.*)?@", rest):
            raise RequestError(f"A {scheme}:// URL takes no credentials and no query. Give those in the environment.")
        return
    try:
        parts = urlsplit(f"//{rest}")
        is_valid = parts.port != 0 and parts.hostname and not re.search(r"[\s\\]", parts.netloc)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise RequestError("The tank's URL has no valid host and port. In a password, write / as %2F, and so on.")
