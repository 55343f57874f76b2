"""A compiled module that meets an index or a size out of range fails, with a message that was written into it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sharkbench.errors import RequestError

OPENING, SIZE_OPENING = "An index is out of range", "A size that depends on values is out of range"


def message_for(op: str, place: str, size: int | None, takes_negative: bool) -> str:
    expected = f"from {-size if takes_negative else 0} to {size - 1}" if size else "within the size of its axis"
    return _plain(f"{OPENING} for {op}, in {place}. Expected values {expected}.")


def size_message_for(place: str) -> str:
    return _plain(f"{SIZE_OPENING}, in {place}. It is one that PyTorch refuses, or 0 where attention follows.")


def _plain(message: str) -> str:
    """In characters that MLIR and IREE's errors pass on as they are."""
    return re.sub(r"[^\w .,:()/-]", "_", message, flags=re.ASCII)


@contextmanager
def refusing_bad_indices() -> Iterator[None]:
    """For a caller's own inputs. On a Golden's inputs, such a failure is the module's fault and not the request's."""
    try:
        yield
    except IndexError as error:
        if found := re.search(f"({OPENING}|{SIZE_OPENING})[^;\n]*", str(error)):
            raise RequestError(found[0]) from None
        raise
