"""All that a module holds and a call may change, and how to put it back."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from sharkbench.workloads.recurrent import WholeLayers
from sharkbench.workloads.watching import Watcher

# The dict that holds an attribute, and its key there.
Slot = tuple[dict[str, Any], str]
HOOKS = vars(nn.Module()).keys() - {"training"}


def holders_in(owner: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """The dicts of attributes of a module, its layers and the user's own objects in them, each with its dotted path."""
    seen = set() if seen is None else seen
    if id(owner) in seen:
        return
    seen.add(id(owner))
    own = vars(owner)
    yield from ((path, each) for each in (own, own.get("_parameters"), own.get("_buffers")) if isinstance(each, dict))
    children = dict(owner.named_children()) if isinstance(owner, nn.Module) else {}
    for name, value in (children | {key: each for key, each in own.items() if key not in HOOKS}).items():
        leaves = tree_leaves(value)
        for number, child in enumerate(leaves):
            if isinstance(child, (nn.Module, SimpleNamespace)) or _is_users_object(child):
                yield from holders_in(child, f"{path}{name}.{f'{number}.' * (child is not value)}", seen)


def slots_of(model: nn.Module) -> dict[str, Slot]:
    return {f"{path}{key}": (holder, key) for path, holder in holders_in(model) for key in holder if key not in HOOKS}


def _is_users_object(value: Any) -> bool:
    package = type(value).__module__.partition(".")[0]
    is_library = package in sys.stdlib_module_names - {"__main__"} or package in ("torch", "numpy")
    return hasattr(value, "__dict__") and not callable(value) and not is_library


@contextmanager
def restoring_attributes(model: nn.Module) -> Iterator[None]:
    """Afterwards each attribute is the object that it was, and each list and dict has the items that it had."""
    saved: dict[int, tuple[Any, Any]] = {}
    pending: list[Any] = [holder for _, holder in holders_in(model)]
    for value in pending:
        if isinstance(value, (dict, list, deque, tuple)) and id(value) not in saved:
            items = dict(value) if isinstance(value, dict) else list(value)
            saved[id(value)] = value, items
            pending += [each for key, each in items.items() if key not in HOOKS] if isinstance(items, dict) else items
    try:
        yield
    finally:
        for value, items in saved.values():
            if isinstance(value, dict) and not (value.keys() == items.keys() and _same(value.values(), items.values())):
                value.clear()
                value.update(items)
            elif isinstance(value, (list, deque)) and not _same(value, items):
                value.clear()
                value.extend(items)


def _same(one: Any, other: Any) -> bool:
    return list(map(id, one)) == list(map(id, other))


def storage_of(tensor: Any) -> int | None:
    is_plain = isinstance(tensor, Tensor) and tensor.layout == torch.strided and not tensor.is_nested
    return tensor.untyped_storage()._cdata if is_plain and not nn.parameter.is_lazy(tensor) else None


class Journal(Watcher):
    """Notes which memory from before a run is `read` in it, and keeps what was in any that is `written`."""

    def __init__(self) -> None:
        super().__init__()
        self.read: set[int | None] = set()
        self.written: dict[int | None, tuple[Any, Any]] = {}
        self._made: set[int | None] = {None}

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = set(map(storage_of, tree_leaves((args, kwargs))))
        self.read |= operands - self._made
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        names = (each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write)
        for tensor in tree_leaves([given.get(name) for name in names]):
            if (key := storage_of(tensor)) not in self._made and key not in self.written:
                with _disable_current_modes():
                    whole = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
                    self.written[key] = whole, whole.clone()
        result = func(*args, **kwargs)
        self._made |= set(map(storage_of, tree_leaves(result))) - operands
        return result

    def undo(self) -> None:
        for whole, before in self.written.values():
            whole[: len(before)] = before


@contextmanager
def left_as_it_was(model: nn.Module) -> Iterator[Journal]:
    """Whatever is called inside this, in place or by assignment."""
    tensors = (each for holder, key in slots_of(model).values() for each in tree_leaves(holder[key]))
    data, journal = [(each, each.data) for each in tensors if storage_of(each)], Journal()
    try:
        with restoring_attributes(model), WholeLayers(), journal:
            yield journal
    finally:
        journal.undo()
        for tensor, own in data:
            if storage_of(tensor) != storage_of(own):
                tensor.data = own
