"""Tells whether a call looks at a Python number or list that it carries, or only adds to it, as to a log."""

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or")
NUMBER_READS = ("lt", "le", "gt", "ge", "eq", "ne", "bool")
LIST_READS = ("len", "iter", "getitem", "reversed", "contains", "add")


def telling(value: Any, on_read: Callable[[], None]) -> Any:
    """The same value, but it calls `on_read` when it is compared or looked into. So does a number made from it."""
    kind = type(value)
    if kind not in (int, float, list, deque):
        return value

    def read(name: str) -> Callable[..., Any]:
        def method(*operands: Any) -> Any:
            on_read()
            return getattr(kind, f"__{name}__")(*operands)

        return method

    def derived(name: str, order: int) -> Callable[..., Any]:
        function = getattr(operator, f"__{name}__")
        return lambda own, other: telling(function(*(kind(own), other)[::order]), on_read)

    methods: dict[str, Any] = {name: read(name) for name in (NUMBER_READS if kind in (int, float) else LIST_READS)}
    if kind in (int, float):
        methods |= {name: derived(name, 1) for name in ARITHMETIC} | {"hash": kind.__hash__}
        methods |= {f"r{name}": derived(name, -1) for name in ARITHMETIC}
    own = type(kind.__name__, (kind,), {f"__{name}__": method for name, method in methods.items()})
    return own(value, value.maxlen) if kind is deque else own(value)
