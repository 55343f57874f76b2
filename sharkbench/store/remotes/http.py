"""A tank behind any server of static files. It can only be read."""

import ipaddress
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from sharkbench.errors import RequestError
from sharkbench.store import TANK_VARIABLE, default_tank
from sharkbench.store.remotes.base import Remote, Transient, status_of

TOKEN_VARIABLE = "SHARKBENCH_TANK_TOKEN"
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
CONNECT_SECONDS, SILENT_SECONDS = 10, 60


class HttpRemote(Remote):
    chunk_bytes = 1 << 20

    def __init__(self, text: str) -> None:
        if not (url := _parsed(text)):
            raise RequestError("The tank's URL has no valid host and port. In a password, write / as %2F, and so on.")
        self._base, is_https = url.with_fragment(None), url.scheme == "https"
        # A range counts the bytes that are sent, so they must not be compressed.
        self._headers = {"Accept-Encoding": "identity"}
        obstacle = _obstacle_to_token(url)
        self.access_advice = obstacle or f"Set {TOKEN_VARIABLE} to a token that it accepts."
        if token := "" if obstacle else os.environ.get(TOKEN_VARIABLE, "").strip():
            self._headers["Authorization"] = f"Bearer {token}"  # aiohttp drops it on a redirect to another origin.
        self._options: dict[str, Any] = {"ssl": _trusted()} if is_https else {}
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS)
        may_use_proxy = is_https or not token  # It would read the token.
        client = {"trust_env": may_use_proxy, "timeout": timeout, "read_bufsize": self.chunk_bytes}
        file_system = HTTPFileSystem(client_kwargs=client, skip_instance_cache=True)
        super().__init__(str(self._base), file_system, url.raw_path.rstrip("/").removesuffix("/index.json"))

    def read(self, path: str, offset: int = 0) -> Iterator[bytes]:
        headers = self._headers | ({"Range": f"bytes={offset}-"} if offset else {})
        headers |= {} if path.startswith("blobs/") else {"Cache-Control": "no-cache"}
        # It is percent-encoded, so a message that quotes it has the whole query in one word, to be taken out.
        url = str(self._base.with_path(f"{self._root}/{path}", encoded=True, keep_query=True))
        # Any size keeps fsspec from asking for it first.
        with self.explaining(path), self._fs.open(url, block_size=0, size=1, headers=headers, **self._options) as file:
            start = re.match(r"bytes (\d+)-", file.r.headers.get("Content-Range", "")) if file.r.status == 206 else None
            surplus = offset - (int(start[1]) if start else 0)  # A server may ignore the range.
            while chunk := file.read(self.chunk_bytes):
                if surplus < len(chunk):
                    yield chunk[max(surplus, 0) :]
                surplus -= len(chunk)

    def names(self, folder: str) -> None:
        return None

    def require_writable(self) -> None:
        raise RequestError(f"{self} can only be read. Push to the folder or the bucket that it serves.")

    def explain(self, error: Exception, path: str) -> RequestError:
        if status_of(error) == 416:
            return Transient(f"{path} in {self} is cut short. Repair it with: sharkbench tank push URL")
        return super().explain(error, path)


def _parsed(text: str) -> URL | None:
    """None unless it has a valid host and port. The parser's own error could quote a password."""
    with suppress(ValueError):
        if (url := URL(text)).host and url.port and not re.search(r"[\s\\]", url.raw_authority):
            return url
    return None


def _obstacle_to_token(url: URL) -> str | None:
    """Why the token may not go there, and what to do."""
    if "@" in url.raw_authority:
        return "Check the name and the password in the URL."
    if url.scheme != "https" and not _is_loopback(url.host or ""):
        return f"{TOKEN_VARIABLE} is never sent over plain HTTP. Use https://."
    if (own := _parsed(default_tank())) and (own.scheme, own.host, own.port) == (url.scheme, url.host, url.port):
        return None
    return f"{TOKEN_VARIABLE} is sent only to the tank in {TANK_VARIABLE}. Set that to this tank, and it to its token."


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
