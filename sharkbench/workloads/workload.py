"""The Workload of a forward pass: torch modules, one for each entry point, with example inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import starmap
from typing import Any

import torch

from sharkbench.core.signature import DERIVED, FORWARD, Arrays, EntryPoint, Signature, TensorSpec, size_in_words
from sharkbench.core.state import carrying, in_a_row, later, port_of
from sharkbench.errors import RequestError, SharkbenchError, StageError, summarise
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import CHECKED_PADDINGS, Padding
from sharkbench.workloads.boundary import Boundary, agree, to_arrays
from sharkbench.workloads.dynamic import DynamicShapes, Sizes, Symbols, range_flag
from sharkbench.workloads.export import export, export_dynamic
from sharkbench.workloads.guards import better_traced_sizes, require_whole_ranges
from sharkbench.workloads.id_ranges import IdRanges
from sharkbench.workloads.recurrent import WholeLayers
from sharkbench.workloads.variations import Private, alternatives_to, redrawn, vary
from sharkbench.workloads.watching import eagerly

# For each set of the Golden, the inputs to try in turn. The first on which the model is sound is taken.
Samples = list[list[Arrays]]
# Apart from the seeds of the usual sets, and of those that calibrate a rival.
DRAWN_SEED = 1000
CALLS_BETWEEN = 3


class SavedGraph(ABC):
    """An ONNX model, of which the engines' module is a translation. `precision` is the one that it is saved in."""

    precision: str | None = None
    rounds_to_integers: bool = False

    @abstractmethod
    def for_engine(self, entry_point: EntryPoint, as_saved: bool) -> Any:
        """In its own types, or else in fp32."""


