"""Makes a Workload of a loaded model's parts, on generated inputs or the user's."""

from collections.abc import Sequence

import torch

from sharkbench.core.case import Case
from sharkbench.core.signature import Arrays
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import generate
from sharkbench.inputs.npz import read_inputs, require_known
from sharkbench.processing.preparation import Context
from sharkbench.tasks.generated import generated_entry
from sharkbench.tasks.parts import Part
from sharkbench.tasks.real_inputs import Rows, items_of
from sharkbench.workloads.workload import Workload


def given_by_part(parts: list[Part], given: Arrays | None) -> list[Arrays]:
    """An array that several towers could take goes to the first."""
    left = dict(given or {})
    require_known(left, list(dict.fromkeys(name for part in parts for name in part.accepted)))
    return [{name: left.pop(name) for name in part.accepted if name in left} for part in parts]


def workload_from(
    parts: list[Part], modules: Sequence[torch.nn.Module], case: Case, context: Context, notes: list[str]
) -> Workload:
    arrays, entries = given_by_part(parts, read_inputs(case.inputs) if case.inputs else None), {}
    items = items_of(case, [part.kind for part in parts])
    for part, module, own in zip(parts, modules, arrays, strict=True):
        request, real = part.request(case), []
        given, specs = part.conform(own, case) if own else (None, part.specs(case))
        if part.kind in items:
            rows = Rows.of(items[part.kind], context, specs, case.batch_size)
            real, notes = rows.batches(generate(specs, request, "longest", SEED + 1)), notes + rows.notes
        constants = part.constants((given or specs)[part.main_input].shape[-2:])
        entries[part.name] = generated_entry(module, specs, request, case, given, real, **constants)
    return Workload(entries, notes, processing=dict(context.processing))
