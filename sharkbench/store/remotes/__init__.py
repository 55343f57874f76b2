"""Where a tank may be. Each kind of place is one of fsspec's file systems."""

import os
import re
from urllib.parse import unquote

from sharkbench.errors import RequestError
from sharkbench.errors.secrets import without_secrets
from sharkbench.store.remotes.base import Remote
from sharkbench.store.remotes.buckets import GcsRemote, S3Remote
from sharkbench.store.remotes.folder import FolderRemote
from sharkbench.store.remotes.hub import HubRemote

CLOUDS = {"s3": S3Remote, "gs": GcsRemote, "gcs": GcsRemote, "hf": HubRemote}
FORMS = "A tank is a folder, or a URL that starts with https://, http://, s3://, gs:// or hf://."


def is_folder(url: str) -> bool:
    return "://" not in url or url.lower().startswith("file://")


def open_remote(url: str, offline: bool = False) -> Remote:
    """The remote that a URL names. It does not connect yet."""
    if not url.strip():
        raise RequestError(f"The tank's URL is empty. {FORMS}")
    scheme, separator, rest = url.strip().partition("://")
    start = scheme if separator else url
    if re.match(r"[\w.-]+:\d+(/|$)|[^/]*:.*@|.*\?.*=", start) and not os.path.exists(url):  # noqa: PTH110
        shown = without_secrets("http://" + re.sub(r"^https?:/*", "", start.partition("?")[0]))
        raise RequestError(f"The tank's URL lacks its scheme. Write {shown} or the like.")
    if is_folder(url):
        return FolderRemote(unquote(rest) if separator else url)
    if (scheme := scheme.lower()) not in ("http", "https", *CLOUDS) or not rest.strip("/"):
        raise RequestError(f"{scheme}://{'...' * bool(rest)} names no tank. {FORMS}")
    # In a client's messages, such secrets could not be told from the rest. So this URL is not shown either.
    if scheme in CLOUDS and ("?" in rest or re.match(r"[^/]*(:.*)?@", rest)):
        raise RequestError(f"A {scheme}:// URL takes no credentials and no query. Give those in the environment.")
    if offline:
        raise RequestError("--offline never connects, and this tank is not a folder. Drop it, or give a folder.")
    if scheme in CLOUDS:
        return CLOUDS[scheme](f"{scheme}://{rest.rstrip('/')}")
    from sharkbench.store.remotes.http import HttpRemote  # Only it needs fsspec's extra.

    return HttpRemote(f"{scheme}://{rest}")
