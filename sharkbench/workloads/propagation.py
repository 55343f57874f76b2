"""Constant propagation during export, so that a model may read in Python what it computed from constants alone.

Export forgets every tensor's values. Here a tensor that follows from no input and no weight keeps a real twin.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from sharkbench.workloads.boundary import Boundary

READS = ("tolist", "item", "numpy", "__bool__", "__int__", "__float__", "__index__")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def reads_constants(module: torch.nn.Module) -> bool:
    """Whether it plainly does. Export would otherwise take long to fail, or make fixed sizes dynamic."""
    has_sizes = any(not each.ndim for each in _settings_in(module).values())
    return has_sizes or any(each.has_constants for each in _boundaries(module).values())


@contextmanager
def propagating_constants(module: torch.nn.Module) -> Iterator[None]:
    """Only inside its forward pass: export makes the stand-ins for inputs from nothing too."""
    mode, real = _Propagation(), {name: each.clone() for name, each in _settings_in(module).items()}

    forward = module.forward

    @wraps(forward)
    def propagating(*args: Any, **kwargs: Any) -> Any:
        mode.twins.update({each: real[name] for name, each in _settings_in(module).items() if name in real})
        with mode:
            return forward(*args, **kwargs)

    with patch.object(module, "forward", propagating):  # A hook would not end the mode after an error.
        yield


def _boundaries(module: torch.nn.Module) -> dict[str, Boundary]:
    return {name: each for name, each in module.named_modules() if isinstance(each, Boundary)}


def _settings_in(module: torch.nn.Module) -> dict[str, Tensor]:
    """Buffers of integers or flags. A Boundary puts an input in the place of any that is state."""
    return {
        name: each
        for path, boundary in _boundaries(module).items()
        for name, each in boundary.named_buffers(path, remove_duplicate=False)
        if not (each.is_floating_point() or each.is_complex() or name.endswith("num_batches_tracked"))
    }


class _Propagation(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.twins = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        leaves = tree_leaves(_mapped((args, kwargs), lambda each: each, lambda *bounds: bounds))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        name = getattr(func, "__name__", "")
        if not all(each in self.twins for each in tensors) or any(isinstance(each, SYMBOLIC) for each in leaves):
            return self._traced(func, name, args, kwargs, tensors)
        if name == "__get__" and not isinstance(result := func(*args), Tensor):
            return result
        real_args, real_kwargs = _mapped((args, kwargs), self.twins.get)
        with really(), _Effects() as effects:
            real = func(*real_args, **real_kwargs)
        if effects.is_random:
            self._forget(tensors * effects.writes)
            return func(*args, **kwargs)
        if name in READS or (effects.reads_values and not effects.writes and not self._is_view(real, tensors)):
            return tree_map_only(Tensor, self._constant, real)
        result = self._with_numbers(func, args, kwargs) if effects.reads_values else func(*args, **kwargs)
        for traced, twin in zip(tree_leaves(result), tree_leaves(real), strict=True):
            if isinstance(traced, Tensor):
                self.twins[traced] = twin
        return result

    def _traced(self, func: Any, name: str, args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        known = [each for each in tensors if each in self.twins]
        if not known:
            return func(*args, **kwargs)
        mask = args[1] if name == "__getitem__" else None
        if isinstance(mask, Tensor) and mask.dtype == torch.bool and mask.ndim and mask in self.twins:
            return args[0][self.__torch_function__(torch.where, (), (mask,))]  # The result's size is then known.
        versions = [each._version for each in known]
        result = self._with_numbers(func, args, kwargs)
        # A write through a view that has no twin would go unseen.
        shares = [each for each in known if any(_aliases(each, other) for other in tree_leaves(result))]
        self._forget(shares + [each for each, old in zip(known, versions, strict=True) if each._version != old])
        return result

    def _with_numbers(self, func: Any, args: Any, kwargs: Any) -> Any:
        """With a Python number for each known 0-d integer where the function takes one, as for a size."""

        def number(tensor: Tensor) -> Any:
            if tensor.ndim or tensor.dtype not in (torch.int32, torch.int64) or tensor not in self.twins:
                return tensor
            with really():
                return self.twins[tensor].item()

        if not args or not isinstance(args[0], Tensor) or args[0].ndim:
            with suppress(TypeError):
                first = args[:1] if args and isinstance(args[0], Tensor) else _mapped(args[:1], number)
                return func(*first, *_mapped(args[1:], number), **_mapped(kwargs, number))
        return func(*args, **kwargs)

    def _constant(self, real: Tensor) -> Tensor:
        with really():
            values = real.tolist()
        traced = torch.tensor(values, dtype=real.dtype).reshape(real.shape)
        self.twins[traced] = real
        return traced

    def _is_view(self, real: Any, tensors: list[Tensor]) -> bool:
        return any(_aliases(self.twins[each], other) for each in tensors for other in tree_leaves(real))

    def _forget(self, tensors: list[Tensor]) -> None:
        twins = [self.twins[each] for each in tensors if each in self.twins]
        for traced, twin in list(self.twins.items()) if twins else ():
            if any(_aliases(twin, other) for other in twins):
                del self.twins[traced]


class _Effects(TorchDispatchMode):
    reads_values = is_random = writes = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.reads_values |= bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags))
        self.is_random |= torch.Tag.nondeterministic_seeded in func.tags
        self.writes |= func._schema.is_mutable
        return func(*args, **(kwargs or {}))


@contextmanager
def really() -> Iterator[None]:
    """Ops run on real tensors, and are neither traced nor watched."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


def _aliases(one: Tensor, other: Any) -> bool:
    return isinstance(other, Tensor) and torch._C._is_alias_of(one, other)  # type: ignore[attr-defined]


def _mapped(tree: Any, change: Callable[[Tensor], Any], of_slice: Callable[..., Any] = slice) -> Any:
    """Reaches the bounds of slices too."""

    def one(leaf: Any) -> Any:
        if isinstance(leaf, slice):
            return of_slice(*_mapped((leaf.start, leaf.stop, leaf.step), change))
        return change(leaf)

    return tree_map_only((Tensor, slice), one, tree)
