"""What the check of a training step lets through, and what it catches. The engine here is PyTorch, with a fault."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sharkbench.core.golden import Golden
from sharkbench.scenarios import TRAINING
from sharkbench.scenarios.training.check import check
from sharkbench.scenarios.training.eager import EagerTrainer
from tests.support import Function, new_folder
from tests.training.support import training_of


class Net(nn.Module):
    """The keys' bias and the bias before the batch norm have gradients that are zero but for rounding."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.dropout = nn.Linear(9, 90), nn.BatchNorm1d(90), nn.Dropout(0.25)
        self.query, self.key, self.head = nn.Linear(90, 90), nn.Linear(90, 90), nn.Linear(90, 5)
        self.frozen, self.unused = nn.Linear(5, 5).requires_grad_(False), nn.Linear(2, 2)

    def forward(self, x, labels):
        h = self.dropout(self.norm(self.first(x)).tanh())
        h = (self.query(h) @ self.key(h).T / 9).softmax(-1) @ h
        return F.cross_entropy(self.frozen(self.head(h)), labels)


def batch():
    return torch.randn(12, 9), torch.arange(12) % 5


def golden_of(workload, scratch):
    TRAINING.write_golden(folder := new_folder(scratch), workload, None)
    return Golden.open(folder)


def verdict_with(fault, scratch, optimizer="adamw", net=None, inputs=None):
    net, inputs = net or Net(), inputs or batch()
    golden = golden_of(training_of(copy.deepcopy(net), inputs, optimizer=optimizer), scratch)
    workload, starts = training_of(net, inputs, optimizer=optimizer), copy.deepcopy(net.state_dict())
    fault(net)
    return check(EagerTrainer(workload, golden.signature, lambda: starts, fused=True), golden, with_dropout=True)


def spoiling(name, change):
    return lambda net: net.get_parameter(name).register_hook(change)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "none"])
def test_noise_in_place_of_a_zero_gradient_passes(tmp_path, optimizer):
    verdict = verdict_with(spoiling("key.bias", lambda each: torch.randn_like(each) * 1e-8), tmp_path, optimizer)
    assert verdict.fault is None and verdict.check.conclusive and verdict.check.relative_error < 1e-5


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "none"])
@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("query.weight", lambda each: each * 1.002, "1.002 times"),
        ("first.weight", torch.zeros_like, "times the reference"),
        ("norm.bias", lambda each: each * torch.nan, "NaN"),
        ("key.weight", lambda each: each.put(torch.tensor(8099), each.std()), "is off by"),
        ("key.bias", lambda each: each + 1e-4, ""),
    ],
)
def test_a_wrong_gradient_is_named(tmp_path, optimizer, name, change, words):
    fault = verdict_with(spoiling(name, change), tmp_path, optimizer).fault
    assert fault.startswith(f"The gradient of {name} ") and words in fault


@pytest.mark.parametrize(
    ("fault", "subject"),
    [
        (lambda net: setattr(net.norm, "momentum", 0.11), "After several steps, norm.running_mean"),
        (lambda net: setattr(net.dropout, "p", 0.3), "The loss"),
    ],
)
def test_wrong_statistics_and_wrong_dropout(tmp_path, fault, subject):
    assert verdict_with(fault, tmp_path).fault.startswith(subject)


@pytest.mark.parametrize(("setting", "value"), [("WEIGHT_DECAY", 0.5), ("EPSILON", 1e-5)])
def test_a_wrong_update(tmp_path, monkeypatch, setting, value):
    def fault(_):
        monkeypatch.setattr(f"sharkbench.scenarios.training.eager.{setting}", value)

    assert verdict_with(fault, tmp_path).fault.startswith("After several steps, ")


@pytest.mark.parametrize(("smallest", "passes"), [(5e-5, True), (1.0, False)])
def test_adamw_may_step_the_other_way_only_where_a_gradient_is_within_its_bound_of_zero(tmp_path, smallest, passes):
    slopes = torch.ones(64).put(torch.tensor(0), torch.tensor(smallest))
    net = Function(lambda m, x: (m.layer.weight * slopes).sum() + x.square().sum(), layer=nn.Linear(64, 1, False))

    def turn_a_step(own):
        def drift(*_):
            own.layer.weight.data[0, 0] += 5e-5 / 2

        own.register_forward_hook(drift)

    fault = verdict_with(turn_a_step, tmp_path, net=net, inputs=(torch.randn(2, 3) + 9,)).fault
    assert fault is None if passes else fault.startswith("After several steps, layer.weight")


def test_a_relu_that_rounding_flips_is_no_failure(tmp_path):
    """One unit's input is 0.3 - 0.1 - 0.2, to either side of zero."""
    net = Function(
        lambda m, x: (m.layer(x.abs().sign()) + m.shift).relu().mul(x).sum(), layer=nn.Linear(3, 3, False), shift=0
    )
    net.layer.weight.data = torch.tensor([[0.3, -0.1, -0.2], [1, 2, 3], [3, 2, 1]])
    for shift in (1e-7, -1e-7):
        verdict = verdict_with(
            lambda own, by=shift: setattr(own, "shift", by), tmp_path, "none", copy.deepcopy(net), (torch.rand(1, 3),)
        )
        assert verdict.fault is None


def test_gradients_that_rounding_decides_are_unproven_and_not_wrong(tmp_path):
    def verdict(name, change):
        net = Function(
            lambda m, x: (1e7 * m.chaotic(x)).sin().mean() / 1e7 + m.sound(x).square().mean(),
            chaotic=nn.Linear(9, 9),
            sound=nn.Linear(9, 9),
        )
        return verdict_with(spoiling(name, change), tmp_path, "sgd", net, (torch.randn(4, 9),))

    far_off = verdict("chaotic.weight", lambda each: each * 50)
    assert (far_off.fault, far_off.check.conclusive) == (None, False)
    assert "NaN" in verdict("chaotic.weight", lambda each: each * torch.nan).fault
    assert "sound.weight" in verdict("sound.weight", lambda each: each * 1.01).fault


def test_gradients_that_are_all_zero_prove_nothing(tmp_path):
    net = Function(lambda m, x: m.layer(x).sum() * 0 + x.sum(), layer=nn.Linear(3, 3))
    verdict = verdict_with(lambda _: None, tmp_path, net=net, inputs=(torch.rand(2, 3),))
    assert (verdict.fault, verdict.check.conclusive) == (None, False)
