"""Makes a Signature and a Golden of an MLIR file's functions and the arrays that came with it."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from sharkbench.core.golden import EXACT, FP32_BOUND, Bound, Golden
from sharkbench.core.signature import DERIVED, EntryPoint, Signature, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.measure.bounds import WIDEST
from sharkbench.measure.golden_sets import write_set
from sharkbench.sources.mlir.calls import Call
from sharkbench.sources.mlir.data import INPUT, OUTPUT, Given
from sharkbench.sources.mlir.functions import Function, Port

# Two implementations round 16-bit values at different places, so these allow two units in the last place.
BOUNDS = {
    "float16": Bound(2 * 2**-10, 8 * 2**-10),
    "bfloat16": Bound(2 * 2**-7, 8 * 2**-7),
    "float32": FP32_BOUND,
    "complex64": FP32_BOUND,
    "float64": Bound(1e-9, 1e-8),
    "complex128": Bound(1e-9, 1e-8),
}
MAX_SIZE = 2**31 - 1
DEMOTED = {"float64": "float32", "complex128": "complex64"}


def bound_for(dtype: str, text: str) -> Bound:
    """A float64 result is held to its own precision only if the program has no narrower float."""
    return FP32_BOUND if dtype in DEMOTED and re.search(r"f(16|32)\b", text) else BOUNDS.get(dtype, EXACT)


def keeps_float64(calls: list[Call]) -> bool:
    """By default IREE makes it fp32, also in a function's signature."""
    return any(array.dtype.name in DEMOTED for call in calls for array in (*call.inputs, *call.outputs))


def tolerance_in(given: list[Given]) -> Bound | None:
    if not given:
        return None
    array = given[0].array
    if len(given) > 1 or array.size != 1 or array.dtype.kind not in "iuf" or not 0 <= array.item() < WIDEST:
        raise RequestError(
            f"{given[-1].origin} must be the only tolerance, and one number from 0 to below {WIDEST}, such as 1e-3."
        )
    return Bound(float(array.item()), float(array.item()) * FP32_BOUND.element / FP32_BOUND.whole)


def signature_of(functions: list[Function], calls: list[Call], has_globals: bool) -> Signature:
    """It has each function whose types are known. Among several, a name starts with its function's."""
    entry_points, scalars = {}, []
    demoted = {} if keeps_float64(calls) else DEMOTED
    for function in functions:
        call = next((each for each in calls if each.function is function), None)
        ports = (*function.inputs, *function.outputs)
        if function.obstacle or not (call or all(port.dtype for port in ports)):
            continue
        prefix = f"{function.name}." * (len(functions) > 1)
        names = [f"{prefix}{INPUT}{index}" for index in range(len(function.inputs))]
        names += [f"{prefix}{OUTPUT}{index}" for index in range(len(function.outputs))]
        arrays = [*call.inputs, *call.outputs] if call else [None] * len(ports)
        specs = [
            _spec(name, port, array, is_input=place < len(function.inputs))
            for place, (name, port, array) in enumerate(zip(names, ports, arrays, strict=True))
        ]
        specs = [replace(each, dtype=demoted.get(each.dtype, each.dtype)) for each in specs]
        inputs, outputs = tuple(specs[: len(function.inputs)]), tuple(specs[len(function.inputs) :])
        ranges = {symbol: (0, MAX_SIZE) for each in inputs for symbol in each.axes.values()}
        entry_points[function.name] = EntryPoint(inputs, outputs, ranges)
        scalars += [name for name, port in zip(names, ports, strict=True) if port.is_scalar]
    return Signature(entry_points, scalars=tuple(scalars), has_hidden_state=has_globals)


def golden_of(
    folder: Path, signature: Signature, calls: list[Call], text: str, tolerance: Bound | None, is_private: bool
) -> Golden:
    """It saves the arrays, and not yet the document."""
    sets = []
    for number, call in enumerate(calls):
        entry = signature.entry_points[call.function.name]
        inputs = entry.bind({spec.name: array for spec, array in zip(entry.inputs, call.inputs, strict=True)})
        outputs = {spec.name: array for spec, array in zip(entry.outputs, call.outputs, strict=True)}
        bounds = {
            spec.name: _widest(spec.dtype, saved, text, tolerance)
            for spec, saved in zip(entry.outputs, call.saved_types, strict=True)
        }
        written = write_set(folder, f"set{number}", call.function.name, inputs, outputs, bounds)
        sets.append(replace(written, private=is_private))
    return Golden(folder, "the expected outputs that were given", signature, sets, is_given=True)


def _widest(dtype: str, saved: str, text: str, tolerance: Bound | None) -> Bound:
    if dtype not in BOUNDS:
        return EXACT
    return tolerance or max((bound_for(each, text) for each in (dtype, saved)), key=lambda each: each.whole)


def _spec(name: str, port: Port, array: np.ndarray | None, is_input: bool) -> TensorSpec:
    """Each dynamic axis of an input is on its own, since MLIR does not say which go together."""
    sizes = port.shape if port.shape is not None else (None,) * np.ndim(array)  # type: ignore[arg-type]
    symbols = tuple(
        None if size is not None else f"{name}.{axis}" if is_input else DERIVED for axis, size in enumerate(sizes)
    )
    shape = tuple(1 if size is None else size for size in sizes) if array is None else array.shape
    dtype = str(port.dtype) if array is None else array.dtype.name
    return TensorSpec(name, dtype, shape, symbols=symbols if any(symbols) else ())
