"""The engines get a user's module in fp32, and in ops that a graph can hold. The reference stays as it was given."""

import copy
from functools import partial
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sharkbench.core.signature import Arrays
from sharkbench.sources.modules.padded_encoder import drops_padding, mask_padding
from sharkbench.workloads.boundary import Arguments, Boundary

M = TypeVar("M", bound=nn.Module)
# What may lead back to a module, and so must be copied with it.
HOLDERS = (nn.Module, dict, list, tuple, MethodType, partial, torch.fx.Graph, torch._C.ScriptModule)


class InOwnTypes(Boundary):
    """Hands a module its inputs in its own float `types`, by name."""

    def __init__(self, model: nn.Module, arguments: Arguments, types: dict[str, torch.dtype]) -> None:
        super().__init__(model, arguments)
        self.types = types

    def tensors(self, arrays: Arrays, copy: bool = True) -> tuple[Tensor, ...]:
        tensors = zip(self.input_names, super().tensors(arrays, copy), strict=True)
        return tuple(tensor.to(self.types[name]) if name in self.types else tensor for name, tensor in tensors)


def is_other_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float32


def has_other_floats(module: nn.Module) -> bool:
    return any(map(is_other_float, (*module.parameters(), *module.buffers())))


def needs_copy(module: nn.Module) -> bool:
    return has_other_floats(module) or any(map(drops_padding, module.modules()))


def fp32_copy(module: M) -> M:
    """It shares whatever stays the same, such as fp32 weights, and attributes that cannot be copied."""
    attributes = (value for each in module.modules() for value in vars(each).values())
    memo: dict[int, Any] = {
        id(each): each for each in (*attributes, *module.buffers()) if not isinstance(each, HOLDERS)
    }
    for each in module.parameters():
        memo[id(each)] = nn.Parameter(each.data.float(), each.requires_grad) if is_other_float(each) else each
    copied = copy.deepcopy(module, memo).float()
    for encoder in filter(drops_padding, copied.modules()):
        mask_padding(encoder)
    return copied
