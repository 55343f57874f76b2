"""What the lower precisions mean for a PyTorch model."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from sharkbench.core.precision import Precision, WeightFormat

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# A smaller share of the weights takes no time, and is often a head or a router, where errors cost most.
MIN_QUANTISED_SHARE = 1e-4
# Below this are the convolutions that read an image, and the depthwise ones.
MIN_QUANTISED_CHANNELS = 8


def half_dtype(precision: Precision) -> torch.dtype | None:
    return HALF_TYPES.get(precision.activations)


def is_worth_quantising(size: int, all_weights: int, channels: int | None = None) -> bool:
    return size >= all_weights * MIN_QUANTISED_SHARE and (channels is None or channels >= MIN_QUANTISED_CHANNELS)


def quantised_rows(tensor: Tensor, form: WeightFormat, leading: int = 1) -> tuple[Tensor, Tensor]:
    """int8 values, and a scale for each index of the `leading` axes."""
    rows = tensor.detach().flatten(leading)
    scales = (torch.maximum(rows.amax(-1), -rows.amin(-1)) / form.largest).clamp(min=torch.finfo().tiny)
    return (rows / scales[..., None]).round_().to(torch.int8).reshape(tensor.shape).contiguous(), scales


def quantised_blocks(weight: Tensor, form: WeightFormat) -> tuple[Tensor, Tensor]:
    """Of [outputs, ..., channels]: int8 values, and [outputs, blocks] scales, each for a block of the channels."""
    size = form.block_size(weight.shape[-1])
    integers, scales = quantised_rows(weight.unflatten(-1, (-1, size)).movedim(-2, 1), form, 2)
    return integers.movedim(1, -2).reshape(weight.shape).contiguous(), scales


def convert(model: nn.Module, precision: Precision, weights_only: bool = False) -> None:
    """In place, as PyTorch's users do it."""
    if precision.is_quantised and weights_only:
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, _Int8Linear(child, precision.weights))
    elif precision.is_quantised:
        settings = {nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
        torch.ao.quantization.quantize_dynamic(model, settings, inplace=True)
    elif precision.narrows_model:
        kept = _kept_in_fp32(model.modules()) if half_dtype(precision) == torch.float16 else set()
        # Transformers leaves what a checkpoint does not hold, such as rotary frequencies, in fp32.
        is_transformers = any(hasattr(each, "_keep_in_fp32_modules") for each in model.modules())
        for name, tensor in (
            model.state_dict(keep_vars=True) | dict(() if is_transformers else model.named_buffers())
        ).items():
            if tensor.is_floating_point() and not kept & set(name.split(".")):
                tensor.data = tensor.data.to(half_dtype(precision))


def placed(tensor: Tensor, precision: Precision, device: str) -> Tensor:
    """An input, as a converted model takes it."""
    is_narrowed = precision.narrows_model and tensor.is_floating_point()
    return tensor.to(device, half_dtype(precision) if is_narrowed else None)


def computing_in(precision: Precision, device: str) -> AbstractContextManager[Any]:
    return torch.autocast(device, half_dtype(precision)) if precision.autocast else nullcontext()


def _kept_in_fp32(modules: Iterable[nn.Module]) -> set[str]:
    return {name for module in modules for name in getattr(module, "_keep_in_fp32_modules", None) or ()}


class _Int8Linear(nn.Module):
    """PyTorch's own kernel for int8 weights and float activations."""

    def __init__(self, layer: nn.Linear, form: WeightFormat) -> None:
        super().__init__()
        (self.weight, self.scales), self.bias = map(nn.Buffer, quantised_rows(layer.weight, form)), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        sums = torch._weight_int8pack_mm(x.reshape(-1, x.shape[-1]).contiguous(), self.weight, self.scales)
        return (sums if self.bias is None else sums + self.bias).unflatten(0, x.shape[:-1] or [1])
