"""Lets a packed sequence be exported. PyTorch's own ops read its lengths in Python, and a graph must do so itself."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sharkbench.workloads.recurrent import CELLS, RECURRENT_LAYER

# Added to an LSTM's gates after a sequence's end, so that its memory takes nothing in and forgets nothing.
SHUT_GATES = (-1e4, 1e4, 0, 0)


class _Longest(int):
    """Stands for the longest length. As 0, it lets any `total_length` pass."""


class PackedSequences(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # By the identity of `batch_sizes`, which is kept alive: for each step and row, whether that is in its sequence.
        self._masks: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._pack_padded_sequence:
            return self._pack(*args)
        if not (found := [self._masks[id(each)][1] for each in args[:2] if id(each) in self._masks]):
            return func(*args, **(kwargs or {}))
        mask = found[0]
        if func is torch._pad_packed_sequence:
            return _pad(args[0], mask, *args[2:])
        if func in CELLS:
            return _through_layers(CELLS[func], args[0], mask, *args[2:])
        if func in (Tensor.__getitem__, Tensor.size) and args[1:] == (0,):
            return _Longest() if func is Tensor.size else mask.shape[1]
        return func(*args, **(kwargs or {}))

    def _pack(self, x: Tensor, lengths: Tensor, is_batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if is_batch_first else x
        steps = torch.arange(x.shape[0])
        mask = steps[:, None] <= steps.index_select(0, lengths - 1)  # The lookup refuses a length that PyTorch would.
        counts = mask.sum(1)
        self._masks[id(counts)] = counts, mask
        return x[mask], counts


def _padded(data: Tensor, mask: Tensor, fill: float = 0) -> Tensor:
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    rows = data.index_select(0, places).unflatten(0, mask.shape)
    return torch.where(mask.view(*mask.shape, *[1] * (data.ndim - 1)), rows, torch.full((), fill, dtype=data.dtype))


def _pad(data: Tensor, mask: Tensor, is_batch_first: bool, fill: float, length: Any) -> tuple[Tensor, Tensor]:
    x, lengths = _padded(data, mask, fill), mask.sum(0)
    if isinstance(length, _Longest):
        x = x[mask.any(1)]
    else:
        x = torch.nn.functional.pad(x, [0, 0] * (x.ndim - 1) + [0, length - x.shape[0]], value=fill)
    return x.transpose(0, 1) if is_batch_first else x, lengths


def _through_layers(
    cell: str, data: Tensor, mask: Tensor, start: Any, weights: Any, has_biases: bool, layers: int, *options: Any
) -> tuple[Tensor, ...]:
    """The other direction runs forwards too, over each sequence reversed within its own length."""
    x, start, directions = _padded(data, mask), start if cell == "lstm" else [start], 1 + options[-1]
    steps, last = torch.arange(mask.shape[0])[:, None, None], mask.sum(0)[None, :, None] - 1
    count, ends = len(weights) // (layers * directions), []

    def at(x: Tensor, places: Tensor) -> Tensor:
        return x.gather(0, places.clamp(min=0).expand(-1, -1, x.shape[2]))

    for layer in range(layers):
        sides: list[Tensor] = []
        for number in range(layer * directions, (layer + 1) * directions):
            own, given = list(weights[number * count : (number + 1) * count]), at(x, last - steps) if sides else x
            if cell == "lstm":
                gates = torch.cat([own[0].new_full((len(own[0]) // 4, 1), each) for each in SHUT_GATES])
                given, own[0] = torch.cat([given, (steps > last).to(x.dtype)], 2), torch.cat([own[0], gates], 1)
            first = [each[number : number + 1] for each in start]
            outputs, _, *memory = RECURRENT_LAYER(given, first, own, cell, has_biases)
            ends.append([at(outputs, last), *memory])
            sides.append(at(outputs, last - steps) if sides else outputs)
        x = torch.cat(sides, 2)
    return x[mask], *map(torch.cat, zip(*ends, strict=True))
