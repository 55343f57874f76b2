"""For each workaround, a small model that IREE as it ships gets wrong, or does not compile.

To add one: give the workaround's name a function, its inputs, and any options that make its sizes dynamic.
"""

import faulthandler
import math
import multiprocessing
import os
import signal
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import linalg, tensor

from sharkbench.compiler import binding, seals
from tests.compiled import assert_same, compiled
from tests.support import Function

aten = torch.ops.aten
SECONDS = 60
GENERATOR = torch.Generator().manual_seed(0)
DYNAMIC = {"dynamic": True, "batch_range": (1, 8)}
SIDES = {"dynamic": True, "height_range": (8, 64), "width_range": (8, 64)}


class Example(NamedTuple):
    function: Any
    inputs: tuple
    options: dict

    def assert_right(self, scratch, recipe):
        model = Function(lambda _, *tensors: self.function(*tensors))
        assert_same(compiled(model, self.inputs, scratch, recipe, **self.options), model, *self.inputs)


def on(function, *inputs, **options):
    return Example(function, inputs, options)


def normal(*shape):
    return torch.randn(shape, generator=GENERATOR)


ROW, SQUARE, TALL, IMAGE, VOLUME = normal(7), normal(4, 4), normal(5, 3), normal(2, 4, 7, 9), normal(1, 4, 4, 5, 3)
TABLES = [torch.randn(4, 300, generator=torch.Generator().manual_seed(seed)) for seed in range(40)]
POSITIVE = SQUARE @ SQUARE.T + torch.eye(4)
EDGES = tensor([1.5, math.nan, -0.0, math.inf, -2.0, 1.5, -math.inf])
BYTES, LARGE = tensor([0, 100, 128, 255], dtype=torch.uint8), tensor([2**25 + 2, -(2**40) - 1, 7, -7])
PLACES, PIXELS = tensor([0, 3, 3, 1]), (IMAGE * 60 + 128).clamp(0, 255).to(torch.uint8)


def _picked_by_groups(x, mask):
    return x[mask].view(2, -1, 3)[:, -1]


def _filled(x):
    x = x.clone()
    x[:, x[0] > 0] = 7.0
    return x


def _shifted(x):
    y, z = x * 2, x * 3
    y[1:] = y[:-1].clone()
    z[2::2] = z[:-2:2].clone()
    return y, z


def _split(x, counts):
    return [each.sum(0) for each in x.split(counts.tolist())]


def _written_at(x, place):
    x = x.clone()
    x[place] = 1.0
    return x


def _written_with_steps(x, value):
    x = x.clone()
    x[:, :, :1:3, :, -5:4:2] = value
    return x


def _every_third_replaced(x):
    mixed = x[0].clone()
    mixed[..., 1::3] = x[1, ..., 1::3]
    return mixed


def _branches_in_a_loop(x, rounds):
    def body(n, y):
        return n + 1, torch.cond(y.sum() > 0, lambda y: y.sin() - 1, lambda y: y + x, (y,))

    return torch.while_loop(lambda n, _: n < rounds, body, (rounds * 0, x * 2))[1] + x


def _rest_of(x):
    """What float64 holds beyond fp32."""
    return ((x - x.float().double()) * 1e7).float().round(decimals=3)


