"""The baselines' precisions and options, each shown by what really runs."""

import shutil
from collections import Counter
from dataclasses import replace

import onnx
import onnx_ir
import onnxruntime
import pytest
import torch

from sharkbench.builds.build import Placement
from sharkbench.builds.onnx import schemes
from sharkbench.builds.onnx.entries import DOCUMENT_FILE, export_graph
from sharkbench.builds.onnx.export import save
from sharkbench.builds.onnx.fusions import expose_projections, fuse
from sharkbench.builds.onnx.precision import convert as convert_onnx
from sharkbench.core.precision import PRECISIONS
from sharkbench.engines import ort
from sharkbench.engines.ort_session import open_session
from sharkbench.errors import RequestError, StageError
from sharkbench.graphs.calls import GRAPH_FILE
from sharkbench.machine.gpu import Device
from sharkbench.scenarios.forward.session import check
from sharkbench.workloads.precision import convert
from tests import builds, tiny
from tests.builds import files_in, result_of
from tests.support import golden_of, new_folder

DEFAULT_OPS = {"Attention": 1, "SkipLayerNormalization": 2, "EmbedLayerNormalization": 1, "BiasGelu": 1}


def build_of(run, folder, **options):
    return builds.build_of(run, folder, **{"batch_size": 2, "seq_len": 9, **options})


@pytest.fixture(scope="module")
def unfused(run, tmp_path_factory):
    """So wide that the exporter leaves the projections to be joined at load."""
    scratch, bert = tmp_path_factory.mktemp("unfused"), tiny.model("BertModel", hidden_size=96)
    for name, parameter in bert.named_parameters():
        parameter.data += 0.1 * name.endswith("bias")  # An exporter drops a bias of zeros.
    bert.save_pretrained(scratch / "model")
    model = build_of(run, scratch / "model").model
    export_graph(graph := new_folder(scratch), model, "portable")
    return graph, golden_of(model.load(), scratch)


@pytest.mark.parametrize(
    ("option", "changes"),
    [
        ("io_binding=on", {}),
        ("attention=off", {"Attention": 0, "Softmax": 1}),
        ("skip_layer_norm=off", {"SkipLayerNormalization": 0, "LayerNormalization": 2}),
        ("embed_layer_norm=off", {"EmbedLayerNormalization": 0}),
        ("layer_norm=off", {"SkipLayerNormalization": 0, "EmbedLayerNormalization": 0, "LayerNormalization": 0}),
        ("bias_gelu=off", {"BiasGelu": 0, "Gelu": 1}),
        ("gelu=off", {"BiasGelu": 0, "Gelu": 0, "Erf": 1}),
        ("gelu_approximation=on", {"BiasGelu": 0, "FastGelu": 1}),
        ("bias_skip_layer_norm=off", {"with a bias": 0}),
        ("mask_format=raw", {"Where": 0, "ReduceSum": 0}),
        ("mask_format=index", {"Where": 0, "ReduceSum": 1}),
        ("mask_format=none", {"Where": 0}),
    ],
)
def test_each_fusion_is_switched_in_the_graph_that_runs(tmp_path, unfused, option, changes):
    (graph, golden), options = unfused, dict([option.split("=")])
    fuse(model := onnx_ir.load(graph / GRAPH_FILE), options)
    save(model, tmp_path / GRAPH_FILE)
    shutil.copy(graph / DOCUMENT_FILE, tmp_path)
    prepared = files_in(tmp_path)
    open_session(options, prepared, 1, tmp_path / GRAPH_FILE, tmp_path / "optimised.onnx")
    nodes = onnx.load(tmp_path / "optimised.onnx", load_external_data=False).graph.node
    ops = Counter(node.op_type for node in nodes)
    ops["with a bias"] = sum(node.op_type == "SkipLayerNormalization" and len(node.input) == 5 for node in nodes)
    expected = DEFAULT_OPS | changes
    expected.setdefault("with a bias", expected["SkipLayerNormalization"])
    assert {name: ops[name] for name in expected} == expected
    verdict = check(ort.load(options, prepared, 1), golden)
    if option == "gelu_approximation=on":
        assert 1e-5 < verdict.check.relative_error < 1e-3
    else:  # Without its mask, padded inputs go wrong.
        assert (verdict.fault is None) == (option != "mask_format=none")


def test_a_norm_is_spelt_out_in_an_early_opset(tmp_path):
    path = tmp_path / "model.onnx"
    torch.onnx.export(torch.nn.LayerNorm(4), (torch.ones(2, 4),), path, dynamo=False, opset_version=17)
    fuse(model := onnx_ir.load(path), {"layer_norm": "off"})
    onnx.checker.check_model(onnx_ir.to_proto(model), full_check=True)
    assert "ReduceMean" in {node.op_type for node in model.graph}
    with pytest.raises(StageError, match="none fused"):
        fuse(model, {"mask_format": "none"})


def test_half_precision_converts_a_buffer_that_is_not_saved():
    layer = torch.nn.Linear(2, 2)
    layer.register_buffer("positions", torch.ones(2), persistent=False)
    convert(layer, PRECISIONS["fp16"])
    assert layer(layer.positions).dtype == torch.float16


