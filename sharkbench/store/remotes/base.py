"""A remote over an fsspec file system, and its errors, sorted by what can be done about them."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fsspec.callbacks import Callback

from sharkbench.errors import RequestError, summarise
from sharkbench.errors.secrets import without_secrets

# A progress callback, which is told how many more bytes have moved.
Moved = Callable[[int], None]
FRESH = {"skip_instance_cache": True, "use_listings_cache": False}


class NotFound(RequestError):
    """There is no such file."""


class AccessDenied(RequestError):
    """Access is denied."""


class Transient(RequestError):
    """A retry may succeed."""


class Remote:
    """Reads, lists and writes a tank's files, by paths relative to it. Writes are atomic."""

    access_advice = "Check the credentials."
    chunk_bytes = 8 << 20
    # The most files that one `write` is given, and the most writes at a time, if that is fewer than usual.
    files_per_write = 1
    writers: int | None = None

    def __init__(self, url: str, file_system: Any, root: str | None = None) -> None:
        self._url, self._fs, self._root = url, file_system, url if root is None else root

    def __str__(self) -> str:
        """The URL, without any password or signature."""
        return without_secrets(self._url.partition("?")[0]) if "://" in self._url else self._url

    def read(self, path: str, offset: int = 0) -> Iterator[bytes]:
        with self.explaining(path), self._fs.open(f"{self._root}/{path}", "rb", cache_type="none") as file:
            file.seek(offset)
            while chunk := file.read(self.chunk_bytes):
                yield chunk

    def size(self, path: str) -> int | None:
        try:
            with self.explaining(path):
                return self._fs.size(f"{self._root}/{path}")
        except NotFound:
            return None

    def names(self, folder: str) -> list[str] | None:
        """Lists a folder. None where that is not possible, or not allowed."""
        try:
            with self.explaining(folder):
                self._fs.invalidate_cache()
                return [name.rpartition("/")[2] for name in self._fs.ls(f"{self._root}/{folder}", detail=False)]
        except NotFound:
            return []
        except AccessDenied:
            return None

    def write(self, files: dict[str, Path], moved: Moved) -> None:
        """Uploads files. `files` has the source of each path."""
        with self.explaining():
            for path, source in files.items():
                target, options = f"{self._root}/{path}", self.upload_options(source)
                self._fs.put_file(str(source), target, callback=_Report(moved), **options)

    def upload_options(self, source: Path) -> dict[str, int]:
        return {}

    def require_writable(self) -> None:
        return None

    def publishing(self) -> AbstractContextManager[object]:
        """Keeps other writers of the index waiting, where that can be done."""
        return nullcontext()

    @contextmanager
    def explaining(self, path: str = "") -> Iterator[None]:
        """Translates the client's errors about a path, or with none about the bucket or repository."""
        try:
            yield
        except RequestError:
            raise
        except Exception as error:
            # The client's own error may quote a signed URL, and a traceback would print it.
            raise self.explain(error, path) from None

    def explain(self, error: Exception, path: str) -> RequestError:
        status = status_of(error)
        if isinstance(error, PermissionError) or status in (401, 403):
            return AccessDenied(f"{self} denies access{f' (HTTP {status})' if status else ''}. {self.access_advice}")
        if isinstance(error, (FileNotFoundError, NotADirectoryError)) or status in (404, 410):
            if not path:
                return RequestError(f"The bucket or repository of {self} does not exist. Create it first.")
            return NotFound(f"{self} has no {path}. Push to it again.")
        cause = f"HTTP {status}" if status else without_secrets(summarise(error, 1))
        if re.search("certificate.verify", str(error), re.IGNORECASE):
            return RequestError(f"The certificate of {self} is not trusted. Name its CA's file in SSL_CERT_FILE.")
        if status == 429:
            return Transient(f"{self} has had too many requests (HTTP 429). Wait, and run the command again.")
        is_lasting = status and status < 500 and status not in (408, 409, 412)
        return (RequestError if is_lasting else Transient)(
            f"{self} does not answer as a tank should ({cause}). Check the URL, the network and the proxy."
        )


def status_of(error: BaseException | None) -> int | None:
    """An error's HTTP status, which each client keeps in a place of its own."""
    status = getattr(error, "status" if hasattr(error, "status") else "code", None)
    status = status or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) and 400 <= status < 600 else None


class _Report(Callback):
    def __init__(self, moved: Moved) -> None:
        super().__init__()
        self._moved = moved

    def relative_update(self, inc: int = 1) -> None:
        self.absolute_update(self.value + inc)

    def absolute_update(self, value: int) -> None:
        self._moved(value - self.value)
        self.value: int = value
