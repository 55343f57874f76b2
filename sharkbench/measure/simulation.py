"""Runs a PyTorch model in fp32 while rounding as a lower precision would."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from sharkbench.core.precision import TF32, Precision
from sharkbench.workloads.activation_blocks import ActivationBlocks, declared_for
from sharkbench.workloads.precision import HALF_TYPES, MIN_QUANTISED_CHANNELS, half_dtype
from sharkbench.workloads.watching import Watcher

aten = torch.ops.aten
# The positions of the two factors.
MATMULS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.matmul: (0, 1), aten.addmm: (1, 2), aten.baddbmm: (1, 2)}
CONVOLUTIONS = (aten.convolution, aten._convolution, aten.conv1d, aten.conv2d, aten.conv3d)
# Parts of the names of the other ops that multiply matrices.
FUSED = ("linear", "attention", "transformer", "rnn", "lstm", "gru", "_mm", "mv", "einsum", "conv", "embedding_bag")
WEIGHT, ACTIVATION = "weight", "activation"
# How far apart two engines in fp32 may be, as a share of a tensor's largest value.
NEAR_TIE = 1e-5


@dataclass(frozen=True)
class Scheme:
    """One honest way to compute in a precision. A `coarse` one rounds as much as common engines do.

    `stretch` widens the grid of values a little, which draws other rounding errors of the same size. With
    `flips_ties`, where the model itself rounds to integers, each near tie falls the other way. With
    `has_cache`, attention's keys and values have been through a KV cache.
    """

    precision: Precision
    coarse: bool
    stretch: float = 1.0
    flips_ties: bool = False
    has_cache: bool = False

    @property
    def half(self) -> torch.dtype | None:
        return half_dtype(self.precision)

    @property
    def rounds_every_op(self) -> bool:
        return bool(self.half) and self.coarse and self.precision != TF32


def _with_ties_flipped(x: Tensor, stretch: float) -> Tensor:
    nearest = x.round()
    if x.numel() < 2:  # A zero point, whose flip would only move the grid.
        return nearest
    reach = (x.abs().nan_to_num(0, 0, 0).max() * NEAR_TIE * stretch**2).clamp(max=0.25)
    return torch.where((x - nearest).abs() > 0.5 - reach, nearest + (x - nearest).sign(), nearest)


class Simulation(Watcher):
    """Follows what comes of weights and float inputs. The rest, such as rotary angles, no engine narrows."""

    def __init__(self, scheme: Scheme, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self._scheme, self._half = scheme, scheme.half
        self._rounds_every_op = scheme.rounds_every_op
        self._kinds: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._kinds.update({each.untyped_storage(): WEIGHT for each in weights})
        self._narrow_weights: WeakKeyDictionary[Any, dict[Any, tuple[Tensor, Tensor]]] = WeakKeyDictionary()

    def given(self, tensor: Tensor) -> Tensor:
        """An input, as the model gets it."""
        if tensor.dtype != torch.float32:
            return tensor
        return self._marked(self._narrowed(tensor) if self._rounds_every_op else tensor, ACTIVATION)

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op = func.overloadpacket
        if op is aten.round and self._scheme.flips_ties:
            return self._marked(_with_ties_flipped(args[0], self._scheme.stretch), ACTIVATION)
        if self._scheme.precision.is_full:
            return func(*args, **kwargs)
        kinds = {self._kind(each) for each in tree_leaves((args, kwargs))} - {None}
        if not kinds or (func.is_view and not func.has_kernel_for_dispatch_key("CompositeImplicitAutograd")):
            return func(*args, **kwargs)
        is_lookup = op is aten.embedding
        is_matmul = op in MATMULS or (any(part in op.__name__ for part in FUSED) and "upsample" not in op.__name__)
        kind = ACTIVATION if is_matmul or is_lookup or ACTIVATION in kinds else WEIGHT
        if is_matmul:
            args = tree_map_only(Tensor, self._narrowed, args) if self._half else self._int8_operands(op, list(args))
        result = func(*args, **kwargs)

        def finished(tensor: Tensor) -> Tensor:
            is_new = self._kind(tensor) is None or func._schema.is_mutable
            if tensor.dtype != torch.float32 or not is_new or self._kind(tensor) == WEIGHT:
                return tensor
            if self._half and kind == ACTIVATION and (self._rounds_every_op or is_matmul or is_lookup):
                tensor.copy_(self._narrowed(tensor))
            elif is_lookup and not self._scheme.precision.changes_model:
                tensor.copy_(self._as_activations(tensor, -1))
            return self._marked(tensor, kind)

        return tree_map_only(Tensor, finished, result)

    def _kind(self, value: Any) -> str | None:
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided and value.dtype == torch.float32
        return self._kinds.get(value.untyped_storage()) if is_dense else None

    def _marked(self, tensor: Tensor, kind: str) -> Tensor:
        self._kinds[tensor.untyped_storage()] = kind
        return tensor

    def _narrowed(self, tensor: Tensor) -> Tensor:
        """An overflow earns no allowance, so a value beyond the type's range stays as it is."""
        if tensor.dtype != torch.float32:
            return tensor
        stretch = self._scheme.stretch
        if self._kind(tensor) == WEIGHT:
            return self._once(tensor, 0, lambda: ((tensor / stretch).to(self._half), torch.tensor(stretch)))
        rounded = (tensor / stretch).to(self._half).float().mul_(stretch)
        return rounded if rounded.sum().isfinite() else torch.where(rounded.isfinite(), rounded, tensor)

    def _int8_operands(self, op: Any, args: list[Any]) -> list[Any]:
        """A matmul of two activations stays in floats."""
        if op in MATMULS:
            first, second = MATMULS[op]
            if self._is_matrix(args[second]):
                args[first] = self._as_activations(args[first], -1, args[second])
                args[second] = self._as_weights(args[second], -2)
            elif self._is_matrix(args[first]) and args[second].ndim > 1:
                args[second] = self._as_activations(args[second], -2, args[first])
                args[first] = self._as_weights(args[first], -1)
            else:
                args[second] = self._as_cached(args[second])
        elif "scaled_dot_product" in op.__name__:
            args[1:3] = map(self._as_cached, args[1:3])
        elif op in CONVOLUTIONS:
            if self._scheme.coarse or args[1].shape[1] >= MIN_QUANTISED_CHANNELS:
                args[:2] = self._as_activations(args[0], 1), self._as_weights(args[1].flatten(1), 1).view_as(args[1])
        elif matrices := [each for each in tree_leaves(args) if self._kind(each) == WEIGHT and each.ndim > 1]:

            def rounded(each: Tensor) -> Tensor:
                if self._kind(each) == WEIGHT:
                    return self._as_weights(each, -1) if each.ndim > 1 else each
                return self._as_activations(each, -1, matrices[0]) if self._kind(each) else each

            args = tree_map_only(Tensor, rounded, args)
        return args

    def _as_cached(self, tensor: Tensor) -> Tensor:
        if not self._scheme.has_cache or tensor.dtype != torch.float32:
            return tensor
        rounded = tensor.to(HALF_TYPES[self._scheme.precision.kv_cache]).float()
        return rounded if rounded.sum().isfinite() else tensor

    def _is_matrix(self, tensor: Tensor) -> bool:
        return tensor.ndim > 1 and tensor.dtype == torch.float32 and self._kind(tensor) != ACTIVATION

    def _as_weights(self, tensor: Tensor, axis: int) -> Tensor:
        """One scale for each output, which sums along `axis`."""
        if self._scheme.precision.changes_model:
            return tensor

        def quantised() -> tuple[Tensor, Tensor]:
            step = self._step(tensor.abs().amax(axis, keepdim=True))
            return (tensor / step).round_().to(torch.int8), step

        return self._once(tensor, axis, quantised)

    def _once(self, weight: Tensor, axis: int, narrow: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
        """Keeps the narrow values and their scales, so that a generation does not round them again at each step."""
        known = self._narrow_weights.setdefault(weight.untyped_storage(), {})
        if (key := (weight.storage_offset(), weight.shape, weight.stride(), axis)) not in known:
            known[key] = narrow()
        values, scales = known[key]
        return values.float().mul_(scales)

    def _as_activations(self, tensor: Tensor, axis: int, matrix: Tensor | None = None) -> Tensor:
        """One scale for the whole tensor if coarse, and else one for each block of channels of each row."""
        if tensor.dtype != torch.float32 or not tensor.numel() or not tensor.ndim:
            return tensor
        if self._scheme.coarse and not self._scheme.precision.changes_model:
            step = self._step((tensor.max().clamp(min=0) - tensor.min().clamp(max=0)) / 2)
            return (tensor / step).round_().mul_(step)
        channels, own = tensor.shape[axis], None if matrix is None else declared_for(matrix)
        if not own or own.channels != channels:
            own = ActivationBlocks(channels, self._scheme.precision.weights.block_size(channels))
        return own.rounded(tensor.movedim(axis, -1), self._by_block).movedim(-1, axis).contiguous()

    def _by_block(self, blocks: Tensor) -> Tensor:
        step = self._step(blocks.abs().amax(-1, keepdim=True))
        return (blocks / step).round_().mul_(step)

    def _step(self, largest: Tensor) -> Tensor:
        levels = self._scheme.precision.nearest_common.weights.largest
        return (largest * (self._scheme.stretch / levels)).clamp(min=torch.finfo().tiny)
