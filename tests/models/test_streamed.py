"""A streamed model is the resident one, with its large matrices read a piece at a time."""

from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.quantisation.blocks import quantised
from sharkbench.quantisation.streamed import Blocks
from sharkbench.sources import open_source
from sharkbench.workloads.streaming import mode, placeholders
from sharkbench.workloads.streaming.placeholders import BACKINGS, backing_of, placeholder_for, values_of
from sharkbench.workloads.streaming.scratch import is_mapped
from tests import tiny
from tests.support import open_model, round_weights

LLAMA, EXPERTS = "llama-3.2-1b", "gpt-oss-20b"


@pytest.fixture(autouse=True)
def small_matrices_are_streamed(monkeypatch):
    monkeypatch.setattr(mode, "MIN_STREAMED", 1000)
    monkeypatch.setattr(placeholders, "PIECE", 700)


@contextmanager
def both(folder, **options):
    """The resident Workload, and the streamed one."""
    source, case = open_model(folder, folder.parent, prompt_len=6, new_tokens=3, **options)
    resident = source.load(case)
    with source.streamed(case) as streamed:
        yield resident, streamed


@pytest.mark.parametrize("weights", ["random", "pretrained"])
@pytest.mark.parametrize("name", [LLAMA, EXPERTS])
def test_it_has_the_same_weights_and_they_lie_in_files(tmp_path, name, weights):
    with both(tiny.save_shrunk(name, tmp_path / "model"), weights=weights) as (resident, streamed):
        found = {name: values_of(each) for name, each in streamed.tensors().items()}
        torch.testing.assert_close(found, resident.tensors(), rtol=0, atol=0)
        stored = [backing_of(each).tensor for each in streamed.model.parameters() if mode.is_streamable(each)]
        assert {(each.dtype, is_mapped(each)) for each in stored} == {(torch.bfloat16, True)}
        ids = torch.arange(9)[None]
        torch.testing.assert_close(streamed.model(ids).logits, resident.model(ids).logits, rtol=1e-4, atol=1e-4)


def test_a_checkpoint_is_read_where_it_lies(tmp_path, monkeypatch):
    monkeypatch.setattr(mode, "spilled", None)
    with both(tiny.save_shrunk(LLAMA, tmp_path / "model")) as (_, streamed):
        assert backing_of(streamed.model.lm_head.weight)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_any_op_sees_the_values_that_the_blocks_stand_for(tmp_path, is_transposed):
    torch.manual_seed(0)
    plain, x = torch.randn(3, 64, 64), torch.randn(5, 64, requires_grad=True)
    matrix = quantised(plain, torch.rand(64) + 0.5, 32, 5)
    matrix.dequantise_into(plain.mT if is_transposed else plain)
    weight = placeholder_for(plain)
    BACKINGS[weight.untyped_storage()] = Blocks(matrix, is_transposed, tmp_path)

    def results(w):
        products = [F.linear(x, w[1], x[0]), x @ w[2], F.linear(x, w[0, 8:40]), x[:, :7] @ w[1, 3:10, 5:9], x @ w]
        gradients = [torch.autograd.grad(each.square().sum(), x)[0] for each in products]
        looked_up = F.embedding(torch.tensor([[3, 63]]), w[1]), w[torch.tensor([2, 0])]
        w[1, 2].mul_(2)
        return [*products, *gradients, *looked_up, w + 0]

    with mode.Streaming(tmp_path):
        found = results(weight)
        with pytest.raises(IndexError):
            F.embedding(torch.tensor([64]), weight[0])
    torch.testing.assert_close(found, results(plain), rtol=1e-3, atol=1e-3)


def test_it_is_quantised_alike(tmp_path):
    with both(tiny.save_shrunk(LLAMA, tmp_path / "model")) as loads:
        for (expected, one), (found, other) in zip(*map(round_weights, loads), strict=True):
            assert one.bits == other.bits
            assert (found - expected).norm() < 0.01 * expected.norm()  # Quantising moves it ten times as far.


def test_only_what_does_not_fit_otherwise_is_streamed(tmp_path):
    case = Case("mistralai/Mistral-7B-Instruct-v0.3", weights="random", precision="int4")
    found = open_source(case, None, True, tmp_path).inspect(case)
    streams = [
        bool(found.footprint.within(*each).streamed_bits) for each in ((16e9, "int4"), (64e9, "int4"), (16e9, "int8"))
    ]
    assert streams == [True, False, False]
    found.footprint.within(16e9, "int4").require_fit(found.case, 16e9)
    with pytest.raises(RequestError, match="It would fit with --precision int4, or with --weights random"):
        found.footprint.require_fit(found.case, 16e9)
    with pytest.raises(RequestError, match=r"streamed to int4, needs about .* It would fit with --weights random"):
        found.footprint.within(4e9, "int4").require_fit(found.case, 4e9)
