"""The fuzzer's ops. Each takes a Builder, asks it for operands, and emits one statement or a few."""

from collections.abc import Callable

from sharkbench.sources.fuzz.builder import Builder
from sharkbench.sources.fuzz.evaluation import Value

Op = Callable[[Builder], Value]


class Family(list[Op]):
    """Ops that a program has or lacks together. As a decorator, it adds one with so many times the usual chance."""

    def __call__(self, weight: int = 1) -> Callable[[Op], Op]:
        def add(op: Op) -> Op:
            self.extend([op] * weight)
            return op

        return add
