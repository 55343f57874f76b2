"""Watches each op of an eager run, also those inside `cond`, `while_loop` and `scan`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode


@contextmanager
def eagerly() -> Iterator[None]:
    """Left alone, PyTorch compiles each branch and loop before it runs it, and cannot while its ops are watched."""
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        yield


class Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, HigherOrderOperator):
            return self.on_op(func, args, kwargs or {})
        with self:
            return IN_PYTHON[func.name()](*args)


def _while_loop(test: Callable[..., Any], body: Callable[..., Any], values: Sequence[Any], more: Sequence[Any]) -> Any:
    while test(*values, *more):
        values = body(*values, *more)
    return tuple(values)


def _scan(body: Callable[..., Any], carried: Sequence[Any], xs: Sequence[Any], more: Sequence[Any]) -> Any:
    ys = []
    for rows in zip(*xs, strict=True):
        results = body(*carried, *rows, *more)
        carried = results[: len(carried)]
        ys.append(results[len(carried) :])
    return [*carried, *map(torch.stack, zip(*ys, strict=True))]


IN_PYTHON: dict[str, Callable[..., Any]] = {
    "cond": lambda condition, then, otherwise, operands: (then if condition else otherwise)(*operands),
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda body, xs, more: _scan(body, [], xs, more),
}
