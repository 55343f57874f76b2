"""Through TorchScript and through ONNX."""

import pytest
import torch
import transformers
from torch import nn

import sharkbench
from sharkbench.builds.build import Model
from sharkbench.builds.onnx.entries import export_graph
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.errors import StageError
from sharkbench.frontend.lower import lower
from sharkbench.frontend.onnx.importer import lower_onnx
from sharkbench.graphs.calls import GRAPH_FILE, signature_in
from tests import tiny
from tests.support import (
    build_artifact,
    compile_in,
    golden_of,
    load_model,
    new_folder,
    open_model,
    verdict_on,
    workload,
)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 3)

    def forward(self, x):
        if x[0, 0] > x[0, 1]:
            return self.layer(x).tanh()
        return self.layer(x) + 1


@pytest.mark.slow
def test_torchscript_meets_the_same_rewrites(tmp_path):
    load = load_model(tiny.save("ResNetForImageClassification", tmp_path / "model"), tmp_path)
    artifact = build_artifact(load, tmp_path, capture="torchscript")
    assert verdict_on(artifact).fault is None
    rewrites = lower(load, "tuned").rewrites
    assert all(
        Manifest.open(artifact).rewrites[name] == rewrites[name] for name in ("fold_batch_norm", "fuse_residual")
    )


def test_a_branch_that_a_trace_would_bake_in_is_scripted(tmp_path):
    load = workload(Branching(), (torch.tensor([[2.0, 1, 0, -1, 3]]),))
    with pytest.raises(StageError, match="branches on a tensor's value"):
        lower(load, "tuned")
    module = sharkbench.load(build_artifact(load, tmp_path, capture="torchscript"))
    for x in (torch.arange(5.0)[None], -torch.arange(5.0)[None]):
        torch.testing.assert_close(torch.tensor(module(x=x)["output"]), load.entries["forward"].boundary.model(x))


@pytest.mark.parametrize(
    ("name", "options", "precisions"),
    [
        ("BertModel", {"batch_size": 2, "seq_len": 9}, ("fp32", "fp16", "int8")),
        ("ResNetForImageClassification", {"dynamic": True}, ("int8",)),
    ],
)
@pytest.mark.slow
def test_onnx(tmp_path, name, options, precisions):
    model = Model(*open_model(tiny.save(name, tmp_path / "model"), tmp_path, **options), {}, ())
    export_graph(graph := new_folder(tmp_path), model, "portable")
    for precision in precisions:
        program = lower_onnx(graph / GRAPH_FILE, signature_in(graph), precision)
        artifact = compile_in(tmp_path, program, golden_of(model.load(), tmp_path, precision), Tuning())
        verdict = verdict_on(artifact)
        assert (verdict.fault, verdict.check.relative_error > 1e-4) == (None, precision != "fp32")
        assert precision in Manifest.open(artifact).weight_bytes


@pytest.mark.slow
def test_a_half_sum_that_a_matmul_and_a_later_sum_both_read(tmp_path):
    """The shortcut's matmul would write it in two types, which IREE cannot compile at this width."""
    config = transformers.ResNetConfig(embedding_size=512, hidden_sizes=[512, 1024], depths=[1, 3], image_size=112)
    torch.manual_seed(0)
    transformers.ResNetModel(config).save_pretrained(tmp_path / "model")
    model = Model(*open_model(tmp_path / "model", tmp_path), {}, ())
    export_graph(graph := new_folder(tmp_path), model, "portable")
    golden = golden_of(load := model.load(), tmp_path, "fp16")
    for program in (
        lower(load, "stock", precision="fp16"),
        lower_onnx(graph / GRAPH_FILE, signature_in(graph), "fp16"),
    ):
        assert verdict_on(compile_in(tmp_path, program, golden, Tuning())).fault is None
