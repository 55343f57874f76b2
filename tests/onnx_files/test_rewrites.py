"""ONNX files as their tools write them get the rewrites and the kernels that a PyTorch model gets."""

import re
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from torch import nn

from sharkbench.compiler.kernels.schedule import BASELINE_SCHEDULE, schedule_for
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.machine import cpu
from sharkbench.translation import table
from tests import tiny
from tests.onnx_files.graphs import (
    Given,
    assert_translated,
    exported,
    integers,
    loaded,
    normal,
    one_node,
    parsed,
    passing,
    saved,
)
from tests.support import Function, compile_in, golden_of, load_model, verdict_on

IDS = torch.randint(5, 90, (2, 9), generator=torch.Generator().manual_seed(0))
MASK = (torch.arange(9) < torch.tensor([[9], [6]])).long()
AXES = {name: {0: "batch", 1: "tokens"} for name in ("x0", "x1")}


def bert(scratch, attention="sdpa", **settings):
    model = tiny.model("BertModel", attn_implementation=attention)
    module = Function(lambda m, ids, mask: m.bert(ids, mask).last_hidden_state, bert=model)
    return exported(scratch, module, IDS, MASK, **settings), model.config


def convnet(scratch):
    layers = nn.Conv2d(3, 20, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(20, 70, 3, 2, 1), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(70, 90)
    return exported(scratch, nn.Sequential(*layers, *head), torch.randn(2, 3, 12, 12))


def assert_fused(rewrites, config):
    layers = config.num_hidden_layers
    assert (rewrites["fuse_attention"], rewrites["fuse_layer_norm"]) == (layers, 2 * layers + 1)
    assert (rewrites["pack_linear"] >= 4 * layers, rewrites["fuse_activation"] >= layers) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"dynamo": True}, {"dynamo": True, "opset_version": 23}, {"opset_version": 14, "dynamic_axes": AXES}],
    ids=str,
)
def test_a_transformer_from_either_exporter(tmp_path, settings):
    (model, inputs), config = bert(tmp_path, **settings)
    ranges = {"dynamic": True, "seq_range": (1, 30), "batch_range": (1, 4)} if "dynamic_axes" in settings else {}
    assert_fused(passing(loaded(tmp_path, model, inputs, **ranges), tmp_path).rewrites, config)


@pytest.mark.slow
def test_a_transformer_from_onnx_runtimes_optimiser(tmp_path):
    (model, inputs), config = bert(tmp_path, "eager", opset_version=14, dynamic_axes=AXES)
    model = optimizer.optimize_by_fusion(model, "bert", config.num_attention_heads, config.hidden_size).model
    assert {"SkipLayerNormalization", "BiasGelu"} <= {node.op_type for node in model.graph.node}
    assert_fused(passing(loaded(tmp_path, model, inputs), tmp_path).rewrites, config)


@pytest.mark.parametrize("op", ["Attention", "MultiHeadAttention"])
def test_onnx_runtimes_attention_is_fused_again(tmp_path, op):
    rest = (normal(16, 48), normal(48)) if op == "Attention" else (*map(Given, normal(2, 2, 9, 16)), None)
    graph = one_node(f"com.microsoft.{op}", Given(normal(2, 9, 16)), *rest, Given(MASK.int()), num_heads=2)
    assert lower(loaded(tmp_path, *graph), "tuned").rewrites["fuse_attention"] == 1


