"""Lists an Artifact's dispatches with their layers and their work, by compiling its Program up to where they form."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from sharkbench.compiler import mlir
from sharkbench.compiler.binding import Bound, bind_kernels
from sharkbench.compiler.kernels.schedule import Schedule
from sharkbench.core.manifest import Manifest
from sharkbench.core.program import MLIR_FILE
from sharkbench.profiling.dispatch_sizes import sized_calls, sized_function, sized_kernel
from sharkbench.profiling.profile import Dispatch
from sharkbench.toolchains.compiler import Toolchain

# By a dispatch's name. The first that matches counts.
KINDS = {
    "attention": "attention",
    "^layer_norm|^rms_norm": "layer norm",
    "^group_norm|^groupstatistics|^blockmoments": "group norm",
    "^recurrence": "recurrent layer",
    "^depthwise": "depthwise",
    "^winograd": "winograd transform",
    "pool": "pooling",
    "conv": "convolution",
    "^(fake_?)?quantise(?!d)|^smooth_|dynamic_grid|^extremes": "quantising",
    "linear|matmul|mmt4d|matvec|vecmat|contract": "matmul",
    "softmax": "softmax",
    "reduction": "reduction",
    "^widen|cache|encode|pack|transpose|copy|memcpy": "data movement",
}
SOFTMAX_FLOPS = 5
TENSOR = re.compile(r"<(\w+):tensor<((?:\d+x)*)[a-z]+(\d+)")


def list_dispatches(
    folder: Path, toolchain: Toolchain, entry_point: str, sizes: Mapping[str, int] | None = None
) -> list[Dispatch]:
    """Their work is for the timed sizes, or for these."""
    manifest = Manifest.open(folder)
    program = (folder / MLIR_FILE).read_text(encoding="utf-8")
    bound = bind_kernels(program, Schedule(**manifest.schedule), manifest.recipe)
    text = toolchain.run([*manifest.flags, "--compile-to=executable-sources", "--mlir-print-debuginfo"], bound.mlir)
    entry, work = manifest.signature.entry_points[entry_point], {}
    if entry.ranges or any(kernel.size_count for kernel in bound.kernels.values()):
        flow = toolchain.run([*manifest.flags, "--compile-to=flow"], bound.mlir)
        work = _work_at(flow, bound, entry_point, [spec.shape_at(sizes or {}) for spec in entry.inputs])
    with ir.Context():
        module = ir.Module.parse(text)
        functions = _dispatch_functions(module)
        places: dict[str, list[str]] = {}
        for function in _functions_of(module, entry_point):
            for op in mlir.walk(function):
                if op.name == "stream.cmd.dispatch":
                    places.setdefault(op.attributes["entry_points"][0].value[-1], []).append(_layer(op.location))
        dispatches = []
        for name, layers in places.items():
            kernel, function, calls = bound.kernels.get(name), functions[name], len(layers)
            if name not in work:
                figures = (kernel.flops(), kernel.bytes()) if kernel else (_flops(function), _bytes(function))
                work[name] = [figures] * calls
            flops, size = map(sum, zip(*work[name], strict=True))
            dispatches.append(Dispatch(name, _kind(name, function), list(dict.fromkeys(layers)), calls, flops, size))
        return dispatches


def _dispatch_functions(module: Any) -> dict[str, Any]:
    return {op.attributes["sym_name"].value: op for op in mlir.walk(module.operation) if op.name == "func.func"}


def _functions_of(module: Any, entry_point: str) -> list[Any]:
    functions = (each.operation for each in module.body.operations if each.operation.name == "util.func")
    return [each for each in functions if each.attributes["sym_name"].value.split("$")[0] == entry_point]


def _work_at(
    flow: str, bound: Bound, entry_point: str, shapes: list[tuple[int, ...]]
) -> dict[str, list[tuple[int, int]]]:
    """The flops and the bytes of each call of each dispatch, for inputs of these shapes."""
    work: dict[str, list[tuple[int, int]]] = {}
    with ir.Context():
        module = ir.Module.parse(flow)
        functions = _dispatch_functions(module)
        for call in [call for each in _functions_of(module, entry_point) for call in sized_calls(each, shapes)]:
            if call.name in bound.kernels:
                kernel = sized_kernel(bound.kernels[call.name], call)
                figures = kernel.flops(), kernel.bytes()
            else:
                function = sized_function(functions[call.name], call)
                figures = _flops(function), _traffic(function, call.read, call.written)
            work.setdefault(call.name, []).append(figures)
    return work


def _layer(location: Any) -> str:
    """The first layer that a location names, however the compiler has nested it."""
    found = re.search(r'"([^"]+) \(\w*\)"', str(location))
    return found[1] if found else "the model"


def _kind(name: str, function: Any) -> str:
    otherwise = "gather" if _gathers(function) else "elementwise"
    return next((kind for pattern, kind in KINDS.items() if re.search(pattern, name)), otherwise)


def _gathers(function: Any) -> bool:
    return any(op.name in ("tensor.extract", "iree_linalg_ext.gather") for op in mlir.walk(function))


def _flops(function: Any) -> int:
    flops = 0
    for op in mlir.walk(function):
        if op.name == "linalg.softmax":
            flops += SOFTMAX_FLOPS * math.prod(op.result.type.shape)
        elif op.name.startswith("linalg.") and op.regions:
            flops += math.prod(_loop_sizes(op).values()) * sum(1 for _ in _float_arithmetic(op))
    return flops


def _loop_sizes(op: Any) -> dict[str, int]:
    return {
        str(loop): max(size, 1)
        for indexing, operand in zip(linalg.get_indexing_maps(op) or (), op.operands, strict=False)
        for loop, size in zip(indexing.value.results, getattr(operand.type, "shape", ()), strict=False)
        if re.fullmatch(r"d\d+", str(loop))
    }


def _float_arithmetic(op: Any) -> Iterator[Any]:
    return (
        each for each in mlir.walk(op) if re.fullmatch(r"math\..*|arith\.(add|sub|mul|div|neg|max.*|min.*)f", each.name)
    )


def _bytes(function: Any) -> int:
    types = [str(op.result.type) for op in mlir.walk(function) if op.name == "hal.interface.binding.subspan"]
    sizes = [
        (found[1], math.prod(map(int, found[2].split("x")[:-1])) * int(found[3]) // 8)
        for found in map(TENSOR.search, types)
        if found
    ]
    read = [size for access, size in sizes if access == "readonly"]
    return _traffic(function, read, [size for access, size in sizes if access != "readonly"])


def _traffic(function: Any, read: list[int], written: list[int]) -> int:
    """Each operand once. A gather reads no more of a table than it writes."""
    most = sum(written) if _gathers(function) else math.inf
    return int(sum(min(size, most) for size in read)) + sum(written)
