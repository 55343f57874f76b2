"""Makes a smaller Artifact of one that fails when it runs, with inputs and a reference for what is left."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from iree.compiler import ir

from sharkbench.artifacts.writing import program_of
from sharkbench.compiler import mlir
from sharkbench.core.golden import FP32_BOUND, Bound, Expected, Golden, GoldenSet
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.precision import precision_named
from sharkbench.core.signature import Arrays, EntryPoint, Signature, TensorSpec
from sharkbench.core.state import SAVE
from sharkbench.reproducers.document import Reproducer
from sharkbench.scenarios import replay_in
from sharkbench.toolchains.compiler import Toolchain
from sharkbench.triage.editing import Editor, name_of, ops_of
from sharkbench.triage.edits import Counts, Edit
from sharkbench.triage.probe import compile_changed
from sharkbench.triage.values.evaluation import STATEFUL
from sharkbench.triage.values.reading import read_program

REFERENCE = "the Program, run op by op in PyTorch"


def edited_artifact(
    source: Path, reproducer: Reproducer, edit: Edit, is_new: Callable[[str], bool], toolchain: Toolchain, folder: Path
) -> tuple[str, Counts] | None:
    """Writes the edited Artifact to `folder`. Only the call that failed is kept, and its state becomes inputs."""
    program, golden = program_of(source), Golden.open(source / GOLDEN_FOLDER)
    replay, editor = replay_in(source, reproducer.miss), Editor(program.mlir)
    calls = [call for call in replay.calls if call[0] != SAVE]
    entry_point, given = calls[-1]
    read = read_program(editor, program.weights, program.signature)
    values = read.trace(calls)[0][-1]
    editor.inputs = [given[spec.name] for spec in program.signature.entry_points[entry_point].inputs]
    editor.value_of = lambda value: values[read.nodes[value]]
    with editor.context, ir.Location.unknown():
        for function in [each for each in editor.functions if name_of(each) != entry_point]:
            function.erase()
        if stateful := [op for op in editor.ops if read.nodes[op.results[0]].target in STATEFUL]:
            editor.drop(stateful, keeps_their_operands=True)
            if judged := read.judged_node(replay):
                results = ops_of(editor.functions[0])[-1].operands
                editor.cut_outputs([each for each in editor.outputs if read.nodes[results[each[1]]] is not judged])
    if not editor.apply(edit) or not is_new(editor.text):
        return None

    inputs = {f"input{index}": np.asarray(value, order="C") for index, value in enumerate(editor.inputs)}
    results = ops_of(editor.functions[0])[-1].operands
    unknown = tuple(
        TensorSpec(f"output{index}", "", ()) for index, value in enumerate(results) if mlir.is_tensor(value)
    )
    signature = Signature({entry_point: EntryPoint(_specs(inputs), unknown)})
    tensors = read_program(editor, program.weights, signature).run([(entry_point, inputs)])
    if any(torch.isnan(tensor).any() for tensor in tensors.values()):
        return None
    outputs = {name: tensor.numpy() for name, tensor in tensors.items()}
    signature = Signature({entry_point: EntryPoint(_specs(inputs), _specs(outputs))})
    earned, is_full = replay.expected.bound, precision_named(golden.precision).is_full
    bound = FP32_BOUND if is_full else Bound(earned.whole, max(earned.element, earned.whole))
    # Where integers were wrong, one is enough. Otherwise an integer on the way, such as a near tie's index, may differ.
    is_exact = reproducer.miss and replay.reference.dtype.kind in "biu"
    bounds = {name: earned if is_exact and each.dtype.kind in "biu" else bound for name, each in outputs.items()}
    smaller = _golden(folder.with_name(GOLDEN_FOLDER), signature, inputs, outputs, golden.precision, bounds)
    is_private = golden.sets[reproducer.miss.set if reproducer.miss else 0].private
    (smaller := replace(smaller, sets=[replace(smaller.sets[0], private=is_private)])).save()
    compile_changed(folder, replace(program, mlir=editor.text, signature=signature), smaller, source, toolchain)
    return editor.text, editor.counts()


def _specs(arrays: Arrays) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(name, str(array.dtype), array.shape) for name, array in arrays.items())


def _golden(
    folder: Path, signature: Signature, inputs: Arrays, outputs: Arrays, precision: str, bounds: dict[str, Bound]
) -> Golden:
    folder.mkdir()
    for name, array in (inputs | outputs).items():
        np.save(folder / f"{name}.npy", np.asarray(array, order="C"))
    expected = {name: Expected(f"{name}.npy", bounds[name]) for name in outputs}
    only = GoldenSet(next(iter(signature.entry_points)), {name: f"{name}.npy" for name in inputs}, expected)
    return Golden(folder, REFERENCE, signature, [only], precision)