def test_channels_last_as_tf2onnx_writes_it(tmp_path):
    model = parsed(
        """g (float[1, 9, 9, 2] x, float[4, 2, 3, 3] w, float[4, 4, 1, 1] v, float[4] gain, float[4] bias)
        => (float[] y) {
        first = Transpose<perm = [0, 3, 1, 2]>(x)
        sums = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(first, w)
        last = Transpose<perm = [0, 2, 3, 1]>(sums)
        mean = ReduceMean<axes = [-1]>(last)
        centred = Sub(last, mean)
        squares = Mul(centred, centred)
        variance = ReduceMean<axes = [-1]>(squares)
        eps = Constant<value = float {0.001}>()
        shifted = Add(variance, eps)
        root = Sqrt(shifted)
        inverse = Reciprocal(root)
        factor = Mul(inverse, gain)
        scaled = Mul(last, factor)
        moved = Mul(mean, factor)
        shift = Sub(bias, moved)
        normalised = Add(scaled, shift)
        again = Transpose<perm = [0, 3, 1, 2]>(normalised)
        mixed = Conv(again, v)
        y = Transpose<perm = [0, 2, 3, 1]>(mixed)
        }""",
        opset=13,
    )
    weights = {"w": normal(4, 2, 3, 3), "v": normal(4, 4, 1, 1), "gain": normal(4), "bias": normal(4)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in weights.items())
    load = loaded(tmp_path, model, {"x": normal(1, 9, 9, 2)})
    assert "torch.aten.permute" not in lower(load, "tuned").mlir
    assert passing(load, tmp_path).rewrites["fuse_layer_norm"] == 1


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantised(scratch, graph, form, **settings):
    path, options = saved(scratch, *graph)
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, **settings)
    else:
        quantization.quantize_static(path, path, Calibration(graph[1]), quantization.QuantFormat[form], **settings)
    return load_model(path, scratch, **options)


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("QDQ", {"per_channel": True}),
        ("QOperator", {"activation_type": quantization.QuantType.QUInt8}),
        ("dynamic", {}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_quantised_file_multiplies_its_own_integers(tmp_path, form, settings):
    load = quantised(tmp_path, convnet(tmp_path), form, **settings)
    matmuls = re.findall(
        r'"torch.sharkbench.(\w*(?:conv|linear))"\((.*?)\) .*?: \((.*)\) ->', lower(load, "tuned").mlir
    )
    assert [name for name, *_ in matmuls] == ["integer_conv", "integer_conv", "integer_linear"]
    assert all("!torch.vtensor<[2],f32>" in types for *_, types in matmuls)  # Each has a grid.
    assert passing(load, tmp_path).weight_bytes["int8"] >= 20 * 70 * 9 + 70 * 90


def integer_layer(rows, channels):
    weights = integers(channels, 70, low=-128, high=128, dtype=np.int8), normal(70) / 100, np.zeros(70, np.int8)
    return one_node("com.microsoft.DynamicQuantizeMatMul", Given(normal(rows, channels) + 1), *weights, normal(70))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "channels"), [(1, 67), (300, 250)])
def test_every_integer_kernel_gives_the_files_own_sums(tmp_path, rows, channels):
    load = loaded(tmp_path, *integer_layer(rows, channels))
    program, golden, own = lower(load, "tuned"), golden_of(load, tmp_path), schedule_for(cpu.host_features())
    assert '"torch.sharkbench.integer_linear"' in program.mlir
    ways = [(program, each) for each in {own, replace(own, dot=0), replace(BASELINE_SCHEDULE, dot=2 * bool(own.dot))}]
    for each, schedule in (*ways, (replace(program, recipe="stock"), own)):
        verdict = verdict_on(compile_in(tmp_path, each, golden, Tuning(schedule=asdict(schedule))))
        assert (verdict.fault, verdict.check.relative_error < 2e-4) == (None, True), (each.recipe, schedule)


@pytest.mark.parametrize(
    ("graph", "op", "precision"),
    [
        (integer_layer(40, 64), ("com.microsoft", "DynamicQuantizeMatMul"), "fp32"),
        (one_node("MatMul", Given(normal(40, 64)), normal(64, 70)), ("", "MatMul"), "fp32"),
        (one_node("MatMul", Given(normal(40, 64)), normal(64, 70)), ("", "MatMul"), "fp16"),
    ],
    ids=["near ties", "float64", "rounding"],
)
def test_a_fault_in_the_translation_earns_no_bound(tmp_path, monkeypatch, graph, op, precision):
    own, call = table.function_for(*op, 18), table.call
    monkeypatch.setattr(
        table, "call", lambda function, *rest: call(function, *rest) * (1.005 if function is own else 1)
    )
    load = loaded(tmp_path, *graph)
    artifact = compile_in(tmp_path, lower(load, "tuned", (), precision), golden_of(load, tmp_path, precision), Tuning())
    assert verdict_on(artifact).fault


def test_four_bit_weights_stay_integers(tmp_path):
    packed = integers(70, 2, 16, high=256, dtype=np.uint8)
    graph = one_node("com.microsoft.MatMulNBits", Given(normal(9, 64)), packed, normal(140), K=64, N=70, block_size=32)
    assert_translated(load := loaded(tmp_path, *graph), tolerance=1e-4)
    assert passing(load, tmp_path).weight_bytes["int8"] >= 64 * 70