EXAMPLES = {
    "empty_tensors": on(lambda a, b: a @ b, normal(3, 0), normal(0, 2)),
    "tensors_of_no_axes": on(lambda x: (x.cumsum(0), x.softmax(-1), x.sort(), x.amax(0)), tensor(2.0)),
    "promote_operands": on(lambda x: (x.atan2(x + 1), x.logical_xor(x / 2), x.clamp(0.5)), PLACES),
    "widen_bytes_and_bools": on(lambda x: (x > 100, x.max(), (x > 0) + (x > 100), torch.ones_like(x)), BYTES),
    "cast_unsigned": on(lambda x: x / 255, BYTES),
    "compare_in_one_type": on(lambda x: x * (torch.full((7,), 0.5) > 0) * (tensor([0.5] * 6 + [-1]) > 0), ROW),
    "keep_float64": on(lambda x: _rest_of(x.double() * 0.1), ROW),
    "pick_masked_rows": on(_picked_by_groups, normal(2, 3, 3), tensor([[True, False, True], [False, True, True]])),
    "choose_beforehand": on(
        lambda x: (x.masked_fill(tensor([True]), 0.5), x.where(tensor(False), 2.0).exp(), x.where(tensor(True), 2.0)),
        TALL,
        **DYNAMIC,
    ),
    "fill_by_selecting": on(_filled, TALL),
    "arithmetic_on_sizes": on(lambda x: x * x.shape[0] ** 0.5 + torch.sym_int(x.shape[0] * 1.5), TALL, **DYNAMIC),
    "round_constants": on(lambda x: (x * (1 / 3)).floor(), tensor([3.0, 6.0])),
    "round_products": on(lambda x, y: (x / y * y + y).int(), torch.arange(-3.0, 4), torch.full((7,), 3.0)),
    "sort": on(lambda x: (x.sort().values, x.sort(descending=True, stable=True)), EDGES),
    "topk": on(lambda x: x.topk(3, sorted=False).values.sum(), ROW),
    "kthvalue": on(lambda x: x.kthvalue(2), TALL),
    "median": on(lambda x: (x.median(), x.nanmedian(), x[2:].median(0).values), EDGES),
    "mode": on(torch.mode, PLACES),
    "searchsorted": on(lambda x: torch.searchsorted(x.cumsum(0), x), PLACES),
    "bucketize": on(lambda x: (torch.bucketize(x, x.abs().cumsum(0)), torch.bucketize(0.5, x.abs().cumsum(0))), ROW),
    "sizes_from_values": on(lambda x: (x.unique(return_counts=True), x.bincount(), x.view(2, 2).unique(dim=0)), PLACES),
    "copying_views": on(lambda x: torch.unbind_copy(torch.permute_copy(x, [1, 0]).narrow_copy(0, 1, 2)), TALL),
    "empty_permuted": on(lambda x: torch.empty_permuted([5, 3], [1, 0]).copy_(x), TALL),
    "new_empty_strided": on(lambda x: x.new_empty_strided([5, 3], [1, 5]).copy_(x), TALL),
    "copy_strided": on(lambda x, at: (x.T.index_fill(1, at, 2.0), x.T.lerp(x[:, 0], x[:3, :1])), TALL, PLACES),
    "roll": on(lambda x: x.roll(2, 0), TALL, **DYNAMIC),
    "split_by_values": on(_split, TALL, tensor([2, 3])),
    "windows_of_one": on(lambda x: ((y := torch.cat([x[1:], x[:1]]).unfold(0, 1, 1)), y.flatten()), ROW[:2]),
    "windows_with_gaps": on(lambda x: ((y := x * 2), y.unfold(0, 1, 2), y.unfold(-1, 2, 2)), TALL),
    "count_in_integers": on(
        lambda x: [torch.arange(x.shape[0], dtype=each).float() for each in (torch.bfloat16, torch.float64)],
        TALL,
        **DYNAMIC,
    ),
    "one_place_with_no_step": on(_written_with_steps, PIXELS[:1, None, :1, :1, :7].char(), PLACES[1:2].char()),
    "squeeze_one_axis_at_a_time": on(lambda x: x[None, :, None].squeeze((0, 2)), TALL),
    "negative_pads": on(lambda x: F.pad(x, [-1, 2, 1, -2]), TALL),
    "resize": on(lambda x: x.clone().resize_(1, 1, 1), tensor(2.0)),
    "gather_strided_views": on(
        lambda x: (x.as_strided_scatter(x[:2, :2], (2, 2), (1, 2), 1), x[1:].as_strided([2], [2], 1)), TALL
    ),
    "scatter": on(
        lambda x, at: (x.scatter(0, at, 2.0, reduce="add"), (twice := x * 2).scatter(0, at, twice)), ROW, PLACES
    ),
    "index_put": on(lambda x, at: aten.index_put(x, [None, at[:, None], at - 4], x[0, 0, 0], True), IMAGE, PLACES),
    "index_reduce": on(lambda x, at: x.index_reduce(0, at, x * 2, "mean", include_self=False), SQUARE, PLACES),
    "put": on(lambda x, at: x.put(at - 4, x[0], accumulate=True), SQUARE, PLACES),
    "diagonal_scatter": on(lambda x: x.diagonal_scatter(x[0], -1), TALL),
    "select_scatter": on(_written_at, TALL, tensor(-2)),
    "nonzero_static": on(lambda x: torch.nonzero_static(x > 0, size=12), TALL),
    "embedding_bag": on(lambda x, at: F.embedding_bag(at, x, tensor([0, 1, 1]), mode="mean"), TALL, PLACES),
    "embedding_renorm": on(lambda x, at: F.embedding(at, x.clone(), max_norm=1.0), TALL, PLACES),
    "split_complex_numbers": on(lambda x: (torch.fft.fft(x), torch.fft.irfft(torch.fft.rfft(x, 2050), 2050)[:7]), ROW),
    "bits_of_a_scalar": on(lambda x: x.view(torch.int32), tensor(1.5)),
    "bits_of_a_number": on(lambda x: (x ^ 5) | 64, LARGE),
    "join_dynamic_indices": on(lambda x: x[:, *(x[0, ..., 0] > 0).nonzero().unbind(1)], IMAGE),
    "transposed_convolution": on(lambda x, w: F.conv_transpose2d(x, w, None, 2, 3, 1, 4), IMAGE, normal(4, 1, 3, 3)),
    "volumes_by_images": on(
        lambda x, w: (
            F.conv3d((x * 9).long(), (w * 9).long(), groups=2, dilation=2, padding=2),
            F.conv3d(x, w[:, :1], w[:, 1, 0, 0, 0], padding=1, groups=4),
            F.conv_transpose3d(x, w[:, :1], stride=2, groups=4),
        ),
        VOLUME,
        normal(4, 2, 2, 3, 2),
    ),
    "add_the_bias_of_dynamic_groups": on(
        lambda x, w, b: F.conv2d(x, w, b, padding=[1, 2], groups=2),
        normal(1, 2, 2, 5),
        normal(4, 1, 2, 2),
        ROW[:4],
        axes=("n=2:9@x_0.3",),
    ),
    "crop_to_one_window": on(lambda x, w: F.conv2d(x, w, stride=5), IMAGE, normal(2, 4, 5, 5)),
    "special_functions": on(lambda x: (x.lgamma(), x.i0(), x.long().gcd(x.long() * 6 + 4)), ROW * 3),
    "inexact_functions": on(lambda x: (x.asinh(), x.sinh() * 1e6, x.tan()), tensor([-1e4, 1e-6, 8.0]).clamp(-80)),
    "functions_in_float64": on(lambda x: _rest_of(x.double().exp()), ROW),
    "activations_in_float64": on(lambda x: (_rest_of(x.double().softmax(0)), _rest_of(F.gelu(x.double()))), ROW),
    "constant_frequencies": on(lambda x: (x / 10_000 ** (torch.arange(64) / 64)).sin(), tensor(-3e6)),
    "powers": on(lambda x: (x**2, 3 ** x.abs().clamp(max=30)), LARGE),
    "rounded_division": on(lambda x, y: (x // 2, x.div(3, rounding_mode="trunc"), y // 0.1), LARGE, tensor(1.0)),
    "remainders": on(lambda x, y: (x.fmod(3), x % -3, y.fmod(0.3)), LARGE, tensor([1e7, -5.5])),
    "negate_integers": on(torch.neg, LARGE),
    "shifts": on(lambda x: (x << 3, x >> x.abs()), LARGE),
    "whole_sinc": on(lambda x: x.sinc() * 1e7, tensor([1.0, 2.0, 9.0])),
    "linspace_of_integers": on(lambda x: torch.linspace(4.3, 1, 50, dtype=torch.int64) + x[1], PLACES),
    "polygamma": on(lambda x: [x.abs().polygamma(n) for n in range(3)], ROW),
    "frexp": on(torch.frexp, ROW),
    "ldexp": on(lambda x, n: torch.ldexp(x, n) == 2.0**100, tensor(1.0), tensor(100)),
    "signs_by_comparing": on(lambda x: [each(x.clone().copy_(tensor(1.5))) for each in (torch.trunc, torch.sign)], ROW),
    "signbit": on(torch.signbit, EDGES),
    "angle": on(torch.angle, EDGES),
    "eye": on(lambda x: x + torch.eye(5, 3), TALL),
    "reduce_angles": on(lambda x: (x.sin(), x.cos()), ROW * 1e5),
    "bounds_keep_nan": on(lambda x: (F.relu6(x), x.maximum(x.flip(0))), EDGES),
    "nan_is_not_itself": on(torch.isfinite, EDGES),
    "extremes_without_nan": on(lambda x: (x.fmax(x[1]), x.fmin(x.flip(0))), EDGES),
    "places_of_extremes": on(lambda x: (x.argmax(), x.min(0)), EDGES),
    "histc": on(lambda x: x.histc(3), ROW),
    "bin_edges": on(lambda x: aten._histogramdd_bin_edges(x, [2, 3, 2]), TALL),
    "histogram_by_edges": on(lambda x: torch.histogramdd(x, [torch.arange(-2.0, 3)] * 3).hist, TALL),
    "histogram_by_counts": on(lambda x: torch.histogramdd(x, [2, 3, 2], density=True).hist, TALL),
    "histogram": on(lambda x: x.histogram(3, weight=x.abs()), ROW),
    "segment_reduce": on(lambda x, n: torch.segment_reduce(x, "max", lengths=n, unsafe=True), ROW, PLACES),
    "solve_triangular": on(lambda a, b: linalg.solve_triangular(a, b, upper=True, left=False), POSITIVE, SQUARE),
    "triangular_solve": on(lambda a, b: torch.triangular_solve(b, a, transpose=True), POSITIVE, SQUARE),
    "cholesky": on(linalg.cholesky, POSITIVE),
    "cholesky_solve": on(torch.cholesky_solve, SQUARE, POSITIVE),
    "cholesky_inverse": on(torch.cholesky_inverse, POSITIVE),
    "lu_factor": on(linalg.lu_factor, TALL),
    "lu_unpack": on(torch.lu_unpack, *linalg.lu_factor(TALL)),
    "lu": on(linalg.lu, TALL),
    "lu_solve": on(linalg.lu_solve, *linalg.lu_factor(POSITIVE), SQUARE),
    "solve": on(linalg.solve, POSITIVE, ROW[:4]),
    "inverse": on(linalg.inv, POSITIVE),
    "determinant": on(linalg.det, tensor([[0.0, 1.0], [1.0, 0.0]])),
    "log_determinant": on(linalg.slogdet, SQUARE),
    "geqrf": on(torch.geqrf, TALL),
    "ormqr": on(torch.ormqr, *torch.geqrf(TALL), TALL),
    "householder_product": on(linalg.householder_product, *torch.geqrf(TALL)),
    "qr": on(linalg.qr, TALL),
    "svd": on(lambda x: [each.abs() for each in linalg.svd(x, full_matrices=False)], TALL),
    "eigh": on(lambda x: [each.abs() for each in linalg.eigh(x)], POSITIVE),
    "pseudoinverse": on(linalg.pinv, TALL),
    "polar_decomposition": on(linalg.polar, TALL),
    "square_root": on(linalg.matrix_sqrth, POSITIVE),
    "matrix_exponential": on(linalg.matrix_exp, SQUARE),
    "batch_norm": on(lambda x, mean: F.batch_norm(x, mean, mean.abs()), IMAGE, ROW[:4]),
    "max_pool": on(
        lambda x, volume: (
            F.max_pool2d(x[0], 2, 3, 1, 2, ceil_mode=True, return_indices=True),
            F.max_pool3d(volume[..., :2, :2, :2], 2, [3, 3, 2], [0, 1, 0]),
        ),
        IMAGE,
        VOLUME,
    ),
    "adaptive_max_pool": on(lambda x: F.adaptive_max_pool2d(x[0], [1, 2], return_indices=True), IMAGE),
    "fractional_max_pool": on(
        lambda x, r: F.fractional_max_pool2d(x, 2, 3, _random_samples=r), IMAGE, IMAGE[..., 0, :2] % 1
    ),
    "average_pool": on(lambda x: (F.avg_pool2d(x, 5), F.avg_pool2d(x, 3, 2, 1, True, False)), IMAGE),
    "adaptive_average_pool": on(lambda x: F.adaptive_avg_pool2d(x[..., :6, :8], (3, 2)).permute(0, 2, 3, 1), IMAGE),
    "any_as_a_count": on(lambda x: (aten.any.dims(x, []), (x > 2).any((0, 2))), IMAGE),
    "shift_in_place": on(_shifted, TALL),
    "variance": on(lambda x: (x.var(0, correction=6), torch.var_mean(x, 1)), TALL),
    "dist": on(lambda x: x.dist(x.flip(0), 3), TALL),
    "cdist": on(lambda x: torch.cdist(x, x * 2, 1.5), TALL),
    "pdist": on(F.pdist, TALL),
    "scaled_products": on(lambda x: (x.addmm(x, x), x[0].addmv(x, x[1], alpha=2)), (SQUARE * 9).long()),
    "upsample_nearest": on(
        lambda x: [F.interpolate(x, (size, size + 1)) for size in (3, 7, 15)], normal(2, 1, 26, 14), **SIDES
    ),
    "antialiased_resize": on(lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True), PIXELS),
    "resize_bytes": on(lambda x: F.interpolate(x, (5, 13), mode="bilinear"), PIXELS),
    "grid_sample_in_an_image": on(lambda x: F.grid_sample(x, x[..., :2], "bilinear", "reflection", False), IMAGE),
    "grid_sample_in_a_volume": on(lambda x: F.grid_sample(x, x, "bilinear", "reflection", False), VOLUME),
    "running_extremes": on(lambda x: (x.cummax(0), x.cummin(0)), EDGES),
    "logcumsumexp": on(lambda x: x.logcumsumexp(0), ROW * 100),
    "cumsum_by_rows": on(lambda x: x.cumsum(3), normal(5, 2, 5, 2, 5), axes=("n=2:40@x_0.0,x_0.2,x_0.4",)),
    "cumprod": on(lambda x: x.cumprod(0, dtype=torch.int32), PLACES + 1),
}
# These change the MLIR. Under `bare` an earlier fault would hide theirs, so each is switched off alone under `stock`.
IN_THE_BINDER = {
    "regions_to_blocks": on(_branches_in_a_loop, TALL, tensor(3), **DYNAMIC),
    "seal_scores": on(lambda x, y: x @ x.mT + y[..., :109, 108:], normal(1, 2, 109, 96) / 9, normal(1, 2, 110, 217)),
    "seal_row": on(lambda x, y: x @ y, ROW[:2], normal(2, 17), axes=("n=2:40@x_1.1",)),
    "seal_batches": on(
        lambda x, w, y: [
            (x @ w).view(2, 13, 16) @ y,
            y.mT @ (x @ w.T).view(2, 13, 16).mT,
            F.layer_norm(x.view(2, 13, 16), [16]) @ y,
            (((x + 1) @ w).view(2, 13, 16) * y[:, None, :, 0]).sum(2),
        ],
        normal(26, 16),
        normal(16, 16) / 4,
        normal(2, 16, 9),
    ),
    "seal_table": on(
        lambda x, y, at: (_every_third_replaced(x), y[..., -1].gather(-1, at[None, :2, None])),
        normal(3, 2, 16, 32),
        normal(1, 2, 4, 2),
        PLACES,
    ),
    "seal_summand": on(
        lambda x, i: [(x**0).mean(-1), (2 * 1**x).prod(0), (i * 0 + 2).sum(), ((x > 0) | True).sum(1)],
        TALL,
        PLACES,
    ),
    "seal_reduction": on(
        lambda x: [
            *(each[:, None] - 2 * each for each in (x.square().sum(1), x.argmax(1), x.min(0).values)),
            *(each - each.T for each in (x.softmax(1), x.sum(0, keepdim=True))),
        ],
        normal(6, 6),
    ),
    "seal_cast": on(lambda x: (x.double()[::3] / 3).float(), ROW, axes=("n=4:19@x_0.0",)),
    "seal_only_row": on(lambda x, mask: x[mask].sum(0), ROW[:1], tensor([True])),
    "seal_only_value": on(lambda x: F.pad(x.chunk(2)[1].view(1, 1), [0, 1, 8, 1]), ROW[:2]),
    "limit_fusions": on(lambda i: sum(F.embedding(i, each) for each in TABLES), PLACES),
}
EXAMPLES |= IN_THE_BINDER
BACKWARD = (
    "losses_and_norms", "attention_backward", "convolution_backward", "max_pool_backward", "average_pool_backward",
    "resize_backward", "adaptive_pool_backward",
)  # fmt: skip
# No small model shows these on the pinned release.
WITHOUT_EXAMPLE = {
    **dict.fromkeys(BACKWARD, "Only a backward pass has it, and tests/training/ holds that."),
    "find_masked_rows_in_the_mask": "It is for IREE 3.9 at O2.",
    "keep_ids_in_their_tables": "It guards against a read outside the table, whose result is undefined.",
    "align_dynamic_corners": "It shows only at an untraced size, which tests/compiler/test_any_axis.py tries.",
    "seal_mask": "`architecture:mask2former` shows it, on a CPU with AVX-512.",
    "seal_masked": "Only `tuned` has it, and tests/frontend/test_fuzzed.py shows it there.",
    "keep_invariants": "It guards against a write in place that IREE is free to make.",
    "overlap_and_add": "It saves minutes of compiling, and no test asserts a speed.",
}


def fault_under_bare(name, scratch):
    """Why the example fails, or None. It runs in a child, since IREE may crash or hang on it."""

    def check():
        os.setpgid(0, 0)
        faulthandler.disable()
        torch.set_num_threads(1)
        if name in IN_THE_BINDER:
            setattr(binding if hasattr(binding, name) else seals, name, lambda *_, **__: None)
        EXAMPLES[name].assert_right(scratch, "stock" if name in IN_THE_BINDER else "bare")

    (child := multiprocessing.get_context("fork").Process(target=check)).start()
    child.join(SECONDS)
    if child.exitcode is None:
        os.killpg(child.pid, signal.SIGKILL)
        child.join()
    return child.exitcode and f"exit code {child.exitcode}"
