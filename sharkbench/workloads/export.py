"""torch.export, with errors that say what to change."""

import re
import traceback
from contextlib import ExitStack, suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_unbacked_symbols
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from sharkbench.core.signature import EntryPoint
from sharkbench.errors import StageError
from sharkbench.workloads.packed import PackedSequences
from sharkbench.workloads.propagation import propagating_constants, reads_constants
from sharkbench.workloads.recurrent import WholeLayers
from sharkbench.workloads.suppression import exportable_batched_nms


def export(
    module: torch.nn.Module, example: tuple[torch.Tensor, ...], dynamic_shapes: Any = None, whole_layers: bool = True
) -> torch.export.ExportedProgram:
    def attempt(propagates: bool) -> torch.export.ExportedProgram:
        with torch.no_grad(), exportable_batched_nms(), _NotEmpty(), ExitStack() as modes:
            for mode in (WholeLayers, PackedSequences) if whole_layers else ():
                modes.enter_context(mode())
            if propagates:
                modes.enter_context(propagating_constants(module))
            return torch.export.export(module, example, dynamic_shapes=dynamic_shapes)

    # Propagation computes each constant for real, which few models need.
    if not reads_constants(module):
        with suppress(GuardOnDataDependentSymNode):
            return attempt(False)
    try:
        return attempt(True)
    except GuardOnDataDependentSymNode as error:
        frame = _frame_in_model(error)
        line = frame.line or ""
        place = f"{Path(frame.filename).name}:{frame.lineno} ({line})"
        if re.search(r"\b(if|elif|while|assert|and|or|not|bool)\b", line) or not line:
            message = (
                f"The model branches on a tensor's value, at {place}. One graph cannot hold both ways. "
                "Use torch.cond or torch.where there, or while_loop for a loop."
            )
        else:
            message = (
                f"At {place}, PyTorch must know more of a number that depends on a tensor's value. Give its bounds "
                "before that line, as in torch._check(size >= 2), or use while_loop for a loop."
            )
        raise StageError("capture", message, lasting=True) from error


def _frame_in_model(error: Exception) -> traceback.FrameSummary:
    """The innermost in the user's code, or in torch.nn if the model is one of PyTorch's own."""
    stack = traceback.extract_tb(error.__traceback__)
    in_module = dropwhile(lambda each: "/torch/nn/" not in each.filename, stack)
    theirs = [each for each in in_module if Path(each.filename).parent != Path(__file__).parent]
    users = [each for each in theirs if "/torch/" not in each.filename and each.name != "__torch_function__"]
    return (users or [each for each in theirs if "/torch/nn/" in each.filename] or stack)[-1]


class _NotEmpty(TorchFunctionMode):
    """Attention, for one, asks whether a size that depends on values is 0. A call in which it is so is then refused."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except GuardOnDataDependentSymNode:
            for tensor in (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)):
                for size in filter(free_unbacked_symbols, tensor.shape):
                    torch._check(size > 0)
            return func(*args, **(kwargs or {}))


def export_dynamic(
    module: torch.nn.Module, example: tuple[torch.Tensor, ...], entry_point: EntryPoint
) -> torch.export.ExportedProgram:
    """Any tensors after the entry point's inputs have fixed sizes."""
    axes = [spec.axes for spec in entry_point.inputs] + [{}] * (len(example) - len(entry_point.inputs))
    told = _SameSizes(module, axes, entry_point.steps)
    return export(told, example, (tuple(dict.fromkeys(each, Dim.AUTO) for each in axes),))


class _SameSizes(torch.nn.Module):
    """Tells export that the axes of one symbol are equal, and which are multiples of a step."""

    def __init__(self, inner: torch.nn.Module, axes: list[dict[int, str]], steps: dict[str, int]) -> None:
        super().__init__()
        self.model, self._axes, self._steps = inner, axes, steps

    def forward(self, *inputs: torch.Tensor) -> Any:
        sizes: dict[str, Any] = {}
        told = []
        for tensor, symbols in zip(inputs, self._axes, strict=True):
            for axis, symbol in symbols.items():
                torch._check(tensor.shape[axis] == sizes.setdefault(symbol, tensor.shape[axis]))
                if step := self._steps.get(symbol):
                    tensor = tensor.narrow(axis, 0, sizes[symbol] // step * step).contiguous()
            told.append(tensor)
        return self.model(*told)
