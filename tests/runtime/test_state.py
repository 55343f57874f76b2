import copy
import multiprocessing
import pickle
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn

import sharkbench
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.sources.modules.pickling import send_to_file
from tests.compiled import assert_same, call, compiled
from tests.stateful import Memory, Streaming
from tests.support import Function, build_artifact, compile_in, golden_of, verdict_on, workload


@pytest.mark.parametrize("recipe", ["tuned", "stock"])
def test_a_stream_gives_pytorchs_values_and_starts_again_after_a_reset(tmp_path, recipe):
    model = Streaming()
    module = compiled(model, (torch.randn(1, 5, 4),), tmp_path, recipe, dynamic=True, seq_range=(1, 50))
    assert module.signature.state == {"history": (1, 4, 2), "chunks": (), "hidden.0": (1, 1, 8), "hidden.1": (1, 1, 8)}
    for count in (1000, 3):
        own = copy.deepcopy(model)
        for number in range(count):
            assert_same(module, own, torch.randn(1, 1 + number % 7, 4))
        assert module.state()["chunks"] == count
        module.reset()


@pytest.mark.parametrize("recipe", ["tuned", "stock"])
def test_a_call_that_fails_leaves_the_state_as_it_was(tmp_path, recipe):
    model, x = Memory(), torch.randn(1, 4)
    module = compiled(model, (x, torch.tensor([2])), tmp_path, recipe)
    for slot in (0, 5, 0, -2):
        assert_same(module, model, torch.randn(1, 4), torch.tensor([slot]))
        for inputs in ((x, torch.tensor([6])), (torch.randn(2, 4), torch.tensor([1]))):
            with pytest.raises(sharkbench.RequestError):
                call(module, *inputs)
            np.testing.assert_allclose(module.state()["slots"], model.slots.detach(), atol=1e-6)


def test_a_saved_state_can_be_put_back_and_a_forked_process_goes_on_from_its_parents(tmp_path):
    module = compiled(Memory(), (torch.randn(1, 4), torch.tensor([2])), tmp_path)
    first, second = ((torch.randn(1, 4), torch.tensor([slot])) for slot in (1, 3))
    call(module, *first)
    saved, expected = module.state(), call(module, *second)
    for _ in range(2):
        module.reset(saved)
        np.testing.assert_array_equal(module.state()["slots"], saved["slots"])
        np.testing.assert_array_equal(call(module, *second), expected)
    for bad in ({}, {"slots": np.zeros((5, 4))}, [1]):
        with pytest.raises(sharkbench.RequestError, match=r"slots: float32\[6, 4\]"):
            module.reset(bad)
    module.reset(saved)
    context = multiprocessing.get_context("fork")
    receiving, sending = context.Pipe()
    (child := context.Process(target=lambda: sending.send(module(x=second[0].numpy(), at=[3])["output"]))).start()
    assert receiving.poll(60)
    np.testing.assert_array_equal(receiving.recv(), expected[0])
    child.join()
    np.testing.assert_array_equal(module.state()["slots"], saved["slots"])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_check_makes_calls_in_a_row(tmp_path, precision):
    verdict = verdict_on(build_artifact(workload(Streaming(), (torch.randn(1, 5, 4),)), tmp_path, precision=precision))
    assert (verdict.fault, verdict.check.conclusive) == (None, True)


def test_the_check_fails_a_module_that_forgets_what_no_output_shows_yet(tmp_path):
    def delay(m, x):
        oldest = m.line[:2] + x
        m.line = torch.cat([m.line[2:], x])
        return oldest

    load = workload(Function(delay, line=nn.Buffer(torch.zeros(100))), (torch.randn(2),))
    program = lower(load, "tuned")
    forgetful = "\n".join(line for line in program.mlir.splitlines() if "write_state" not in line)
    artifact = compile_in(
        tmp_path, type(program)(**vars(program) | {"mlir": forgetful}), golden_of(load, tmp_path), Tuning()
    )
    assert verdict_on(artifact).fault.startswith("Output state.line is 0.0")


class Helper:
    def __init__(self):
        self.totals = {"sum": torch.ones(3)}


def in_an_object(m, x):
    m.helper.totals["sum"] += x
    return m.helper.totals["sum"]


def in_a_list(m, x):
    m.lasts[0], m.lasts[1] = m.lasts[1], x
    return m.lasts[0] * 2 + x


def in_a_parameter(m, x):
    m.mean.data.mul_(0.5).add_(x)
    m.mean.data = m.mean.data + 1
    return x - m.mean


