"""Marks a Program's intermediate values as outputs, and compares IREE's with PyTorch's run of the same Program."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from iree.compiler import ir
from torch.fx import Node

from sharkbench.artifacts.writing import program_of
from sharkbench.compiler import mlir
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.signature import TensorSpec
from sharkbench.scenarios import replay_in
from sharkbench.toolchains.compiler import Toolchain
from sharkbench.triage.editing import Editor, name_of, ops_of, set_outputs
from sharkbench.triage.layers import Exposable, Value
from sharkbench.triage.probe import compile_changed
from sharkbench.triage.values.comparison import compare, origin
from sharkbench.triage.values.evaluation import STATEFUL, Trace, fault_of
from sharkbench.triage.values.reading import constant, dtype_of, read_program

PREFIX = "exposed."
FLOAT_CODE = 6  # Of fp32, among the torch dialect's types.


class Exposure:
    """The values of an Artifact's Program that can be exposed. Each step reads them again, in a fresh worker."""

    def __init__(self, folder: Path, miss: Miss | None) -> None:
        warnings.simplefilter("ignore")  # Of weights that are mapped read-only.
        self.folder, self.program = folder, program_of(folder)
        self.golden = Golden.open(folder / GOLDEN_FOLDER)
        self.replay, self.editor = replay_in(folder, miss), Editor(self.program.mlir)
        self.read = read_program(self.editor, self.program.weights, self.program.signature)
        functions = {name_of(function): function for function in self.editor.functions}
        called = dict.fromkeys(name for name, _ in self.replay.calls if name in functions)
        matters = self.read.leads_to(self.replay) if miss else lambda node: True
        self.values = [
            (functions[name], value)
            for name in called
            for op in ops_of(functions[name])
            for value in op.results
            if mlir.is_tensor(value) and matters(self.read.nodes[value]) and self._leaves_its_line(value)
        ]

    def run_reference(self) -> tuple[str | None, list[Exposable]]:
        """Runs the Program in PyTorch, and gives what is wrong with its output, and the values to expose."""
        nodes = [self.read.nodes[value] for _, value in self.values]
        counted = {node: index for index, node in enumerate(nodes)}
        passed: dict[Node, int] = {}
        for graph in self.read.graphs.values():
            count = min((index for node, index in counted.items() if node.graph is graph), default=0)
            for node in graph.nodes:
                passed[node], count = count, count + (node in counted)
        listed = [Exposable(*origin(node), max(passed[user] for user in node.users)) for node in nodes]
        return fault_of(self.read.run(self.replay.calls), self.replay), listed

    def compile(self, chosen: list[int], toolchain: Toolchain, folder: Path) -> None:
        """Compiles an Artifact that gives the `chosen` values after its own outputs."""
        entry_points = dict(self.program.signature.entry_points)
        with self.editor.context, ir.Location.unknown():
            for function in dict.fromkeys(self.values[index][0] for index in chosen):
                own = {index: _widened(self.values[index][1]) for index in chosen if self.values[index][0] == function}
                set_outputs(function, [*ops_of(function)[-1].operands, *own.values()])
                entry = entry_points[name_of(function)]
                types = {index: str(dtype_of(value)).removeprefix("torch.") for index, value in own.items()}
                specs = (TensorSpec(f"{PREFIX}{index}", dtype, ()) for index, dtype in types.items())
                entry_points[name_of(function)] = replace(entry, outputs=(*entry.outputs, *specs))
        signature = replace(self.program.signature, entry_points=entry_points)
        program = replace(self.program, mlir=self.editor.text, signature=signature)
        compile_changed(folder, program, self.golden, self.folder, toolchain)

    def compare(self, files: list[Path]) -> tuple[bool, dict[int, Value]]:
        """From each call's outputs: whether the model's own are still wrong, and how far off each exposed value is."""
        traces: list[Trace] = []
        for file in files:
            arrays = dict(np.load(file))
            exposed = {int(name.removeprefix(PREFIX)): arrays[name] for name in arrays if name.startswith(PREFIX)}
            traces.append({self._node(index): torch.from_numpy(array) for index, array in exposed.items()})
        values = compare(self.read, self.replay.calls, traces, self.replay.expected.bound)
        indices = {self._node(index): index for index in range(len(self.values))}
        is_wrong = bool(self.replay.judge(arrays[self.replay.output]).fault)
        return is_wrong, {indices[node]: value for node, value in values.items()}

    def _node(self, index: int) -> Node:
        return self.read.nodes[self.values[index][1]]

    def _leaves_its_line(self, value: Any) -> bool:
        node = self.read.nodes[value]
        if node.target in (constant, *STATEFUL) or 0 in mlir.tensor_parts(value)[0]:
            return False
        return any(user.op == "output" or origin(user) != origin(node) for user in node.users)


def _widened(value: Any) -> Any:
    """Casts a bf16 value to fp32, since numpy has no bf16."""
    if dtype_of(value) != torch.bfloat16:
        return value
    function = mlir.producer(value).parent
    with ir.InsertionPoint(ops_of(function)[-1]):
        code = {"value": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), FLOAT_CODE)}
        dtype = ir.Operation.create("torch.constant.int", [ir.Type.parse("!torch.int")], attributes=code).result
        wide = ir.Type.parse(str(value.type).replace("bf16", "f32"))
        return ir.Operation.create("torch.prims.convert_element_type", [wide], [value, dtype]).result
