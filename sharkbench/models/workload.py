"""A Workload: torch modules, one for each entry point, with example inputs."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from sharkbench.core.errors import RequestError, SharkbenchError, StageError, summarise
from sharkbench.core.signature import Arrays, EntryPoint, Signature, TensorSpec
from sharkbench.models.boundary import Boundary, to_arrays
from sharkbench.models.id_ranges import IdRanges

# For each set of the Golden, the inputs to try in turn. The first on which the model is sound is taken.
Samples = list[list[Arrays]]


@dataclass
class Entry:
    """`example` is what capture sees. `known` holds what the source knows about inputs beyond their shapes."""

    boundary: Boundary
    example: Arrays
    samples: Callable[[EntryPoint], Samples]
    known: dict[str, TensorSpec] = field(default_factory=dict)
    advice: str = "Mend the model, or give it inputs that it accepts with --inputs FILE.npz."

    def run(self, inputs: Arrays) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            return self.boundary.named_outputs(*self.boundary.tensors(inputs))

    @cached_property
    def entry_point(self) -> EntryPoint:
        try:
            outputs = to_arrays(self.run(self.example))
        except (SharkbenchError, MemoryError):
            raise
        except Exception as error:
            if "allocate memory" in str(error):
                raise StageError("load", f"Out of memory. {summarise(error)}") from error
            shapes = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in self.example.items())
            raise RequestError(
                f"The model fails in PyTorch itself, on {shapes}.\n{summarise(error)}\n{self.advice}"
            ) from error
        specs = {name: TensorSpec(name, str(array.dtype), array.shape) for name, array in self.example.items()}
        specs |= self.known
        if unbounded := [name for name, spec in specs.items() if "int" in spec.dtype and not spec.value_range]:
            tensors = dict(zip(self.boundary.input_names, self.boundary.tensors(self.example), strict=True))
            # A model that cannot be watched may still be exported. Its ids are then clamped, not refused.
            with suppress(Exception):
                with torch.no_grad(), IdRanges(tensors) as ids:
                    self.boundary(*tensors.values())
                specs |= {name: replace(specs[name], value_range=ids.range_of(name)) for name in unbounded}
        return EntryPoint(
            tuple(specs[name] for name in self.boundary.input_names),
            tuple(TensorSpec(name, str(array.dtype), array.shape) for name, array in outputs.items()),
        )

    def export(self) -> torch.export.ExportedProgram:
        return export(self.boundary, self.boundary.tensors(self.example))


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


@dataclass
class Workload:
    entries: dict[str, Entry]
    notes: list[str] = field(default_factory=list)

    @property
    def signature(self) -> Signature:
        return Signature({name: entry.entry_point for name, entry in self.entries.items()})

    def export(self, entry_point: str) -> torch.export.ExportedProgram:
        return self.entries[entry_point].export()

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every parameter, buffer and tensor attribute, tied ones once."""
        modules = torch.nn.ModuleDict({f"_{name}": entry.boundary for name, entry in self.entries.items()})
        attributes = {
            f"{path}.{name}": value
            for path, module in modules.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, torch.Tensor)
        }
        return {**dict(modules.named_parameters()), **dict(modules.named_buffers()), **attributes}
