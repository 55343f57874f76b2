"""Branches and loops whose parts read values from outside. PyTorch's own want each of those as an operand."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from sharkbench.translation.values import Untranslatable, as_tensor

# So many rounds are written out one after the other.
MAX_UNROLLED = 4
higher_order = torch.ops.higher_order


class _Operands:
    """The tensors and dynamic sizes in `captured`, and the way to put others in their places."""

    def __init__(self, captured: Any) -> None:
        self._leaves, self._structure = pytree.tree_flatten(captured)
        own = {id(each): each for each in self._leaves if isinstance(each, (Tensor, torch.SymInt))}
        self._places = {key: place for place, key in enumerate(own)}
        self.values = tuple(
            _fresh(each) if isinstance(each, Tensor) and each._is_view() else each for each in own.values()
        )

    def inside(self, values: Sequence[Any]) -> Any:
        leaves = [values[self._places[id(each)]] if id(each) in self._places else each for each in self._leaves]
        return pytree.tree_unflatten(leaves, self._structure)


def _fresh(value: Any) -> Tensor:
    """A region may share memory with nothing, and both sides of a branch need the same strides."""
    if value is None or isinstance(value, list):
        raise Untranslatable("passes on a sequence or an optional under a condition that depends on the inputs")
    return as_tensor(value).clone(memory_format=torch.contiguous_format)


def _like(value: Any, before: Tensor) -> Tensor:
    """What a loop carries keeps its shape. Where only values can tell, a call in which it does not is refused."""
    tensor = _fresh(value)
    pairs = list(zip(tensor.shape, before.shape, strict=False))
    if tensor.ndim != before.ndim or any(statically_known_true(own != other) for own, other in pairs):
        raise Untranslatable("carries a tensor whose shape changes, and its number of rounds is not fixed and small")
    for own, other in pairs:
        torch._check(own == other)
    return tensor if all(isinstance(own, int) for own, _ in pairs) else _fresh(tensor.expand(before.shape))


def either(condition: Tensor, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]]) -> list[Any]:
    """Each side is a Region."""
    if not is_fake(condition):
        return then() if condition else otherwise()
    operands = _Operands([then, otherwise])

    def side(number: int) -> Callable[..., tuple[Tensor, ...]]:
        return lambda *values: tuple(map(_fresh, operands.inside(values)[number]()))

    return list(higher_order.cond(condition.reshape(()), side(0), side(1), operands.values))


def repeat_while(step: Callable[..., list[Any]], captured: Any, first: Sequence[Any]) -> list[Any]:
    """The first value says whether to go on. `step` gets `captured`, and then the values."""
    values = tuple(map(_fresh, first))
    if not is_fake(values[0]):
        while values[0]:
            values = tuple(map(as_tensor, step(captured, *values)))
        return list(values)
    operands, count = _Operands(captured), len(values)

    def body(*given: Any) -> tuple[Tensor, ...]:
        return tuple(map(_like, step(operands.inside(given[count:]), *given[:count]), given))

    return list(higher_order.while_loop(lambda goes_on, *_: goes_on.clone(), body, values, operands.values))


def scan(step: Callable[..., list[Any]], captured: Any, first: Sequence[Any], xs: Sequence[Tensor]) -> list[Any]:
    """`step` gets `captured`, the values and a row of each of `xs`. What it gives after the next values is stacked."""
    count, length = len(first), xs[0].shape[0]
    if isinstance(length, int) and (length <= MAX_UNROLLED or not any(map(is_fake, xs))):
        values, rows = list(first), list[Any]()
        for number in range(length):
            results = step(captured, *values, *(each[number] for each in xs))
            values, rows = results[:count], [*rows, map(as_tensor, results[count:])]
        return [*values, *map(torch.stack, zip(*rows, strict=True))]
    operands, taken = _Operands(captured), count + len(xs)
    torch._check(length > 0)

    def body(*given: Any) -> list[Tensor]:
        results = step(operands.inside(given[taken:]), *given[:taken])
        return [*map(_like, results, given[:count]), *map(_fresh, results[count:])]

    return list(higher_order.scan(body, list(map(_fresh, first)), list(map(_fresh, xs)), operands.values))
