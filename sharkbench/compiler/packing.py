"""The layout in which the product kernel reads its weights."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Packing:
    """Cuts [outputs, ...] into panels of `columns` outputs, each contiguous in the order that it is read.

    A panel never spans two groups; a group's last one is filled with zeros.
    """

    shape: tuple[int, ...]
    columns: int
    groups: int
    element: str = "f32"

    @property
    def item_bytes(self) -> int:
        return 4 if self.element == "f32" else 2

    @property
    def packed_shape(self) -> tuple[int, int, int]:
        panels = self.groups * math.ceil(self.shape[0] // self.groups / self.columns)
        return panels, math.prod(self.shape[1:]), self.columns

    def pack(self, weight: np.ndarray) -> np.ndarray:
        plain = self._items(weight).reshape(self.groups, -1, self.packed_shape[1])
        packed = np.zeros(self.packed_shape, plain.dtype)
        for panels, outputs in zip(np.split(packed, self.groups), plain, strict=True):
            for panel, start in zip(panels, range(0, len(outputs), self.columns), strict=True):
                block = outputs[start : start + self.columns]
                panel[:, : len(block)] = block.T
        return packed

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        padded = self._items(packed).reshape(self.packed_shape).swapaxes(1, 2)
        padded = padded.reshape(self.groups, -1, self.packed_shape[1])
        return padded[:, : self.shape[0] // self.groups].reshape(self.shape)

    def _items(self, array: np.ndarray) -> np.ndarray:
        """An archive hands out bytes. Packing only moves values, so any type of the right width serves."""
        return np.asarray(array).reshape(-1).view(f"f{self.item_bytes}")
