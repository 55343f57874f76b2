"""Unpacks a quantised linear layer to its fp32 matrix, outputs by inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sharkbench.sources.quantised.formats import Quantisation, gptq_layout, weight_schemes

# Its tensors, by the last part of their names.
Layer = dict[str, Tensor]
# Which of a word's nibbles holds each of its eight outputs.
AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


@dataclass(frozen=True)
class Layout:
    """A layer is quantised if it has one of the `marks`. Only `parts` go into its matrix."""

    marks: tuple[str, ...]
    parts: tuple[str, ...]
    unpack: Callable[[Layer, Quantisation], Tensor]


def _fields(words: Tensor, bits: int) -> Tensor:
    """The unsigned integers in each row of int32s, lowest bits first. One of 3 bits may straddle two bytes."""
    octets = torch.nn.functional.pad(words.contiguous().view(torch.uint8), (0, 1)).short()
    starts = torch.arange(words.shape[1] * 32 // bits) * bits
    pairs = octets[:, :-1] | octets[:, 1:] << 8
    return pairs[:, starts // 8] >> (starts % 8).short() & 2**bits - 1


def _gptq(layer: Layer, saved: Quantisation) -> Tensor:
    scales = layer["scales"].float()
    bits = layer["qzeros"].shape[1] * 32 // scales.shape[1]  # A config may give some layers another width.
    integers, zeros = _fields(layer["qweight"].T, bits), _fields(layer["qzeros"], bits)
    if gptq_layout(saved) == "gptq":  # The first version stores each zero point less one.
        zeros = (zeros + 1) % 2**bits
    inputs = integers.shape[1]
    size = inputs if len(scales) == 1 else saved.get("group_size", 128)
    groups = layer["g_idx"].long() if "g_idx" in layer else torch.arange(inputs) // size
    return (integers - zeros.T[:, groups]) * scales.T[:, groups]


def _awq(layer: Layer, _: Quantisation) -> Tensor:
    integers, zeros = (
        _fields(layer[name], 4).unflatten(1, (-1, 8))[..., AWQ_NIBBLES].flatten(1).T for name in ("qweight", "qzeros")
    )
    return (integers - _spread(zeros, integers)) * _spread(layer["scales"].T.float(), integers)


def _scaled(layer: Layer, saved: Quantisation) -> Tensor:
    """FP8 and compressed-tensors: a scale for the matrix, or for each row, group or block."""
    scales = layer["weight_scale" if "weight_scale" in layer else "weight_scale_inv"]
    if not scales.is_floating_point():
        raise ValueError(f"its scales are {scales.dtype}")
    zeros = layer.get("weight_zero_point", torch.zeros(()))
    if "weight_packed" in layer:
        outputs, inputs = layer["weight_shape"].tolist()
        bits = layer["weight_packed"].shape[1] * 32 // inputs
        values = _fields(layer["weight_packed"], bits)[:, :inputs] - 2 ** (bits - 1)
        if zeros.dtype == torch.int32:
            zeros = _fields(zeros.T, bits).T[:outputs] - 2 ** (bits - 1)
    else:
        values = layer["weight"]
    blocks = (saved.get("weight_block_size"), *(each.get("block_structure") for each in weight_schemes(saved)))
    block = next(filter(None, blocks), None)
    zeros, scales = (_spread(each.float(), values, block) for each in (zeros, scales))
    if (groups := layer.get("weight_g_idx")) is not None and groups.min() >= 0:
        columns = groups.long() * (values.shape[1] // (int(groups.max()) + 1))
        zeros, scales = zeros[:, columns], scales[:, columns]
    return (values.float() - zeros) * scales


def _spread(grid: Tensor, matrix: Tensor, block: list[int] | None = None) -> Tensor:
    """Gives each element of `matrix` its block's value. Only with a stated `block` may the last ones be short."""
    grid = grid if grid.ndim == 2 else grid.reshape(-1, 1)
    for axis, (count, size) in enumerate(zip(grid.shape, matrix.shape, strict=True)):
        is_stated = block and -(-size // block[axis]) == count
        if not is_stated and size % count:
            raise ValueError(f"{count} scales do not divide {size} weights")
        if count > 1:
            grid = grid.index_select(
                axis, torch.arange(size) // (block[axis] if block and is_stated else size // count)
            )
    return grid.expand(matrix.shape)


SCALES = ("weight_scale", "weight_scale_inv")
SCALED = Layout(
    SCALES, (*SCALES, "weight", "weight_packed", "weight_shape", "weight_zero_point", "weight_g_idx"), _scaled
)
LAYOUTS = {
    "gptq": Layout(("qweight", "scales"), ("qweight", "qzeros", "scales", "g_idx"), _gptq),
    # AWQ also gives some activation functions `scales`. Those have no `qweight`, and so are refused.
    "awq": Layout(("qweight", "scales"), ("qweight", "qzeros", "scales"), _awq),
    "compressed-tensors": SCALED,
    "fp8": SCALED,
}
