"""Makes a module fail on an index that ONNX Runtime would refuse. IREE alone would read or write out of bounds."""

from typing import Any

import numpy as np
import onnx_ir as ir

from sharkbench.core.signature import EntryPoint
from sharkbench.ops.indices import message_for
from sharkbench.ops.schemas import RefuseIndex

DOMAIN = "sharkbench"
ALONG_AN_AXIS = ("Gather", "GatherElements", "ScatterElements")
ALONG_SEVERAL = ("GatherND", "ScatterND")
LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
# These pass on some or all of their first input's values.
MOVING = (
    "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice", "Squeeze", "Tile",
    "Transpose", "Unsqueeze",
)  # fmt: skip
INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64


def check_indices(model: Any, entry: EntryPoint) -> None:
    """A bad index is read as 0, so that memory stays safe, and fails the call at the end of its graph."""
    ranges = {value: spec.value_range for value, spec in zip(model.graph.inputs, entry.inputs, strict=True)}
    for graph in list(model.graphs()):
        checks = _Checks(graph, ranges)
        for node in list(graph):
            if not node.domain and node.op_type in (*ALONG_AN_AXIS, *ALONG_SEVERAL, *LOSSES):
                checks.check(node)
        if checks.counts:
            checks.refuse_the_first()
            model.opset_imports[DOMAIN] = 1


class _Checks:
    def __init__(self, graph: Any, ranges: dict[Any, tuple[int, int] | None]) -> None:
        self._graph, self._ranges = graph, ranges
        self._before: Any = None
        self._checked: dict[tuple[Any, ...], Any] = {}
        self.counts: dict[Any, str] = {}

    def check(self, node: Any) -> None:
        table, index = node.inputs[:2]
        is_loss, self._before = node.op_type in LOSSES, node
        axes = [1 if is_loss else node.attributes.get_int("axis", 0)]
        if node.op_type in ALONG_SEVERAL:
            if index.shape is None or not isinstance(index.shape[-1], int):
                return  # IREE cannot compile it.
            axes = [node.attributes.get_int("batch_dims", 0) + each for each in range(index.shape[-1])]
        sizes: list[Any] = [table.shape[axis] for axis in axes] if table.shape is not None else [None]
        is_fixed = all(isinstance(size, int) for size in sizes)
        if (is_fixed and self._is_proven(index, sizes)) or 0 in list(index.shape or ()):
            return
        key = (index, node.op_type, *(sizes if is_fixed else [node]))
        if key not in self._checked:
            shape = self._constant(sizes) if is_fixed else self._add("Gather", self._add("Shape", table), axes)
            if node.op_type not in ALONG_SEVERAL:
                shape = self._constant(sizes[0]) if is_fixed else self._add("Squeeze", shape, [0])
            self._checked[key], count = self._with_zero_for_bad(node, index, shape)
            size = sizes[0] if is_fixed and len(sizes) == 1 else None
            self.counts[count] = message_for(node.op_type, node.name or "the model", size, not is_loss)
        node.replace_input_with(1, self._checked[key])

    def refuse_the_first(self) -> None:
        """As one number for all of them, since the host must wait for each value that it reads."""
        self._before = None
        first = self._constant(0)
        for number, count in reversed(list(enumerate(self.counts, 1))):
            first = self._add("Where", self._add("Greater", count, 0), number, first)
        first = self._add("Cast", first, to=int(INT32))
        first.dtype, first.shape = INT32, ir.Shape([])
        result = self._add(RefuseIndex.op_name, first, messages="\n".join(self.counts.values()))
        result.producer().domain, result.dtype, result.shape = DOMAIN, INT32, ir.Shape([])

    def _is_proven(self, index: Any, sizes: list[int]) -> bool:
        if (constant := ir.convenience.get_const_tensor(index)) is not None:
            return bool(((constant.numpy() >= np.negative(sizes)) & (constant.numpy() < sizes)).all())
        return (greatest := self._greatest(index)) is not None and greatest < min(sizes)

    def _greatest(self, value: Any) -> int | None:
        """Of integers that are known not to be negative."""
        if (constant := ir.convenience.get_const_tensor(value)) is not None:
            return int(constant.numpy().max(initial=0)) if (constant.numpy() >= 0).all() else None
        if limits := self._ranges.get(value):
            return limits[1] if limits[0] >= 0 else None
        if (node := value.producer()) is None:
            return None
        if node.op_type in MOVING or (node.op_type == "Cast" and node.inputs[0].dtype in (INT32, INT64)):
            return self._greatest(node.inputs[0])
        test = node.inputs[0].producer() if node.op_type == "Where" else None
        if test and test.op_type == "Less" and test.inputs[0] is node.inputs[2] and self._greatest(test.inputs[1]) == 0:
            return self._greatest(node.inputs[2])  # It replaces only negative ones.
        return None

    def _with_zero_for_bad(self, node: Any, index: Any, sizes: Any) -> tuple[Any, Any]:
        """And how many are bad."""
        wide = self._add("Cast", index, to=int(INT64))
        if node.op_type not in LOSSES:  # IREE counts from the end for only some ops.
            wide = self._add("Where", self._add("Less", wide, 0), self._add("Add", wide, sizes), wide)
        is_bad = self._add("Or", self._add("Less", wide, 0), self._add("GreaterOrEqual", wide, sizes))
        if (ignored := node.attributes.get_int("ignore_index")) is not None:
            is_bad = self._add("And", is_bad, self._add("Not", self._add("Equal", wide, ignored)))
        safe = self._add("Where", is_bad, 0, wide)
        safe.dtype, safe.shape = INT64, index.shape
        # With an axis, since IREE cannot reduce a scalar.
        flags = self._add("Unsqueeze", self._add("Cast", is_bad, to=int(INT64)), [0])
        return safe, self._add("ReduceSum", flags, keepdims=0)

    def _constant(self, value: Any) -> Any:
        return self._add("Constant", value=ir.tensor(np.array(value, np.int64)))

    def _add(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        operands = [each if isinstance(each, ir.Value) else self._constant(each) for each in inputs]
        node = ir.node(op_type, operands, attributes)
        if self._before is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._before, node)
        return node.outputs[0]
