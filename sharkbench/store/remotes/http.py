"""A tank behind any server of static files. It can only be read."""

import ipaddress
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from sharkbench.errors import RequestError
from sharkbench.store import TANK_VARIABLE
from sharkbench.store.remotes.base import Flaky, Remote, status_of

TOKEN_VARIABLE = "SHARKBENCH_TANK_TOKEN"
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
CONNECT_SECONDS, SILENT_SECONDS = 10, 60


class HttpRemote(Remote):
    piece_bytes = 1 << 20

    def __init__(self, url: str) -> None:
        import aiohttp
        from fsspec.implementations.http import HTTPFileSystem

        root, mark, query = url.partition("#")[0].partition("?")
        # With no space in it, the whole query is found in a message, and taken out.
        self._query = mark + re.sub(r"\s", lambda space: quote(space[0]), query)
        # A range counts the bytes that are sent, so they must not be compressed.
        self._headers = {"Accept-Encoding": "identity"}
        obstacle = _obstacle_to_token(url)
        self.access_advice = obstacle or f"Set {TOKEN_VARIABLE} to a token that it accepts."
        if token := "" if obstacle else os.environ.get(TOKEN_VARIABLE, "").strip():
            self._headers["Authorization"] = f"Bearer {token}"  # aiohttp drops it on a redirect to another origin.
        self._options: dict[str, Any] = {"ssl": _trusted()} if url.startswith("https") else {}
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS)
        may_use_proxy = url.startswith("https") or not token  # It would read the token.
        client = {"trust_env": may_use_proxy, "timeout": timeout, "read_bufsize": self.piece_bytes}
        file_system = HTTPFileSystem(client_kwargs=client, skip_instance_cache=True)
        super().__init__(url, file_system, root.rstrip("/").removesuffix("/index.json"))

    def read(self, path: str, offset: int = 0) -> Iterator[bytes]:
        headers = self._headers | ({"Range": f"bytes={offset}-"} if offset else {})
        headers |= {} if path.startswith("blobs/") else {"Cache-Control": "no-cache"}
        url = f"{self._root}/{path}{self._query}"
        # Any size keeps fsspec from asking for it first.
        with self.explaining(path), self._fs.open(url, block_size=0, size=1, headers=headers, **self._options) as file:
            start = re.match(r"bytes (\d+)-", file.r.headers.get("Content-Range", "")) if file.r.status == 206 else None
            surplus = offset - (int(start[1]) if start else 0)  # A server may ignore the range.
            while piece := file.read(self.piece_bytes):
                if surplus < len(piece):
                    yield piece[max(surplus, 0) :]
                surplus -= len(piece)

    def names(self, folder: str) -> None:
        return None

    def require_writable(self) -> None:
        raise RequestError(f"{self} can only be read. Push to the folder or the bucket that it serves.")

    def explain(self, error: Exception, path: str) -> RequestError:
        if status_of(error) == 416:
            return Flaky(f"{path} in {self} is cut short. Mend it with: sharkbench tank push URL")
        return super().explain(error, path)


def _obstacle_to_token(url: str) -> str | None:
    """Why the token may not go there, and what to do."""
    if "@" in urlsplit(url).netloc:
        return "Check the name and the password in the URL."
    scheme, host, _ = origin = _origin(url)
    if scheme != "https" and not _is_loopback(host):
        return f"{TOKEN_VARIABLE} is never sent over plain HTTP. Use https://."
    with suppress(ValueError):
        if origin == _origin(os.environ.get(TANK_VARIABLE, "").strip()):
            return None
    return f"{TOKEN_VARIABLE} is sent only to the tank in {TANK_VARIABLE}. Set that to this tank, and it to its token."


def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _trusted() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for name in CA_VARIABLES:
        if place := os.environ.get(name):
            try:
                context.load_verify_locations(**{"capath" if Path(place).is_dir() else "cafile": place})
            except OSError as error:
                raise RequestError(f"{name} names no readable file of certificates: {place}. Correct it.") from error
    return context
