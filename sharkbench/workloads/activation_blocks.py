"""How an engine rounds the activations that one of its quantised matrices multiplies, so that a simulation can too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor


@dataclass(frozen=True)
class ActivationBlocks:
    """`size` of the `channels` share a scale. They may first be smoothed, and turned by a Hadamard matrix."""

    channels: int
    size: int
    smoothing: Tensor | None = None
    rotation: Tensor | None = None

    def rounded(self, x: Tensor, round_blocks: Callable[[Tensor], Tensor]) -> Tensor:
        """The channels are last."""
        if self.smoothing is None or self.rotation is None:
            return round_blocks(x.unflatten(-1, (-1, self.size))).flatten(-2)
        blocks = round_blocks((x * self.smoothing).unflatten(-1, (-1, self.size)) @ self.rotation)
        return (blocks @ self.rotation).flatten(-2) / (self.smoothing * self.size)


# By storage and the place in it, since an op sees only views of a weight.
_DECLARED: WeakKeyDictionary[Any, dict[range, ActivationBlocks]] = WeakKeyDictionary()


def declare(weight: Tensor, blocks: ActivationBlocks) -> None:
    start = int(weight.storage_offset())
    _DECLARED.setdefault(weight.untyped_storage(), {})[range(start, start + weight.numel())] = blocks


def declared_for(view: Tensor) -> ActivationBlocks | None:
    known = _DECLARED.get(view.untyped_storage(), {})
    return next((blocks for places, blocks in known.items() if view.storage_offset() in places), None)
