import collections
import sys

import numpy as np
import pytest
import torch

from sharkbench.errors import RequestError
from sharkbench.sources.modules.fingerprint import fingerprint
from tests.support import Function, build_artifact, open_model, outputs_of, verdict_on, workload, write_model


@pytest.fixture(autouse=True)
def own_import_state(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    monkeypatch.setattr(sys, "argv", list(sys.argv))


class Awkward(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())

    def forward(self, left, unused, right, pair, scale=1.0, *, flag=False):
        parts = collections.namedtuple("Parts", "first rest")(pair[0], [pair[1] * 2, None])
        return {"difference": self.layers(left) - right * scale * flag, "parts": parts, "count": 3}


def test_training_mode_an_unused_input_and_another_order(tmp_path):
    x = [torch.randn(3, 4) for _ in range(4)]
    inputs = {"flag": True, "scale": 3.0, "pair": x[:2], "right": x[2].double(), "unused": np.ones(2), "left": x[3]}
    module = Awkward().train()
    load = workload(module, inputs)
    entry_point = load.entries["forward"].entry_point
    assert [spec.name for spec in entry_point.inputs] == ["left", "unused", "right", "pair_0", "pair_1"]
    assert [spec.name for spec in entry_point.outputs] == ["difference", "parts.first", "parts.rest_0"]
    torch.testing.assert_close(outputs_of(load)["difference"], module.eval().layers(x[3]) - x[2].double() * 3)
    assert verdict_on(build_artifact(load, tmp_path)).fault is None


def test_token_ids_get_their_range_from_the_table():
    load = workload(torch.nn.Embedding(17, 2), torch.zeros(2, 3, dtype=torch.long))
    assert load.entries["forward"].entry_point.inputs[0].value_range == (0, 16)


def test_every_load_gets_the_same_weights_even_from_an_unseeded_generator(tmp_path):
    model = write_model(
        tmp_path,
        "return self.layer(x)",
        "import numpy\ntorch.manual_seed(numpy.random.default_rng().integers(1 << 30))",
    )
    source, case = open_model(model, tmp_path)
    assert torch.equal(outputs_of(source.load(case))["output"], outputs_of(source.load(case))["output"])


def test_the_fingerprint_sees_weights_attributes_and_inputs():
    def of(scale=2.0, bias=0.0, x=1.0):
        layer = torch.nn.Linear(2, 2)
        torch.nn.init.ones_(layer.weight)
        torch.nn.init.constant_(layer.bias, bias)
        return fingerprint(workload(Function(lambda m, x: m.layer(x) * scale, layer=layer), (torch.full((2,), x),)))

    assert of() == of()
    assert len({of(), of(scale=3.0), of(bias=1e-6), of(x=2.0)}) == 4


@pytest.mark.parametrize("held_as", [float, torch.tensor, lambda value: np.full(2, value, np.float32)])
def test_the_fingerprint_sees_a_path_that_only_the_reference_takes(held_as):
    def of(value):
        scale = held_as(value)
        module = Function(lambda m, x: x * (1 if torch.compiler.is_exporting() else torch.as_tensor(scale)))
        return fingerprint(workload(module, (torch.ones(2),)))

    assert of(1) == of(1) != of(2)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def make(:", "not valid Python.*line 1"),
        ("import no_such_package", "line 1: ModuleNotFoundError.*no_such_package"),
        ("def make():\n    raise SystemExit(3)", "line 2: SystemExit"),
        ("def build(): pass", "no function 'make'. It defines: build"),
        ("import torch\ndef make(): return torch.nn.ReLU()", r"gave a ReLU. Give \(module, inputs\)"),
        ("import torch\ndef make(): return torch.nn.ReLU(), {'y': torch.ones(1)}", r"do not fit forward\(input\)"),
        ("import torch\ndef make(): return torch.nn.Linear(2, 2), torch.ones(3)", "fails in PyTorch itself"),
    ],
)
def test_broken_files(tmp_path, code, message):
    (tmp_path / "broken.py").write_text(code)
    with pytest.raises(RequestError, match=message):
        open_model(f"{tmp_path / 'broken.py'}:make", tmp_path)


@pytest.mark.parametrize("options", [{"batch_size": 9}, {"task": "fill-mask"}, {"weights": "random"}])
def test_options_that_cannot_apply_are_not_ignored(tmp_path, options):
    with pytest.raises(RequestError, match="cannot apply"):
        open_model(write_model(tmp_path, "return self.layer(x)"), tmp_path, **options)


def test_a_lazy_layer(tmp_path):
    (tmp_path / "lazy.py").write_text("import torch\ndef make(): return torch.nn.LazyLinear(3), torch.ones(2, 5)")
    source, case = open_model(f"{tmp_path / 'lazy.py'}:make", tmp_path)
    assert outputs_of(source.load(case))["output"].shape == (2, 3)


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda m, ids: m.table(ids.long().t().contiguous()), (0, 16)),
        (lambda m, ids: m.table(ids[:, :-1]), (0, 16)),
        (lambda m, ids: m.table(ids[:, 0]) * ids[:, 1:], None),
        (lambda m, ids: m.table(ids % 17), None),
        (lambda m, ids: m.table(ids.clone().clamp_(max=16)), None),
    ],
)
def test_the_range_of_ids_follows_casts_and_slices_but_not_arithmetic(use, expected):
    load = workload(Function(use, table=torch.nn.Embedding(17, 2)), (torch.ones(2, 3, dtype=torch.int32),))
    assert load.entries["forward"].entry_point.inputs[0].value_range == expected


def test_a_file_in_a_package_with_an_unseeded_tensor_attribute(tmp_path):
    (package := tmp_path / "users_package").mkdir()
    (package / "__init__.py").touch()
    (package / "noise.py").write_text("import numpy\ndraw = numpy.random.default_rng().random")
    setup = """
        from .noise import draw
        class Linear(torch.nn.Linear):
            def reset_parameters(self):
                super().reset_parameters()
                self.shift = torch.tensor(draw())
    """
    model = write_model(package, "return self.layer(x) + self.layer.shift", setup)
    (package / "model.py").write_text((package / "model.py").read_text().replace("torch.nn.Linear(5", "Linear(5"))
    source, case = open_model(model, tmp_path)
    assert torch.equal(outputs_of(source.load(case))["output"], outputs_of(source.load(case))["output"])


def test_a_module_with_casts_of_its_own_is_told_why_it_fails():
    with pytest.raises(RequestError, match="converted to fp32"):
        workload(Function(lambda m, x: m.layer(x.half()), layer=torch.nn.Linear(2, 2).half()), (torch.ones(2),))
