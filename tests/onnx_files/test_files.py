"""ONNX files of every kind, through the commands."""

import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
import transformers

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.errors import RequestError, StageError
from sharkbench.frontend.lower import lower
from sharkbench.sources.onnx.reading import read
from tests import tiny
from tests.onnx_files.graphs import Given, assert_translated, integers, loaded, normal, one_node, parsed, saved
from tests.support import QUICK, Function, load_model, outputs_of, results_in, run_cli

HALF = """g (float16[4, 3] x) => (float16[4, 3] y) <float16[3] w = {15360, 14000, 16500}> {
    h = Mul(x, w)
    y = local.Shift(h)
}"""
SHIFT = """<domain: "local", opset_import: ["" : 18]>
Shift (a) => (b) {
    c = Constant<value = float16 {13000}>()
    b = Add(a, c)
}"""
CLASSIFIER = """g (float[N, 2] x) => (string[N] label, seq(map(string, float)) chances) {
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes"],
        coefficients = [1.0, 2.0, -1.0, 0.5], intercepts = [0.0, 1.0], post_transform = "SOFTMAX">(x)
    chances = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(scores)
}"""


def benched(scratch, model, inputs, *more):
    path, options = saved(scratch, model, inputs)
    done = run_cli(
        "compile-and-bench", path, "--inputs", options["inputs"], *QUICK, "--json", scratch / "out.json", *more
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return path, options, results_in(scratch / "out.json")


@pytest.mark.slow
def test_the_rival_runs_an_fp16_file_as_it_is(tmp_path):
    path, options, results = benched(tmp_path, parsed(HALF, more=SHIFT), {"x": normal(4, 3)})
    ours, rival = results["iree"], results["ort"]
    assert [(each["status"], each["precision"]) for each in (ours, rival)] == [("ok", "fp32"), ("ok", "fp16")]
    assert ours["check"]["bound"] <= 1e-4 < rival["check"]["bound"]
    run_cli("compile", path, "--inputs", options["inputs"], "--engine", "ort", "-o", tmp_path / "out", check=True)
    (graph,) = (tmp_path / "out").glob("*.onnx")
    assert onnx.TensorProto.FLOAT16 in {each.data_type for each in onnx.load(graph).graph.initializer}


@pytest.mark.slow
def test_a_classifier_with_a_zip_map(tmp_path):
    *_, results = benched(tmp_path, parsed(CLASSIFIER), {"x": normal(5, 2)})
    assert [(results[name]["status"], results[name]["recipe"]) for name in ("iree", "ort")] == [
        ("ok", "tuned"),
        ("ok", None),
    ]
    assert "Output label, a string, is left out. Only tensors of numbers are served." in results["iree"]["notes"]


def test_an_output_that_is_no_tensor_is_named(tmp_path):
    model = parsed("g (float[2] x) => (seq(float[2]) both) { both = SequenceConstruct(x, x) }")
    with pytest.raises(RequestError, match=r"gives both, a sequence\(tensor\(float\)\)"):
        loaded(tmp_path, model, {"x": normal(2)})


def test_four_bit_weights_in_external_data(tmp_path):
    weights = integers(33, 5, low=-8, high=8, dtype=ml_dtypes.int4)
    model, inputs = one_node("DequantizeLinear", weights, Given(normal(5)), opset=21)
    path, options = saved(tmp_path, model, inputs, save_as_external_data=True, size_threshold=0)
    assert read(path)[0].graph.initializers["x0"].const_value.nbytes == 83
    load = load_model(path, tmp_path, **options)
    np.testing.assert_array_equal(outputs_of(load)["y0"], weights.astype("f4") * inputs["x1"])
    assert_translated(load)


@pytest.mark.parametrize("location", ["../secret", "/etc/hostname"])
def test_external_data_lies_in_the_models_folder(tmp_path, location):
    model, inputs = one_node("Add", Given(normal(2)), normal(2))
    (tmp_path / "secret").write_bytes(bytes(8))
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], location)
    weight.ClearField("raw_data")
    with pytest.raises(RequestError, match="outside itself"):
        loaded(tmp_path, model, inputs)


def test_an_op_that_nothing_knows_is_named(tmp_path):
    model, inputs = one_node("com.example.Warp", Given(normal(2)))
    with pytest.raises(RequestError, match=r"Warp \(node only, domain com\.example\) is no op"):
        loaded(tmp_path, model, inputs)


def test_an_op_that_only_we_lack_is_named(tmp_path):
    load = loaded(tmp_path, *one_node("com.microsoft.Inverse", Given(normal(2, 2))))
    with pytest.raises(StageError, match=r"no translation of Inverse \(node only, domain com\.microsoft\)"):
        lower(load, "tuned")


def test_what_onnx_runtime_cannot_run_is_judged_by_onnx_itself(tmp_path):
    model = parsed("g (int16[3] x) => (int16[3] y) { y = Relu(x) }", opset=onnx.defs.onnx_opset_version())
    load = loaded(tmp_path, model, {"x": np.int16([-2, 0, 3])})
    assert (load.reference, outputs_of(load)["y"].tolist()) == (f"onnx {onnx.__version__}", [0, 0, 3])


@pytest.fixture(scope="module")
def exported_folder(tmp_path_factory):
    """As Optimum leaves it."""
    folder = tmp_path_factory.mktemp("exported") / "model"
    original = tiny.save_tokenizer(tiny.save("BertForSequenceClassification", folder.with_name("original")))
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "onnx").mkdir()
    model, names = (
        transformers.AutoModelForSequenceClassification.from_pretrained(original),
        ["input_ids", "attention_mask"],
    )
    torch.onnx.export(
        Function(lambda m, ids, mask: m.bert(ids, mask).logits, bert=model).eval(),
        (torch.ones(2, 5, dtype=torch.int32),) * 2,
        folder / "onnx" / "model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch_size", 1: "sequence_length"} for name in names},
        dynamo=False,
    )
    return folder


@pytest.mark.slow
def test_a_folder_with_a_tokenizer_predicts_as_its_checkpoint(tmp_path, exported_folder):
    run_cli("compile", exported_folder, "-o", tmp_path / "out", check=True)
    manifest, texts = Manifest.open(tmp_path / "out"), ["A B C", "D"]
    assert (manifest.recipe, manifest.case.capture) == ("tuned", "onnx")
    ours = [each["labels"][0] for each in sharkbench.load(tmp_path / "out").predict(text=texts)]
    theirs = transformers.pipeline("text-classification", str(exported_folder.with_name("original")))(texts)
    assert [each["label"] for each in ours] == [each["label"] for each in theirs]
    np.testing.assert_allclose(*([each["score"] for each in own] for own in (ours, theirs)), rtol=1e-4)


def test_several_files_need_a_choice(tmp_path, exported_folder):
    folder = shutil.copytree(exported_folder, tmp_path / "model")
    (folder / "onnx" / "model.onnx").rename(folder / "a.onnx")
    shutil.copy(folder / "a.onnx", folder / "onnx" / "b.onnx")
    with pytest.raises(RequestError, match=r"holds a\.onnx, onnx/b\.onnx\. Name one"):
        load_model(folder, tmp_path)
    assert list(outputs_of(load_model(folder / "onnx" / "b.onnx", tmp_path, seq_len=7))) == ["logits"]
