"""The reference is the user's module as it was given, and the engines must answer as that does."""

import sys
import threading

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch import nn

import sharkbench
from sharkbench.builds.onnx.export import write_onnx
from sharkbench.sources.modules.fingerprint import fingerprint
from tests.support import Function, build_artifact, open_model, outputs_of, verdict_on, workload

RIGHT = torch.arange(6) >= torch.tensor([[6], [3]])


def mlp(dtype):
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 8)).to(dtype)


def encoder(kind=nn.TransformerEncoder, **options):
    return kind(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2, **options).eval()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_a_module_is_the_reference_in_its_own_type(tmp_path, dtype):
    module, x = mlp(dtype), torch.randn(4, 16).to(dtype)
    module.lock = threading.Lock()  # It cannot be copied.
    load = workload(module, (x,))
    torch.testing.assert_close(outputs_of(load)["output"], module(x), rtol=0, atol=0)
    assert {each.dtype for each in module.parameters()} == {dtype}
    assert {each.dtype for each in load.tensors().values()} == {torch.float32}
    assert verdict_on(build_artifact(load, tmp_path)).fault is None


def test_a_module_that_needs_its_float64_is_found_wrong(tmp_path):
    module = Function(lambda m, x: (x + m.far) - m.near, far=nn.Parameter(torch.tensor([1e9 + 1], dtype=torch.float64)))
    module.near = nn.Parameter(torch.tensor([1e9], dtype=torch.float64))
    load = workload(module, (torch.randn(4, 3, dtype=torch.float64),))
    assert verdict_on(build_artifact(load, tmp_path)).fault


@pytest.mark.parametrize("save", [lambda *given: torch.export.export(*given), torch.jit.trace])
def test_a_saved_graph_is_the_reference_in_its_own_type(tmp_path, save):
    module, x = mlp(torch.float64), torch.randn(4, 16).double()
    saved = save(module, (x,))
    (torch.jit.save if isinstance(saved, nn.Module) else torch.export.save)(saved, tmp_path / "model.pt2")
    np.savez(tmp_path / "inputs.npz", input=x.numpy())
    source, case = open_model(tmp_path / "model.pt2", tmp_path, inputs=str(tmp_path / "inputs.npz"))
    entry = source.load(case).entries["forward"]
    torch.testing.assert_close(entry.run(entry.example)["output"], module(x), rtol=0, atol=1e-14)
    torch.testing.assert_close(entry.boundary(x.float())[0], module(x).float())


def test_an_onnx_file_is_the_reference_in_its_float64(tmp_path):
    graph = """<ir_version: 10, opset_import: ["" : 20]>
    g (double[3] x) => (double[3] y) <double far = {1000000001.0}, double near = {1000000000.0}> {
        shifted = Add(x, far)
        y = Sub(shifted, near)
    }"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=[0.25, 0.5, -2])
    source, case = open_model(tmp_path / "model.onnx", tmp_path, inputs=str(tmp_path / "inputs.npz"))
    load = source.load(case)
    assert outputs_of(load)["y"].tolist() == [1.25, 1.5, -1]
    entry = load.entries["forward"].entry_point
    assert [spec.dtype for spec in (*entry.inputs, *entry.outputs)] == ["float32"] * 2


def test_every_load_gets_the_same_reference_even_from_an_unseeded_generator(tmp_path, monkeypatch):
    for name in ("path", "argv", "dont_write_bytecode"):
        monkeypatch.setattr(sys, name, sys.path[:] if name == "path" else getattr(sys, name))
    code = "import torch\ntorch.seed()\ndef make(): return torch.nn.Linear(5, 3).double(), torch.ones(2, 5).double()"
    (tmp_path / "unseeded.py").write_text(code)
    source, case = open_model(f"{tmp_path / 'unseeded.py'}:make", tmp_path)
    one, other = source.load(case), source.load(case)
    assert torch.equal(outputs_of(one)["output"], outputs_of(other)["output"])
    torch.testing.assert_close(one.entries["forward"].boundary(torch.ones(2, 5))[0], outputs_of(one)["output"].float())


def test_a_module_in_another_type_has_another_fingerprint():
    half, x = mlp(torch.float16), torch.ones(2, 16)
    assert fingerprint(workload(half, (x,))) != fingerprint(workload(half.float(), (x,)))


@pytest.mark.slow
def test_a_transformer_encoder_zeroes_its_padding_in_every_engine(tmp_path):
    import onnxruntime

    module, inputs = encoder(), {"src": torch.randn(2, 6, 16), "src_key_padding_mask": RIGHT}
    load, arrays = workload(module, inputs), {name: each.numpy() for name, each in inputs.items()}
    assert (type(module), module.use_nested_tensor, load.notes) == (nn.TransformerEncoder, True, [])
    artifact = build_artifact(load, tmp_path)
    assert verdict_on(artifact).fault is None
    write_onnx(tmp_path / "model.onnx", load.entries["forward"].export, "portable", list(inputs), ["output"])
    (theirs,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, arrays)
    for found in (outputs_of(load)["output"].numpy(), sharkbench.load(artifact)(**arrays)["output"], theirs):
        assert not found[RIGHT].any()
        np.testing.assert_allclose(found, outputs_of(load)["output"], atol=1e-5)


@pytest.mark.slow
def test_a_half_module_excuses_an_engine_that_is_more_exact(tmp_path):
    load = workload(encoder().half(), {"src": torch.randn(2, 6, 16).half(), "src_key_padding_mask": RIGHT})
    assert verdict_on(build_artifact(load, tmp_path)).fault is None


class Doubling(nn.TransformerEncoder):
    def forward(self, src, src_key_padding_mask):
        return 2 * super().forward(src, src_key_padding_mask=src_key_padding_mask)


@pytest.mark.parametrize(
    "options",
    [{}, {"mask_check": False}, {"enable_nested_tensor": False}, {"norm": nn.Linear(16, 16)}, {"kind": Doubling}],
)
@pytest.mark.parametrize(
    "padding",
    [RIGHT, RIGHT.roll(-1, 1), torch.zeros(2, 6).masked_fill(RIGHT, -2), torch.arange(6) >= torch.tensor([[4], [0]])],
)
def test_the_engines_encoder_drops_just_what_pytorchs_drops(options, padding):
    module, x = encoder(**options), torch.randn(2, 6, 16)
    boundary = workload(module, {"src": x, "src_key_padding_mask": padding}).entries["forward"].boundary
    with torch.no_grad():
        torch.testing.assert_close(boundary(x, padding)[0], module(x, src_key_padding_mask=padding), equal_nan=True)
