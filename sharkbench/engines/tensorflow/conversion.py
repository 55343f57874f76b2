"""Translates exported graphs to TensorFlow graphs, op by op. None of our rewrites has a part in it."""

import inspect
import math
import operator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node, replace_pattern
from torch.utils._pytree import tree_leaves

from sharkbench.builds.onnx.entries import describe_graphs
from sharkbench.core.signature import EntryPoint
from sharkbench.engines.tensorflow import arithmetic, layers, movement  # noqa: F401  They fill the table.
from sharkbench.engines.tensorflow.files import INPUT, OUTPUT, graph_path, weights_path
from sharkbench.engines.tensorflow.library import tf
from sharkbench.engines.tensorflow.table import function_for
from sharkbench.engines.tensorflow.values import WEIGHTS, Unsupported, Value, tensor
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.workloads.workload import Workload

aten = torch.ops.aten


def convert(folder: Path, workload: Workload) -> None:
    for name, entry in workload.entries.items():
        with stage("capture"):
            exported = entry.export()
        with stage("lower"):
            graph, weights = translate(exported, workload.signature.passing_state(name))
            graph_path(folder, name).write_bytes(graph.SerializeToString())
            np.savez(weights_path(folder, name), **weights)
    describe_graphs(folder, workload)


def translate(exported: ExportedProgram, ports: EntryPoint) -> tuple[Any, dict[str, Any]]:
    """A GraphDef, and the weights that it takes."""
    decompositions = torch.export.default_decompositions()
    for whole in filter(function_for, list(decompositions)):
        decompositions.pop(whole)
    module = exported.run_decompositions(decompositions).module(check_guards=False)
    module.graph.eliminate_dead_code()
    replace_pattern(module, _spelt_out_gelu, _gelu)
    _require_known_ops(module.graph)
    with tf.Graph().as_default() as graph, torch.no_grad():
        feeds = [
            tf.compat.v1.placeholder(spec.dtype, spec.shape, INPUT.format(place))
            for place, spec in enumerate(ports.inputs)
        ]
        # Grappler does not trust the shape of what is fed, and needs shapes to fuse a residual or a mask.
        inputs = [Value.of(tf.reshape(each, each.shape)) for each in feeds]
        results = _Translator(module).run(*inputs, enable_io_processing=False)
        outputs = [tf.identity(tensor(each), OUTPUT.format(place)) for place, each in enumerate(results)]
    ends = [each.op.name for each in (*outputs, *feeds)]
    pruned = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), ends)
    used = {node.name for node in pruned.node}
    return pruned, {name: each.contiguous().numpy() for name, each in graph.get_collection(WEIGHTS) if name in used}


def _spelt_out_gelu(x: torch.Tensor) -> torch.Tensor:
    """As GPT-2 and its like have it. Written for TensorFlow they would call tf.nn.gelu, which alone Grappler fuses."""
    add, mul = aten.add.Tensor, aten.mul.Tensor
    inner = add(x, mul(aten.pow.Tensor_Scalar(x, 3.0), 0.044715))
    return mul(mul(x, 0.5), add(aten.tanh.default(mul(inner, math.sqrt(2 / math.pi))), 1.0))


def _gelu(x: torch.Tensor) -> torch.Tensor:
    return aten.gelu.default(x, approximate="tanh")


def _require_known_ops(graph: torch.fx.Graph) -> None:
    """Names all that are missing at once. An op on constants alone needs no translation."""
    varying: set[Node] = set()
    for node in graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op == "placeholder" or is_random or varying.intersection(node.all_input_nodes):
            varying.add(node)
    targets = {node.target for node in varying if node.op == "call_function" and not _is_assertion(node)}
    if missing := sorted(str(each) for each in targets - {operator.getitem} if not function_for(each)):
        raise _refusal(f"The model uses ops that have no translation to TensorFlow: {', '.join(missing)}.")


def _is_assertion(node: Node) -> bool:
    return node.target is aten._assert_tensor_metadata.default


def _refusal(reason: str) -> StageError:
    return StageError("lower", f"{reason} Leave tensorflow out of the engines.", lasting=True)


class _Translator(Interpreter):
    """Ops on constants alone run in PyTorch, as Grappler would fold them."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: Node) -> Any:
        if _is_assertion(node):
            return None
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        function = function_for(node.target) if node.op == "call_function" else None
        if not function or not any(isinstance(each, Value) for each in tree_leaves((args, kwargs))):
            return super().run_node(node)
        result = {"result": node.meta["val"]} if "result" in inspect.signature(function).parameters else {}
        try:
            return function(*args, **kwargs, **result)
        except Unsupported as error:
            raise _refusal(f"The model uses {node.target} {error}, which has no translation to TensorFlow.") from error
