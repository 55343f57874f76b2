"""Models that read in Python what they computed from constants alone."""

import pytest
import torch

from sharkbench.errors import StageError
from sharkbench.frontend.lower import lower
from sharkbench.workloads.export import export
from tests.compiled import assert_same, compiled
from tests.support import Function, workload


def with_sizes(forward):
    model = Function(forward)
    model.register_buffer("sizes", torch.tensor([2, 3, 1]))
    return model


def branch(m, x):
    return x.sin() if torch.arange(4).cumsum(0)[-1] == m.sizes.sum() else x.cos()


def loop(m, x):
    ends = m.sizes.cumsum(0)
    return torch.cat([x[end - size : end].softmax(0) for size, end in zip(m.sizes, ends, strict=True) if size > 1])


def written_through_a_view(m, x):
    counts = m.sizes.clone()
    counts[1:].mul_(2)
    return x * counts[2] if counts[1] == 6 else -x


def selected_by_a_mask(m, x):
    kept = x[torch.arange(6) % m.sizes[1] > 0]
    return kept.flip(0) if len(kept) == 4 else -x


def overwritten_by_an_input(m, x):
    flags = m.sizes.float()
    flags[:1] = x[0, :1]
    return x if flags[0] > 1 else -x


def overwritten_through_a_view(m, x):
    flags = m.sizes.float()
    flags.view_as(x[:3, 0]).copy_(x[:3, 0])
    return x if flags[0] > 1 else -x


def drawn(m, x):
    return x if torch.rand(3).sum() > m.sizes[0] else -x


def counted(m, x):
    m.sizes += 1
    return x if m.sizes[0] > 3 else -x


@pytest.mark.parametrize("forward", [branch, loop, written_through_a_view, selected_by_a_mask])
def test_the_graph_takes_the_way_that_pytorch_takes(forward):
    model, other = with_sizes(forward), torch.randn(6, 4)
    program = export(workload(model, (torch.randn(6, 4),)).entries["forward"].boundary, (torch.randn(6, 4),))
    torch.testing.assert_close(program.module()(other)[0], model(other))


def test_it_compiles(tmp_path):
    model = with_sizes(lambda m, x: (branch(m, x), loop(m, x), written_through_a_view(m, x), selected_by_a_mask(m, x)))
    assert_same(compiled(model, (torch.randn(6, 4),), tmp_path), model, torch.randn(6, 4))


@pytest.mark.parametrize("forward", [overwritten_by_an_input, overwritten_through_a_view, counted])
def test_what_follows_from_an_input_or_from_state_is_no_constant(forward):
    with pytest.raises(StageError, match="branches on a tensor's value, at test_propagation"):
        lower(workload(with_sizes(forward), (torch.randn(6, 4),)), "stock")


def test_a_random_number_is_no_constant():
    boundary = workload(with_sizes(branch), (torch.randn(6, 4),)).entries["forward"].boundary
    boundary.model.function = drawn
    with pytest.raises(StageError, match="branches on a tensor's value"):
        export(boundary, (torch.randn(6, 4),))
    assert not torch.overrides._get_current_function_mode_stack()


def test_a_branch_in_pytorchs_own_module_is_refused_with_its_line():
    with pytest.raises(StageError, match=r"branches on a tensor's value, at functional.py:\d+ \(.*var < 0"):
        lower(workload(torch.nn.GaussianNLLLoss(), (torch.randn(3), torch.randn(3), torch.rand(3))), "stock")
