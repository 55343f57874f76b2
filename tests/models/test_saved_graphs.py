"""The .pt2, TorchScript and .onnx files that people save."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import sharkbench
from sharkbench.errors import RequestError
from sharkbench.workloads.moving import move
from tests import tiny
from tests.support import QUICK, build_artifact, load_model, open_model, outputs_of, results_in, run_cli, verdict_on

IDS = torch.arange(6).reshape(2, 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(50, 16), nn.Linear(16, 40)

    def forward(self, ids, scale):
        return self.layer(self.table(ids)) * scale


@pytest.fixture
def inputs(tmp_path):
    np.savez(tmp_path / "inputs.npz", scale=np.array([2.0]), ids=IDS.int().numpy())
    return str(tmp_path / "inputs.npz")


def save_onnx(folder, dtype=torch.float32):
    """As older tools write it: an early opset, named axes and the weights apart."""
    folder.mkdir()
    axes = {"ids": {0: "n", 1: "tokens"}}
    options = {"input_names": ["ids", "scale"], "output_names": ["y"], "opset_version": 11, "dynamic_axes": axes}
    torch.onnx.export(
        net := Net().to(dtype), (IDS, torch.ones(1, dtype=dtype)), folder / "m.onnx", dynamo=False, **options
    )
    onnx.save(onnx.load(folder / "m.onnx"), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx", net.float()


def test_a_pt2_file_brings_its_inputs_and_names(tmp_path):
    model, mask = tiny.model("BertForSequenceClassification"), torch.ones_like(IDS)
    torch.export.save(torch.export.export(model, (IDS,), {"attention_mask": mask}), tmp_path / "bert.pt2")
    artifact = build_artifact(load_model(tmp_path / "bert.pt2", tmp_path), tmp_path)
    found = sharkbench.load(artifact)(input_ids=IDS + 7, attention_mask=mask)["logits"]
    np.testing.assert_allclose(found, model(IDS + 7).logits.detach(), rtol=1e-4)


@pytest.mark.parametrize(
    "make", [torch.jit.script, lambda net: torch.jit.freeze(torch.jit.trace(net, (IDS, torch.ones(1))))]
)
def test_a_torchscript_file_of_any_name(tmp_path, inputs, make):
    make(Net().eval()).save(tmp_path / "model.bin")
    with pytest.raises(RequestError, match=r"needs --inputs FILE\.npz with ids, scale"):
        open_model(tmp_path / "model.bin", tmp_path)
    assert (
        verdict_on(build_artifact(load_model(tmp_path / "model.bin", tmp_path, inputs=inputs), tmp_path)).fault is None
    )


class Pixels(nn.Module):
    def forward(self, x):
        return (x / 255 if x.dtype == torch.uint8 else x.float()) + torch.arange(3, device="cpu") * torch.tensor(
            [1, 2, 3]
        )


def test_a_torchscript_files_integer_input_keeps_its_type(tmp_path):
    torch.jit.script(Pixels()).save(tmp_path / "model.pt")
    np.savez(tmp_path / "inputs.npz", x=IDS.byte().numpy())
    load = load_model(tmp_path / "model.pt", tmp_path, inputs=str(tmp_path / "inputs.npz"))
    found = sharkbench.load(build_artifact(load, tmp_path))(x=IDS.byte())["output"]
    np.testing.assert_allclose(found, Pixels()(IDS.byte()), rtol=1e-6)


@pytest.mark.parametrize("capture", [lambda *given: torch.export.export(*given).module(), torch.jit.trace])
def test_a_saved_graph_moves_whole_to_another_device(capture):
    move(graph := nn.Sequential(capture(Pixels(), (IDS,))), "meta")
    assert graph(IDS.to("meta")).is_meta


@pytest.mark.slow
def test_an_onnx_file_with_external_data(tmp_path, inputs):
    path, _ = save_onnx(tmp_path / "model")
    done = run_cli(
        "compile-and-bench", path, "--inputs", inputs, "--seq-len", "1:20", *QUICK, "--json", tmp_path / "out.json"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    iree, torch_, ort = results_in(tmp_path / "out.json").values()
    assert [each["status"] for each in (iree, torch_, ort)] == ["ok", "skipped", "ok"]
    assert (iree["check"]["reference"].split()[0], iree["case"]["capture"], iree["recipe"]) == (
        "onnxruntime",
        "onnx",
        "tuned",
    )
    assert ("The reference is ONNX Runtime" in done.stdout, "fallback" in done.stdout) == (True, False)


def test_an_onnx_file_is_known_by_its_weights_too(tmp_path, inputs):
    path, _ = save_onnx(tmp_path / "model")
    source, case = open_model(path, tmp_path, inputs=inputs)
    before, data = source.inspect(case).fingerprint, path.with_suffix(".data")
    assert source.load(case).signature.entry_points["forward"].inputs[0].value_range == (0, 49)
    data.write_bytes(bytes(len(data.read_bytes())))
    assert source.inspect(case).fingerprint != before
    data.rename(tmp_path / "elsewhere")
    with pytest.raises(RequestError, match=r"m\.data, which is missing"):
        source.inspect(case)
    data.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(RequestError, match="outside the model's folder"):
        source.inspect(case)


def test_an_fp16_onnx_file_is_widened(tmp_path, inputs):
    path, net = save_onnx(tmp_path / "model", torch.float16)
    load = load_model(path, tmp_path, inputs=inputs)
    torch.testing.assert_close(outputs_of(load)["y"], net(IDS, 2))
    assert "The graph was converted to fp32 for the reference and iree." in load.notes


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("weights.pt", lambda path: torch.save(Net().state_dict(), path), "weights without a graph"),
        ("absent.onnx", lambda path: None, "no file"),
        ("empty.onnx", lambda path: path.touch(), "holds no ONNX graph"),
        ("pointer.onnx", lambda path: path.write_text("version https://git-lfs.example\n"), "is whole"),
        ("cut.pt2", lambda path: path.write_bytes(b"PK\x03\x04"), "damaged"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, inputs, name, write, message):
    write(tmp_path / name)
    with pytest.raises(RequestError, match=message):
        open_model(tmp_path / name, tmp_path, inputs=inputs)
