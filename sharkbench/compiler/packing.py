"""The layout in which the matmul kernels read their weights."""

import math
from dataclasses import dataclass

import numpy as np

ITEM_BYTES = {"f32": 4, "i32": 4, "f16": 2, "bf16": 2, "i8": 1, "i64": 8}
WORD_BYTES = 4
# Turns a signed byte into itself plus 128, and back.
SIGN_BIT = np.int8(-128)


@dataclass(frozen=True)
class Packing:
    """Cuts [outputs, ...] into panels of `columns` outputs, each contiguous in the order that it is read.

    A panel never spans two groups; a group's last one is filled with zeros. With `channels`, the last axis is filled
    with zeros to that size, and each four neighbours along it make one word, as unsigned bytes.
    """

    shape: tuple[int, ...]
    columns: int
    groups: int
    element: str = "f32"
    channels: int = 0

    @property
    def packed_element(self) -> str:
        return "i32" if self.channels else self.element

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.packed_element]

    @property
    def packed_shape(self) -> tuple[int, int, int]:
        panels = self.groups * math.ceil(self.shape[0] // self.groups / self.columns)
        last = self.channels // WORD_BYTES or self.shape[-1]
        return panels, math.prod(self.shape[1:-1]) * last, self.columns

    def pack(self, weight: np.ndarray) -> np.ndarray:
        if self.channels:
            rows = np.asarray(weight).reshape(-1).view(np.int8).reshape(-1, self.shape[-1])
            weight = np.pad(rows, [(0, 0), (0, self.channels - self.shape[-1])]) ^ SIGN_BIT
        plain = self._items(weight).reshape(self.groups, -1, self.packed_shape[1])
        packed = np.zeros(self.packed_shape, plain.dtype)
        for panels, outputs in zip(np.split(packed, self.groups), plain, strict=True):
            for panel, start in zip(panels, range(0, len(outputs), self.columns), strict=True):
                block = outputs[start : start + self.columns]
                panel[:, : len(block)] = block.T
        return packed

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        padded = self._items(packed).reshape(self.packed_shape).swapaxes(1, 2)
        plain = padded.reshape(self.groups, -1, self.packed_shape[1])[:, : self.shape[0] // self.groups]
        if self.channels:
            plain = np.ascontiguousarray(plain).view(np.int8).reshape(-1, self.channels)[:, : self.shape[-1]] ^ SIGN_BIT
        return plain.reshape(self.shape)

    def _items(self, array: np.ndarray) -> np.ndarray:
        """An archive hands out bytes. Packing only moves values, so any type of the right width serves."""
        return np.asarray(array).reshape(-1).view(f"i{self.item_bytes}")