@dataclass
class Entry:
    """One entry point: a module, the `example` that capture sees, and the inputs of the check.

    `known` holds what the source knows about inputs beyond their shapes. `reference` is the user's own module, where
    the engines get a changed copy of it as the `boundary`. `generate` draws inputs from a seed, unless the example is
    the user's own. `real` holds batches of the user's texts, images or recordings. A source that has `own_sets`
    is checked on just those, and their outputs may hold NaN. `axis_names` are those that a file gives its inputs' axes.
    """

    boundary: Boundary
    example: Arrays
    known: dict[str, TensorSpec] = field(default_factory=dict)
    advice: str = "Mend the model, or give it inputs that it accepts with --inputs FILE.npz."
    dynamism: DynamicShapes | None = None
    reference: Boundary | None = None
    generate: Callable[[Padding, int], Arrays] | None = None
    real: Sequence[Arrays] = ()
    own_sets: Sequence[Arrays] = ()
    saved_graph: SavedGraph | None = None
    axis_names: Symbols = field(default_factory=dict)
    runs_in: str = "PyTorch"

    def run(self, inputs: Arrays) -> dict[str, torch.Tensor]:
        """One call, from the start of any state."""
        boundary = self.reference or self.boundary
        with eagerly():
            return boundary.first_call(*boundary.tensors(inputs))

    def judged(
        self, inputs: Arrays, boundary: Boundary | None = None, given: Callable[[torch.Tensor], Any] = lambda each: each
    ) -> dict[str, torch.Tensor]:
        """What the check judges of one set. Each tensor goes in through `given`."""
        own = boundary or self.reference or self.boundary

        def tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
            return dict(zip(own.input_names, map(given, own.tensors(arrays)), strict=True))

        with eagerly():
            if not own.state:
                return own.named_outputs(*tensors(inputs).values())
            call = carrying(own.passing_state, {name: given(each.clone()) for name, each in own.state.read().items()})
            return in_a_row(call, FORWARD, tensors(inputs), list(map(tensors, self.between)), torch.clone)

    @cached_property
    def between(self) -> list[Arrays]:
        """For a model with state: the other inputs that each set's calls have between them, as many as it takes."""
        found: list[Arrays] = []
        if self.boundary.state:
            sizes = self.dynamism.checked_sizes()[1:2] if self.dynamism else []
            drawn = [redrawn(self.run_at(each)[0], self.entry_point, "longest", DRAWN_SEED) for each in sizes]
            for inputs in (*drawn, *map(self.drawn, range(2 * CALLS_BETWEEN))):
                vars(self)["between"] = [*found, inputs]
                with suppress(Exception):
                    outputs = self.judged(self.example).values() if len(found) < CALLS_BETWEEN else ()
                    found += [inputs] * bool(outputs and not any(each.isnan().any() for each in outputs))
        return found

    @property
    def judged_specs(self) -> list[TensorSpec]:
        outputs, state = self.entry_point.outputs, to_arrays(self.boundary.state.read())
        again = [replace(spec, name=later(spec.name)) for spec in outputs if state]
        return [
            *outputs,
            *again,
            *(TensorSpec(port_of(name), str(one.dtype), one.shape) for name, one in state.items()),
        ]

    def failure(self, inputs: Arrays) -> Exception | None:
        try:
            self.run(inputs)
        except Exception as error:
            return error
        return None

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
                f"The model fails in {self.runs_in} itself, on {shapes}.\n{summarise(error)}\n{self.advice}"
            ) from error
        specs = {
            name: replace(self.known.get(name, TensorSpec(name, str(array.dtype), ())), shape=array.shape)
            for name, array in self.example.items()
        }
        if unbounded := [name for name, spec in specs.items() if "int" in spec.dtype and not spec.value_range]:
            tensors = dict(zip(self.boundary.input_names, self.boundary.tensors(self.example), strict=True))
            # A model that cannot be watched may still be exported. The module then checks its ids itself.
            with suppress(Exception):
                with eagerly(), WholeLayers(), IdRanges(tensors) as ids:
                    self.boundary.first_call(*tensors.values())
                specs |= {name: replace(specs[name], value_range=ids.range_of(name)) for name in unbounded}
        entry_point = EntryPoint(
            tuple(specs[name] for name in self.boundary.input_names),
            tuple(TensorSpec(name, str(array.dtype), array.shape) for name, array in outputs.items()),
        )
        if not (dynamism := self.dynamism):
            return entry_point
        if any(self.failure(dynamism.inputs_at(sizes, 0)) for sizes in dynamism.telling_sizes()):
            self.dynamism = dynamism.with_steps(lambda sizes: not self.failure(dynamism.inputs_at(sizes, 0)))
        return self._with_symbols(entry_point, self.dynamism)

    def require_example_in_ranges(self) -> None:
        assert self.dynamism
        for name, symbols in self.dynamism.symbols.items():
            for symbol, size in zip(symbols, self.example[name].shape, strict=True):
                low, high = self.dynamism.ranges.get(symbol or "", (size, size))
                if symbol and not low <= size <= high:
                    raise RequestError(
                        f"Input {name} is timed with {size_in_words(symbol, size)}, outside {low}:{high}. "
                        f"Use {range_flag(symbol, f'{min(low, size)}:{max(high, size)}')}."
                    )

    def run_at(self, sizes: Sizes, seed: int = 0) -> tuple[Arrays, dict[str, torch.Tensor]]:
        assert self.dynamism
        inputs = self.dynamism.inputs_at(sizes, seed)
        try:
            return inputs, self.run(inputs)
        except Exception as error:
            place, flags = " and ".join(starmap(size_in_words, sizes.items())), " or ".join(map(range_flag, sizes))
            raise RequestError(
                f"The model itself fails at {place}.\n{summarise(error, 2)}\n"
                f"Narrow the range with {flags}, or fix the size. A saved graph must have been exported as dynamic."
            ) from error

    def drawn(self, number: int) -> Arrays:
        """More inputs like the example, which show nothing of the user's."""
        if self.own_sets:
            return self.own_sets[number % len(self.own_sets)]
        padding, seed = CHECKED_PADDINGS[number % len(CHECKED_PADDINGS)], DRAWN_SEED + number
        return self.generate(padding, seed) if self.generate else redrawn(self.example, self.entry_point, padding, seed)

    def samples(self) -> Samples:
        """Those at the timed size. The first is timed, so real batches come before the generated ones."""
        if self.own_sets:
            return [[inputs] for inputs in self.own_sets]
        if not self.generate:
            return vary(self.example, self.entry_point)
        drawn = [self.generate(padding, seed) for seed, padding in enumerate(CHECKED_PADDINGS, SEED + 1)]
        return [[inputs] for inputs in (*map(Private, self.real), *drawn[bool(self.real) :])]

    def all_samples(self) -> Samples:
        """Those at the timed size, and then those at the other sizes that are checked."""
        samples, entry_point = self.samples(), self.entry_point
        for seed, sizes in enumerate(self.dynamism.checked_sizes() if self.dynamism else (), 1):
            inputs = self.run_at(sizes, seed)[0]
            samples.append([inputs] if self.generate else alternatives_to(inputs, entry_point, "longest", seed))
        return samples

    @property
    def traced_inputs(self) -> Arrays:
        return self.dynamism.inputs_at(self.dynamism.traced_sizes, 0) if self.dynamism else self.example

    def other_inputs(self) -> Iterator[Arrays]:
        """Those of the check, on which a trace can be tried."""
        yield from (alternatives[0] for alternatives in self.samples())
        if self.dynamism:
            yield from (self.dynamism.inputs_at(sizes, 0) for sizes in self.dynamism.checked_sizes()[:2])

    def export(self, capture: str = "fx") -> torch.export.ExportedProgram:
        entry_point = self.entry_point  # It finds the steps of the sizes.
        module: torch.nn.Module = self.boundary
        example = self.boundary.with_start(self.boundary.tensors(self.traced_inputs))
        if capture == "torchscript" or any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
            from sharkbench.workloads.torchscript import as_module, to_torchscript

            others = map(self.boundary.with_start, map(self.boundary.tensors, self.other_inputs()))
            module = as_module(to_torchscript(self.boundary, example, others), example)
        if not self.dynamism:
            return export(module, example)
        exported = export_dynamic(module, example, entry_point)
        if module is self.boundary and (sizes := better_traced_sizes(exported, entry_point, self.dynamism)):
            exported = export_dynamic(module, self._tensors_at(sizes), entry_point)
        require_whole_ranges(exported, entry_point, self.dynamism, partial(self._agrees, exported), self._tensors_at)
        return exported

    def _tensors_at(self, sizes: Sizes) -> tuple[torch.Tensor, ...]:
        assert self.dynamism
        return self.boundary.with_start(self.boundary.tensors(self.dynamism.inputs_at(sizes, 0)))

    def _agrees(self, exported: torch.export.ExportedProgram, sizes: Sizes) -> bool:
        inputs, outputs = self.run_at(sizes)
        graph: Any = exported.module(check_guards=False)
        graph.validate_inputs = False
        try:
            with eagerly():
                found = graph(*self.boundary.with_start(self.boundary.tensors(inputs)))
        except Exception:
            return False
        return agree(found, outputs.values())

    def _with_symbols(self, fixed: EntryPoint, dynamism: DynamicShapes) -> EntryPoint:
        """Runs at other sizes show which axes of the outputs vary, and with what."""
        inputs = tuple(replace(spec, symbols=dynamism.symbols.get(spec.name, ())) for spec in fixed.inputs)
        sizes = [{symbol: spec.shape[axis] for spec in inputs for axis, symbol in spec.axes.items()}]
        sizes += [dynamism.traced_sizes, dynamism.checked_sizes()[0]]
        if dynamism.timed:  # Its traced size is about the timed one, and a smaller takes less time.
            sizes[1:] = dynamism.checked_sizes()[:2] + [dynamism.traced_sizes] * (len(dynamism.checked_sizes()) < 2)
        runs = [self.run_at(each)[1] for each in sizes[1:]]

        def symbol_of(seen: tuple[int, ...]) -> str | None:
            same = (symbol for symbol in dynamism.ranges if seen == tuple(each[symbol] for each in sizes))
            return next(same, DERIVED) if len(set(seen)) > 1 else None

        outputs = []
        for spec in fixed.outputs:
            if any(run[spec.name].ndim != len(spec.shape) for run in runs):
                raise RequestError(
                    f"Output {spec.name} loses an axis at some sizes, as after squeeze(). Name the axis to squeeze, "
                    "or start the ranges at 2."
                )
            seen = zip(spec.shape, *(run[spec.name].shape for run in runs), strict=True)
            outputs.append(replace(spec, symbols=tuple(map(symbol_of, seen))))
        return EntryPoint(inputs, tuple(outputs), dynamism.ranges, dynamism.steps)


