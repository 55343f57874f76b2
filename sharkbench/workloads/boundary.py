"""Gives any module one boundary, the same in every engine: named flat tensors in and out."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from sharkbench.core.signature import Arrays
from sharkbench.core.state import port_of
from sharkbench.errors import RequestError
from sharkbench.workloads.finding_state import find_state
from sharkbench.workloads.state import Call, State
from sharkbench.workloads.variations import far_from, rearranged
from sharkbench.workloads.watching import eagerly

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Placeholder:
    """Marks where a named input goes among the model's arguments. One that `is_cast` comes in a narrower type."""

    name: str
    is_cast: bool = False


@dataclasses.dataclass(frozen=True)
class Constant:
    """An argument that is a tensor of these values in every call. The model may read them in Python."""

    values: list[Any]

    def tensor(self) -> Tensor:
        return torch.tensor(self.values)


class Boundary(torch.nn.Module):
    """Calls `model` untouched. `arguments` is its (args, kwargs), with a Placeholder in place of each tensor."""

    def __init__(self, model: torch.nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.model = model
        self._leaves, self._structure = pytree.tree_flatten(arguments)
        self.input_names = [leaf.name for leaf in self._leaves if isinstance(leaf, Placeholder)]
        self.has_constants = any(isinstance(leaf, Constant) for leaf in self._leaves)
        self.state = State(model)
        self.eval()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """As a graph has it: the state comes after the inputs, and the next state after the outputs."""
        inputs, state = tensors[: len(self.input_names)], tensors[len(self.input_names) :]
        before = dict(zip(self.state.names, state, strict=True))
        outputs, after = self.state.step(partial(self.named_outputs, *inputs), before)
        return *map(_widened, outputs.values()), *(after[name].reshape(each.shape) for name, each in before.items())

    def with_input(self, name: str) -> "Boundary":
        """One that passes the model one more tensor, by this keyword."""
        args, kwargs = pytree.tree_unflatten(self._leaves, self._structure)
        return Boundary(self.model, (args, kwargs | {name: Placeholder(name)}))

    def passing_state(self, _: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The same, by name."""
        inputs = (tensors[name].clone() for name in self.input_names)
        before = {name: tensors[port_of(name)] for name in self.state.names}
        outputs, after = self.state.step(partial(self.named_outputs, *inputs), before)
        return outputs | {port_of(name): each for name, each in after.items()}

    def first_call(self, *inputs: Tensor) -> dict[str, Tensor]:
        return self.state.step(partial(self.named_outputs, *inputs), self.state.read())[0]

    def with_start(self, inputs: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return *inputs, *(each.clone() for each in self.state.read().values())

    def find_state(self, example: Arrays) -> None:
        def call_on(inputs: Arrays) -> Call:
            return lambda: self.named_outputs(*self.tensors(inputs))

        with eagerly():
            calls = [call_on(example), call_on(rearranged(example))]
            self.state = find_state(self.model, calls, map(call_on, far_from(example)))

    def named_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        remaining = iter(inputs)
        leaves = [
            self._taken(leaf, next(remaining)) if isinstance(leaf, Placeholder) else leaf for leaf in self._leaves
        ]
        leaves = [leaf.tensor() if isinstance(leaf, Constant) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        returned = self.model(*args, **kwargs)
        outputs = dict(_tensors_in(returned, ""))
        if not outputs:
            raise RequestError(
                f"The model returned no tensors, but a {type(returned).__name__}. "
                "Return a tensor, or a tuple, dict or dataclass of tensors."
            )
        return outputs

    def _taken(self, placeholder: Placeholder, tensor: Tensor) -> Tensor:
        if not placeholder.is_cast:
            return tensor
        return tensor.to(next(self.model.parameters()).dtype if tensor.is_floating_point() else torch.int64)

    def tensors(self, arrays: Arrays, copy: bool = True) -> tuple[Tensor, ...]:
        """Copies by default, since a model may write to its inputs."""
        return tuple(torch.from_numpy(arrays[name].copy() if copy else arrays[name]) for name in self.input_names)


def to_arrays(outputs: Mapping[str, Tensor]) -> Arrays:
    return {name: _widened(tensor).numpy(force=True) for name, tensor in outputs.items()}


def agree(found: Iterable[Tensor], expected: Iterable[Tensor], tolerance: float = 1e-3) -> bool:
    """Loosely: this only tells one computation from another."""

    def close(one: Tensor, other: Tensor) -> bool:
        one, other = (each.to(torch.promote_types(each.dtype, torch.float64)) for each in (one, other))
        scale = other.abs().nan_to_num(0, 0, 0).mean().item() if other.numel() else 0
        return one.shape == other.shape and torch.allclose(one, other, tolerance, tolerance * scale, equal_nan=True)

    return all(map(close, found, expected))


def _widened(tensor: Tensor) -> Tensor:
    """Floats cross the boundary as fp32, which numpy and every engine can hold."""
    if tensor.is_complex():
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.is_floating_point() and tensor.dtype != torch.float32 else tensor


def _tensors_in(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name or "output", value
        return
    if isinstance(value, Mapping):
        children = dict(value)
    elif hasattr(value, "_asdict"):
        children = value._asdict()
    elif dataclasses.is_dataclass(value):
        children = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, (tuple, list)):
        for index, child in enumerate(value):
            yield from _tensors_in(child, f"{name or 'output'}_{index}")
        return
    else:
        return
    for key, child in children.items():
        yield from _tensors_in(child, f"{name}.{key}" if name else str(key))
