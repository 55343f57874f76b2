"""How a compiled module says that an index was out of range: it fails, with a message that was written into it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sharkbench.errors import RequestError

OPENING = "An index is out of range"


def message_for(op: str, place: str, size: int | None, takes_negative: bool) -> str:
    """In characters that MLIR and IREE's errors pass on as they are."""
    expected = f"from {-size if takes_negative else 0} to {size - 1}" if size else "within the size of its axis"
    return re.sub(r"[^\w .,:()/-]", "_", f"{OPENING} for {op}, in {place}. Expected values {expected}.", flags=re.ASCII)


@contextmanager
def refusing_bad_indices() -> Iterator[None]:
    """For a caller's own inputs. On a Golden's inputs, such a failure is the module's fault and not the request's."""
    try:
        yield
    except IndexError as error:
        if found := re.search(f"{OPENING}[^;\n]*", str(error)):
            raise RequestError(found[0]) from None
        raise