@dataclass
class Workload:
    entries: dict[str, Entry]
    notes: list[str] = field(default_factory=list)
    reference: str = f"torch {torch.__version__}"
    processing: dict[str, Any] = field(default_factory=dict)

    @property
    def signature(self) -> Signature:
        starts = to_arrays(self.starts)
        return Signature(
            {name: entry.entry_point for name, entry in self.entries.items()},
            {name: each.shape for name, each in starts.items()},
            processing=self.processing,
            state_types={name: str(each.dtype) for name, each in starts.items() if each.dtype != "float32"},
        )

    @property
    def own_precision(self) -> str | None:
        return next((each.saved_graph.precision for each in self.entries.values() if each.saved_graph), None)

    @property
    def starts(self) -> dict[str, torch.Tensor]:
        return {name: each for entry in self.entries.values() for name, each in entry.boundary.state.read().items()}

    @property
    def model(self) -> torch.nn.Module:
        return torch.nn.ModuleDict({f"_{name}": entry.boundary for name, entry in self.entries.items()})

    def export(self, entry_point: str, capture: str = "fx") -> torch.export.ExportedProgram:
        return self.entries[entry_point].export(capture)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every parameter, buffer and tensor attribute, tied ones once."""
        modules = self.model
        attributes = {
            f"{path}.{name}": value
            for path, module in modules.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, torch.Tensor)
        }
        return {**dict(modules.named_parameters()), **dict(modules.named_buffers()), **attributes}
