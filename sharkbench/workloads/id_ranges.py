"""Finds out which inputs index an embedding table, and so which values they may hold."""

from collections import defaultdict
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from sharkbench.workloads.watching import Watcher

aten = torch.ops.aten
# These pass on some or all of their first operand's values, unchanged. So does every view.
COPIES = (aten._to_copy.default, aten.clone.default, aten._unsafe_view.default, aten.flip.default)


class IdRanges(Watcher):
    """Traces one run, and follows the integer inputs through casts, copies and slices."""

    def __init__(self, inputs: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self._inputs = inputs
        # Holding each tensor keeps its id from being reused.
        self._origins = {id(each): (name, each) for name, each in inputs.items() if not each.is_floating_point()}
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._partial: dict[str, list[int]] = defaultdict(list)
        self._used_otherwise: set[str] = set()

    def range_of(self, name: str) -> tuple[int, int] | None:
        """If only a slice indexes a table, the rest may be any number, unless nothing else reads the input."""
        if self._whole[name]:
            return 0, min(self._whole[name]) - 1
        if self._partial[name] and name not in self._used_otherwise:
            high = max(self._partial[name]) - 1
            return (0, high) if 0 <= self._inputs[name].min() <= self._inputs[name].max() <= high else None
        return None

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        sources = [self._origins[id(each)] for each in tree_leaves((args, kwargs)) if id(each) in self._origins]
        result = func(*args, **kwargs)
        for name, tensor in sources:
            if func is aten.embedding.default:
                is_whole = tensor.numel() >= self._inputs[name].numel()
                (self._whole if is_whole else self._partial)[name].append(len(args[0]))
            elif func.is_view or func in COPIES:
                self._origins.update({id(each): (name, each) for each in tree_leaves(result)})
            else:
                self._used_otherwise.add(name)
                if func._schema.is_mutable and tensor is args[0]:
                    self._origins.pop(id(tensor), None)  # Its values are no longer the input's.
        return result
