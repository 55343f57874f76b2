"""Makes an MLIR module smaller, whatever its dialects. Each edit leaves it valid."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from iree.compiler import ir, passmanager

from sharkbench.compiler import mlir
from sharkbench.sources.mlir.functions import FUNCTIONS
from sharkbench.sources.mlir.text import parse
from sharkbench.triage.edits import Counts, Edit

TENSORS = ("tensor<", "!torch.vtensor", "!torch.tensor")
# These describe arguments and results by their places.
BY_PLACE = ("arg_attrs", "res_attrs", "tied_operands", "iree.reflection")


class Editor:
    """Edits the public functions that have one block. `value_of` gives the input for a new argument."""

    def __init__(self, text: str) -> None:
        self.module = parse(text)
        self.context = self.module.context
        self.inputs: list[Any] = []
        self.value_of: Callable[[Any], Any] | None = None
        self._has_locations = True

    @property
    def text(self) -> str:
        return self.module.operation.get_asm(enable_debug_info=self._has_locations) + "\n"

    @property
    def symbols(self) -> list[Any]:
        ops = (each.operation for each in self.module.body.operations)
        return [op for op in ops if "sym_name" in op.attributes and not _is_private(op)]

    @property
    def functions(self) -> list[Any]:
        return [op for op in self.symbols if op.name in FUNCTIONS and len(op.regions[0].blocks) == 1]

    @property
    def ops(self) -> list[Any]:
        """The ops that compute tensors or have effects. Constants and lists are kept for as long as those use them."""
        return [op for function in self.functions for op in ops_of(function)[:-1] if not _is_auxiliary(op)]

    @property
    def outputs(self) -> list[tuple[Any, int]]:
        return [(each, index) for each in self.functions for index in range(len(ops_of(each)[-1].operands))]

    @property
    def tensor_ops(self) -> int:
        """Counts those of all functions, without the casts between torch's types and the builtin ones."""
        functions = (each.operation for each in self.module.body.operations if each.operation.name in FUNCTIONS)
        ops = (op for function in functions for op in mlir.walk(function) if not op.name.startswith("torch_c."))
        return sum(any(map(_is_tensor, op.results)) for op in ops)

    def counts(self) -> Counts:
        ops = len(self.ops)
        listed = {"symbols": len(self.symbols), "outputs": len(self.outputs), "tensor ops": self.tensor_ops}
        return listed | dict.fromkeys(("ops", "loose ops", "bypass"), ops)

    def ops_at(self, place: str) -> list[int]:
        """The indices of the ops that come from this line of the model's source."""
        return [number for number, op in enumerate(self.ops) if mlir.origin(op)[1] == place]

    def ops_in(self, layer: str, line: str) -> list[int]:
        """The indices of one layer's ops from this line, without its weights."""
        ops = enumerate(self.ops)
        return [number for number, op in ops if mlir.origin(op) == (layer, line) and not op.name.startswith("torch_c.")]

    def apply(self, edit: Edit) -> bool:
        """Makes the edit, and says whether something is left that could fail."""
        chosen = slice(edit.start, edit.stop)
        with self.context, ir.Location.unknown():
            if edit.action == "symbols":
                for op in self.symbols[chosen]:
                    op.attributes["sym_visibility"] = ir.StringAttr.get("private")
            elif edit.action == "outputs":
                self.cut_outputs(self.outputs[chosen])
            elif edit.action == "other outputs":
                self.cut_outputs(self.outputs[: edit.start] + self.outputs[edit.stop :])
            elif edit.action in ("ops", "loose ops"):
                self.drop(self.ops[chosen], keeps_their_operands=edit.action == "ops")
            elif edit.action == "others":
                ops = self.ops
                self.drop(ops[: edit.start] + ops[edit.stop :], keeps_their_operands=True)
            elif edit.action == "bypass" and not self._bypass(self.ops[chosen]):
                return False
            self._has_locations = edit.action != "locations" and self._has_locations
            passes = "inline," * (edit.action == "inline") + "symbol-dce"
            with suppress(ir.MLIRError):
                passmanager.PassManager.parse(f"builtin.module({passes})").run(self.module.operation)
                return bool(self.symbols) and (not self.functions or bool(self.ops))
        return False

    def drop(self, ops: list[Any], keeps_their_operands: bool) -> None:
        """Erases ops, and makes arguments of their results. Their operands become outputs: all, or the unused ones."""
        dropped = set(ops)
        for function in self.functions:
            block, own = body_of(function), [op for op in ops_of(function) if op in dropped]
            read = [value for op in own for value in _tensors_read_by(op, block) if mlir.producer(value) not in dropped]
            for result in (result for op in own for result in op.results):
                if self.value_of:
                    self.inputs.append(self.value_of(result))
                result.replace_all_uses_with(block.add_argument(result.type, ir.Location.unknown()))
            for op in reversed(own):
                op.erase()
            _erase_dead_ops(function, _is_auxiliary)
            read = [value for value in read if keeps_their_operands or not list(value.uses)]
            self._return(function, [*ops_of(function)[-1].operands, *read])

    def cut_outputs(self, outputs: list[tuple[Any, int]]) -> None:
        for function in dict.fromkeys(function for function, _ in outputs):
            values = enumerate(ops_of(function)[-1].operands)
            self._return(function, [value for index, value in values if (function, index) not in outputs], sweeps=True)

    def _return(self, function: Any, values: Iterable[Any], sweeps: bool = False) -> None:
        """Makes these the function's outputs, and removes unused arguments. It `sweeps` all dead ops on request."""
        block = body_of(function)
        set_outputs(function, [value for value in dict.fromkeys(values) if mlir.producer(value) is not None])
        _erase_dead_ops(function, (lambda op: bool(op.results)) if sweeps else _is_auxiliary_or_weight)
        for index in reversed(range(len(block.arguments))):
            if not list(block.arguments[index].uses):
                block.erase_argument(index)
                del self.inputs[index : index + 1]
        set_outputs(function, list(ops_of(function)[-1].operands))

    def _bypass(self, ops: list[Any]) -> bool:
        """Replaces each op with an operand of its own type."""
        count = 0
        for op in ops:
            alike = [each for each in op.operands if len(op.results) == 1 and each.type == op.result.type]
            if alike:
                op.result.replace_all_uses_with(max(alike, key=lambda each: mlir.producer(each) is not None))
                count += 1
        for function in self.functions:
            self._return(function, list(ops_of(function)[-1].operands), sweeps=True)
        return count > 0


