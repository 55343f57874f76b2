"""The tensors that a module writes in one call and reads in the next."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from sharkbench.errors import RequestError
from sharkbench.workloads.attributes import Slot, restoring_attributes

Tensors = dict[str, Tensor]
Call = Callable[[], Tensors]
KEEP_IN_BUFFER = "Keep it in a buffer of one shape and type, such as self.register_buffer('seen', torch.zeros(...))."


@dataclass(frozen=True)
class Name:
    """Stands for a state in the value of an attribute, which may be a tuple, a list or a dict of them."""

    text: str


@dataclass
class State:
    """`zeros` has the start of each tensor that is None before the first call."""

    model: nn.Module
    attributes: list[tuple[Slot, Any]] = field(default_factory=list)
    zeros: Tensors = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.attributes)

    @property
    def names(self) -> list[str]:
        leaves = pytree.tree_leaves([layout for _, layout in self.attributes])
        return list(dict.fromkeys(each.text for each in leaves if isinstance(each, Name)))

    def read(self) -> Tensors:
        """As the model holds it now. Between steps, that is its start."""
        found: Tensors = {}
        for (holder, key), layout in self.attributes:
            names, values = pytree.tree_leaves(layout), pytree.tree_leaves(holder.get(key))
            for name, value in zip(names, values if len(values) == len(names) else [None] * len(names), strict=True):
                if isinstance(name, Name):
                    found[name.text] = value.detach() if isinstance(value, Tensor) else self.zeros[name.text]
        return found

    def write(self, tensors: Mapping[str, Tensor]) -> None:
        for (holder, key), layout in self.attributes:
            holder[key] = pytree.tree_map_only(Name, lambda name: tensors[name.text], layout)

    def step(self, call: Call, before: Mapping[str, Tensor]) -> tuple[Tensors, Tensors]:
        """A call as a pure function: gives its outputs and the next state. `before` and the model stay as they are."""
        if not self:
            return call(), {}
        with restoring_attributes(self.model), _TracedData() if torch.compiler.is_exporting() else nullcontext():
            self.write({name: tensor.clone() for name, tensor in before.items()})
            outputs, after = call(), self.read()
        for name, tensor in after.items():
            if tensor.shape != before[name].shape:
                raise changed_shape(name, before[name], tensor)
        return outputs, after


class _TracedData(TorchFunctionMode):
    """Export loses sight of what goes through a tensor's `data`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        return args[0].copy_(args[1]) if func == Tensor.data.__set__ else func(*args, **(kwargs or {}))  # type: ignore[attr-defined]


def changed_shape(name: str, before: Tensor, after: Tensor) -> RequestError:
    old, new = (f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in (before, after))
    return RequestError(f"A call changes the model's state {name} from {old} to {new}. {KEEP_IN_BUFFER}")
