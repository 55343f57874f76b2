"""Each rewrite must apply where it should, stay away where it should not, and keep the numbers."""

import pytest
import torch
from torch import nn

from sharkbench.frontend.lower import lower
from tests.support import Function, build_artifact, verdict_on, workload


def trained(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        if tensor is not None:
            nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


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


def shared_product():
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
        {"fold_batch_norm": 0, "conv_as_matmul": 0},
    ),
    "normalised weight": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3)),
        (2, 4, 11),
        {"conv_as_matmul": 1},
    ),
    "shared product": (shared_product, (2, 5, 6), {"pack_linear": 1, "fuse_epilogue": 0}),
    "activation before the residual": (matrix(lambda m, x: (x @ m.w).relu() + x), (5, 6), {"fuse_epilogue": 1}),
    "scaled residual": (matrix(lambda m, x: torch.add(x @ m.w, x, alpha=2)), (5, 6), {"fuse_epilogue": 0}),
    "column as addend": (matrix(lambda m, x: torch.addmm(m.b, x, m.w)), (5, 6), {"pack_linear": 1}),
    "scaled product": (matrix(lambda m, x: torch.addmm(m.b, x, m.w, alpha=3)), (5, 6), {"pack_linear": 0}),
    "one matrix both ways": (matrix(lambda m, x: x @ m.w @ m.w.T), (5, 6), {"pack_linear": 2}),
    "strided input": (matrix(lambda m, x: x.transpose(0, 1) @ m.w), (2, 3, 6), {"pack_linear": 1}),
    "unaligned slices": (
        matrix(lambda m, x: x[1:6] @ m.w + x.flatten()[3:33].view(5, 6)),
        (7, 6),
        {"fuse_epilogue": 1},
    ),
    "no constant operand": (matrix(lambda m, x: x @ x.T), (5, 6), {"pack_linear": 0}),
    "broadcast after a permute": (
        matrix(lambda m, x: (x.permute(2, 0, 1) * m.b + x.permute(2, 1, 0)).permute(1, 2, 0)),
        (5, 5, 3),
        {"sink_permutes": 3},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rewrite(tmp_path, name):
    make, shape, expected = CASES[name]
    load = workload(make(), (torch.randn(shape),))
    counts = lower(load, "tuned").rewrites
    assert {rewrite: counts.get(rewrite, 0) for rewrite in expected} == expected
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
