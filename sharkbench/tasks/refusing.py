"""A model that does not load is the request's fault, not an engine's."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager

from sharkbench.core.case import Case
from sharkbench.errors import RequestError, SharkbenchError, summarise


@contextmanager
def refusing(case: Case, library: str) -> Iterator[None]:
    try:
        yield
    except (SharkbenchError, MemoryError):
        raise
    except pickle.UnpicklingError as error:
        raise RequestError(
            f"The .bin weights of {case.model} are damaged or hold more than tensors, and loading that could run "
            "code. Save the model again with save_pretrained."
        ) from error
    except ImportError as error:
        raise RequestError(f"{case.model} needs a missing package. Install it with pip.\n{summarise(error)}") from error
    except Exception as error:
        if "allocate memory" in str(error):
            raise
        raise RequestError(
            f"{library} cannot load {case.model}. Check that its files are whole and belong together.\n"
            + summarise(error)
        ) from error