def body_of(function: Any) -> Any:
    return function.regions[0].blocks[0]


def ops_of(function: Any) -> list[Any]:
    return [each.operation for each in body_of(function).operations]


def name_of(function: Any) -> str:
    return function.attributes["sym_name"].value


def set_outputs(function: Any, values: list[Any]) -> None:
    block, old = body_of(function), ops_of(function)[-1]
    ir.Operation.create(old.name, operands=values, loc=old.location, ip=ir.InsertionPoint(old))
    old.erase()
    type_ = ir.FunctionType.get([each.type for each in block.arguments], [each.type for each in values])
    function.attributes["function_type"] = ir.TypeAttr.get(type_)
    for name in BY_PLACE:
        if name in function.attributes:
            del function.attributes[name]


def _is_private(op: Any) -> bool:
    return "sym_visibility" in op.attributes and op.attributes["sym_visibility"].value == "private"


def _is_tensor(value: Any) -> bool:
    return str(value.type).startswith(TENSORS)


def _is_auxiliary(op: Any) -> bool:
    if op.name == "tensor.empty":  # It has no values, so it can be neither an input nor an output.
        return True
    if op.name == "util.global.load":
        return all(use.owner.operation.name.startswith("torch_c.") for use in op.result.uses)
    return bool(op.results) and not op.regions and not any(map(_is_tensor, op.results))


def _is_auxiliary_or_weight(op: Any) -> bool:
    """An Artifact stores only the weights that are read, so an unread one must leave its Program too."""
    return _is_auxiliary(op) or any(map(mlir.weight_name, op.results))


def _tensors_read_by(op: Any, block: Any) -> Iterator[Any]:
    """Its operands that the block's other ops compute, also those in lists or used in its own regions."""
    for value in (value for each in (op, *mlir.walk(op)) for value in each.operands):
        source = mlir.producer(value)
        if source is not None and source.parent == block.owner.operation:
            if _is_auxiliary(source):
                yield from _tensors_read_by(source, block)
            elif _is_tensor(value) and not source.name.startswith(("torch_c.from", "util.global.load")):
                yield value


def _erase_dead_ops(function: Any, is_erasable: Callable[[Any], bool]) -> None:
    for op in reversed(ops_of(function)[:-1]):
        if not any(list(result.uses) for result in op.results) and is_erasable(op):
            op.erase()
