"""The entry points of a model: all that the stages after capture know about it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sharkbench.core.axes import SYMBOLS
from sharkbench.core.generation import Generation
from sharkbench.core.state import LOAD, SAVE, port_of
from sharkbench.core.training import Training
from sharkbench.errors import RequestError
from sharkbench.files.documents import Stored

Arrays = dict[str, np.ndarray]
# Calls an entry point by its name.
Call = Callable[[str, Arrays], Arrays]
FORWARD = "forward"
# In a Signature's `processing`: the values of the inputs that are fixed in the graph, by name.
FIXED_INPUTS = "fixed_inputs"
# The symbols of the sizes that may vary, beside those that a user names.
BATCH, LENGTH, HEIGHT, WIDTH = SYMBOLS
# An output's size that follows from those in some other way, or from the inputs' values.
DERIVED = "?"
# numpy knows it only once ml_dtypes is imported.
BFLOAT16 = "bfloat16"


def size_in_words(symbol: str, size: int) -> str:
    return f"a {symbol} of {size}" if symbol in SYMBOLS else f"a size of {size} on axis {symbol}"


@dataclass(frozen=True)
class TensorSpec(Stored):
    """One input or output. `value_range` includes both ends; `default` fills an input that is left out.

    `symbols` names each axis whose size may vary. `shape` then holds the size that is timed.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    value_range: tuple[int, int] | None = None
    default: int | None = None
    symbols: tuple[str | None, ...] = ()

    def __str__(self) -> str:
        sizes = (self.axes.get(axis, size) for axis, size in enumerate(self.shape))
        return f"{self.name}: {self.dtype}[{', '.join(map(str, sizes))}]"

    @property
    def axes(self) -> dict[int, str]:
        return {axis: symbol for axis, symbol in enumerate(self.symbols) if symbol}

    def with_derived(self, axes: Iterable[int]) -> "TensorSpec":
        """These axes vary too."""
        symbols = self.axes | {axis: DERIVED for axis in axes if axis not in self.axes}
        return replace(self, symbols=tuple(map(symbols.get, range(len(self.shape))))) if symbols else self

    def allows(self, shape: Sequence[int]) -> bool:
        sizes = enumerate(zip(shape, self.shape, strict=False))
        return len(shape) == len(self.shape) and all(axis in self.axes or own == other for axis, (other, own) in sizes)

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes.get(self.axes.get(axis, ""), size) for axis, size in enumerate(self.shape))

    def conform(self, value: Any, sizes: dict[str, int] | None = None) -> np.ndarray:
        """`value` as a contiguous array of exactly this type, or a refusal that says what was expected.

        `sizes` holds what other inputs have made of the symbols, and gains what this one makes of the rest.
        """
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise RequestError(f"Input {self.name} is not an array ({error}). Expected {self}.") from error
        expected, known = self.shape, ""
        if self.symbols and array.ndim == len(expected):
            sizes = {} if sizes is None else sizes
            known = "".join(f", with {symbol} {size} like the other inputs" for symbol, size in sizes.items())
            for axis, symbol in self.axes.items():
                sizes.setdefault(symbol, array.shape[axis])
            expected = self.shape_at(sizes)
        if array.shape != expected:
            raise RequestError(f"Input {self.name} has shape {list(array.shape)}. Expected {self}{known}.")
        if array.dtype != self.dtype:
            array = self._convert(array)
        if self.value_range and array.size:
            low, high = self.value_range
            for extreme in (array.min(), array.max()):
                if not low <= extreme <= high:
                    raise RequestError(f"Input {self.name} holds {extreme}. Expected values from {low} to {high}.")
        return np.asarray(array, order="C")

    def _convert(self, array: np.ndarray) -> np.ndarray:
        if np.can_cast(array.dtype, np.float64):  # Any real type, bfloat16 included.
            with np.errstate(invalid="ignore", over="ignore"):
                converted = array.astype(self.dtype)
                overflows = np.isfinite(array) & ~np.isfinite(converted)
            if overflows.any():
                raise RequestError(
                    f"Input {self.name} holds {array[overflows][0]}, which is too large for {self.dtype}. "
                    f"Expected {self}."
                )
            if converted.dtype.kind not in "biu" or np.array_equal(converted, array):
                return converted
        raise RequestError(f"Input {self.name} holds {array.dtype} values that do not fit. Expected {self}.")


