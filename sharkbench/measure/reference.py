"""Builds a Golden by running the untouched PyTorch model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from sharkbench.core.errors import StageError
from sharkbench.core.golden import BOUNDS, Bound, Expected, Golden, GoldenSet
from sharkbench.core.signature import Arrays
from sharkbench.measure.distance import Distance, distance
from sharkbench.measure.rounding import Rounding, with_bounds
from sharkbench.models.boundary import to_arrays
from sharkbench.models.workload import Entry, Workload

FP32_BOUND = BOUNDS["fp32"]
EXACT = Bound(whole=0, element=0)
# An engine is "much further" from the float64 run than PyTorch when it is this many times as far.
FLOAT64_SLACK = 4
# Where PyTorch itself is further from float64 than this, its answer is noise and excuses nobody.
MAX_REFERENCE_ERROR = 0.01
MODEL_FAULT = "This is the model's fault, not the compiler's or an engine's."
log = logging.getLogger(__name__)


def build_golden(folder: Path, workload: Workload, precision: str = "fp32") -> list[str]:
    """Writes the Golden, and returns notes for the user."""
    sets: list[GoldenSet] = []
    notes = []
    for name, entry in workload.entries.items():
        samples = entry.samples(entry.entry_point)
        for seed, sizes in enumerate(entry.dynamism.checked_sizes() if entry.dynamism else (), 1):
            samples.append([entry.run_at(sizes, seed)[0]])
        for alternatives in samples:
            inputs, outputs, bounds = _first_sound(entry, alternatives)
            if len(alternatives) > 1 and inputs is entry.example:
                notes = ["The model failed on other inputs like the given ones, so the check has fewer sets."]
                continue
            exact = _run_in_float64(entry, inputs) if precision == "fp32" else {}
            sets.append(write_set(folder, f"set{len(sets)}", name, inputs, outputs, bounds, exact))
    golden = Golden(folder, workload.reference, workload.signature, sets)
    if precision != "fp32":
        golden = with_bounds(golden, precision, _moved_by_rounding(workload, golden, precision))
    golden.save()
    if len(sets) > 1 and all(_same_outputs(golden, golden.sets[0], other) for other in sets[1:]):
        within = "" if precision == "fp32" else f", within {precision}'s bound"
        notes.append(f"The model gives the same outputs for all inputs tried{within}, so the check proves little.")
    return notes


def _moved_by_rounding(workload: Workload, golden: Golden, precision: str) -> dict[str, list[Distance]]:
    moved: dict[str, list[Distance]] = {}
    rounding = Rounding(precision, list(workload.tensors().values()))
    for each in golden.sets:
        try:
            with rounding:
                rounded = to_arrays(workload.entries[each.entry_point].run(golden.inputs(each)))
            for name in (name for name, array in rounded.items() if array.dtype.kind == "f"):
                moved.setdefault(name, []).append(distance(rounded[name], golden.array(each.outputs[name].file)))
        except Exception:
            log.debug("the model does not run with rounding", exc_info=True)
    return moved


def _same_outputs(golden: Golden, one: GoldenSet, other: GoldenSet) -> bool:
    return one.entry_point == other.entry_point and all(
        (theirs := golden.array(other.outputs[name].file)).shape == (own := golden.array(expected.file)).shape
        and distance(theirs, own).within(expected.bound)
        for name, expected in one.outputs.items()
    )


def _first_sound(entry: Entry, alternatives: list[Arrays]) -> tuple[Arrays, Arrays, dict[str, Bound]]:
    for inputs in alternatives[:-1]:
        try:
            return inputs, *_run_soundly(entry, inputs)
        except Exception:
            log.debug("the model refuses a variation of its inputs", exc_info=True)
    return alternatives[-1], *_run_soundly(entry, alternatives[-1])


def _run_soundly(entry: Entry, inputs: Arrays) -> tuple[Arrays, dict[str, Bound]]:
    tensors = entry.run(inputs)
    specs = {spec.name: spec for spec in entry.entry_point.outputs}
    if tensors.keys() != specs.keys() or not all(specs[name].allows(each.shape) for name, each in tensors.items()):
        raise StageError("check", f"The shapes of the outputs depend on the inputs' values. {MODEL_FAULT}")
    bounds = {name: _bound_for(tensor.dtype) for name, tensor in tensors.items()}
    # An output may be a buffer, which the second run would overwrite.
    outputs = {name: array.copy() for name, array in to_arrays(tensors).items()}
    del tensors
    again = to_arrays(entry.run(inputs))
    for name, array in outputs.items():
        if array.dtype.kind in "fc" and np.isnan(array).any():
            place = np.argwhere(np.isnan(array))[0].tolist()
            raise StageError("check", f"In PyTorch itself, output {name} is NaN at {place}. {MODEL_FAULT}")
        if (
            name not in again
            or again[name].shape != array.shape
            or not distance(again[name], array).within(bounds[name])
        ):
            raise StageError(
                "check",
                f"In PyTorch itself, output {name} differs between two runs on the same inputs. {MODEL_FAULT} "
                "Remove its randomness, or the state that it keeps between calls.",
            )
    return outputs, bounds


def _bound_for(dtype: torch.dtype) -> Bound:
    if dtype in (
        torch.float16,
        torch.bfloat16,
    ):  # The model rounds this output itself, and may round either way.
        return Bound(whole=torch.finfo(dtype).eps / 2, element=torch.finfo(dtype).eps * 2)
    return FP32_BOUND if dtype.is_floating_point or dtype.is_complex else EXACT


def write_set(
    folder: Path,
    prefix: str,
    entry_point: str,
    inputs: Arrays,
    outputs: Arrays,
    bounds: dict[str, Bound],
    exact: Arrays,
    apart: Callable[[np.ndarray, np.ndarray], Distance] = distance,
) -> GoldenSet:
    def save(kind: str, index: int, array: np.ndarray) -> str:
        np.save(folder / f"{prefix}_{kind}{index}.npy", np.asarray(array, order="C"))
        return f"{prefix}_{kind}{index}.npy"

    expected = {}
    for index, (name, array) in enumerate(outputs.items()):
        file, bound = save("output", index, array), bounds[name]
        expected[name] = Expected(file, bound)
        if bound == EXACT or name not in exact or exact[name].shape != array.shape:
            continue
        own = apart(array, exact[name])
        if could_matter(own, bound) and own.whole <= MAX_REFERENCE_ERROR:
            exact_bound = Bound(
                max(FLOAT64_SLACK * own.whole, bound.whole), max(FLOAT64_SLACK * own.element, bound.element)
            )
            expected[name] = Expected(file, bound, save("exact", index, exact[name]), exact_bound)
    files = {name: save("input", index, inputs[name]) for index, name in enumerate(inputs)}
    return GoldenSet(entry_point, files, expected)


def could_matter(own: Distance, bound: Bound) -> bool:
    """Unless PyTorch's own error is this large, whatever misses the first bound must miss the second as well."""
    return not own.within(Bound(bound.whole / (FLOAT64_SLACK + 1), bound.element / (FLOAT64_SLACK + 1)))


def _run_in_float64(entry: Entry, inputs: Arrays) -> Arrays:
    """Empty if the model cannot run so. Then there is no second opinion, and the plain bound alone decides."""
    try:
        with Float64():
            outputs = entry.run(
                {name: each.astype(np.float64) if each.dtype == np.float32 else each for name, each in inputs.items()}
            )
    except Exception:
        log.debug("the model does not run in float64", exc_info=True)
        return {}
    return {name: tensor.numpy(force=True) for name, tensor in outputs.items() if tensor.dtype == torch.float64}


class Float64(TorchDispatchMode):
    """Widens op by op. That needs no second copy of the weights, and overrides a model's own casts to fp32."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(_widen, (args, kwargs or {}))
        return tree_map(_widen, func(*args, **kwargs))


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value
