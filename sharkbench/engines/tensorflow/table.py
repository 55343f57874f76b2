"""The table of ATen ops. Each is a function of the op's arguments, and of `result` if it names that.

`result` is a fake tensor with the shape and type that PyTorch gives.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])
# By the op, for all of its overloads, or by one overload.
OPS: dict[Any, Callable[..., Any]] = {}


def op(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name, _, overload in (each.partition(".") for each in names):
            packet = getattr(torch.ops.aten, name)
            OPS[getattr(packet, overload) if overload else packet] = function
        return function

    return register


def function_for(target: Any) -> Callable[..., Any] | None:
    return OPS.get(target) or OPS.get(getattr(target, "overloadpacket", None))
