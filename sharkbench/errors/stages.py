"""Names the stage that is running, so that a failure or a crash is laid at the right door."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sharkbench.errors import SharkbenchError, StageError, summarise

# A worker adds one that tells its parent.
listeners: list[Callable[[str], None]] = []


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Announces a stage, and turns whatever goes wrong inside into its StageError."""
    for listener in listeners:
        listener(name)
    try:
        yield
    except SharkbenchError:
        raise
    except Exception as error:
        raise StageError(name, summarise(error)) from error