def test_the_optimisation_level(tmp_path, unfused):
    def size(level):
        open_session({"optimization": level}, files_in(None), 1, unfused[0] / GRAPH_FILE, tmp_path / "m.onnx")
        return len(onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.node)

    assert size("none") > size("all")


@pytest.mark.parametrize(
    ("name", "precision", "variant", "stored"),
    [
        ("torch", "fp16", None, "fp16"),
        ("torch", "amp", None, "fp32"),
        ("torch", "int8", None, "int8"),
        ("torch", "int8", "int8 weights alone", "int8"),
        ("torchscript", "bf16", None, "bf16"),
        ("ort", "fp16", None, "fp16"),
        ("ort", "amp", None, "fp16"),
        ("ort", "int8", None, "int8"),
        ("ort", "int8", "fused", "int8"),
        ("ort", "int8", "fused unsigned", "int8"),
        ("ort", "int8", "fused in blocks", "int8"),
    ],
)
def test_a_baseline_really_computes_in_the_precision(run, bert_folder, monkeypatch, name, precision, variant, stored):
    monkeypatch.setattr(schemes, "signed_sums_saturate", lambda: True)  # So that every CPU has all the variants.
    result = result_of(run, build_of(run, bert_folder, precision=precision), name, variant)
    assert (result.status, result.precision, stored in result.weight_types) == ("ok", precision, True), result.error
    assert 1e-4 < result.check.relative_error < result.check.bound
    assert result.check.top_answers == 2 * result.check.input_sets


@pytest.mark.parametrize("scheme", ["", "unsigned", "in blocks"])
def test_fusing_a_graph_leaves_no_projection_out_of_int8(tmp_path, unfused, scheme):
    fuse(model := onnx_ir.load(unfused[0] / GRAPH_FILE), {})
    save(model, source := new_folder(tmp_path) / GRAPH_FILE)
    convert_onnx(source, tmp_path / GRAPH_FILE, "int8", False, scheme, ())
    ops = Counter(node.op_type for node in onnx_ir.load(tmp_path / GRAPH_FILE).graph)
    assert [ops[name] for name in ("Attention", "MatMul", "MultiHeadAttention")] == [0, 0, 1]


@pytest.mark.parametrize("mask_format", ["bias", "raw", "index"])
def test_attention_answers_the_same_with_its_projection_outside(tmp_path, unfused, mask_format):
    graph, golden = unfused
    fuse(model := onnx_ir.load(graph / GRAPH_FILE), {"mask_format": mask_format})
    expose_projections(model)
    save(model, tmp_path / GRAPH_FILE)
    shutil.copy(graph / DOCUMENT_FILE, tmp_path)
    assert "MultiHeadAttention" in {node.op_type for node in model.graph}
    assert check(ort.load({}, files_in(tmp_path), 1), golden).fault is None


@pytest.mark.parametrize("opset", [12, 18])
def test_a_projection_is_taken_out_of_attention_that_came_fused_and_names_no_sizes(opset):
    torch.manual_seed(0)
    proto = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]>
        fused (float[1, 3, 8] x, float[8, 24] w, float[24] b) => (float[1, 3, 8] y) {{
            y = com.microsoft.Attention <num_heads = 2> (x, w, b)
        }}""")
    inputs = {"x": torch.randn(1, 3, 8).numpy(), "w": torch.randn(8, 24).numpy(), "b": torch.randn(24).numpy()}
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)
    expose_projections(model := onnx_ir.from_proto(proto))
    (actual,) = onnxruntime.InferenceSession(onnx_ir.to_proto(model).SerializeToString()).run(None, inputs)
    assert "Attention" not in {node.op_type for node in model.graph}
    torch.testing.assert_close(actual, expected)


@pytest.mark.slow
def test_a_convolutional_model_is_quantised_statically(run, tmp_path):
    build = build_of(run, tiny.save("ResNetForImageClassification", tmp_path), precision="int8", seq_len=None)
    result = result_of(run, build, "ort")
    assert (result.status, result.details["quantisation"]) == ("ok", "static")


def test_torchscript_with_a_fuser_and_dynamic_shapes(run, bert_folder):
    build = build_of(run, bert_folder, dynamic=True, engine_options="torchscript.fuser=nnc")
    result = result_of(run, build, "torchscript", "frozen, optimised")
    assert (result.status, result.details["fuser"], result.check.input_sets) == ("ok", "nnc", 8)


@pytest.mark.parametrize(("name", "advice"), [("torch", "cannot use the GPU"), ("ort", "CUDA provider")])
def test_a_baseline_that_cannot_reach_the_gpu_says_so(run, bert_folder, name, advice):
    gpu = Device("cuda", 0, "GPU-00000000-0000-0000-0000-000000000000", "no such card", "sm_80")
    build = build_of(run, bert_folder, placement=Placement("cuda:sm_80", gpu, gpu), target="cuda", tf32=True)
    result = result_of(run, build, name)
    assert (result.status, result.on_target, result.tf32, "card" in result.device) == ("ok", False, False, False)
    assert (advice in " ".join(result.notes), result.check.bound) == (True, 1e-4)
    if name == "ort":
        with pytest.raises(RequestError, match=advice):
            result_of(run, replace(build, case=replace(build.case, engine_options=("ort.provider=cuda",))), name)
