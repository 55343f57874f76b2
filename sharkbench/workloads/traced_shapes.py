"""Whether an exported graph's shapes hold at other sizes. PyTorch ignores them, and a compiler relies on them."""

from contextlib import suppress
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node

from sharkbench.workloads.watching import eagerly


def live_part(exported: ExportedProgram) -> torch.nn.Module:
    """A copy without the ops that nothing reads, whose shapes do not matter."""
    module: Any = exported.module(check_guards=False)
    module.graph.eliminate_dead_code()
    return module


def has_traced_shapes(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> bool:
    """A slice that reaches past the end at some sizes, as `x[:512]` does, has one traced size for both cases."""
    measuring = _Measuring(module)
    with suppress(Exception), eagerly():  # Whether it runs at all is for the comparison of values to say.
        measuring.run(*tensors, enable_io_processing=False)
    return not measuring.differs


def bounds_of(size: Any) -> tuple[Any, Any]:
    """As far as export assumed."""
    if not isinstance(size, torch.SymInt):
        return size, size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)  # type: ignore[union-attr]
    return bounds.lower, bounds.upper


def _formula_of(size: Any) -> Any:
    """One whose bounds leave it a single value is taken for that number from then on."""
    if not isinstance(size, torch.SymInt):
        return sympy.Integer(size)
    least, most = bounds_of(size)
    return least if least == most and not size.node.expr.is_Symbol else size.node.expr


class _Measuring(Interpreter):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__(module)
        self.differs = False
        self._sizes: dict[Any, Any] = {}

    def run_node(self, node: Node) -> Any:
        result, traced = super().run_node(node), node.meta.get("val")
        if isinstance(result, torch.Tensor) and isinstance(traced, torch.Tensor):
            # After an axis of 1 is squeezed away, nothing can be compared, and this raises.
            for size, real in list(zip(traced.shape, result.shape, strict=True)):
                formula = _formula_of(size)
                if formula.is_Symbol:
                    self._sizes.setdefault(formula, sympy.Integer(real))
                known = formula.xreplace(self._sizes)
                self.differs |= known.is_Integer and known != real
        return result