def along_a_line(m, x):
    m.line.append(x)
    return m.line.popleft()


def in_a_ring(m, x):
    m.ring[m.at] = x
    m.at = (m.at + 1) % 3
    return m.ring.mean(0) + m.ring[(m.at.item() - 2) % 3]


def beside_a_log(m, x):
    m.log.append(x)
    m.seconds += 0.5
    m.steps += 1
    return x * m.steps.float()


def in_flags(m, x):
    m.seen |= x > 0.5
    m.calls += 1
    m.shown = x * 2
    return torch.where(m.seen, x, 0)


@pytest.mark.parametrize(
    ("forward", "held", "names"),
    [
        (in_an_object, lambda: {"helper": Helper()}, ["helper.totals.sum"]),
        (in_a_list, lambda: {"lasts": [torch.zeros(3), torch.ones(3)]}, ["lasts.1"]),
        (in_a_parameter, lambda: {"mean": nn.Parameter(torch.ones(3))}, ["mean"]),
        (along_a_line, lambda: {"line": deque([torch.ones(3)] * 6)}, [f"line.{each}" for each in range(6)]),
        (in_a_ring, lambda: {"ring": nn.Buffer(torch.ones(3, 3)), "at": torch.tensor(0)}, ["at", "ring"]),
        (beside_a_log, lambda: {"log": [], "seconds": 0.0, "steps": nn.Buffer(torch.zeros(1).double())}, ["steps"]),
        (in_flags, lambda: {"seen": torch.zeros(3, dtype=torch.bool), "calls": 0}, ["seen"]),
    ],
)
def test_state_is_found_wherever_a_module_keeps_it(tmp_path, forward, held, names):
    module = compiled(Function(forward, **held()), (torch.randn(3),), tmp_path)
    assert list(module.signature.state) == names
    model = Function(forward, **held())
    for _ in range(9):
        assert_same(module, model, torch.randn(3))


def counts_in_python(m, x):
    m.count += 1
    return x * (m.count // 30 + 1)


def waits_long(m, x):
    m.count += 1
    return x * 2 if m.count > 1000 else x


def fills_a_window(m, x):
    m.window.append(x)
    return x - m.window[-500] if len(m.window) >= 500 else x


def fills_a_line(m, x):
    oldest, *m.line = *m.line, x
    return x if oldest is None else x - oldest


def keeps_the_peak(m, x):
    m.first = x.max() if m.first is None else torch.maximum(m.first, x.max())
    return x - m.first


def grows(m, x):
    m.past = torch.cat([m.past, x])
    return m.past.sum()


def keeps_the_first(m, x):
    m.first = x if m.first is None else m.first
    return x - m.first


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (counts_in_python, "keeps count between calls, and its answer to call 30"),
        (waits_long, "keeps count between calls, and a later answer"),
        (fills_a_window, "keeps window between calls"),
        (fills_a_line, "keeps line between calls"),
        (keeps_the_peak, "first starts as None"),
        (grows, r"state past from float32\[0\] to float32\[3\]"),
        (keeps_the_first, "keeps first between calls"),
    ],
)
def test_what_cannot_be_state_is_refused_by_name(forward, message):
    with pytest.raises(sharkbench.RequestError, match=message):
        held = {"count": 0, "past": torch.zeros(0), "first": None, "window": [], "line": [None] * 50}
        workload(Function(forward, **held), (torch.rand(3),))


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(4)

    def forward(self, x, at):
        self.total = self.total + x
        return self.total


@pytest.mark.parametrize("model", [Memory, Total])
def test_a_scripted_module_with_state_is_refused(model):
    with pytest.raises(sharkbench.RequestError, match="TorchScript module keeps state"):
        workload(torch.jit.script(model()), (torch.randn(4), torch.tensor(1)))


def test_a_lazy_layers_first_call_leaves_the_state_at_its_start():
    model = Function(lambda m, x: m.layer(x) * m.steps.add_(1), layer=nn.LazyLinear(2), steps=nn.Buffer(torch.zeros(1)))
    assert workload(model, (torch.randn(3),)).starts == {"steps": 0}
    assert model.layer.in_features == 3


def test_a_copy_for_a_worker_keeps_its_views_and_its_files_name(tmp_path):
    whole = torch.zeros(2, 3)
    send_to_file((whole, whole[1], lambda: None), tmp_path / "copy")
    whole, row, function = pickle.loads((tmp_path / "copy").read_bytes())
    whole += 1
    assert (row.tolist(), function.__code__.co_filename) == ([1, 1, 1], __file__)