@dataclass(frozen=True)
class EntryPoint(Stored):
    """`ranges` holds each symbol's least and greatest size, and `steps` what some must be multiples of."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)

    def bind(self, given: Mapping[str, Any]) -> Arrays:
        """Matches arrays to inputs by name, and returns them in the entry point's order."""
        unknown = given.keys() - {spec.name for spec in self.inputs}
        if unknown:
            raise RequestError(f"There is no input named {', '.join(sorted(unknown))}. {self._expected()}")
        sizes: dict[str, int] = {}
        arrays = {spec.name: spec.conform(given[spec.name], sizes) for spec in self.inputs if spec.name in given}
        for symbol, size in sizes.items():
            (low, high), step = self.ranges[symbol], self.steps.get(symbol, 1)
            if not low <= size <= high or size % step:
                which = f"a multiple of {step}" if step > 1 else "one"
                raise RequestError(
                    f"The inputs have {size_in_words(symbol, size)}. Expected {which} from {low} to {high}."
                )
        bound = {}
        for spec in self.inputs:
            if spec.name in arrays:
                bound[spec.name] = arrays[spec.name]
            elif spec.default is not None:
                bound[spec.name] = np.full(spec.shape_at(sizes), spec.default, spec.dtype)
            else:
                raise RequestError(f"Input {spec.name} is missing. {self._expected()}")
        return bound

    def nearest_sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The least that it takes and that hold `sizes`, or else its greatest."""
        found = {}
        for symbol in self.ranges.keys() & sizes.keys():
            (low, high), step = self.ranges[symbol], self.steps.get(symbol, 1)
            found[symbol] = min(-(-max(sizes[symbol], low) // step), high // step) * step
        return found

    def nearest_shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """Of its first input."""
        return self.inputs[0].shape_at(self.nearest_sizes(sizes))

    def _expected(self) -> str:
        return f"Expected {'; '.join(map(str, self.inputs))}."


@dataclass(frozen=True)
class Signature(Stored):
    """`state` holds the shapes of the tensors that a module keeps between calls, and `state_types` any type but fp32.

    `processing` holds the `labels` and the `image` recipe where the processor's files lack them, or a head is new.
    MLIR that we did not write may pass `scalars` by value, and may have hidden state, in globals that we cannot reach.
    """

    entry_points: dict[str, EntryPoint]
    state: dict[str, tuple[int, ...]] = field(default_factory=dict)
    generation: Generation | None = None
    processing: dict[str, Any] = field(default_factory=dict)
    state_types: dict[str, str] = field(default_factory=dict)
    training: Training | None = None
    scalars: tuple[str, ...] = ()
    has_hidden_state: bool = False

    @property
    def state_specs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec(name, self.state_types.get(name, "float32"), own) for name, own in self.state.items())

    def call_of(self, name: str) -> EntryPoint:
        """An entry point, or one of the calls that reach the state, which they hold in the order of its names."""
        if name in self.entry_points:
            return self.entry_points[name]
        specs = tuple(sorted(self.state_specs, key=lambda each: each.name))
        return EntryPoint(specs * (name == LOAD), specs * (name == SAVE))

    def passing_state(self, name: str) -> EntryPoint:
        """An entry point as a graph has it that takes the state after its inputs, and gives it after its outputs."""
        entry, ports = self.entry_points[name], [replace(each, name=port_of(each.name)) for each in self.state_specs]
        return replace(entry, inputs=(*entry.inputs, *ports), outputs=(*entry.outputs, *ports))
