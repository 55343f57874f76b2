"""Captures a model through TorchScript, and turns that into an exported program like any other."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._export.converter import TS2EPConverter

from sharkbench.errors import StageError, summarise
from sharkbench.workloads.boundary import Boundary, agree

Tensors = tuple[torch.Tensor, ...]


def to_torchscript(boundary: Boundary, example: Tensors, others: Iterable[Tensors] = ()) -> torch.jit.ScriptModule:
    """A trace, unless that fails or answers `others` differently from the model. Then the model is scripted."""
    trace: Any = None
    with torch.no_grad():
        try:
            trace = _trace(boundary, example)
            if all(_agree(trace, boundary, inputs) for inputs in others):
                return trace
        except Exception as error:
            failure = error
        try:
            if boundary.state:
                raise TypeError("it keeps state between calls")
            scripted = copy.copy(boundary)
            scripted._modules = {"model": torch.jit.script(boundary.model)}
            return _trace(scripted, example)
        except Exception as error:
            if trace is not None:
                return trace  # The check will say where it is wrong.
            raise StageError(
                "capture",
                f"TorchScript can neither trace the model ({summarise(failure, 2)}) nor script it "
                f"({summarise(error, 2)}). Use --capture fx.",
            ) from error


def as_module(script: torch.jit.ScriptModule, example: Tensors) -> torch.nn.Module:
    """Of plain ATen calls, which can be exported."""

    class Converter(TS2EPConverter):
        def retrace_as_exported_program(self, gm: Any, name_to_constant: Any) -> Any:
            raise _Converted(gm)  # Its own export makes every axis dynamic.

    try:
        Converter(script, example).convert()
    except _Converted as done:
        return done.args[0]
    raise AssertionError("PyTorch's converter no longer works as expected")


class _Converted(Exception):
    pass


def _trace(module: torch.nn.Module, example: Tensors) -> Any:
    return torch.jit.trace(module, tuple(each.clone() for each in example), strict=False, check_trace=False)


def _agree(one: Callable[..., Tensors], other: Callable[..., Tensors], inputs: Tensors) -> bool:
    found, expected = (function(*(each.clone() for each in inputs)) for function in (one, other))
    return agree(found, expected)
