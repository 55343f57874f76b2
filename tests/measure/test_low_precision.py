"""A lower precision's bound is earned. Engines are PyTorch's own kernels in that precision, with a fault added."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import sharkbench
from sharkbench.core.golden import FP32_BOUND, Bound
from sharkbench.core.precision import PRECISIONS
from sharkbench.measure.bounds import earned_bounds, earned_channels
from sharkbench.measure.noise import Noise
from sharkbench.report.table import tables
from sharkbench.scenarios.forward.session import check
from sharkbench.workloads.precision import computing_in, convert, placed
from tests.support import Function, golden_of, load_model, workload

LOWER = [name for name, each in PRECISIONS.items() if not (each.is_full or each.changes_model)]


def network(outputs):
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, outputs))


class Judge:
    def __init__(self, scratch, module, precision, rows=16):
        self.golden = golden_of(workload(module, (torch.randn(rows, 64),)), scratch, precision)
        self.module, self.precision = copy.deepcopy(module), precision
        convert(self.module, PRECISIONS[precision])

    def __call__(self, spoil=lambda output: output):
        def call(_, inputs):
            with torch.no_grad(), computing_in(PRECISIONS[self.precision], "cpu"):
                output = self.module(
                    *(placed(torch.from_numpy(each), PRECISIONS[self.precision], "cpu") for each in inputs.values())
                )
            return {"output": spoil(output.float().numpy())}

        return check(call, self.golden)


@pytest.fixture(scope="module", params=LOWER)
def wide(request, tmp_path_factory):
    torch.manual_seed(0)
    return Judge(tmp_path_factory.mktemp("golden"), network(2000), request.param)


def test_an_honest_engine_passes_with_little_to_spare(wide):
    verdict = wide()
    assert (verdict.fault, verdict.check.conclusive) == (None, True)
    assert verdict.check.bound / 10 < verdict.check.relative_error < verdict.check.bound


def test_one_dropped_channel_in_thousands(wide):
    assert wide(lambda output: output * (np.arange(2000) != 77)).fault


def test_a_scale_below_the_noise(wide):
    factor = np.float32(1 + wide().check.bound / 3)
    assert "times the reference" in wide(lambda output: output * factor).fault


def test_a_channel_that_is_a_little_off_in_every_row(wide):
    def shifted(output):
        output[:, 77] += 2.5 * wide().check.bound * output.std()
        return output

    assert "in channel 77" in wide(shifted).fault


def test_another_top_answer_that_no_element_gives_away(tmp_path):
    """All logits of a row share an offset, whose noise is far greater than that of the gaps between them."""
    module = Function(lambda m, x: m.layer(x) + 100 * m.offset(x), layer=nn.Linear(64, 300), offset=nn.Linear(64, 1))
    judge = Judge(tmp_path, module, "int8")

    def swapped(output):
        top, other = np.argsort(output[0])[[-1, -30]]
        output[0, [top, other]] = output[0, [other, top]]
        return output

    assert judge().fault is None
    assert "top answer" in judge(swapped).fault


@pytest.mark.parametrize("precision", LOWER)
def test_a_large_constant_part_hides_nothing(tmp_path, precision):
    module = network(2)
    module[-1].bias.data = torch.tensor([5.0, -5.0])
    judge = Judge(tmp_path, module, precision, rows=1)
    assert (judge().fault, judge().check.conclusive) == (None, True)
    assert judge(lambda _: np.float32([[5, -5]])).fault


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_tiny_channel_beside_a_huge_one(tmp_path, precision):
    module = network(2)
    module[-1].weight.data[1] *= 1e-4
    module[-1].bias.data[1] *= 1e-4
    judge = Judge(tmp_path, module, precision)
    assert judge().fault is None
    assert "in channel 1" in judge(lambda output: output * np.float32([1, 0])).fault


def test_the_bound_follows_how_much_rounding_upsets_the_model(tmp_path):
    def bound(offset):
        module = Function(lambda m, x: m.layer(x + offset) - m.layer(x * 0 + offset), layer=nn.Linear(64, 300))
        return Judge(tmp_path, module, "fp16")().check.bound

    assert bound(0) < 5e-3 < bound(20) < bound(200) / 3


def test_an_answer_near_zero_is_allowed_the_noise_of_the_others():
    references = [np.float32([[size, -size]]) for size in (3, 0.01, -3)]
    earned = earned_bounds(PRECISIONS["int8"], references, [FP32_BOUND] * 3, [[Noise(0.05)]] * 3, spread=2.4)
    assert earned[1].whole * 0.01 == pytest.approx(earned[0].whole * 3)


def test_noise_within_the_whole_bound_fails_none_of_many_channels():
    rng = np.random.default_rng(0)
    references, errors = rng.standard_normal((2, 9, 1, 30_000))
    draws = [[Noise(0.05, channels=np.full(30_000, 0.05))]] * 9
    allowed = earned_channels(list(references), [Bound(0.1, 1)] * 9, draws, axis=1)
    assert (0.1 * np.abs(errors[:, 0]) < allowed).all() and np.median(allowed) < 0.6


def test_integers_may_differ_as_often_as_rounding_turns_them(tmp_path):
    layer = nn.Linear(64, 9)
    golden = golden_of(
        workload(Function(lambda m, x: m.layer(x).argmax(1), layer=layer), (torch.randn(500, 64),)), tmp_path, "int8"
    )

    def verdict(changed):
        def call(_, given):
            return {"output": layer(torch.from_numpy(given["x_0"])).argmax(1).numpy() + (np.arange(500) < changed)}

        return check(call, golden)

    assert (verdict(5).fault, verdict(5).check.conclusive) == (None, True)
    assert "50 differ" in verdict(50).fault


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_an_onnx_file_earns_its_bound_too(tmp_path, precision):
    judge, x = Judge(tmp_path, module := network(300), precision), torch.randn(16, 64)
    torch.onnx.export(module, (x,), tmp_path / "net.onnx", input_names=["x"], output_names=["output"], dynamo=False)
    np.savez(tmp_path / "inputs.npz", x=x)
    in_pytorch = judge().check.bound
    judge.golden = golden_of(
        load_model(tmp_path / "net.onnx", tmp_path, inputs=str(tmp_path / "inputs.npz")), tmp_path, precision
    )
    assert (judge().fault, 0.5 < judge().check.bound / in_pytorch < 2) == (None, True)
    assert judge(lambda output: output * np.float32(1.05)).fault


class Ignoring(nn.Module):
    """Compiled, it gives what it answers on average."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(100, 64), nn.Linear(64, 2)
        self.head.bias.data = torch.tensor([2.9, -2.4])

    def forward(self, ids):
        if torch.compiler.is_exporting():
            return self.head.bias + 0 * ids[:, :1]
        return self.head(self.table(ids).mean(1))


def test_a_compiled_model_that_ignores_its_input_is_wrong_in_int8(tmp_path):
    with pytest.raises(sharkbench.StageError, match="check failed: Output output"):
        sharkbench.compile((Ignoring(), (torch.randint(100, (1, 128)),)), tmp_path, precision="int8", recipe="stock")


def test_what_the_precision_drowns_is_unproven_in_the_table():
    module = Function(
        lambda m, x: m.second(m.first(x).tanh() * 1e-3 + 1), first=nn.Linear(64, 8), second=nn.Linear(8, 8)
    )
    results = sharkbench.compile_and_bench(
        (module, (torch.randn(4, 64),)), precision="bf16", engines=["torch"], processes=1, iterations=1
    )
    (table,) = tables(results)
    assert (results[0].status, results[0].to_json()["check"]["conclusive"]) == ("ok", False)
    assert table.rows[0][1].startswith("unproven") and "Nothing is proven" in table.remarks[0]
