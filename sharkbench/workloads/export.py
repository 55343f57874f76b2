"""torch.export, with errors that say what to change."""

import traceback
from pathlib import Path
from typing import Any, cast

import torch
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from sharkbench.core.case import flag_for
from sharkbench.core.signature import EntryPoint
from sharkbench.errors import StageError
from sharkbench.workloads.dynamic import FIELDS


def export(
    module: torch.nn.Module, example: tuple[torch.Tensor, ...], dynamic_shapes: Any = None
) -> torch.export.ExportedProgram:
    try:
        with torch.no_grad():
            return torch.export.export(module, example, dynamic_shapes=dynamic_shapes)
    except GuardOnDataDependentSymNode as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if "/torch/" not in each.filename]
        raise StageError(
            "capture",
            f"The model branches on a tensor's value, at {Path(frames[-1].filename).name}:{frames[-1].lineno} "
            f"({frames[-1].line}). One graph cannot hold both ways. Use torch.where there.",
            lasting=True,
        ) from error


def export_dynamic(
    module: torch.nn.Module, example: tuple[torch.Tensor, ...], entry_point: EntryPoint
) -> torch.export.ExportedProgram:
    """Refuses a graph that holds for only a part of the ranges. Export says nothing of size 1; the check does."""
    axes = [spec.axes for spec in entry_point.inputs]
    exported = export(_SameSizes(module, axes), example, (tuple(dict.fromkeys(each, Dim.AUTO) for each in axes),))
    inputs = [node for node in exported.graph.nodes if node.name in exported.graph_signature.user_inputs]
    for node, symbols in zip(inputs, axes, strict=True):
        for axis, symbol in symbols.items():
            size, (low, high) = node.meta["val"].shape[axis], entry_point.ranges[symbol]
            least = most = size
            if isinstance(size, torch.SymInt):
                bounds = cast(Any, size.node.shape_env).bound_sympy(size.node.expr)
                least, most = bounds.lower, bounds.upper
            # A slice of a table is contiguous only at the table's full size, so export sets that size apart.
            if least > max(low, 2) or most < high - 1 or least == most:
                flag, most = flag_for(FIELDS[symbol]), min(most, high)
                raise StageError(
                    "capture",
                    f"The model's code depends on the {symbol}: its graph holds only from {least} to {most}. "
                    f"Use {flag} {low if least == 2 else least}:{most}, or drop --dynamic.",
                    lasting=True,
                )
    return exported


class _SameSizes(torch.nn.Module):
    """Tells export that the axes of one symbol are equal."""

    def __init__(self, inner: torch.nn.Module, axes: list[dict[int, str]]) -> None:
        super().__init__()
        self.model, self._axes = inner, axes

    def forward(self, *inputs: torch.Tensor) -> Any:
        sizes: dict[str, Any] = {}
        for tensor, symbols in zip(inputs, self._axes, strict=True):
            for axis, symbol in symbols.items():
                torch._check(tensor.shape[axis] == sizes.setdefault(symbol, tensor.shape[axis]))
        return self.model(*inputs)
