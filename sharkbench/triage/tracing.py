"""In workers: records the values inside any MLIR function, and gives a smaller program its inputs and outputs."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sharkbench.compiler.compilation import Compilation
from sharkbench.core.archive import WEIGHTS_FILE, read_archive
from sharkbench.core.golden import Bound, Golden, GoldenSet, Miss, load_array
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.core.program import NO_DEMOTION, Program
from sharkbench.core.signature import DERIVED, Signature, TensorSpec
from sharkbench.engines.base import Prepared
from sharkbench.engines.iree import load_call
from sharkbench.measure.check import judge
from sharkbench.reproducers.document import Reproducer
from sharkbench.sources.mlir import golden as goldens
from sharkbench.sources.mlir.calls import Call
from sharkbench.sources.mlir.file import PARAMETER
from sharkbench.sources.mlir.functions import has_mutable_globals, port_of, public_functions
from sharkbench.toolchains.compiler import Toolchain
from sharkbench.triage.edits import Counts, Edit
from sharkbench.triage.probe import compile_changed

if TYPE_CHECKING:
    from sharkbench.triage.editing import Editor

PREFIX = "traced."


def compile_exposed(source: Path, text: str, miss: Miss | None, like: Compilation, folder: Path) -> None:
    """Compiles an Artifact whose function gives each of its values after its own outputs."""
    from iree.compiler import ir

    from sharkbench.artifacts.writing import compile_program
    from sharkbench.triage.editing import ops_of, set_outputs

    golden, signature = Golden.open(source / GOLDEN_FOLDER), Manifest.open(source).signature
    name = _failing_set(golden, miss).entry_point
    editor, entry = _editor_of(text, name), signature.entry_points[name]
    values, demoted = _values_in(editor), {} if NO_DEMOTION in like.flags else goldens.DEMOTED
    with editor.context, ir.Location.unknown():
        set_outputs(editor.functions[0], [*ops_of(editor.functions[0])[-1].operands, *values])
    ports = {label: port_of(str(value.type)) for value, label in values.items()}
    specs = (
        TensorSpec(label, demoted.get(str(port.dtype), str(port.dtype)), (), symbols=(DERIVED,))
        for label, port in ports.items()
    )
    scalars = (*signature.scalars, *(label for label, port in ports.items() if port.is_scalar))
    entry_points = {name: replace(entry, outputs=(*entry.outputs, *specs))}
    program = _program(source, editor, replace(signature, entry_points=entry_points, scalars=scalars))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    golden = replace(golden, sets=[_failing_set(golden, miss)])
    program = replace(program, recipe=like.recipe, flags=())
    compile_program(folder, program, golden, like.case, like.toolchain, like.target, {}, like.tuning)


def record(prepared: Prepared, threads: int, miss: Miss | None, folder: Path) -> str | None:
    """Saves each exposed value, unless an output of the function itself is wrong. Then it gives that fault."""
    assert prepared.folder
    golden = Golden.open(prepared.folder / GOLDEN_FOLDER)
    own = _failing_set(golden, miss)
    outputs = load_call(prepared, threads)(own.entry_point, golden.inputs(own))
    for name, expected in own.outputs.items():
        if fault := judge(outputs.get(name), golden.array(expected.file), expected, *golden.extras(expected)).fault:
            return f"{name} {fault}"
    for name in (name for name in outputs if name.startswith(PREFIX)):
        np.save(folder / f"{name}.npy", outputs[name])
    return None


def edited_artifact(
    source: Path,
    reproducer: Reproducer,
    edit: Edit,
    is_new: Callable[[str], bool],
    toolchain: Toolchain,
    folder: Path,
    trace: Path,
    reference: str,
) -> tuple[str, Counts] | None:
    """Writes the edited Artifact to `folder`. The edit must leave every value as it is in the `trace` of `source`."""
    from sharkbench.triage.editing import body_of, ops_of

    golden = Golden.open(source / GOLDEN_FOLDER)
    own = _failing_set(golden, reproducer.miss)
    editor = _editor_of(reproducer.text_in(source), own.entry_point)
    labels, editor.inputs = _values_in(editor), list(golden.inputs(own).values())

    def value_of(value: Any) -> np.ndarray | None:
        if value in list(body_of(editor.functions[0]).arguments):
            return editor.inputs[value.arg_number]
        return np.array(load_array(trace / f"{labels[value]}.npy")) if value in labels else None

    editor.value_of = value_of
    if edit.action == "inline":  # It replaces the values, and leaves the outputs as they are.
        outputs = [value_of(each) for each in ops_of(editor.functions[0])[-1].operands]
    if not editor.apply(edit) or not is_new(editor.text):
        return None
    if edit.action != "inline":
        outputs = [value_of(each) for each in ops_of(editor.functions[0])[-1].operands]
    if not outputs or any(each is None for each in (*editor.inputs, *outputs)):
        return None

    (function,), arrays = public_functions(editor.module), [np.asarray(each) for each in outputs]
    calls = [Call(function, editor.inputs, arrays, [each.dtype.name for each in arrays])]
    signature = goldens.signature_of([function], calls, has_mutable_globals(editor.module))
    (place := folder.with_name(GOLDEN_FOLDER)).mkdir()
    smaller = goldens.golden_of(place, signature, calls, editor.text, None, own.private)
    least = own.outputs[reproducer.miss.output].bound if reproducer.miss else Bound(0, 0)
    (only,) = smaller.sets
    widened = {name: replace(each, bound=_wider(each.bound, least)) for name, each in only.outputs.items()}
    (smaller := replace(smaller, reference=reference, sets=[replace(only, outputs=widened)])).save()
    compile_changed(folder, _program(source, editor, signature), smaller, source, toolchain)
    return editor.text, editor.counts()


def _failing_set(golden: Golden, miss: Miss | None) -> GoldenSet:
    return golden.sets[miss.set if miss else 0]


def _wider(own: Bound, least: Bound) -> Bound:
    """Integers stay exact."""
    return Bound(max(own.whole, least.whole), max(own.element, least.element)) if own.whole else own


def _editor_of(text: str, entry_point: str) -> "Editor":
    """With no other function public."""
    from sharkbench.triage.editing import Editor, name_of

    editor = Editor(text)
    for index in reversed([index for index, each in enumerate(editor.symbols) if name_of(each) != entry_point]):
        if editor.symbols[index].name.endswith(".func"):
            editor.apply(Edit("symbols", index, index + 1))
    if not editor.functions:
        raise ValueError(f"@{entry_point} has several blocks, and only a function of one can be taken apart")
    return editor


def _values_in(editor: "Editor") -> dict[Any, str]:
    """Names each value that could become an input or an output, and that an array can hold."""
    from sharkbench.triage.editing import ops_of

    *ops, last = ops_of(editor.functions[0])
    wanted = {*(value for op in editor.ops for value in op.results), *last.operands}
    values = (value for op in ops for value in op.results if value in wanted and port_of(str(value.type)).dtype)
    return {value: f"{PREFIX}{index}" for index, value in enumerate(values)}


def _program(source: Path, editor: "Editor", signature: Signature) -> Program:
    """The reproducer's MLIR is what the compiler got, so any kernels are bound and their weights packed."""
    manifest, text = Manifest.open(source), editor.text
    read = {name for _, name in PARAMETER.findall(text)}
    weights = {name: each for name, each in read_archive(source / WEIGHTS_FILE).items() if name in read}
    return Program(text, weights, signature, manifest.recipe, {}, is_verbatim=True, flags=manifest.program_flags)
