"""Turns a model's large matrices into placeholders as it is loaded, and runs each op that reads one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves, tree_map_only

from sharkbench.workloads.streaming.placeholders import BACKINGS, PIECE, Stored, backing_of, placeholder_for, values_of
from sharkbench.workloads.streaming.scratch import is_mapped, spilled
from sharkbench.workloads.watching import Watcher

aten = torch.ops.aten
# Smaller matrices stay in memory.
MIN_STREAMED = 1 << 19
NARROW_TYPES = (torch.bfloat16, torch.float16)
GROUPED_MATMULS = ("aten::_grouped_mm", "transformers::grouped_mm_fallback")


def is_streamable(tensor: Tensor) -> bool:
    return tensor.ndim in (2, 3) and tensor.numel() >= MIN_STREAMED and tensor.is_floating_point()


class Streaming(Watcher):
    """It must be entered before any other mode, and left after the model's last use.

    Only the weight that was last written is in memory. When another is, it goes to a file in `folder`.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self._is_loading = folder, False
        self._written: Tensor | None = None
        self._rounds_to: torch.dtype | None = None

    @staticmethod
    def current() -> "Streaming":
        return next(each for each in _get_current_dispatch_mode_stack() if isinstance(each, Streaming))

    @contextmanager
    def loading(self, rounds_to: torch.dtype | None = None) -> Iterator[None]:
        """The parameters that modules get inside are streamed. Unless it `rounds_to` a type, no value changes."""
        self._is_loading, self._rounds_to = True, rounds_to if rounds_to in NARROW_TYPES else None
        # Transformers' threads would widen every weight at once, and do not have this mode.
        in_this_thread = patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1")
        with in_this_thread, register_module_parameter_registration_hook(self._adopt):
            yield
        with _disable_current_modes():
            self._put_away()
        self._is_loading, self._rounds_to = False, None

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._is_loading and _widens_mapped_matrix(func, args, kwargs):
            return placeholder_for(args[0])
        if not _has_placeholder((*args, *kwargs.values())):
            return func(*args, **kwargs)
        if func.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
            with self:
                return func.decompose(*args, **kwargs)
        if func.is_view or func is aten._unsafe_view.default or func.namespace == "prim":
            return func(*args, **kwargs)
        if (result := _by_rows(func, args, kwargs)) is not None:
            return result
        return self._on_values(func, args, kwargs)

    def _on_values(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        names = [each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write]
        written = [each for name in names for each in tree_leaves(given.get(name)) if backing_of(each)]
        if written:
            self._open(written)
        args, kwargs = tree_map_only(Tensor, values_of, (args, kwargs))
        result = func(*args, **kwargs)
        return written[0] if written and isinstance(result, Tensor) else result

    def _open(self, views: list[Tensor]) -> None:
        """Their values are then views of memory, which can be written."""
        storage = views[0].untyped_storage()
        if any(each.untyped_storage() is not storage for each in views):
            raise RuntimeError("One op cannot write several streamed weights.")
        if self._written is None or self._written.untyped_storage() is not storage:
            self._put_away()
            backing = BACKINGS[storage]
            shape = (backing.width, backing.height) if backing.is_transposed else (backing.height, backing.width)
            self._written = torch.empty(0).set_(storage).view(-1, *shape)
            BACKINGS[storage] = Stored(torch.empty(self._written.shape).copy_(values_of(self._written)))

    def _adopt(self, _module: torch.nn.Module, _name: str, parameter: Tensor | None) -> None:
        if parameter is None or parameter.is_meta or parameter.dtype != torch.float32 or backing_of(parameter):
            return
        if is_streamable(parameter):
            with _disable_current_modes():
                self._put_away()
                values = parameter.detach().contiguous()
                parameter.data = placeholder_for(values)
                self._written = None if is_mapped(values) else parameter.detach()

    def _put_away(self) -> None:
        if self._written is not None and isinstance(backing := backing_of(self._written), Stored):
            pieces = backing.tensor.view(-1).split(PIECE)
            exact = (each for each in NARROW_TYPES if all(torch.equal(part.to(each).float(), part) for part in pieces))
            stored = spilled(pieces, backing.tensor.shape, self._rounds_to or next(exact, torch.float32), self.folder)
            BACKINGS[self._written.untyped_storage()] = Stored(stored)
        self._written = None


def _has_placeholder(values: Any) -> bool:
    return any(_has_placeholder(each) if isinstance(each, (list, tuple)) else backing_of(each) for each in values)


def _widens_mapped_matrix(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if func is not aten._to_copy.default or kwargs.get("dtype") != torch.float32:
        return False
    return args[0].dtype in NARROW_TYPES and is_streamable(args[0]) and args[0].is_contiguous() and is_mapped(args[0])


def _by_rows(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """The ops that need no whole matrix."""
    if func is aten.mm.default:
        return _matmul(*args)
    if func is aten.addmm.default and not kwargs:
        return _matmul(*args[1:]).add_(values_of(args[0]))
    if func is aten.embedding.default and (backing := backing_of(args[0])) and (rows := backing.rows_in(args[0])):
        places = torch.arange(rows.start, rows.stop).index_select(0, args[1].flatten())  # It refuses one out of range.
        return backing.rows(places).view(*args[1].shape, backing.width)
    if func.name() in GROUPED_MATMULS and [getattr(each, "ndim", 0) for each in args] == [2, 3, 1] and not kwargs:
        (x, weight, ends), start = args, 0
        result = x.new_zeros(len(x), weight.shape[2])
        for matrix, end in zip(weight, ends.tolist(), strict=True):
            if end > start:
                result[start:end], start = _matmul(x[start:end], matrix), end
        return result
    return None


def _matmul(x: Tensor, weight: Tensor) -> Tensor:
    x, backing = values_of(x), backing_of(weight)
    if backing and x.dtype == weight.dtype and x.shape[1] == len(weight):
        if rows := backing.rows_in(weight.T):
            return backing.linear(x, rows)
        if rows := backing.rows_in(weight):
            return backing.transposed_linear(x, rows)
    return x @ values_of(weight)
