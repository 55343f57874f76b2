"""How far a lower precision moves a model's outputs by itself, and the bound that follows from that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from sharkbench.core.golden import BOUNDS, Bound, Expected, Golden
from sharkbench.measure.distance import Distance
from sharkbench.models.precision import HALF_TYPES, quantised_rows

aten = torch.ops.aten
# Each product, with the positions of its activations and its weights.
PRODUCTS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.addmm: (1, 2), aten.convolution: (0, 1)}
FUSED_PRODUCTS = {aten.linear: (0, 1), aten.matmul: (0, 1), aten.conv1d: (0, 1), aten.conv2d: (0, 1)}
# An engine rounds in more places than this does.
SLACK = 3
# Beyond this an output is more error than answer, however hard the model is.
WIDEST = 0.5


class Rounding(TorchDispatchMode):
    """Rounds the operands of products and, in fp16 and bf16, of layer norms, and computes in fp32.

    For int8, each row of weights and of activations has one scale.
    """

    def __init__(self, precision: str, weights: list[Tensor]) -> None:
        super().__init__()
        self._precision, self._weights = precision, {each.untyped_storage().data_ptr() for each in weights}
        # In their narrow types, so that a generation does not round them again at each step.
        self._rounded: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, args = func.overloadpacket, list(args)
        if op in (aten.native_layer_norm, aten.layer_norm) and self._precision in ("fp16", "bf16"):
            args[0] = args[0].to(HALF_TYPES[self._precision]).to(args[0].dtype)
        first, second = (PRODUCTS | FUSED_PRODUCTS).get(op, (None, None))
        if first is None or second is None or args[first].dtype != torch.float32:
            return func(*args, **(kwargs or {}))
        if dtype := HALF_TYPES.get(self._precision):
            args[first], args[second] = (args[position].to(dtype).float() for position in (first, second))
            return func(*args, **(kwargs or {})).to(dtype).float()
        x, weight = args[first], args[second]
        if weight.untyped_storage().data_ptr() in self._weights:
            is_turned = op in (aten.mm, aten.addmm, aten.bmm, aten.matmul)
            key = (weight.data_ptr(), weight.shape, weight.stride(), is_turned)
            if key not in self._rounded:
                self._rounded[key] = quantised_rows(weight.mT, weight.ndim - 1) if is_turned else quantised_rows(weight)
            args[first] = _restored(*quantised_rows(x, x.ndim - 1 if is_turned or op is aten.linear else 1))
            args[second] = _restored(*self._rounded[key]).mT if is_turned else _restored(*self._rounded[key])
        return func(*args, **(kwargs or {}))


def with_bounds(golden: Golden, precision: str, moved: Mapping[str, list[Distance]]) -> Golden:
    """Each output gets the precision's bound, unless rounding alone has `moved` it nearly that far in some set."""

    def bound_for(name: str) -> Bound:
        stated, usable = BOUNDS[precision], [each for each in moved.get(name, ()) if each.whole <= WIDEST]
        return Bound(
            min(max([stated.whole, *(SLACK * each.whole for each in usable)]), WIDEST),
            max([stated.element, *(SLACK * each.element for each in usable)]),
        )

    sets = [
        replace(each, outputs={name: Expected(own.file, bound_for(name)) for name, own in each.outputs.items()})
        for each in golden.sets
    ]
    return replace(golden, sets=sets, precision=precision)


def _restored(integers: Tensor, scales: Tensor) -> Tensor:
    return integers * scales.reshape(*scales.shape, *[1] * (integers.ndim - scales.ndim))
