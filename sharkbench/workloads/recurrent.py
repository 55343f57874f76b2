"""Keeps each layer of an LSTM, a GRU or an RNN one op while a model is exported or watched.

PyTorch would trace every step, which fixes the length and takes time in proportion to it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CELLS = {
    function: cell
    for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for function in (getattr(torch, cell), getattr(torch.ops.aten, cell).input)
}


def step_by_step(
    x: Tensor, start: Sequence[Tensor], weights: Sequence[Tensor], cell: str, has_biases: bool
) -> list[Tensor]:
    """`x` has its steps first, and the rest is PyTorch's own for one layer. Gives the outputs, then the last state."""
    state = list(start) if cell == "lstm" else start[0]
    results = getattr(torch, cell)(x, state, weights, has_biases, 1, 0.0, False, len(start[0]) == 2, False)
    return [each.clone(memory_format=torch.contiguous_format) for each in results]


recurrent_layer = torch.library.custom_op("sharkbench::recurrent_layer", step_by_step, mutates_args=())


@recurrent_layer.register_fake
def _(x: Tensor, start: Sequence[Tensor], weights: Sequence[Tensor], cell: str, has_biases: bool) -> list[Tensor]:
    directions, _, width = start[0].shape
    return [x.new_empty(*x.shape[:2], directions * width), *(x.new_empty(each.shape) for each in start)]


RECURRENT_LAYER = torch.ops.sharkbench.recurrent_layer.default


class WholeLayers(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A packed sequence comes with one more tensor, in front of the weights.
        if func in CELLS and len(args) == 9 and isinstance(args[3], bool) and not (args[5] and args[6]):
            return _by_layers(CELLS[func], *args)
        return func(*args, **(kwargs or {}))


def _by_layers(
    cell: str, x: Tensor, start: Any, weights: Any, has_biases: bool, layers: int, *options: Any
) -> tuple[Tensor, ...]:
    _dropout, _is_training, is_bidirectional, is_batch_first = options
    x, start = x.transpose(0, 1) if is_batch_first else x, start if cell == "lstm" else [start]
    directions, count, ends = 1 + is_bidirectional, len(weights) // layers, []
    for layer in range(layers):
        own = [each[layer * directions : (layer + 1) * directions] for each in start]
        x, *end = RECURRENT_LAYER(x, own, weights[layer * count : (layer + 1) * count], cell, has_biases)
        ends.append(end)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*ends, strict=True))
