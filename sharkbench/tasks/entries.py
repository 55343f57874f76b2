"""Makes a Workload of a loaded model's parts, on generated inputs or the user's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from sharkbench.core.case import Case
from sharkbench.core.signature import BATCH, LENGTH, Arrays, TensorSpec
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import Request, generate, specs_for
from sharkbench.inputs.npz import given_inputs, require_known
from sharkbench.processing.context import Context
from sharkbench.tasks.parts import Part
from sharkbench.tasks.real_inputs import Rows, items_of
from sharkbench.workloads.boundary import Boundary, Placeholder
from sharkbench.workloads.dynamic import DynamicShapes, Sizes, ranges_of, resized, symbols_for
from sharkbench.workloads.workload import Entry, Workload

NARROW_TYPES = ("int32", "float16")


def given_by_part(parts: list[Part], given: Arrays) -> list[Arrays]:
    """An array that several towers could take goes to the first."""
    left = dict(given)
    require_known(left, list(dict.fromkeys(name for part in parts for name in part.accepted)))
    return [{name: left.pop(name) for name in part.accepted if name in left} for part in parts]


def workload_from(
    parts: list[Part], modules: Sequence[torch.nn.Module], case: Case, context: Context, notes: list[str]
) -> Workload:
    arrays, entries = given_by_part(parts, given_inputs(case)), {}
    items = items_of(case, [part.kind for part in parts])
    for part, module, own in zip(parts, modules, arrays, strict=True):
        request, real = part.request(case), []
        given, specs = part.conform(own, case) if own else ({}, part.specs(case))
        if part.kind in items:
            rows = Rows.of(items[part.kind], context, specs, case.batch_size)
            real, notes = rows.batches(generate(specs, request, "longest", SEED + 1)), notes + rows.notes
        constants = part.constants((given or specs)[part.main_input].shape[-2:])
        entries[part.name] = generated_entry(module, specs, request, case, given, real, **constants)
    return Workload(entries, notes, processing=dict(context.processing))


def generated_entry(
    model: torch.nn.Module,
    specs: dict[str, TensorSpec],
    request: Request,
    case: Case,
    given: Arrays,
    real: Sequence[Arrays] = (),
    **constants: object,
) -> Entry:
    """An Entry whose inputs are generated, unless some are `given` with --inputs."""
    example = given or generate(specs, request, "light", SEED)
    arguments = {name: Placeholder(name, str(array.dtype) in NARROW_TYPES) for name, array in example.items()}
    entry = Entry(Boundary(model, ((), arguments | constants)), example, specs, real=real)
    entry.generate = None if given else partial(generate, specs, request)
    timed = {BATCH: request.batch_size, LENGTH: request.seq_len}
    if ranges := {symbol: limits for symbol, limits in ranges_of(case).items() if timed[symbol]}:
        symbols = symbols_for(example, {symbol: timed[symbol] for symbol in ranges})

        def inputs_at(sizes: Sizes, seed: int) -> Arrays:
            if given:
                return resized(example, symbols, sizes)
            sized = replace(request, batch_size=(timed | sizes)[BATCH], seq_len=(timed | sizes)[LENGTH])
            return generate(specs_for(list(specs), sized), sized, "longest" if seed else "light", SEED + 10 + seed)

        entry.dynamism = DynamicShapes(ranges, symbols, inputs_at)
    return entry
