"""Replaces each random op by a hash of its seed and of each value's place, so that all engines draw alike."""

import math
import zlib
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

RANDOM_OPS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# The first with Range.
MIN_OPSET = 11
# The square of any smaller number fits in an int64.
PRIME, MULTIPLIER, ROUNDS = 2**31 - 1, 950_706_376, 3
STEPS = 2**23


def seed_random_ops(model: Any) -> bool:
    """Whether it has any. One in a Loop draws anew in each round."""
    if not any(node.op_type in RANDOM_OPS and not node.domain for node in model.graph.all_nodes()):
        return False
    if model.opset_imports[""] < MIN_OPSET:
        from onnxscript import version_converter

        version_converter.convert_version(model, MIN_OPSET, fallback=True)
    _seed(model.graph, [], iter(range(PRIME)))
    NameFixPass()(model)
    return True


def _seed(graph: Any, rounds: list[Any], numbers: Any) -> None:
    for node in list(graph):
        for inner in (each.value for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH):
            _seed(inner, [*rounds, *inner.inputs[: node.op_type == "Loop"]], numbers)
        if node.op_type in RANDOM_OPS and not node.domain:
            old, new = node.outputs[0], _Draw(node, rounds, next(numbers)).result()
            new.type, new.shape, name = old.type, old.shape, old.name
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            graph.remove(node, safe=True)
            new.name = name


class _Draw:
    def __init__(self, node: Any, rounds: list[Any], number: int) -> None:
        self._node, self._rounds, self._get = node, rounds, node.attributes
        self._seed = self._get.get_float("seed", number)

    def result(self) -> Any:
        add, op, get, (like,) = self._add, self._node.op_type, self._get, self._node.inputs or [None]
        shape = add("Shape", like) if like else np.array(get.get_ints("shape"))
        if op == "Multinomial":  # The Gumbel-max trick.
            scores = add("Reshape", add("Cast", like, to=1), np.array([0, 1, -1]))
            rows, classes = (add("Gather", shape, np.array([axis])) for axis in (0, 1))
            shape = add("Concat", rows, np.array([get.get_int("sample_size", 1)]), classes, axis=0)
            noisy = add("Sub", scores, add("Log", add("Neg", add("Log", self._uniform(shape)))))
            return add("Cast", add("ArgMax", noisy, axis=2, keepdims=0), to=get.get_int("dtype", ir.DataType.INT32))
        drawn = self._uniform(shape)
        if op == "Bernoulli":
            drawn = add("Less", drawn, add("Cast", like, to=1))
        elif "Normal" in op:  # Box and Muller's transform.
            angle = add("Mul", self._uniform(shape, stream=1), 2 * math.pi)
            drawn = add("Mul", add("Sqrt", add("Mul", add("Log", drawn), -2.0)), add("Cos", angle))
            drawn = add("Add", add("Mul", drawn, get.get_float("scale", 1.0)), get.get_float("mean", 0.0))
        else:
            low = get.get_float("low", 0.0)
            drawn = add("Add", add("Mul", drawn, get.get_float("high", 1.0) - low), low)
        return add("Cast", drawn, to=int(get.get_int("dtype") or (like and like.dtype) or ir.DataType.FLOAT))

    def _uniform(self, shape: Any, stream: int = 0) -> Any:
        """Between 0 and 1, and neither."""
        add, key = self._add, zlib.crc32(f"{float(self._seed)} {stream}".encode()) % PRIME
        count = add("ReduceProd", add("Concat", shape, np.array([1]), axis=0), keepdims=0)
        state = add("Mod", add("Add", add("Mul", add("Range", 0, count, 1), MULTIPLIER), key), PRIME)
        for addend in (*self._rounds, *[key] * ROUNDS):
            state = add("Mod", add("Add", add("Mul", state, state), addend), PRIME)
        steps = add("Cast", add("Mod", state, STEPS), to=1)
        return add("Reshape", add("Mul", add("Add", steps, 0.5), 1 / STEPS), shape)

    def _add(self, op: str, *operands: Any, **attributes: Any) -> Any:
        def value(each: Any) -> Any:
            array = None if isinstance(each, ir.Value) else np.array(each, "f4" if isinstance(each, float) else "i8")
            return each if array is None else self._add("Constant", value=ir.tensor(array))

        self._node.graph.insert_before(self._node, node := ir.node(op, list(map(value, operands)), attributes))
        return node.outputs[0]
