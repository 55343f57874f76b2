"""A captured graph with its weights, and the few edits that rewrites are made of."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_map_only

from sharkbench.frontend.dead_code import erase_dead_code
from sharkbench.frontend.named_ops import READ_STATE
from sharkbench.frontend.regions import MARKERS, flatten, layer_of
from sharkbench.frontend.symbols import Symbols, evaluated, has_symbols, is_fixed, is_formula, size_of

aten = torch.ops.aten
# Their results may change from call to call, whatever their operands are.
VARYING = (*MARKERS, READ_STATE)
# In the meta of a weight that is made of bytes: what they were multiplied by.
SCALES = "scales"


class Graph:
    """Core ATen ops over user inputs (placeholders) and weights (attributes)."""

    def __init__(self, exported: ExportedProgram, flattens: bool = True) -> None:
        self.keeps_float64 = self.is_training = False
        self.module: GraphModule = exported.graph_module
        self.fx = self.module.graph
        self.weight_names: dict[int, str] = {}
        # The node that has taken each one's place, and so should have its value.
        self.successors: dict[Node, Node] = {}
        self._weights: dict[tuple[Any, ...], Node] = {}
        fakes = (node.meta.get("val") for node in self.fx.nodes)
        self._fake_mode: FakeTensorMode = next(fake.fake_mode for fake in fakes if hasattr(fake, "fake_mode"))
        self._unlift_weights(exported)
        self._keep_user_outputs(exported)
        if flattens:
            flatten(self.module, self.weight)
        self.symbols = Symbols(self.fx)
        self.symbols.fold_into_arguments()

    def nodes(self, *targets: Any) -> list[Node]:
        """The calls of these ops, or of all."""
        calls = (node for node in self.fx.nodes if node.op == "call_function")
        return [node for node in calls if node.target in targets or not targets]

    def call(self, before: Node, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        """Adds an op in front of `before`, and credits it to the same layer of the model."""
        args, kwargs = map_aggregate((args, kwargs), size_of)
        with self.fx.inserting_before(before):
            node = self.fx.call_function(target, args, kwargs)
        node.meta = layer_of(before)
        fake_args, fake_kwargs = map_arg(evaluated((args, kwargs), self.symbols.fake), lambda each: each.meta["val"])
        with self._fake_mode, enable_python_dispatcher():  # Without it, some ops would fix a dynamic size.
            # A Program has values and no strides, so any reshape of any tensor is valid.
            fake_args = tree_map_only(torch.Tensor, torch.Tensor.contiguous, fake_args)
            node.meta["val"] = target(*fake_args, **fake_kwargs)
        return node

    def call_as(self, before: Node, value: Any, target: Callable[..., Any], *args: Any) -> Node:
        """The same, for an op whose fake `value` is known, and which PyTorch would give a new symbol."""
        with self.fx.inserting_before(before):
            node = self.fx.call_function(target, args)
        node.meta = layer_of(before) | {"val": value}
        return node

    def fake_tensor(self, shape: Sequence[Any], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """A contiguous tensor with no values, to try ops on."""
        with self._fake_mode:
            return torch.empty(self.fake_sizes(list(shape)), dtype=dtype)

    def fake_sizes(self, arguments: Any) -> Any:
        return evaluated(arguments, self.symbols.fake)

    def view(self, before: Node, value: Node, shape: Sequence[Any]) -> Node:
        if shape_of(value) == list(shape):
            return value
        node = self.call(before, aten.view.default, value, list(shape))
        # For a fixed size, PyTorch may give a formula that equals it over an axis' whole range.
        if -1 not in shape and any(
            is_fixed(asked) > is_fixed(got) for asked, got in zip(shape, shape_of(node), strict=True)
        ):
            node.meta["val"] = self.fake_tensor(shape, dtype_of(node))
        return node

    def permute(self, before: Node, value: Node, order: Sequence[int]) -> Node:
        return self.call(before, aten.permute.default, value, list(order))

    def cast(self, before: Node, value: Node, dtype: torch.dtype) -> Node:
        return value if dtype_of(value) == dtype else self.call(before, aten._to_copy.default, value, dtype=dtype)

    def remake(self, before: Node, node: Node, /, **changes: Any) -> Node:
        """Adds `node`'s op again with some arguments changed, still credited to its own layer."""
        target: Any = node.target
        given = {**arguments(node), **changes}
        keywords = {each.name: given.pop(each.name) for each in target._schema.arguments if each.kwarg_only}
        remade = self.call(before, target, *given.values(), **keywords)
        remade.meta.update(layer_of(node))
        return remade

    def inline(self, before: Node, function: Callable[..., Any], *operands: Node, **settings: Any) -> Any:
        """Adds the ops that `function` performs, in front of `before`."""
        with self._fake_mode, enable_python_dispatcher():
            fakes = [operand.meta["val"].contiguous() for operand in operands]
            traced = make_fx(lambda *tensors: function(*tensors, **settings))(*fakes).graph
        return self.copy_in(before, traced, operands)

    def copy_in(self, before: Node, other: torch.fx.Graph, operands: Sequence[Any]) -> Any:
        """Adds another graph's ops, and gives its outputs."""
        copies = dict(zip(other.find_nodes(op="placeholder"), operands, strict=True))
        for node in other.nodes:
            if isinstance(value := node.meta.get("val"), torch.SymInt) and is_formula(size_of(value)):
                copies[node] = size_of(value)
            elif node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = self.call(before, cast(Any, node.target), *args, **kwargs)
        return map_arg(other.output_node().args[0], copies.__getitem__)

    def replace(self, old: Node, new: Node) -> Node:
        self.successors[old] = new
        old.replace_all_uses_with(new)
        self.fx.erase_node(old)
        return new

    def erase_unused(self, node: Node) -> None:
        """Erases `node` with the leftovers that still read it, so that counts of users stay true."""
        while node.users:
            self.erase_unused(next(iter(node.users)))
        self.fx.erase_node(node)

    def weight(self, name: str, tensor: torch.Tensor) -> Node:
        """The node that holds `tensor`. Tied weights share one."""
        identity = identity_of(tensor)
        if identity not in self._weights:
            tensor = tensor.detach()
            attribute = f"weight_{len(self._weights)}"
            self.module.register_buffer(attribute, tensor)
            with self.fx.inserting_before(next(iter(self.fx.nodes))):
                node = self.fx.get_attr(attribute)
            with self._fake_mode:
                node.meta["val"] = torch.empty(tensor.shape, dtype=tensor.dtype)
            self.weight_names[id(tensor)] = name
            self._weights[identity] = node
        return self._weights[identity]

    def derived_weight(self, source: Node, tensor: torch.Tensor, suffix: str = "") -> Node:
        """One that was computed from a constant, and is named after it."""
        node = self.weight(self.constant_name(source) + suffix, tensor)
        node.meta[SCALES] = self._scales_behind(source)
        return node

    def constant(self, node: Node, may_broadcast: bool = False) -> torch.Tensor | None:
        """The value of a node that depends on weights alone, such as a transposed or normalised one.

        With `may_broadcast`, it may be repeated to a dynamic size, and is given at the size that was traced.
        """
        steps, repeats = self._constant_steps(node), (aten.expand.default, aten.view.default) * may_broadcast
        if steps is None or any(has_symbols((each.args, each.kwargs)) for each in steps if each.target not in repeats):
            return None
        values: dict[Node, Any] = {}
        for step in steps:
            if callable(step.target):
                args, kwargs = map_arg(evaluated((step.args, step.kwargs), self.symbols.traced), values.__getitem__)
                op: Any = torch.reshape if step.target is aten.view.default else step.target
                values[step] = op(*args, **kwargs)
            else:
                values[step] = getattr(self.module, step.target)
        return values[node]

    def number(self, value: Any) -> float | None:
        """A Python number, or a constant tensor of one element."""
        if isinstance(value, Node):
            is_single = is_plain_float(value) and set(shape_of(value)) <= {1}
            value = self.constant(value) if is_single else None
        return float(value) if isinstance(value, (int, float, torch.Tensor)) else None

    def constant_name(self, node: Node) -> str:
        """The name of the largest weight behind a constant."""
        sources = [step for step in self._constant_steps(node) or () if step.op == "get_attr"]
        tensors = [getattr(self.module, str(source.target)) for source in sources]
        return self.weight_names[id(max(tensors, key=torch.numel))] if tensors else node.name

    def tidy(self) -> None:
        erase_dead_code(self.fx, self.symbols)
        for identity, node in list(self._weights.items()):
            if not node.users:
                self._weights[(node.name,)] = self._weights.pop(identity)  # Its address may be reused.
                setattr(self.module, str(node.target), None)

    def _scales_behind(self, node: Node) -> torch.Tensor | None:
        from_bytes: set[Node] = set()
        for step in self._constant_steps(node) or ():
            if step.meta.get(SCALES) is not None:
                return step.meta[SCALES]
            factors = [each for each in step.all_input_nodes if each not in from_bytes]
            if step.target is aten.mul.Tensor and len(factors) == 1 < len(step.all_input_nodes):
                return self.constant(factors[0])
            is_bytes = (
                step.op == "get_attr" and step.meta["val"].ndim > 1 and dtype_of(step) in (torch.int8, torch.uint8)
            )
            if is_bytes or len(factors) < len(step.all_input_nodes):
                from_bytes.add(step)
        return None

    def _constant_steps(self, node: Node) -> list[Node] | None:
        seen, pending = {node}, [node]
        while pending:
            step = pending.pop()
            if step.op == "placeholder" or step.target in VARYING or isinstance(step.target, HigherOrderOperator):
                return None
            fresh = [source for source in step.all_input_nodes if source not in seen]
            seen.update(fresh)
            pending += fresh
        return sorted(seen)

    def _unlift_weights(self, exported: ExportedProgram) -> None:
        tensors = {**exported.constants, **exported.state_dict}
        placeholders = list(self.fx.find_nodes(op="placeholder"))
        for spec, node in zip(exported.graph_signature.input_specs, placeholders, strict=True):
            if spec.kind == InputKind.TOKEN:  # It orders side effects, such as checks that would raise.
                self.replace(node, self.weight(node.name, torch.empty(0)))
            elif spec.kind != InputKind.USER_INPUT:
                name = str(spec.target)
                self.replace(node, self.weight(name.removeprefix("model."), tensors[name]))

    def _keep_user_outputs(self, exported: ExportedProgram) -> None:
        """Drops write-backs. State is among the outputs, and no other write shows in an answer."""
        output = self.fx.output_node()
        values: Any = output.args[0]
        specs = exported.graph_signature.output_specs
        kept = (value for value, spec in zip(values, specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT)
        output.args = (tuple(kept),)


def identity_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """The same for every view of the same values, for as long as one of them lives."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def shape_of(node: Node) -> list[Any]:
    """A dynamic size is an expression."""
    return list(map(size_of, node.meta["val"].shape))


def typical_shape(node: Node) -> list[int]:
    """A dynamic batch counts as one row, and any other size as it was traced. An image is traced as it is timed."""
    rows, *others = node.meta["val"].shape
    return [rows if is_fixed(rows) else 1, *(each if is_fixed(each) else each.node.hint or 1 for each in others)]


def dtype_of(node: Node) -> torch.dtype:
    return node.meta["val"].dtype


def is_plain_float(value: Any) -> bool:
    """Whether this is a non-empty fp32 tensor whose sizes are all formulas, as our kernels need."""
    fake = value.meta.get("val") if isinstance(value, Node) else None
    return (
        isinstance(fake, torch.Tensor)
        and fake.dtype == torch.float32
        and all(is_formula(size) and size != 0 for size in shape_of(value))
    )


def arguments(node: Node) -> dict[str, Any]:
    """An op's arguments by the names in its schema, defaults included."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {argument.name: argument.default_value for argument in schema}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def sole_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def first_result(node: Node) -> Node | None:
    """Of an op with several results, if the others are not read."""
    user = sole_user(node)
    return user if user is not None and user.target is operator.getitem and user.args[1] == 0 else None
