"""Chooses each matrix's smoothing and bits, and quantises them all."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sharkbench.core.precision import WeightFormat
from sharkbench.quantisation.blocks import BlockMatrix, as_saved, pieces, quantised
from sharkbench.quantisation.sensitivity import Usage, usages
from sharkbench.workloads.calibration import Pass
from sharkbench.workloads.precision import is_worth_quantising

# A channel that is quiet in the samples may not be on other data, so each counts as at least this share of the median.
QUIET_SHARE = 0.05
# The RMS of a rotated matrix, which puts its scales in the middle of fp16's range.
LEVEL = 8
# What a bit more leaves of the squared error.
ERROR_LEFT = 0.26
# Beside its layers, a model has small matrices such as routers, where an error turns a choice and saves nothing.
MIN_OUTPUTS = 16


@dataclass(frozen=True)
class Quantised:
    """`is_transposed` if the model's weight is [..., in, out]."""

    matrix: BlockMatrix
    is_transposed: bool


def quantise_matrices(
    weights: Mapping[str, Tensor], passes: Sequence[Pass], form: WeightFormat
) -> dict[str, Quantised]:
    """Those that the passes multiply or look up. One that is only looked up costs no time, and gets the most bits."""
    total = sum(each.numel() for each in weights.values())
    large = {
        name: each.detach()
        for name, each in weights.items()
        if each.ndim in (2, 3) and each.dtype == torch.float32 and each.is_contiguous()
        if is_worth_quantising(each.numel(), total) and min(each.shape[-2:]) >= MIN_OUTPUTS
    }
    used, tables = usages(passes, large)
    views = {
        name: large[name].mT if name in used and used[name].is_transposed else large[name]
        for name in [*used, *sorted(tables)]
    }
    views = {name: each for name, each in views.items() if each.shape[-1] % min(form.blocks) == 0}
    made = {name: exact for name, each in views.items() if (exact := as_saved(each, form))}
    rest = {name: each for name, each in views.items() if name not in made}
    smoothing, errors = _smoothing(rest, used, form)
    spare = form.spare_bits * sum(views[name].numel() for name in views.keys() & used.keys())
    bits = _allocated({name: (error, views[name].numel()) for name, error in errors.items()}, spare, form)
    for name, view in rest.items():
        made[name] = quantised(view, smoothing[name], form.block_size(view.shape[-1]), bits.get(name, max(form.widths)))
    return {name: Quantised(each, name in used and used[name].is_transposed) for name, each in made.items()}


def _smoothing(
    views: Mapping[str, Tensor], used: Mapping[str, Usage], form: WeightFormat
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """Factors that make each channel as large in the weights as in the activations, as in AWQ, and the errors then.

    Matrices that read the same activations share their factors, so that those are prepared once.
    """
    readers, factors, errors = defaultdict(list), {}, {}
    for name in views:
        readers[used[name].source if name in used else name].append(name)
    for names in readers.values():
        inputs = {name: _shares(used[name].inputs) if name in used else torch.ones(1) for name in names}
        columns = {name: _column_energies(views[name], used.get(name)) for name in names}
        # Each has the same say, since the more sensitive get more bits.
        balance = (sum(map(_shares, columns.values())) / sum(inputs.values())) ** 0.25
        size = form.block_size(len(balance))
        signs = torch.randint(2, balance.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
        level = torch.stack([(_column_energies(views[name], None) / balance**2).mean() for name in names]).mean()
        shared = balance * signs * ((level / size).sqrt() / LEVEL).clamp(min=torch.finfo().eps)
        for name in names:
            factors[name] = shared
            if name in used:
                by_block = [
                    each.view(-1, size).mean(1) for each in (columns[name] / shared**2, inputs[name] * shared**2)
                ]
                errors[name] = float(used[name].outputs.sum() * (by_block[0] @ by_block[1]) * size)
    return factors, errors


def _shares(squares: Tensor) -> Tensor:
    floored = squares.double() + max(float(squares.median()) * QUIET_SHARE, float(squares.mean()) * 1e-8, 1e-300)
    return (floored / floored.sum()).float()


def _column_energies(matrix: Tensor, usage: Usage | None) -> Tensor:
    """Each channel's mean square, over the outputs as they matter."""
    outputs = _shares(usage.outputs if usage else torch.ones(matrix.shape[-2]))
    total, done = torch.zeros(matrix.shape[-1]), 0
    for piece in pieces(matrix):
        total += outputs[done % len(outputs) :][: len(piece)] @ piece.square()
        done += len(piece)
    return total * (len(outputs) / done)


def _allocated(errors_and_sizes: Mapping[str, tuple[float, int]], spare: float, form: WeightFormat) -> dict[str, int]:
    """One bit at a time, to the matrix where it removes the most error for its size."""
    bits = dict.fromkeys(errors_and_sizes, form.bits)
    wishes = sorted((-error / size, size, name) for name, (error, size) in errors_and_sizes.items())
    while wishes:
        gain, size, name = heapq.heappop(wishes)
        if size <= spare and bits[name] + 1 in form.widths:
            bits[name], spare = bits[name] + 1, spare - size
            heapq.heappush(wishes, (gain * ERROR_LEFT, size, name))
    return bits
