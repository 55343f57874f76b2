"""Packs an entry's samples into one module, so that one build tries them all. It runs in a worker."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from sharkbench.core.signature import FORWARD, Arrays
from sharkbench.errors import RequestError, StageError, Unavailable, summarise
from sharkbench.inputs import SEED
from sharkbench.sources.modules.fp32_copy import fp32_copy, needs_copy
from sharkbench.sources.ops import PREFIX
from sharkbench.sources.ops.database import ENTRIES, Sample, is_elementwise_or_reduction, samples_of, types_of
from sharkbench.sources.ops.samples import ORDERING, as_call, most_unlike, tensors_in, with_edge_values
from sharkbench.sources.ops.unspecified import SPECIFIED_PARTS, reason_to_leave_out
from sharkbench.workloads.boundary import Boundary, Placeholder
from sharkbench.workloads.export import export
from sharkbench.workloads.watching import Watcher, eagerly
from sharkbench.workloads.workload import Entry, Workload

# An op's settings are mostly tried in float32, and its other types need fewer samples.
SAMPLES = {"float32": 6}
OTHER_SAMPLES, SEEDS = 3, 3
NOT_CAPTURED = "torch.export captures none of its samples."


class Call(nn.Module):
    """One sample, as a function of its tensors."""

    def __init__(self, name: str, sample: Sample) -> None:
        super().__init__()
        torch.manual_seed(SEED)
        self.op, self.sample = sample.make(*sample.settings[0], **sample.settings[1]), sample
        self.specified_part = SPECIFIED_PARTS.get(name, lambda result, *_, **__: result)
        self.eval()

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        remaining = iter(tensors)
        args, kwargs = tree_map_only(Tensor, lambda _: next(remaining), self.sample.arguments)
        results = tree_leaves(self.specified_part(self.op(*args, **kwargs), *args, **kwargs))
        return [_dense(each) for each in results if each is not None]

    def results(self, tensors: list[Tensor]) -> list[Tensor]:
        with eagerly():
            return self(*(each.clone(memory_format=torch.contiguous_format) for each in tensors))


def _dense(result: Any) -> Tensor:
    if not isinstance(result, Tensor):
        return torch.full((), result)
    return result if result.layout == torch.strided else result.to_dense()


class Pack(nn.ModuleDict):
    def forward(self, **tensors: list[Tensor]) -> dict[str, list[Tensor]]:
        return {name: call(*tensors[name]) for name, call in self.items()}


def choose_samples(name: str, dtype: str) -> list[int]:
    """The numbers of those that PyTorch runs and captures. They are captured one by one only if all together fail."""
    samples, count = samples_of(_entry(name, dtype), dtype, SEED), SAMPLES.get(dtype, OTHER_SAMPLES)
    errors: list[Exception] = []

    def having(test: Any) -> Iterator[int]:
        for number in islice(most_unlike(samples), 4 * count):
            try:
                test({number: _sound(name, samples[number])})
                yield number
            except Exception as error:
                errors.append(error)

    if not (chosen := sorted(islice(having(len), count))):
        raise Unavailable(f"PyTorch runs none of its samples here. {summarise(errors[0], 1) if errors else ''}")
    try:
        _capture({number: _sound(name, samples[number]) for number in chosen})
    except Exception:
        errors.clear()
        if not (chosen := sorted(islice(having(_capture), count))):
            raise StageError("capture", f"{NOT_CAPTURED} {summarise(errors[0], 1)}", lasting=True) from None
    return chosen


def packed(name: str, dtype: str, numbers: list[int]) -> Workload:
    drawn = [samples_of(ENTRIES[name], dtype, SEED + offset) for offset in range(SEEDS)]
    calls = {number: _sound(name, drawn[0][number]) for number in numbers}
    has_edges = is_elementwise_or_reduction(ENTRIES[name]) or re.fullmatch(ORDERING, name)
    # A polynomial's degree is the length of a loop.
    edges = 1 if "polynomial" in name else None if has_edges else 0
    inputs = {
        number: list(_sets(call, [each[number : number + 1] for each in drawn], edges))
        for number, call in calls.items()
    }
    sets = [_named(dict(zip(numbers, each, strict=True))) for each in zip(*inputs.values(), strict=True)]
    notes = [
        f"sample{number} is {name}{as_call(*call.sample.settings) * isinstance(call.op, nn.Module)}"
        + as_call(*call.sample.arguments)
        for number, call in calls.items()
    ]
    entry = Entry(_boundary(calls), sets[0], own_sets=sets)
    if needs_copy(entry.boundary):
        entry.reference, entry.boundary = entry.boundary, fp32_copy(entry.boundary)
    return Workload({FORWARD: entry}, notes)


def _entry(name: str, dtype: str) -> Any:
    if name not in ENTRIES:
        near = get_close_matches(name, ENTRIES, 1) or ["add"]
        raise RequestError(
            f"PyTorch {torch.__version__} has no op test {name!r}. Use one such as {PREFIX}{near[0]}. "
            "See them all with: sharkbench tank list --suite torch-ops"
        )
    if dtype not in (types := types_of(ENTRIES[name])):
        raise RequestError(f"{name} does not take {dtype}. Use {' or '.join(types) or 'another op'}.")
    if reason := reason_to_leave_out(name):
        raise Unavailable(f"{name} cannot be checked. {reason}")
    return ENTRIES[name]


def _sound(name: str, sample: Sample) -> Call:
    call = Call(name, sample)
    if isinstance(call.op, nn.modules.lazy.LazyModuleMixin):  # Its first call draws its weights.
        call.results(tensors_in(sample))
    with _NoDraws():
        if not call.results(tensors_in(sample)):
            raise ValueError("It gives no result.")
    return call


class _NoDraws(Watcher):
    """An entry may seed its op, and then even a sample with dropout gives the same twice."""

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        before, result = torch.get_rng_state(), func(*args, **kwargs)
        if not before.equal(torch.get_rng_state()):
            raise ValueError("It draws random numbers.")
        return result


def _sets(call: Call, redrawn: list[list[Sample]], edge_count: int | None) -> Iterator[list[Tensor]]:
    """Where a new draw makes another call, or one that PyTorch refuses, the first tensors stand in.

    In the last set so many tensors, or all for None, have edge values.
    """
    first, generator = tensors_in(call.sample), torch.Generator().manual_seed(SEED)
    alike = [
        [each for each in found if as_call(*each.arguments) == as_call(*call.sample.arguments)] for found in redrawn
    ]
    choices = [list(map(tensors_in, each)) for each in alike]
    if edge_count != 0:
        edges = [with_edge_values(each, generator) for each in first[:edge_count]]
        choices.append([edges + first[len(edges) :], edges[:1] + first[1:]])
    for alternatives in choices:
        yield next((each for each in alternatives if _takes(call, each)), first)


def _takes(call: Call, tensors: list[Tensor]) -> bool:
    try:
        with _NoDraws():
            return bool(call.results(tensors))
    except Exception:
        return False


def _named(tensors: dict[int, list[Tensor]]) -> Arrays:
    return {
        f"sample{number}_input{place}": each.numpy(force=True).copy()
        for number, own in tensors.items()
        for place, each in enumerate(own)
    }


def _boundary(calls: dict[int, Call]) -> Boundary:
    names = {f"sample{number}": list(_named({number: tensors_in(call.sample)})) for number, call in calls.items()}
    return Boundary(Pack(dict(zip(names, calls.values(), strict=True))), ((), tree_map(Placeholder, names)))


def _capture(calls: dict[int, Call]) -> None:
    boundary = _boundary(calls)
    export(boundary, boundary.tensors(_named({number: tensors_in(call.sample) for number, call in calls.items()})))
