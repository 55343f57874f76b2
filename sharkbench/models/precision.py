"""What the lower precisions mean for a PyTorch model."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

HALF_TYPES = {"fp16": torch.float16, "amp": torch.float16, "tf32": torch.float16, "bf16": torch.bfloat16}
# A smaller share of the weights takes no time, and is often a head or a router, where errors cost most.
MIN_QUANTISED_SHARE = 1e-4
# Below this are the convolutions that read an image, and the depthwise ones.
MIN_QUANTISED_CHANNELS = 8
LARGEST_INT8 = 127
# A few channels often have far larger weights than the rest. The first size that divides the channels is taken.
BLOCK_SIZES = (128, 112, 96, 80, 64, 48, 32)


def is_worth_quantising(size: int, all_weights: int, channels: int | None = None) -> bool:
    return size >= all_weights * MIN_QUANTISED_SHARE and (channels is None or channels >= MIN_QUANTISED_CHANNELS)


def quantised_rows(tensor: Tensor, leading: int = 1) -> tuple[Tensor, Tensor]:
    """int8 values, and a scale for each index of the `leading` axes."""
    rows = tensor.detach().flatten(leading)
    scales = (torch.maximum(rows.amax(-1), -rows.amin(-1)) / LARGEST_INT8).clamp(min=torch.finfo().tiny)
    return (rows / scales[..., None]).round_().to(torch.int8).reshape(tensor.shape).contiguous(), scales


def quantised_blocks(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Of [outputs, ..., channels]: int8 values, and [outputs, blocks] scales, each for a block of the channels."""
    channels = weight.shape[-1]
    size = next((size for size in BLOCK_SIZES if channels % size == 0), channels)
    integers, scales = quantised_rows(weight.unflatten(-1, (-1, size)).movedim(-2, 1), 2)
    return integers.movedim(1, -2).reshape(weight.shape).contiguous(), scales


def convert(model: nn.Module, precision: str, weights_only: bool = False) -> None:
    """In place, as PyTorch's users do it."""
    if precision == "int8" and weights_only:
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, _Int8Linear(child))
    elif precision == "int8":
        settings = {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
        torch.ao.quantization.quantize_dynamic(model, settings, inplace=True)
    elif precision in ("fp16", "bf16"):
        kept = _kept_in_fp32(model.modules()) if precision == "fp16" else set()
        # Transformers leaves what a checkpoint does not hold, such as rotary frequencies, in fp32.
        is_transformers = any(hasattr(each, "_keep_in_fp32_modules") for each in model.modules())
        for name, tensor in (
            model.state_dict(keep_vars=True) | dict(() if is_transformers else model.named_buffers())
        ).items():
            if tensor.is_floating_point() and not kept & set(name.split(".")):
                tensor.data = tensor.data.to(HALF_TYPES[precision])


def placed(tensor: Tensor, precision: str, device: str) -> Tensor:
    """An input, as a converted model takes it."""
    is_narrowed = precision in ("fp16", "bf16") and tensor.is_floating_point()
    return tensor.to(device, HALF_TYPES[precision] if is_narrowed else None)


def computing_in(precision: str, device: str) -> AbstractContextManager[Any]:
    return torch.autocast(device, HALF_TYPES[precision]) if precision == "amp" else nullcontext()


def _kept_in_fp32(modules: Iterable[nn.Module]) -> set[str]:
    return {name for module in modules for name in getattr(module, "_keep_in_fp32_modules", None) or ()}


class _Int8Linear(nn.Module):
    """PyTorch's own kernel for int8 weights and float activations."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        (self.weight, self.scales), self.bias = map(nn.Buffer, quantised_rows(layer.weight)), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        sums = torch._weight_int8pack_mm(x.reshape(-1, x.shape[-1]).contiguous(), self.weight, self.scales)
        return (sums if self.bias is None else sums + self.bias).unflatten(0, x.shape[:-1] or [1])
