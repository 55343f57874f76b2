"""One module for a range of sizes, on our kernels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sharkbench
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError, StageError
from sharkbench.frontend.lower import lower
from sharkbench.measure.distance import distance
from tests import tiny
from tests.support import Function, build_artifact, load_model, verdict_on, workload


@pytest.fixture(scope="module")
def bert(bert_folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("dynamic")
    return build_artifact(load_model(bert_folder, scratch, dynamic=True, batch_range=(1, 9)), scratch)


def test_it_is_checked_at_several_sizes_from_one_to_the_limit(bert):
    golden = Golden.open(bert / "golden")
    shapes = {golden.inputs(each)["input_ids"].shape for each in golden.sets}
    assert shapes == {(1, tiny.POSITIONS), (1, 1), (5, 37), (5, 1), (2, 2)}
    assert verdict_on(bert).fault is None
    assert {"pack_linear", "fuse_attention", "fuse_layer_norm", "drop_unread_rows"} <= Manifest.open(
        bert
    ).rewrites.keys()
    assert "logits: float32[batch, 2]" in (bert / "README.md").read_text()


def test_every_length_and_batch(bert):
    module, model = sharkbench.load(bert), tiny.model("BertForSequenceClassification")
    for length in range(1, tiny.POSITIONS + 1):
        ids = torch.randint(tiny.VOCABULARY, (length % 9 + 1, length))
        assert distance(module(input_ids=ids)["logits"], model(ids).logits.detach().numpy()).whole < 1e-5


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 41)], "length of 41. Expected one from 1 to 40"),
        ([(10, 4)], "batch of 10"),
        ([(0, 4)], "batch of 0"),
        ([(4,)], r"Expected input_ids: int64\[batch, length\]"),
        ([(2, 4), (2, 5)], "with length 4 like the other inputs"),
    ],
)
def test_sizes_outside_the_range_are_refused(bert, shapes, message):
    inputs = {name: np.ones(shape, int) for name, shape in zip(("input_ids", "attention_mask"), shapes, strict=False)}
    with pytest.raises(RequestError, match=message):
        sharkbench.load(bert)(**inputs)


@pytest.mark.parametrize(
    ("name", "recipe", "precision"), [("GPT2LMHeadModel", "tuned", "int8"), ("LlamaForCausalLM", "stock", "fp32")]
)
@pytest.mark.slow
def test_causal_models(tmp_path, name, recipe, precision):
    load = load_model(tiny.save(name, tmp_path / "model"), tmp_path, task="causal-lm", dynamic=True)
    assert verdict_on(build_artifact(load, tmp_path, recipe, precision=precision)).fault is None


@pytest.mark.slow
def test_a_users_sequence_model_traced_at_a_batch_of_one(tmp_path):
    def forward(m, x, mask):
        query, key, value = (each.unflatten(-1, (2, -1)).transpose(1, 2) for each in m.project(x).chunk(3, -1))
        attended = F.scaled_dot_product_attention(query, key, value, mask[:, None]).transpose(1, 2).flatten(2)
        return m.back(m.wide(attended).relu()) + x, x.flatten(0, 1)

    layers = {"project": nn.Linear(16, 48), "wide": nn.Linear(16, 700), "back": nn.Linear(700, 16)}
    load = workload(
        Function(forward, **layers), (torch.randn(1, 6, 16), torch.randn(1, 6, 6)), dynamic=True, seq_range=(1, 300)
    )
    (entry,) = load.signature.entry_points.values()
    assert list(map(str, entry.inputs[1:] + entry.outputs[1:])) == [
        "x_1: float32[batch, length, length]",
        "output_1: float32[?, 16]",
    ]
    artifact = build_artifact(load, tmp_path)
    assert (verdict_on(artifact).fault, Manifest.open(artifact).rewrites["fuse_attention"]) == (None, 1)


def test_an_image_model_varies_only_its_batch(tmp_path):
    layers = [nn.Conv2d(3, 96, 2), nn.MaxPool2d(2), nn.Conv2d(96, 96, 3, padding=1), nn.Conv2d(96, 96, 3, groups=96)]
    load = workload(nn.Sequential(*layers), (torch.randn(1, 3, 49, 45),), dynamic=True)
    artifact = build_artifact(load, tmp_path)
    manifest = Manifest.open(artifact)
    assert (verdict_on(artifact).fault, list(manifest.signature.entry_points["forward"].ranges)) == (None, ["batch"])
    assert {"pool_channels_last", "conv_as_winograd", "slide_depthwise"} <= manifest.rewrites.keys()


def test_the_limit_of_a_users_model_is_found():
    module = Function(lambda m, x: x + m.table(torch.arange(x.shape[1])), table=nn.Embedding(77, 4))
    assert workload(module, (torch.randn(2, 5, 4),), dynamic=True).signature.entry_points["forward"].ranges[
        "length"
    ] == (1, 77)
    with pytest.raises(RequestError, match="--seq-len 1:77"):
        workload(module, (torch.randn(2, 5, 4),), seq_range=(1, 100), dynamic=True)


def test_code_that_depends_on_a_size_is_refused_or_caught(tmp_path):
    def load(forward, **options):
        return workload(Function(forward), (torch.randn(2, 5),), dynamic=True, **options)

    with pytest.raises(StageError, match=r"holds only from 2 to 20\. Use --seq-len 1:20"):
        lower(load(lambda _, x: x.sin() if x.shape[1] <= 20 else x.cos()), "tuned")
    with pytest.raises(RequestError, match=r"fails at a batch of 3.*\n.*\nNarrow the range"):
        lower(load(lambda _, x: x + torch.ones(2, 5)), "tuned")
    only_at_one = load(lambda _, x: x.cos() if x.shape[1] == 1 else x.sin(), batch_range=(2, 2))
    assert "input set 4" in verdict_on(build_artifact(only_at_one, tmp_path)).fault
