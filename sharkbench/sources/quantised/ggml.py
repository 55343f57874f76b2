"""Reads weights from GGUF files, by an index of where each one lies."""

from dataclasses import dataclass

import gguf
import numpy as np
import torch


@dataclass(frozen=True)
class GgmlWeight:
    """`tensors` are the file, offset, bytes and type of each piece. Several lie side by side in each expert.

    With `rotary_heads`, each head's rotary pairs are neighbours in the file, and half a head apart in Transformers.
    """

    tensors: list[tuple[str, int, int, str]]
    shape: list[int]
    rotary_heads: int = 0
    excess: float = 0.0

    def read(self) -> torch.Tensor:
        pieces = [_dequantised(*each).reshape(self.shape[0], -1) for each in self.tensors]
        weight = torch.from_numpy(np.concatenate(pieces, 1)).view(self.shape)
        if self.rotary_heads:
            weight = weight.unflatten(0, (self.rotary_heads, -1, 2)).transpose(1, 2).reshape(self.shape)
        return weight - self.excess if self.excess else weight


def can_read(type_name: str) -> bool:
    kind = gguf.GGMLQuantizationType[type_name]
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def _dequantised(file: str, offset: int, size: int, type_name: str) -> np.ndarray:
    kind = gguf.GGMLQuantizationType[type_name]
    block, octets = gguf.GGML_QUANT_SIZES[kind][1], np.fromfile(file, np.uint8, size, offset=offset)
    # The library loops over a few rows at a time, so rows are made long.
    return gguf.dequantize(octets.reshape(-1, block * np.gcd(size // block, 4096)), kind)
