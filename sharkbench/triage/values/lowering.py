"""Finds where a Program that is wrong by itself became so, by lowering its model again and running each stage."""

import warnings
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from sharkbench.artifacts.writing import program_of
from sharkbench.builds.build import Model
from sharkbench.builds.calibration import calibrated
from sharkbench.core.golden import Miss
from sharkbench.core.program import Program
from sharkbench.core.recipe import REWRITES
from sharkbench.core.signature import Signature
from sharkbench.errors import RequestError
from sharkbench.frontend.graph import Graph
from sharkbench.frontend.lower import lower
from sharkbench.measure.replay import Replay
from sharkbench.scenarios import replay_in, scenario_of
from sharkbench.triage.editing import Editor
from sharkbench.triage.layers import CAPTURE, IMPORT, STORED, Value
from sharkbench.triage.values.comparison import compare, last_form_of, origin
from sharkbench.triage.values.evaluation import Runnable, Trace, fault_of
from sharkbench.triage.values.reading import constant, read_program
from sharkbench.workloads.workload import Workload

OTHER_MODEL = "The model is no longer the one that this was built from. Build it again, and give locate the MODEL."


class _WrongPass(RequestError):
    """Ends the lowering. It is one of our errors, so that it passes through a stage."""


def first_wrong_step(model: Model, folder: Path, miss: Miss | None) -> tuple[str, list[Value]]:
    """Gives the first wrong pass's name, or CAPTURE, IMPORT or STORED, and the error that it adds to each value."""
    warnings.simplefilter("ignore")
    stored, workload = program_of(folder), model.load()
    quantised = model.rounded.put_into(workload) if model.rounded else ()
    checker = _PassChecker(replay_in(folder, miss), stored.signature, workload)
    if isinstance(workload, Workload) and _inputs(workload.signature) != _inputs(stored.signature):
        raise RequestError(OTHER_MODEL)
    unused = [name for name in REWRITES if name not in stored.rewrites]
    layers = calibrated(model, workload, stored.recipe)
    case, entry_points = model.case, scenario_of(model.case).entry_points(workload)
    try:
        fresh = lower(
            entry_points, stored.recipe, unused, case.precision, case.capture, checker.after_pass, layers, quantised
        )
    except _WrongPass as found:
        return found.args
    read = [_read(program) for program in (fresh, stored)]
    if fault_of(read[0].run(checker.replay.calls), checker.replay):
        return IMPORT, checker.against(checker.runnable, read[0])
    return STORED, checker.against(*read)


def _inputs(signature: Signature) -> dict[str, Any]:
    return {name: entry.inputs for name, entry in signature.entry_points.items()}


def _read(program: Program) -> Runnable:
    return read_program(Editor(program.mlir), program.weights, program.signature)


class _PassChecker:
    """Runs the graphs after each pass, and stops the lowering at the first whose output is wrong."""

    def __init__(self, replay: Replay, signature: Signature, workload: Any) -> None:
        self.replay, self._signature, self._workload = replay, signature, workload
        self._traces: list[Trace] = []

    def after_pass(self, step: str, graphs: dict[str, Graph]) -> None:
        self.runnable = Runnable(
            self._signature,
            {name: graph.fx for name, graph in graphs.items()},
            {name: graph.module for name, graph in graphs.items()},
        )
        traces, outputs = self.runnable.trace(self.replay.calls)
        if fault_of(outputs, self.replay):
            before = self._carried_over(graphs, traces) if self._traces else [self._of_modules(traces[0])]
            raise _WrongPass(step if self._traces else CAPTURE, self._compare(self.runnable, before))
        self._traces = traces

    def against(self, right: Runnable, wrong: Runnable) -> list[Value]:
        """Compares two Programs, pairing their ops in order by source line, name and shape."""
        paired: list[Trace] = []
        for own, other in zip(right.trace(self.replay.calls)[0], wrong.trace(self.replay.calls)[0], strict=True):
            ours, theirs = _keyed(own), _keyed(other)
            blocks = SequenceMatcher(None, [*ours.values()], [*theirs.values()], autojunk=False).get_matching_blocks()
            nodes, twins = list(ours), list(theirs)
            pairs = {nodes[a + step]: twins[b + step] for a, b, size in blocks for step in range(size)}
            matched = set(pairs.values())
            paired.append({node: other[last_form_of(twin, matched)] for node, twin in pairs.items()})
        return self._compare(right, paired)

    def _compare(self, runnable: Runnable, others: list[Trace]) -> list[Value]:
        values, matters = (
            compare(runnable, self.replay.calls, others, self.replay.expected.bound),
            runnable.leads_to(self.replay),
        )
        return [value for node, value in values.items() if matters(node)]

    def _carried_over(self, graphs: dict[str, Graph], after: list[Trace]) -> list[Trace]:
        """The values from before a pass, by the nodes that should have them now."""
        successors = {old: new for graph in graphs.values() for old, new in graph.successors.items()}
        carried = []
        for before, now in zip(self._traces, after, strict=True):
            expected = {}
            for node, value in before.items():
                while node not in now and node in successors:
                    node = successors[node]
                if node in now:
                    expected[node] = value
            carried.append({last_form_of(node, expected): value for node, value in expected.items()})
        return carried

    def _of_modules(self, trace: Trace) -> Trace:
        """What the untouched model's modules return, by the last node of each call that has that shape."""
        if not isinstance(self._workload, Workload):
            raise RequestError(
                "The captured steps already differ from the model. To see where, locate one forward pass: "
                "without --mode train, or with --task causal-lm."
            )
        (name, inputs), *later_calls = self.replay.calls
        if later_calls:
            raise RequestError("The captured graph carries other state than the model does, so no layer is to blame.")
        entry, returned = self._workload.entries[name], dict[str, list[Any]]()

        def keep(path: str, _module: Any, _inputs: Any, output: Any) -> None:
            first = next(iter(torch.utils._pytree.tree_leaves(output)), None)
            returned.setdefault(path, []).append(first.clone() if isinstance(first, torch.Tensor) else first)

        for path, module in entry.boundary.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_hook(partial(keep, path))
        if fault_of(entry.run(inputs), self.replay):
            raise RequestError(OTHER_MODEL)
        last: dict[str, tuple[Node, torch.Tensor]] = {}
        for node, value in trace.items():
            for call, (path, _) in node.meta.get("nn_module_stack", {}).items():
                outputs, number = returned.get(path, []), int(call.partition("@")[2] or 0)
                if number < len(outputs) and getattr(outputs[number], "shape", 0) == getattr(value, "shape", None):
                    last[call] = node, outputs[number]
        return dict(reversed(last.values()))


def _keyed(trace: Trace) -> dict[Node, tuple[Any, ...]]:
    """What to match each computed tensor by."""
    return {
        node: (origin(node), str(getattr(node.target, "overloadpacket", "")), value.shape)
        for node, value in trace.items()
        if isinstance(value, torch.Tensor) and node.target is not constant
    }
