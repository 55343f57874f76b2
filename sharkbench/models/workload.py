"""A Workload: torch modules, one for each entry point, with example inputs."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from sharkbench.core.errors import RequestError, SharkbenchError, StageError, summarise
from sharkbench.core.signature import Arrays, EntryPoint, Signature, TensorSpec
from sharkbench.models.boundary import Boundary, to_arrays

# For each set of the Golden, the inputs to try in turn. The first on which the model is sound is taken.
Samples = list[list[Arrays]]


@dataclass
class Entry:
    """`example` is what capture sees. `known` holds what the source knows about inputs beyond their shapes."""

    boundary: Boundary
    example: Arrays
    samples: Callable[[EntryPoint], Samples]
    known: dict[str, TensorSpec] = field(default_factory=dict)

    def run(self, inputs: Arrays) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            return self.boundary.named_outputs(*self.boundary.tensors(inputs))

    @cached_property
    def entry_point(self) -> EntryPoint:
        tensors = self.boundary.tensors(self.example)
        try:
            with torch.no_grad(), _TableSizes() as tables:
                outputs = to_arrays(self.boundary.named_outputs(*tensors))
        except (SharkbenchError, MemoryError):
            raise
        except Exception as error:
            if "allocate memory" in str(error):
                raise StageError("load", f"Out of memory. {summarise(error)}") from error
            shapes = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in self.example.items())
            raise RequestError(
                f"The model fails in PyTorch itself, on {shapes}.\n{summarise(error)}\n"
                "Mend the model, or give it inputs that it accepts with --inputs FILE.npz."
            ) from error
        inputs = []
        for name, tensor in zip(self.boundary.input_names, tensors, strict=True):
            array = self.example[name]
            spec = self.known.get(name) or TensorSpec(name, str(array.dtype), array.shape)
            if rows := tables.rows.get(tensor.data_ptr()):
                spec = replace(spec, value_range=spec.value_range or (0, rows - 1))
            inputs.append(spec)
        return EntryPoint(
            tuple(inputs),
            tuple(TensorSpec(name, str(array.dtype), array.shape) for name, array in outputs.items()),
        )

    def export(self) -> torch.export.ExportedProgram:
        try:
            with torch.no_grad():
                return torch.export.export(self.boundary, self.boundary.tensors(self.example))
        except GuardOnDataDependentSymNode as error:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if "/torch/" not in each.filename]
            raise StageError(
                "capture",
                f"The model branches on a tensor's value, at {Path(frames[-1].filename).name}:{frames[-1].lineno} "
                f"({frames[-1].line}). One graph cannot hold both ways. Use torch.where there.",
                lasting=True,
            ) from error


@dataclass
class Workload:
    entries: dict[str, Entry]
    notes: list[str] = field(default_factory=list)

    @property
    def signature(self) -> Signature:
        return Signature({name: entry.entry_point for name, entry in self.entries.items()})

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every parameter and buffer, tied ones once."""
        modules = torch.nn.ModuleDict({f"_{name}": entry.boundary for name, entry in self.entries.items()})
        return {**dict(modules.named_parameters()), **dict(modules.named_buffers())}


class _TableSizes(TorchFunctionMode):
    """Notes which tensors index an embedding. Compiled code does not check its indices, so the runtime must."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[int, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.embedding:
            ids, table = args[:2]
            if ids.nbytes == ids.untyped_storage().nbytes():  # A slice says nothing about the rest.
                self.rows[ids.data_ptr()] = min(len(table), self.rows.get(ids.data_ptr(), len(table)))
        return func(*args, **(kwargs or {}))
