"""Patterns at the edge of each rewrite: it must apply where it should, stay away elsewhere, and keep the numbers."""

import pytest
import torch
from torch import nn

from sharkbench.frontend.lower import lower
from tests.layers import Layer, trained, workload_of_all
from tests.support import Function, build_artifact, verdict_on, workload


def block():
    return Function(
        lambda m, x: (m.second(m.first(x)) + x).relu(),
        first=nn.Sequential(nn.Conv2d(5, 7, 3, padding=1, bias=False), trained(nn.BatchNorm2d(7)), nn.Hardswish()),
        second=nn.Sequential(nn.Conv2d(7, 5, 1), trained(nn.BatchNorm2d(5, affine=False))),
    )


def shared_convolution():
    def forward(m, x):
        y = m.conv(x)
        return m.norm(y), y

    return Function(forward, conv=nn.Conv2d(5, 4, 1), norm=trained(nn.BatchNorm2d(4)))


def shared_matmul():
    def forward(m, x):
        y = m.layer(x)
        return y.relu(), y + x, y + y

    return Function(forward, layer=nn.Linear(6, 6))


def matrix(function):
    return lambda: Function(function, w=nn.Parameter(torch.randn(6, 6)), b=nn.Parameter(torch.randn(5, 1)))


CASES = {
    "residual block": (block, (2, 5, 9, 8), {"fold_batch_norm": 2, "conv_as_matmul": 2}),
    "norm after a shared convolution": (shared_convolution, (2, 5, 3, 3), {"fold_batch_norm": 0}),
    "norm after a linear layer": (
        lambda: nn.Sequential(nn.Linear(6, 4), trained(nn.BatchNorm1d(4))),
        (3, 6),
        {"fold_batch_norm": 1},
    ),
    "transposed convolution": (
        lambda: nn.Sequential(nn.ConvTranspose2d(4, 4, 2), trained(nn.BatchNorm2d(4))),
        (1, 4, 3, 3),
        {"fold_batch_norm": 1, "conv_as_matmul": 1},
    ),
    "normalised weight": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3)),
        (2, 4, 11),
        {"conv_as_matmul": 1},
    ),
    "shared matmul": (shared_matmul, (2, 5, 6), {"pack_linear": 1, "fuse_residual": 0, "fuse_activation": 0}),
    "activation before the residual": (
        matrix(lambda m, x: (x @ m.w).relu() + x),
        (5, 6),
        {"fuse_activation": 1, "fuse_residual": 0},
    ),
    "scaled residual": (matrix(lambda m, x: torch.add(x @ m.w, x, alpha=2)), (5, 6), {"fuse_residual": 0}),
    "column as addend": (matrix(lambda m, x: torch.addmm(m.b, x, m.w)), (5, 6), {"pack_linear": 1}),
    "scaled matmul": (matrix(lambda m, x: torch.addmm(m.b, x, m.w, alpha=3)), (5, 6), {"pack_linear": 0}),
    "one matrix both ways": (matrix(lambda m, x: x @ m.w @ m.w.T), (5, 6), {"pack_linear": 2}),
    "strided input": (matrix(lambda m, x: x.transpose(0, 1) @ m.w), (2, 3, 6), {"pack_linear": 1}),
    "unaligned slices": (
        matrix(lambda m, x: x[1:6] @ m.w + x.flatten()[3:33].view(5, 6)),
        (7, 6),
        {"fuse_residual": 1},
    ),
    "no constant operand": (matrix(lambda m, x: x @ x.T), (5, 6), {"pack_linear": 0}),
    "broadcast after a permute": (
        matrix(lambda m, x: (x.permute(2, 0, 1) * m.b + x.permute(2, 1, 0)).permute(1, 2, 0)),
        (5, 5, 3),
        {"sink_permutes": 3},
    ),
    "scale for each row": (matrix(lambda m, x: (x @ m.w) * m.b), (5, 6), {"fold_scale": 0}),
    "scale from the input": (matrix(lambda m, x: (x @ m.w) * x[0]), (5, 6), {"fold_scale": 0}),
    "vector across a reshape": (
        matrix(lambda m, x: (x @ m.w).view(6, 5) + m.b.T),
        (5, 6),
        {"fuse_bias": 0},
    ),
    "half of an activation is read": (
        matrix(lambda m, x: (y := x @ m.w, gate := y.sigmoid(), y * gate)[1:]),
        (5, 6),
        {"fuse_activation": 0},
    ),
    "attention weights are read": (
        matrix(lambda m, x: (weights := (x @ x.mT).softmax(-1), weights @ x)),
        (2, 5, 6),
        {"fuse_attention": 0},
    ),
    "softmax over the queries": (matrix(lambda m, x: (x @ x.mT).softmax(1) @ x), (2, 5, 6), {"fuse_attention": 0}),
    "scale after the mask": (
        matrix(lambda m, x: ((x @ x.mT + m.b.T) * 0.5).softmax(-1) @ x),
        (2, 5, 6),
        {"fuse_attention": 0},
    ),
    "a fill that scores could outweigh": (
        matrix(lambda m, x: (x @ x.mT).masked_fill(m.b.T > 0, -3.0).softmax(-1) @ x),
        (2, 5, 6),
        {"fuse_attention": 0},
    ),
    "masks on regrouped scores": (
        matrix(lambda m, x: ((x @ x.mT + m.b.T).view(2, 2, 5, 5) + x[:2, :, :5]).view(4, 5, 5).softmax(-1) @ x),
        (4, 5, 6),
        {"fuse_attention": 1},
    ),
    "keys with their features strided": (
        matrix(lambda m, x: (x @ x).softmax(-1) @ x.mT),
        (2, 6, 6),
        {"fuse_attention": 1},
    ),
    "einsum, and a fill that is only weightless": (
        matrix(
            lambda m, x: torch.einsum(
                "bij,bjd->bid",
                (40 * torch.einsum("bid,bjd->bij", x, x)).masked_fill(x[..., :1] > m.b.T, -1e9).softmax(-1),
                x,
            )
        ),
        (2, 5, 6),
        {"fuse_attention": 1},
    ),
    "mask subtracted": (matrix(lambda m, x: (x @ x.mT - m.b.T).softmax(-1) @ x), (2, 5, 6), {"fuse_attention": 1}),
    "scores subtracted": (matrix(lambda m, x: (m.b.T - x @ x.mT).softmax(-1) @ x), (2, 5, 6), {"fuse_attention": 0}),
    "the scores of two matmuls, added": (
        matrix(lambda m, x: (x @ x.mT / 2 + x.sin() @ x.mT / 3 + m.b.T).softmax(-1) @ x),
        (2, 5, 6),
        {"fuse_attention": 0},
    ),
    "some of the queries": (
        matrix(lambda m, x: (((x @ m.w)[:, :-1] @ x.mT).softmax(-1) @ x @ m.w)[:, 0]),
        (1, 9, 6),
        {"drop_unread_rows": 1},
    ),
    "one token of a gated layer": (
        matrix(lambda m, x: (((x @ m.w).sin() * (x @ m.w.T)) @ m.w)[:, -1]),
        (2, 5, 6),
        {"drop_unread_rows": 1},
    ),
    "joined and padded between convolutions": (
        lambda: Function(
            lambda m, x: nn.functional.pad(torch.cat([m.conv(x), m.conv(-x)], 1), [0, 1]), conv=nn.Conv2d(3, 4, 1)
        ),
        (2, 3, 5, 6),
        {"sink_permutes": 2},
    ),
    "frames by strides": (
        lambda: Function(lambda m, x: m.conv(x).as_strided((2, 4, 3, 4), (40, 10, 3, 1)) * 2, conv=nn.Conv1d(3, 4, 1)),
        (2, 3, 10),
        {"conv_as_matmul": 1},
    ),
    "every token is read too": (
        matrix(lambda m, x: (y := x @ m.w, y[:, 0])),
        (2, 5, 6),
        {"drop_unread_rows": 0},
    ),
    "tokens mixed by a reshape": (
        matrix(lambda m, x: (x @ m.w).view(2, 6, 5)[:, 1]),
        (2, 5, 6),
        {"drop_unread_rows": 0},
    ),
    "padding with ones": (
        lambda: nn.Sequential(nn.ConstantPad2d(1, 1.0), nn.Conv2d(4, 4, 3, groups=4)),
        (1, 4, 5, 5),
        {"slide_depthwise": 1},
    ),
    "several filters a channel": (lambda: nn.Conv2d(4, 8, 3, groups=4), (1, 4, 5, 5), {"slide_depthwise": 0}),
    "too small for Winograd": (lambda: nn.Conv2d(64, 64, 3), (1, 64, 5, 5), {"conv_as_winograd": 0}),
    "pool with no batch": (lambda: nn.MaxPool1d(2), (3, 8), {"pool_channels_last": 1}),
}


@pytest.mark.parametrize("name", CASES)
def test_where_a_rewrite_applies(name):
    make, shape, expected = CASES[name]
    counts = lower(workload(make(), (torch.randn(shape),)), "tuned").rewrites
    assert {rewrite: counts.get(rewrite, 0) for rewrite in expected} == expected


@pytest.mark.slow
def test_every_case_keeps_its_numbers(tmp_path):
    def layer(make, shape, _):
        return Layer(lambda m, x: m.case(x), [shape], {"case": make()})

    load = workload_of_all([(layer, each) for each in CASES.values()])
    assert verdict_on(build_artifact(load, tmp_path)).fault is None


def test_stock_has_no_rewrites_and_is_right(tmp_path):
    load = workload(block(), (torch.randn(2, 5, 9, 8),))
    assert "sharkbench." not in lower(load, "stock").mlir
    assert verdict_on(build_artifact(load, tmp_path, "stock")).fault is None


def test_the_model_is_left_untouched_for_the_baselines():
    load = workload(block(), (torch.randn(2, 5, 9, 8),))
    before = {name: tensor.clone() for name, tensor in load.tensors().items()}
    lower(load, "tuned")
    torch.testing.assert_close(load.tensors(), before, rtol=0, atol=0)
