"""Calls the graphs of a forward pass, one for each entry point."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.signature import FORWARD, Arrays, Call, EntryPoint, Signature
from sharkbench.core.state import carrying, port_of
from sharkbench.files.documents import read_document
from sharkbench.graphs.step_layout import DOCUMENT_FILE, FORMAT_VERSION, STEP_FILE

GRAPH_FILE, STARTS_FILE = STEP_FILE, "state.npz"


def graph_file(entry_point: str) -> str:
    return GRAPH_FILE if entry_point == FORWARD else f"{entry_point}.onnx"


def signature_in(folder: Path) -> Signature:
    return read_document(folder / DOCUMENT_FILE, FORMAT_VERSION, Signature.from_json)


def call_of_graphs(folder: Path, caller: Callable[[str, EntryPoint], Callable[[Arrays], Arrays]]) -> Call:
    """`caller` opens one entry point's graph."""
    signature = signature_in(folder)
    calls = {name: caller(name, signature.passing_state(name)) for name in signature.entry_points}
    starts = {name: np.load(folder / STARTS_FILE)[port_of(name)] for name in signature.state}
    return carrying(lambda entry_point, inputs: calls[entry_point](inputs), starts)


def session_caller(session: Any, entry: EntryPoint, bound_to: str | None = None) -> Callable[[Arrays], Arrays]:
    """Unless its inputs and outputs are bound to a device, several threads may call it at once."""
    output_names = [spec.name for spec in entry.outputs]
    input_names, results = ([each.name for each in side] for side in (session.get_inputs(), session.get_outputs()))
    binding = session.io_binding()

    def call(inputs: Arrays) -> Arrays:
        outputs = session.run(None, {name: inputs[name] for name in input_names})
        return dict(zip(output_names, outputs, strict=False))

    def bound_call(inputs: Arrays) -> Arrays:
        for name in input_names:
            binding.bind_cpu_input(name, inputs[name])
        for name in results:
            binding.bind_output(name, bound_to)
        session.run_with_iobinding(binding)
        return dict(zip(output_names, binding.copy_outputs_to_cpu(), strict=False))

    return bound_call if bound_to else call
