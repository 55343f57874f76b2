"""Makes the calls of calls.npz in one process, where IREE's tools would forget a state or cannot compare a type.

It is copied into reproducers, and needs only IREE's runtime and numpy: python replay.py MODULE DRIVER
"""

import sys
from typing import Any

import iree.runtime as runtime
import numpy as np


def main(module: str, driver: str) -> int:
    stored, config, weights = np.load("calls.npz"), runtime.Config(driver), runtime.ParameterIndex()
    weights.load("weights.irpa")
    compiled = runtime.VmModule.mmap(config.vm_instance, module)
    modules = [
        runtime.create_io_parameters_module(config.vm_instance, weights.create_provider(scope="model")),
        runtime.create_hal_module(config.vm_instance, config.device),
        compiled,
    ]
    context = runtime.VmContext(config.vm_instance, modules)
    for number, function in enumerate(stored["functions"]):
        arguments, results = runtime.VmVariantList(0), runtime.VmVariantList(0)
        for name in (name for name in stored if name.startswith(f"call{number}_")):
            push(arguments, stored[name], name in stored["scalars"], config.device)
        context.invoke(compiled.lookup_function(str(function)), arguments, results)
    if "expected" not in stored:
        return 0
    found = widened(read(results, int(stored["output"]), stored["expected"].dtype, config.device))
    if "columns" in stored:  # Some columns of each row of logits were kept, and then its least and its greatest.
        found = found[stored["rows"]]
        found = np.c_[np.take_along_axis(found, stored["columns"], 1), found.min(1), found.max(1)]
    if "sketch_weights" in stored:  # The elements were laid out in rows, of which a weighted sum was kept.
        weights, width = stored["sketch_weights"], len(stored["expected"])
        found = weights @ np.pad(found.ravel(), (0, len(weights) * width - found.size)).reshape(-1, width)
    expected, worst = widened(stored["expected"]), np.inf
    if found.shape == expected.shape:
        is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        worst = np.abs(found[~is_same] - expected[~is_same]).max(initial=0)
    passes = bool(worst <= stored["tolerance"])
    print(f"[{'SUCCESS' if passes else 'FAILED'}] values are off by {worst:.3g}; allowed is {stored['tolerance']:.3g}")
    return int(not passes)


def push(arguments: Any, array: np.ndarray, is_scalar: bool, device: Any) -> None:
    if is_scalar:
        (arguments.push_float if array.dtype.kind == "f" else arguments.push_int)(array.item())
        return
    names = {"b": "BOOL", "i": "SINT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX", "V": "BFLOAT"}
    element = getattr(runtime.HalElementType, f"{names[array.dtype.kind]}_{8 * array.itemsize}")
    content = array.view(np.uint16) if array.dtype.kind == "V" else array
    kind, usage = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT
    arguments.push_ref(device.allocator.allocate_buffer_copy(kind, usage, device, content, element))


def read(results: Any, index: int, dtype: np.dtype, device: Any) -> np.ndarray:
    """A scalar of a narrow type comes as its bits."""
    if isinstance(value := results.get_variant(index), float):
        return np.array(value)
    if isinstance(value, int):
        return np.array(value & 1 if dtype.kind == "b" else value).astype(f"i{dtype.itemsize}").view(dtype)
    view = results.get_as_object(index, runtime.HalBufferView)
    if dtype.kind == "V":
        return view.map().asarray(view.shape, np.dtype(np.uint16)).copy().view(dtype)
    array = np.array(runtime.DeviceArray(device, view).to_host())
    return array.view(dtype) if {array.dtype.kind, dtype.kind} == {"i", "u"} else array


def widened(array: np.ndarray) -> np.ndarray:
    """numpy knows a bfloat16 only as two bytes, which are the upper half of a float32."""
    if array.dtype.kind == "V":
        array = np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array.astype(np.result_type(array.dtype, np.longdouble))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
