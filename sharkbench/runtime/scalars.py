"""Scalars as IREE's VM passes them: a narrow integer as a wider one, and a 16-bit float as its bits."""

import numpy as np

NATIVE_FLOATS = ("float32", "float64")


def to_number(array: np.ndarray) -> int | float:
    return array.item() if array.dtype.name in NATIVE_FLOATS else int(array.view(f"i{array.itemsize}"))


def from_number(number: int | float, dtype: str) -> np.ndarray:
    if dtype in NATIVE_FLOATS:
        return np.array(number, dtype)
    bits = np.array(number & 1 if dtype == "bool" else number, np.int64)  # type: ignore[operator]
    return bits.astype(f"i{np.dtype(dtype).itemsize}").view(dtype)
