import pytest
import torch
from torch import nn

from sharkbench.frontend.lower import lower
from tests.compiled import assert_same, compiled
from tests.support import Function, workload

ANY_SIZE = {"dynamic": True, "seq_range": (1, 4000)}


def every_cell():
    def forward(m, x):
        starts = x[:, 0, :5].expand(2, -1, -1).contiguous(), x[:, 0].repeat(2, 1, 2)
        return m.lstm(x), m.gru(x), m.tanh(x.transpose(0, 1)), m.relu(x), m.projected(x, starts)

    return Function(
        forward,
        lstm=nn.LSTM(6, 19, 2, batch_first=True, bidirectional=True),
        gru=nn.GRU(6, 8, batch_first=True, bidirectional=True),
        tanh=nn.RNN(6, 3, 2, bias=False),
        relu=nn.RNN(6, 33, nonlinearity="relu", batch_first=True),
        projected=nn.LSTM(6, 12, batch_first=True, bidirectional=True, proj_size=5),
    )


@pytest.mark.parametrize("recipe", ["tuned", "stock"])
@pytest.mark.slow
def test_every_cell_at_any_batch_and_length(tmp_path, recipe):
    model = every_cell()
    module = compiled(model, (torch.randn(2, 7, 6),), tmp_path, recipe, **ANY_SIZE)
    for shape in ((1, 1), (2, 2), (5, 37), (29, 3), (1, 700)):
        assert_same(module, model, torch.randn(*shape, 6))


@pytest.mark.parametrize("batch", [1, 7])
def test_fixed_sizes_and_weights_that_are_computed(tmp_path, batch):
    def forward(m, x):
        weights = [m.gru.weight_ih_l0, m.gru.weight_hh_l0 * x.mean(), m.gru.bias_ih_l0, m.gru.bias_hh_l0]
        return m.gru(x), torch.gru(x, torch.ones(1, batch, 9), weights, True, 1, 0.0, False, False, False)

    model, x = Function(forward, gru=nn.GRU(6, 9)), torch.randn(11, batch, 6)
    assert_same(compiled(model, (x,), tmp_path), model, x)


def test_the_program_does_not_grow_with_the_length():
    short, long = (lower(workload(nn.LSTM(4, 8), (torch.randn(steps, 2, 4),)), "tuned") for steps in (3, 3000))
    assert short.mlir.count("\n") == long.mlir.count("\n")
