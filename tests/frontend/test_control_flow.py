import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan
from torch._higher_order_ops.map import map as map_rows

from sharkbench.frontend.lower import lower
from tests.compiled import assert_same, compiled
from tests.support import Function, build_artifact, verdict_on, workload

RECIPES = pytest.mark.parametrize("recipe", ["tuned", "stock"])


def layers(*names):
    return {name: nn.Linear(6, 6) for name in names}


def nested_branches(m, x, flag):
    def large(x):
        return torch.cond(flag > 0, lambda x: m.a(x).relu(), lambda x: x * 2, (x,)), x.sum(0)

    y, total = torch.cond(x.sum() > 0, large, lambda x: (m.b(x).sin(), x.amax(0)), (x,))
    return m.a(y) + total


@RECIPES
def test_nested_branches_share_weights_with_what_follows(tmp_path, recipe):
    model, x = Function(nested_branches, **layers("a", "b")), torch.rand(4, 6)
    module = compiled(model, (x, torch.tensor(1)), tmp_path, recipe, dynamic=True)
    for sign, flag, rows in ((1, 1, 4), (1, 0, 1), (-1, 1, 9)):
        assert_same(module, model, sign * torch.rand(rows, 6), torch.tensor(flag))


def test_each_side_is_rewritten_and_lies_in_its_own_region():
    model = Function(lambda m, x: torch.cond(x.sum() > 0, m.a, lambda x: m.b(x).relu(), (x,)), **layers("a", "b"))
    program = lower(workload(model, (torch.rand(4, 6),)), "tuned")
    before, sides = program.mlir.split("torch.prim.If ")
    assert [each.count("sharkbench.linear") for each in (before, *sides.split("} else {"))] == [0, 1, 1]
    assert program.rewrites["fuse_activation"] == 1


def test_a_branch_on_a_size_and_sides_of_different_sizes(tmp_path):
    def forward(m, x):
        y = torch.cond(x.shape[0] > 5, m.a, lambda x: x * 2, (x,))
        return m.a(torch.cond(x.sum() > 0, lambda y: torch.cat([y, y]), lambda y: y + 1, (y,)))

    model = Function(forward, **layers("a"))
    module = compiled(model, (torch.rand(4, 6),), tmp_path, dynamic=True)
    for sign, rows in ((1, 1), (-1, 5), (1, 6), (-1, 30)):
        assert_same(module, model, sign * torch.rand(rows, 6))


def counted(m, x, rounds):
    shift = m.b(x)
    return torch.while_loop(lambda n, y: n < rounds, lambda n, y: (n + 1, (m.a(y) + shift).tanh()), (rounds * 0, x))


@RECIPES
def test_a_loop_takes_as_many_rounds_as_its_input_says(tmp_path, recipe):
    model, x = Function(counted, **layers("a", "b")), torch.randn(3, 6)
    module = compiled(model, (x, torch.tensor(3)), tmp_path, recipe)
    for rounds in (0, 1, 2, 500):
        assert_same(module, model, x, torch.tensor(rounds))


def test_no_rewrite_pulls_work_into_a_loop():
    def forward(m, x):
        shift = m.a(x)
        return torch.while_loop(lambda y: y.sum() < 99, lambda y: (y.abs() + shift,), (x,))

    before, body = lower(workload(Function(forward, **layers("a")), (torch.rand(3, 6) + 20,)), "tuned").mlir.split(
        "torch.prim.Loop "
    )
    assert ("sharkbench.linear" in before, "sharkbench.linear" in body) == (True, False)


def test_a_loop_that_counts_in_python_and_holds_a_branch(tmp_path):
    def forward(m, x, rounds):
        def body(n, y):
            return n + 1, torch.cond(y.sum() > 0, lambda y: m.a(y) - 1, lambda y: y + 0.7, (y,)) + n

        return torch.while_loop(lambda n, y: n < rounds, body, (0, x))[1]

    model, x = Function(forward, **layers("a")), torch.randn(2, 6)
    module = compiled(model, (x, torch.tensor(3)), tmp_path)
    for rounds in (0, 1, 7):
        assert_same(module, model, x, torch.tensor(rounds))


def scanned(m, x):
    def step(hidden, row):
        hidden = (m.a(hidden) + row).tanh()
        return hidden, hidden * 2

    last, states = scan(step, torch.zeros_like(x[:, 0]), x, dim=1, reverse=True)
    return last, states, map_rows(lambda rows: m.a(rows).sum(0), x)


@RECIPES
def test_scan_and_map_at_any_length(tmp_path, recipe):
    model = Function(scanned, **layers("a"))
    module = compiled(model, (torch.randn(2, 5, 6),), tmp_path, recipe, dynamic=True, seq_range=(1, 600))
    for shape in ((1, 1), (3, 2), (2, 500)):
        assert_same(module, model, torch.randn(*shape, 6), tolerance=2e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_check_sees_inside_loops(tmp_path, precision):
    load = workload(Function(counted, **layers("a", "b")), (torch.randn(8, 6), torch.tensor(4)))
    verdict = verdict_on(build_artifact(load, tmp_path, precision=precision))
    assert (verdict.fault, verdict.check.conclusive) == (None, True)


@RECIPES
def test_a_loop_that_writes_in_place_leaves_its_first_values_alone(tmp_path, recipe):
    def forward(_, x, rounds):
        def body(n, y):
            shift = sum(
                each.index_put((n[None],), x[0]).sum(0) for each in (outer, x.cos(), x * 0 + 1, flat.view(5, 3))
            )
            return n + 1, y.index_put((n[None],), y.sum(0) * 0.1 + shift)

        first, outer, flat = x * 2, x.sin(), x.exp().flatten()
        stacks = [scan(lambda total, row, k=k: (total + row, total * k), x[0] * 0, x)[1] for k in (2, 3)]
        return torch.while_loop(lambda n, _: n < rounds, body, (rounds * 0, first))[1], first + 1, *stacks

    model, x = Function(forward), torch.randn(5, 3)
    module = compiled(model, (x, torch.tensor(2)), tmp_path, recipe)
    for rounds in (0, 1, 5):
        assert_same(module, model, x, torch.tensor(rounds))


def test_sides_that_differ_only_in_constants(tmp_path):
    def forward(m, x):
        x = torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x * 3, (x,))
        return torch.cond(x[0, 0] > 0, m.one, m.other, (x,))

    model = Function(forward, one=torch.nn.Linear(2, 5), other=torch.nn.Linear(2, 5))
    module = compiled(model, (torch.ones(1, 2),), tmp_path)
    for x in ([1.0, 2], [1.0, -2], [-1.0, 2], [-1.0, -2]):
        assert_same(module, model, torch.tensor([x]))
