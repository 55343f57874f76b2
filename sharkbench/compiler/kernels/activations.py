"""Activations, applied to one vector."""

import math
from collections.abc import Callable

from sharkbench.compiler.kernels.emitter import Emitter


def _relu(emit: Emitter, x: str) -> str:
    # Unlike a maximum instruction, this lets a NaN through, as PyTorch does.
    negative = emit.value(f"arith.cmpf olt, {x}, {emit.splat(0)} : {emit.vector}")
    return emit.value(f"arith.select {negative}, {emit.splat(0)}, {x} : vector<{emit.lanes}xi1>, {emit.vector}")


def _gate(emit: Emitter, x: str, signed_gate: str) -> str:
    half = emit.math("arith.mulf", x, emit.splat(0.5))
    return emit.math("vector.fma", half, signed_gate, half)


def _gelu(emit: Emitter, x: str) -> str:
    return _gate(emit, x, emit.math("math.erf", emit.math("arith.mulf", x, emit.splat(math.sqrt(0.5)))))


def _gelu_tanh(emit: Emitter, x: str) -> str:
    scale = math.sqrt(2 / math.pi)
    slope = emit.math("vector.fma", emit.math("arith.mulf", x, x), emit.splat(0.044715 * scale), emit.splat(scale))
    return _gate(emit, x, emit.math("math.tanh", emit.math("arith.mulf", x, slope)))


ACTIVATIONS: dict[str, Callable[[Emitter, str], str]] = {
    "none": lambda _, x: x,
    "relu": _relu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
}
