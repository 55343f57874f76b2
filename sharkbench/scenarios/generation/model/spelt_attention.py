"""Attention that a model spells out for itself: an update of its cache, a matmul, a softmax and another matmul.

Whatever it does to the scores between those is measured once, and must come to a scale, a window and ALiBi's slopes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import Cache

from sharkbench.scenarios.generation.model.attention import Attend, Attention

MATMULS = ("matmul", "__matmul__", "bmm", "baddbmm")
# No bias is this low, and every mask is.
MASKED = -1e8


@dataclass(frozen=True)
class Scoring:
    """`window` is 0 where there is none. A head's slope is what its scores gain from one key to the next."""

    scale: float
    window: int
    slopes: Tensor | None


class _Keys(Cache):
    """Notes the new keys and values. A `stand_in` is shown in their place, as the first feature of a whole cache."""

    def __init__(self, stand_in: Tensor | None) -> None:
        super().__init__(layers=[])
        self._stand_in = stand_in
        self.new: tuple[Tensor, Tensor] | None = None

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return 0 if self._stand_in is None else len(self._stand_in) - 1

    def get_mask_sizes(self, query_length: int, *_: Any, **__: Any) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0

    def update(self, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        self.new = key, value
        if self._stand_in is None:
            return self.new
        column = self._stand_in[:, None].expand(*key.shape[:2], -1, 1)
        return tuple(F.pad(column, (0, each.shape[3] - 1)) for each in self.new)


class SpeltAttention(TorchFunctionMode):
    """The model must get `cache`. `result` takes a query, key, value and scores, and stands in for the last matmul."""

    def __init__(self, result: Callable[..., Tensor], stand_in: Tensor | None = None) -> None:
        super().__init__()
        self.cache, self._result = _Keys(stand_in), result
        self._query: Tensor | None = None
        self._scores: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if self.cache.new is None:
            return own
        if name == "softmax":
            self._scores = args[0]
        elif name in MATMULS and self._query is None:
            self._query = kwargs["batch1"] if "batch1" in (kwargs or {}) else args[name == "baddbmm"]
        elif name in MATMULS and self._query is not None and self._scores is not None:
            (key, value), query, scores = self.cache.new, self._query, self._scores
            self.cache.new = self._query = self._scores = None
            query = query.reshape(key.shape[0], -1, *key.shape[2:])
            return self._result(query, key, value, scores).transpose(1, 2).reshape(own.shape)
        return own


def handing_over(scorings: Sequence[Scoring], attend: Attend, positions: Tensor) -> SpeltAttention:
    """The model's own scores are left unread, and so are dropped from a graph."""
    calls = enumerate(scorings)

    def result(query: Tensor, key: Tensor, value: Tensor, _: Tensor) -> Tensor:
        index, own = next(calls)
        bias = None if own.slopes is None else partial(_alibi, own.slopes, positions)
        return attend(Attention(index, query, key, value, False, own.scale, own.window, 0.0, None, bias))

    return SpeltAttention(result)


def measure_scorings(forward: Callable[[Cache], object], capacity: int) -> tuple[Scoring, ...]:
    """`forward` takes one token after those in a cache. One key shows the scale, and a cache of zeros the rest."""

    def seen(stand_in: Tensor) -> list[tuple[Tensor, Tensor]]:
        found = []

        def note(query: Tensor, key: Tensor, value: Tensor, scores: Tensor) -> Tensor:
            found.append((query[0, :, 0, 0].double(), scores.reshape(query.shape[1], -1).double()))
            return value.transpose(1, 2).repeat_interleave(query.shape[1] // value.shape[1], 2)

        with SpeltAttention(note, stand_in) as mode:
            forward(mode.cache)
        return found

    pairs = zip(seen(torch.ones(1)), seen(torch.zeros(capacity)), strict=True)
    return tuple(_scoring(float(query @ scores[:, 0] / (query @ query)), bias) for (query, scores), (_, bias) in pairs)


def _scoring(scale: float, bias: Tensor) -> Scoring:
    capacity, window = bias.shape[1], int((bias[0] > MASKED).sum())
    bias = bias[:, -window:] - bias[:, -1:]
    slopes = -bias[:, 0] / max(window - 1, 1)
    if not torch.allclose(bias, slopes[:, None] * torch.arange(1 - window, 1), rtol=1e-4, atol=1e-6 * capacity):
        raise ValueError("its attention has a mask or a bias that is neither a window nor ALiBi")
    return Scoring(scale, window % capacity, slopes.float() if slopes.any() else None)


def _alibi(slopes: Tensor, positions: Tensor, keys: int) -> Tensor:
    """Softmax ignores a shift, and this one keeps the bias small, and so exact, at the keys that weigh most."""
    return slopes[None, :, None, None] * (torch.arange(keys) - positions.amax((0, 1)))
