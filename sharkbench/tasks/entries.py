"""Makes a Workload of a loaded model's parts, on generated inputs or the user's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from sharkbench.core.axes import SYMBOLS
from sharkbench.core.case import Case
from sharkbench.core.signature import BATCH, FIXED_INPUTS, HEIGHT, LENGTH, WIDTH, Arrays, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import Request, generate, specs_for
from sharkbench.inputs.npz import given_inputs, require_known
from sharkbench.processing.context import ARRAYS_ONLY, Context
from sharkbench.tasks.parts import Part
from sharkbench.tasks.real_inputs import Rows, items_of
from sharkbench.workloads.boundary import Boundary, Placeholder
from sharkbench.workloads.dynamic import (
    DynamicShapes,
    Sizes,
    only_varying,
    ranges_of,
    resized,
    symbols_for,
    with_named_axes,
)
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
    if case.axes and len(parts) > 1:
        raise RequestError("--axis cannot apply to two towers. Use --batch-size, --seq-len, --height or --width.")
    arrays, entries = given_by_part(parts, given_inputs(case)), {}
    fixed: dict[str, object] = {}
    items = items_of(case, [part.kind for part in parts])
    for part, module, own in zip(parts, modules, arrays, strict=True):
        request, real = part.request(case), []
        given, specs = part.conform(own, case) if own else ({}, part.specs(case))
        if part.kind in items:
            rows = Rows.of(items[part.kind], context, specs, case.batch_size)
            real, notes = rows.batches(generate(specs, request, "longest", SEED + 1)), notes + rows.notes
        varies = bool(case.height_range or case.width_range)
        constants = part.constants(() if varies else (given or specs)[part.main_input].shape[-2:])
        structure = part.structure(case, own)
        entries[part.name] = generated_entry(module, specs, request, case, given, real, **constants, **structure)
        fixed |= {name: each.values for name, each in structure.items()}
    processing = dict(context.processing) | ({} if all(part.takes_items for part in parts) else {ARRAYS_ONLY: True})
    notes = notes + [f"{name} is fixed in the graph." for name in fixed]
    return Workload(entries, notes, processing=processing | ({FIXED_INPUTS: fixed} if fixed else {}))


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
    height, width = given["pixel_values"].shape[-2:] if "pixel_values" in given else request.image_size
    timed = {BATCH: request.batch_size, LENGTH: request.seq_len, HEIGHT: height, WIDTH: width}
    own = {symbol: size for symbol, size in timed.items() if size}
    laid_out = {
        name: tuple(each if each in SYMBOLS else None for each in layout)
        for name, layout in request.layouts.items()
        if len(layout) == example[name].ndim
    }
    symbols, named = with_named_axes(symbols_for(example, own) | laid_out, example, case, {})
    ranges, symbols = only_varying(symbols, ranges_of(case))
    timed |= named

    def inputs_at(sizes: Sizes, seed: int) -> Arrays:
        if given:
            return resized(given, symbols, sizes)
        at = timed | sizes
        sized = replace(request, batch_size=at[BATCH], seq_len=at[LENGTH], image_size=(at[HEIGHT], at[WIDTH]))
        drawn = generate(specs_for(list(specs), sized), sized, "longest" if seed else "light", SEED + 10 + seed)
        return resized(drawn, symbols, {symbol: at[symbol] for symbol in named})

    if ranges:
        strided = {HEIGHT, WIDTH, *named, *[LENGTH] * ("input_values" in example or bool(laid_out))} & ranges.keys()
        entry.dynamism = DynamicShapes(ranges, symbols, inputs_at, {each: timed[each] for each in sorted(strided)})
        entry.require_example_in_ranges()
    return entry
