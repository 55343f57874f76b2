"""Tensors in mapped files, whose pages the system can take back."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor


def spilled(pieces: Iterable[Tensor], shape: Sequence[int], dtype: torch.dtype, folder: Path) -> Tensor:
    """The pieces, joined. The file has no name, and so goes with the tensor, however the process ends."""
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        for piece in pieces:
            file.write(piece.to(dtype).contiguous().view(torch.uint8).numpy().data)
        file.flush()
        return torch.from_file(file.name, size=torch.Size(shape).numel(), dtype=dtype).view(*shape)


def is_mapped(tensor: Tensor) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, _, _, _, inode, *_ = line.split()
        start, end = (int(each, 16) for each in addresses.split(b"-"))
        if start <= tensor.data_ptr() < end:
            return int(inode) != 0
    return False
