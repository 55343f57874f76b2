"""Turns a result in IREE's memory into an array of the caller's own."""

import weakref
from typing import Any

import numpy as np

# A smaller result is copied, which takes no time to speak of and frees it from its module.
MIN_LENT_BYTES = 8_000_000


class _Loan:
    """The base of an array. IREE does not reuse the memory while this lives."""

    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def to_array(view: Any, dtype: str, module: object) -> np.ndarray:
    mapped = view.map().asarray(view.shape, np.dtype(dtype))
    if mapped.nbytes < MIN_LENT_BYTES:
        return mapped.copy()
    loan = _Loan(mapped.__array_interface__)
    # The memory belongs to the module's device, so it must be given back first. A finalizer holds both out of the
    # garbage collector's reach, which would end them in any order.
    weakref.finalize(loan, _give_back, [module, mapped]).atexit = False
    return np.asarray(loan)


def _give_back(held: list[Any]) -> None:
    while held:
        held.pop()
