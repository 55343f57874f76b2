"""The ops that rewrites leave in a Program, for the compiler to pick kernels for.

Their schemas are part of the Program format. Each body says, in PyTorch, what the kernel must compute.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": torch.clone,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


def _finish(product: Tensor, residual: Tensor | None, activation: str) -> Tensor:
    return ACTIVATIONS[activation](product if residual is None else product + residual).contiguous()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str) -> Tensor:
    """`x` is [rows, in] and `weight` is [out, in]."""
    return _finish(F.linear(x, weight, bias), residual, activation)


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    stride: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """Channels last, with no padding: `x` is [batch, h, w, in] and `weight` is [out, kh, kw, in / groups]."""
    product = F.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), bias, stride, 0, dilation, groups)
    return _finish(product.permute(0, 2, 3, 1), residual, activation)


def _register(name: str, body: Callable[..., Tensor]) -> torch._ops.OpOverload:
    torch.library.custom_op(f"sharkbench::{name}", body, mutates_args=()).register_fake(body)
    return getattr(torch.ops.sharkbench, name).default


LINEAR = _register("linear", _linear)
CONV = _register("conv", _conv)
