import importlib
import json
import threading

import numpy as np
import pytest
import torch

import sharkbench
from tests import tiny


def test_a_live_module_is_compiled_as_it_is_and_left_unchanged(tmp_path):
    class Local(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Dropout()).double()
            self.lock, self.finish = threading.Lock(), lambda y: y * 2

        def forward(self, x):
            return {"doubled": self.finish(self.layers(x))}

    module, x = Local().train(), torch.randn(2, 4, dtype=torch.float64)
    path = sharkbench.compile((module, {"x": x}), output=tmp_path / "artifact")
    assert module.training
    assert module.layers[0].weight.dtype == torch.float64
    np.testing.assert_allclose(sharkbench.load(path)(x=x)["doubled"], module.eval()(x)["doubled"].detach(), rtol=1e-5)


@pytest.mark.slow
def test_a_live_transformers_model_on_every_engine(tmp_path):
    inputs = {"attention_mask": torch.ones(2, 6, dtype=torch.long), "input_ids": torch.ones(2, 6, dtype=torch.long)}
    model = (tiny.model("GPT2LMHeadModel"), inputs)
    results = sharkbench.compile_and_bench(model, processes=2, iterations=4, json=tmp_path / "out.json")
    assert [(result.engine, result.status) for result in results] == [("iree", "ok"), ("torch", "ok"), ("ort", "ok")]
    assert results[0].items_per_s == pytest.approx(2000 / results[0].latency_ms.median)
    assert json.loads((tmp_path / "out.json").read_text())["results"] == [result.to_json() for result in results]


def test_a_live_module_keeps_its_globals_or_is_refused(tmp_path, monkeypatch):
    (tmp_path / "scaled.py").write_text(
        "import torch\nSCALE = 1\nclass Net(torch.nn.Module):\n    def forward(self, x): return torch.relu(x) * SCALE"
    )
    monkeypatch.syspath_prepend(tmp_path)
    scaled = importlib.import_module("scaled")
    scaled.SCALE = 10
    path = sharkbench.compile((scaled.Net(), torch.ones(2)), output=tmp_path / "artifact")
    assert sharkbench.load(path)(x=[1, 2])["output"].tolist() == [10, 20]
    monkeypatch.setattr(torch, "relu", torch.sin)
    with pytest.raises(sharkbench.RequestError, match="answers differently"):
        sharkbench.compile((scaled.Net(), torch.ones(2)), output=tmp_path / "artifact")


def test_bad_requests_raise(tmp_path):
    module = torch.nn.ReLU()
    with pytest.raises(sharkbench.RequestError, match=r"\(module, inputs\)"):
        sharkbench.compile_and_bench(module)
    with pytest.raises(sharkbench.RequestError, match=r"no option batchsize\. Use: batch_size"):
        sharkbench.compile_and_bench("owner/name", batchsize=2)
    module.stream = (each for each in ())
    with pytest.raises(sharkbench.RequestError, match="cannot be copied"):
        sharkbench.compile((module, torch.ones(1)), output=tmp_path)


def test_the_public_names():
    assert all(getattr(sharkbench, name) for name in sharkbench.__all__)
    assert not hasattr(sharkbench, "Case")
