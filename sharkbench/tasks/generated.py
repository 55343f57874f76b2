"""Makes an Entry of a model whose inputs we generate, unless the user gave some."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from sharkbench.core.case import Case
from sharkbench.core.signature import BATCH, LENGTH, Arrays, EntryPoint, TensorSpec
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import CHECKED_PADDINGS, Request, generate, specs_for
from sharkbench.workloads.boundary import Boundary, Slot
from sharkbench.workloads.dynamic import Dynamism, Sizes, ranges_of, resized, symbols_for
from sharkbench.workloads.variations import Private, vary
from sharkbench.workloads.workload import Entry, Samples

NARROW_TYPES = ("int32", "float16")


def generated_entry(
    model: torch.nn.Module,
    specs: dict[str, TensorSpec],
    request: Request,
    case: Case,
    given: Arrays | None = None,
    real: Sequence[Arrays] = (),
    **constants: object,
) -> Entry:
    """`given` is from --inputs. `real` batches come before the generated ones, so the first of them is timed."""
    example = given or generate(specs, request, "light", SEED)

    def generated(_: EntryPoint) -> Samples:
        drawn = [generate(specs, request, padding, seed) for seed, padding in enumerate(CHECKED_PADDINGS, SEED + 1)]
        return [[inputs] for inputs in (*map(Private, real), *drawn[bool(real) :])]

    slots = {name: Slot(name, str(array.dtype) in NARROW_TYPES) for name, array in example.items()}
    boundary = Boundary(model, ((), slots | constants))
    entry = Entry(boundary, example, partial(vary, example) if given else generated, specs)
    entry.generate = None if given else partial(generate, specs, request)
    timed = {BATCH: request.batch_size, LENGTH: request.seq_len}
    if ranges := {symbol: limits for symbol, limits in ranges_of(case).items() if timed[symbol]}:
        symbols = symbols_for(example, {symbol: timed[symbol] for symbol in ranges})

        def inputs_at(sizes: Sizes, seed: int) -> Arrays:
            if given:
                return resized(example, symbols, sizes)
            sized = replace(request, batch_size=(timed | sizes)[BATCH], seq_len=(timed | sizes)[LENGTH])
            return generate(specs_for(list(specs), sized), sized, "longest" if seed else "light", SEED + 10 + seed)

        entry.dynamism = Dynamism(ranges, symbols, inputs_at)
    return entry
