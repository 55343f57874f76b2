"""How far a lower precision moves a model's outputs by itself, and the bound that follows from that."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from sharkbench.core.golden import BOUNDS, Bound
from sharkbench.measure.distance import Distance
from sharkbench.models.precision import HALF_TYPES, quantised_rows

aten = torch.ops.aten
# Each product, with the positions of its activations and its weights.
PRODUCTS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.addmm: (1, 2), aten.convolution: (0, 1)}
FUSED_PRODUCTS = {aten.linear: (0, 1), aten.matmul: (0, 1), aten.conv1d: (0, 1), aten.conv2d: (0, 1)}
# An engine rounds in more places than this does.
SLACK = 3
# Beyond this an output is more error than answer, however hard the model is.
WIDEST = Bound(whole=0.5, element=5.0)


class Rounding(TorchDispatchMode):
    """Rounds the operands of every product, and computes in fp32. For int8, each row has one scale."""

    def __init__(self, precision: str, weights: list[Tensor]) -> None:
        super().__init__()
        self._precision, self._weights = precision, {each.untyped_storage().data_ptr() for each in weights}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, args = func.overloadpacket, list(args)
        first, second = (PRODUCTS | FUSED_PRODUCTS).get(op, (None, None))
        if first is None or second is None or args[first].dtype != torch.float32:
            return func(*args, **(kwargs or {}))
        if dtype := HALF_TYPES.get(self._precision):
            args[first], args[second] = (args[position].to(dtype).float() for position in (first, second))
            return func(*args, **(kwargs or {})).to(dtype).float()
        if args[second].untyped_storage().data_ptr() in self._weights:
            is_turned = op in (aten.mm, aten.addmm, aten.bmm, aten.matmul)
            args[first] = _in_int8(args[first], args[first].ndim - 1 if is_turned or op is aten.linear else 1)
            args[second] = (
                _in_int8(args[second].mT, args[second].ndim - 1).mT if is_turned else _in_int8(args[second], 1)
            )
        return func(*args, **(kwargs or {}))


def bound_for(precision: str, own: Distance | None) -> Bound:
    """The precision's own, unless rounding alone takes this model nearly that far."""
    stated = BOUNDS[precision]
    if own is None or not own.within(WIDEST):
        return stated
    return Bound(
        min(max(stated.whole, SLACK * own.whole), WIDEST.whole),
        min(max(stated.element, SLACK * own.element), WIDEST.element),
    )


def _in_int8(tensor: Tensor, leading: int) -> Tensor:
    integers, scales = quantised_rows(tensor, leading)
    return integers * scales.reshape(*scales.shape, *[1] * (tensor.ndim - leading))
