"""Chooses a few unlike samples of an entry, and draws several sets of inputs for each."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

from sharkbench.sources.ops.database import Sample

# Beside the elementwise ops and the reductions, these say what NaN, infinity and ties give.
ORDERING = (
    r"(arg|m)?sort|cum(max|min|sum|prod)|(max|min)\.reduction.*|aminmax|(nan)?median|kthvalue|topk|clamp|where|isin"
    r"|logsumexp|logcumsumexp|(log_)?softmax|nn\.functional\.(adaptive_)?max_pool\dd|nonzero|bool|nn\.(ReLU6?|MaxPool\dd)"
)
EDGE_VALUES: dict[torch.dtype, list[Any]] = {
    torch.float32: [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, -3.0, 1e-3, 40.0, -40.0],
    torch.int64: [0, 1, -1, 2, -3, 7, 2**24 + 1, -(2**25) - 3],
    torch.uint8: [0, 1, 2, 7, 100, 127, 128, 129, 200, 255],
}


def tensors_in(sample: Sample) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(sample.arguments) if isinstance(leaf, Tensor)]


def most_unlike(samples: list[Sample]) -> Iterator[int]:
    """Their numbers. Each is the one with the most traits that none before it has."""
    left = {number: set(_traits(each)) for number, each in enumerate(samples)}
    # Of equals, the one with the most values tells the most.
    sizes = {number: min(sum(each.numel() for each in tensors_in(samples[number])), 100) for number in left}
    seen: set[Any] = set()
    while left:
        number = max(left, key=lambda each: (bool(sizes[each]) or bool(seen), len(left[each] - seen), sizes[each]))
        seen |= left.pop(number)
        yield number


def _traits(sample: Sample) -> Iterator[Any]:
    for path, leaf in tree_flatten_with_path((sample.arguments, sample.settings))[0]:
        if isinstance(leaf, Tensor):
            yield from ((keystr(path), each) for each in (leaf.ndim, str(leaf.dtype), f"empty: {not leaf.numel()}"))
        elif type(leaf) in (int, float):
            yield keystr(path), type(leaf), leaf < 0, min(abs(leaf), 2) if math.isfinite(leaf) else str(leaf)
        else:
            yield keystr(path), described(leaf)


def described(value: Any) -> str:
    """As it would be written in a call, with a tensor as its type and shape."""
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(described, value))}]"
    return re.sub(r" at 0x\w+", "", repr(value))


def as_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return f"({', '.join([*map(described, args), *(f'{name}={described(each)}' for name, each in kwargs.items())])})"


def with_edge_values(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """They are few, so they make ties too."""
    if tensor.dtype not in EDGE_VALUES:
        return tensor
    values = torch.tensor(EDGE_VALUES[tensor.dtype], dtype=tensor.dtype)
    return values[torch.randint(len(values), tensor.shape, generator=generator)]
