"""A saved graph runs no code unless the user allows it. Each payload here would only make the file `marker`."""

import io
import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch._export.serde.schema import SCHEMA_VERSION
from torch._export.serde.serialize import serialize

from sharkbench.core.case import Case
from sharkbench.errors import RequestError
from sharkbench.reproducers.document import Reproducer
from sharkbench.triage.inputs import loadable, open_input
from tests.support import load_model, outputs_of

X = torch.arange(12.0).reshape(4, 3)
GRAPH, INPUTS = "models/model.json", "data/sample_inputs/model.pt"
WEIGHTS, CONSTANTS = "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.shift = nn.ModuleDict({"a-1": nn.Linear(3, 3)}), torch.ones(3)

    def forward(self, x, *, mode="it's"):
        with torch.no_grad():
            x = self.layers["a-1"](x) + self.shift
        x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return {"y": torch.einsum("ij->ji", torch.cat([x, x])[: x.shape[0] // 2 + 1]) * x.shape[0] ** 0.5}


class Touch:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def write_zip(path, records, root="model/"):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in records.items():
            archive.writestr(root + name, json.dumps(content) if isinstance(content, dict) else content)
    return path


@pytest.fixture(scope="module")
def exported():
    shapes = {"x": {0: torch.export.Dim.AUTO}, "mode": None}
    return (net := Net()), torch.export.export(net, (X,), {"mode": "it's"}, dynamic_shapes=shapes)


@pytest.fixture
def records(exported):
    torch.export.save(exported[1], buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        read = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(content) if name.endswith(".json") else content for name, content in read.items()}


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def in_example_inputs(records, marker):
    records[INPUTS] = saved(((X,), {"mode": Touch(marker)}))


def in_a_weight(records, marker):
    weight = next(iter(records[WEIGHTS]["config"].values()))
    weight["use_pickle"], records[f"data/weights/{weight['path_name']}"] = True, saved(Touch(marker))


def in_older_weights(records, marker):
    records["data/weights/model.pt"] = saved({"weight": Touch(marker)})


def in_a_constant(records, marker):
    records[CONSTANTS]["config"]["shift"].update(path_name="opaque_obj_0", use_pickle=True)
    records["data/constants/opaque_obj_0"] = pickle.dumps(Touch(marker))


def in_a_size(records, marker):
    size = records[GRAPH]["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]
    size["expr_str"] = f"(open({str(marker)!r}, 'w').close() or {size['expr_str']})"


def in_a_name(records, marker):
    signature = records[GRAPH]["graph_module"]["module_call_graph"][0]["signature"]
    signature["forward_arg_names"].append(f"other=open({str(marker)!r}, 'w').close()")


def in_an_import(records, marker):
    (marker.parent / "marking.py").write_text(f"open({str(marker)!r}, 'w').close()")
    signature = records[GRAPH]["graph_module"]["module_call_graph"][0]["signature"]
    protocol, tree = json.loads(signature["out_spec"])
    tree["context"] = json.dumps([{"__enum__": True, "fqn": "marking:Key", "name": "y"}])
    signature["out_spec"] = json.dumps([protocol, tree])


@pytest.mark.parametrize(
    "plant", [in_example_inputs, in_a_weight, in_older_weights, in_a_constant, in_a_size, in_a_name, in_an_import]
)
def test_code_in_a_pt2_file_runs_only_if_trusted(tmp_path, monkeypatch, records, marker, plant):
    monkeypatch.syspath_prepend(tmp_path)
    plant(records, marker)
    path = write_zip(tmp_path / "model.pt2", records)
    with pytest.raises(RequestError, match=r"could run code.*--trust-remote-code"):
        load_model(path, tmp_path)
    assert not marker.exists()
    with suppress(RequestError):  # The payload has taken the place of something that the model needs.
        load_model(path, tmp_path, trust_remote_code=True)
    assert marker.exists()


@pytest.mark.parametrize("target", ["torch.ops.aten.from_file.default", "torch.save", "_operator.attrgetter"])
def test_a_graph_may_only_compute(tmp_path, records, target):
    records[GRAPH]["graph_module"]["graph"]["nodes"][0]["target"] = target
    with pytest.raises(RequestError, match=f"a call of '{target}'"):
        load_model(write_zip(tmp_path / "model.pt2", records), tmp_path)


def test_a_compiled_library_is_not_loaded(tmp_path, records):
    with pytest.raises(RequestError, match=r"holds data/aotinductor/model/model\.so"):
        load_model(write_zip(tmp_path / "model.pt2", records | {"data/aotinductor/model/model.so": b""}), tmp_path)


def test_an_ordinary_pt2_file_needs_no_trust_and_its_guards_never_run(tmp_path, exported, records, marker):
    records[GRAPH]["guards_code"] = [f"open({str(marker)!r}, 'w').close() is None"]
    load = load_model(write_zip(tmp_path / "model.pt2", records), tmp_path)
    torch.testing.assert_close(outputs_of(load)["y"], exported[0](X)["y"])
    load.export("forward")
    assert not marker.exists()


def test_the_older_layout_of_a_pt2_file(tmp_path, exported, marker):
    parts = serialize(exported[1])
    records = {
        "version": ".".join(map(str, SCHEMA_VERSION)),
        "serialized_exported_program.json": parts.exported_program,
        **{f"serialized_{name}.pt": getattr(parts, name) for name in ("state_dict", "constants", "example_inputs")},
    }
    load = load_model(write_zip(tmp_path / "old.pt2", records, ""), tmp_path)
    torch.testing.assert_close(outputs_of(load)["y"], exported[0](X)["y"])
    records["serialized_constants.pt"] = saved({"shift": Touch(marker)})
    with pytest.raises(RequestError, match="pickled objects in serialized_constants"):
        load_model(write_zip(tmp_path / "old.pt2", records, ""), tmp_path)
    assert not marker.exists()


class SavesWhenCalled(nn.Module):
    def __init__(self, marker):
        super().__init__()
        self.marker = str(marker)

    def forward(self, x):
        if x.dim() > 0:
            torch.save(x, self.marker)
        return x + 1


class SavesWhenLoaded(SavesWhenCalled):
    def forward(self, x):
        return x + 1

    @torch.jit.export
    def __getstate__(self):
        return self.marker, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[str, bool]):
        self.marker, self.training = state
        torch.save(torch.ones(1), self.marker)


@pytest.mark.parametrize("kind", [SavesWhenCalled, SavesWhenLoaded])
def test_a_torchscript_file_may_only_compute(tmp_path, marker, kind):
    torch.jit.script(nn.Sequential(kind(marker))).save(path := tmp_path / "model.pt")
    np.savez(inputs := str(tmp_path / "inputs.npz"), input=X.numpy())
    with pytest.raises(RequestError, match=r"could run code.*--trust-remote-code"):
        load_model(path, tmp_path, inputs=inputs)
    assert not marker.exists()
    load_model(path, tmp_path, inputs=inputs, trust_remote_code=True)
    assert marker.exists()


def test_a_torchscript_files_defaults_may_not_call_anything(tmp_path, marker):
    torch.jit.script(nn.ReLU()).save(path := tmp_path / "model.pt")
    default = f'input: Tensor, other: Tuple[()]=torch.save(1, "{marker}"))'.encode()
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    changed = {name: each.replace(b"input: Tensor)", default, 1) for name, each in records.items() if "modules" in name}
    write_zip(path, records | {name: each for name, each in changed.items() if name.endswith(".py")}, "")
    with pytest.raises(RequestError, match=r"a call of torch\.save"):
        load_model(path, tmp_path)
    assert not marker.exists()
    torch.jit.load(path)
    assert marker.exists()


def test_what_a_strangers_case_names_runs_only_if_the_user_allows_it(tmp_path, records, marker):
    in_example_inputs(records, marker)
    pt2 = Case(str(write_zip(tmp_path / "model.pt2", records)))
    torch.jit.script(nn.ReLU()).save(tmp_path / "script.bin")
    named = [Case("model.py:make"), Case(str(tmp_path / "script.bin")), replace(pt2, trust_remote_code=True), pt2]
    for case in named:
        with pytest.raises(RequestError, match="--trust-remote-code"):
            load_model(case.model, tmp_path, trust_remote_code=loadable(case, False).trust_remote_code)
    assert not marker.exists()
    assert loadable(pt2, True).trust_remote_code


@pytest.mark.parametrize("flag", ["--iree-llvmcpu-embedded-linker-path=ld", "--iree-load-plugin=a=b.so", "@flags"])
def test_a_reproducers_flags_name_no_program(tmp_path, flag):
    reproducer = Reproducer("compile", Case("model"), "compile", "error", {"version": "a build"}, flags=[flag])
    reproducer.save(tmp_path)
    with pytest.raises(RequestError, match=f"flag {flag}.*--trust-remote-code"), open_input(str(tmp_path), {}):
        pass
    with open_input(str(tmp_path), {"trust_remote_code": True}) as (_, subject):
        assert subject.reproducer.flags == [flag]
