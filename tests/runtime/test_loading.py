"""What `load` verifies and checks, and that a loaded module stays the model that was loaded."""

import hashlib
import json
import os
import shutil
import sys
import tempfile

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.core.signature import TensorSpec
from sharkbench.processing import prediction
from sharkbench.runtime import weights
from tests.support import Function, build_artifact, workload


@pytest.fixture
def copy(text_artifact, tmp_path):
    return shutil.copytree(text_artifact, tmp_path / "copy")


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_every_file_is_verified_by_its_hash(copy):
    names = list(Manifest.open(copy).files)
    assert {name.partition("/")[0] for name in names} >= {"golden", "processor", "program.mlir", "weights.irpa"}
    for name in names:
        flip_last_byte(copy / name)
        with pytest.raises(sharkbench.RequestError, match=f"{name} has changed"):
            sharkbench.load(copy)
        flip_last_byte(copy / name)
    (copy / "processor/.DS_Store").touch()
    sharkbench.load(copy)
    (copy / "processor/added_tokens.json").touch()
    with pytest.raises(sharkbench.RequestError, match=r"added_tokens\.json is no file of this Artifact"):
        sharkbench.load(copy)


def test_a_changed_signature_is_neither_loaded_nor_replaced(copy):
    document = json.loads((copy / "manifest.json").read_text())
    document["signature"]["entry_points"]["forward"]["outputs"][0]["name"] = "lohits"
    (copy / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(sharkbench.RequestError, match=r"manifest\.json has changed"):
        sharkbench.load(copy)
    with pytest.raises(sharkbench.RequestError, match=r"manifest\.json changed"):
        sharkbench.compile("no/such-model", copy)


def test_without_verifying_the_files_are_taken_as_they_are(copy):
    edit_json(copy / "manifest.json", checked=True)
    edit_json(copy / "processor/config.json", id2label=dict.fromkeys("012", "edited"))
    shutil.rmtree(copy / "golden")
    assert sharkbench.load(copy, verify=False).predict(text="a cat")[0]["labels"][0]["label"] == "edited"


@pytest.mark.parametrize("name", ["module.vmfb", "weights.irpa", "processor/config.json"])
def test_the_bytes_that_are_used_are_the_ones_that_are_hashed(copy, monkeypatch, name):
    real = Manifest.require_files

    def then_change(self, folder, names, compare_hashes=False):
        real(self, folder, names, compare_hashes)
        if compare_hashes:
            flip_last_byte(copy / name)

    monkeypatch.setattr(Manifest, "require_files", then_change)
    with pytest.raises(sharkbench.RequestError, match=f"{name} has changed"):
        sharkbench.load(copy)


def miscompile(folder):
    """Changes the weights and their hash, so that only the Golden can tell."""
    path, manifest = folder / "weights.irpa", Manifest.open(folder)
    values = np.fromfile(path, np.float32)
    with np.errstate(invalid="ignore"):
        values[(np.abs(values) > 1e-3) & (np.abs(values) < 10) & (np.arange(len(values)) > len(values) // 2)] *= -3
    values.tofile(path)
    manifest.files["weights.irpa"]["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    manifest.save(folder)


@pytest.mark.parametrize("artifact", ["text_artifact", "chat_artifact"])
@pytest.mark.slow
def test_an_unchecked_artifact_is_checked_at_load(request, tmp_path, artifact):
    copy = shutil.copytree(request.getfixturevalue(artifact), tmp_path / "copy")
    edit_json(copy / "manifest.json", checked=False)
    sharkbench.load(copy)
    miscompile(copy)
    for verify in (True, False):
        with pytest.raises(sharkbench.RequestError, match=r"not checked .* wrong on this machine\. Output logits"):
            sharkbench.load(copy, verify=verify)
    edit_json(copy / "manifest.json", checked=True)
    sharkbench.load(copy)


@pytest.mark.parametrize(("target", "checked"), [("cpu", True), ("cpu:x86-64-v3", False), ("vulkan", False)])
def test_a_released_manifest_counts_as_checked_only_for_its_own_machine(copy, target, checked):
    document = json.loads((copy / "manifest.json").read_text())
    del document["checked"]
    document["case"]["target"] = target
    (copy / "manifest.json").write_text(json.dumps(document))
    assert Manifest.open(copy).checked is checked


def overwrite(folder):
    edit_json(folder / "processor/config.json", id2label=dict.fromkeys("012", "new"))
    for name in ("weights.irpa", "module.vmfb", "processor/tokenizer.json"):
        (folder / name).write_bytes(b"")


def swap(folder):
    overwrite(shutil.copytree(folder.rename(folder.with_name("old")), folder))


@pytest.mark.parametrize("change", [overwrite, swap, shutil.rmtree])
def test_replacing_the_folder_changes_no_answer(copy, tmp_path, monkeypatch, change):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    expected, module = sharkbench.load(copy).predict(text="a cat"), sharkbench.load(copy)
    assert not list(tmp_path.glob("sharkbench-*"))
    change(copy)
    assert list(module.predict(text="a cat")) == list(expected)
    (restored,) = tmp_path.glob("sharkbench-*")
    del module
    assert not restored.exists()


def test_nor_does_replacing_it_during_a_prediction(copy, monkeypatch):
    expected, module = sharkbench.load(copy).predict(text="a cat"), sharkbench.load(copy)
    real = prediction.Predictor.answer

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        edit_json(copy / "processor/config.json", id2label=dict.fromkeys("012", "new"))
        return real(*arguments, **options)

    monkeypatch.setattr(prediction.Predictor, "answer", interrupted)
    assert list(module.predict(text="a cat")) == list(expected)


def test_mapped_weights_outlive_their_folder_and_are_never_read_once_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MIN_MAPPED_BYTES", 0)
    function = Function(lambda m, x: m.table * x, table=torch.nn.Parameter(torch.full((2000,), 3.0)))
    folder = build_artifact(workload(function, (torch.ones(1),)), tmp_path)
    module, path = sharkbench.load(folder), tmp_path / "weights"
    path.hardlink_to(folder / "weights.irpa")
    shutil.rmtree(folder)
    os.utime(path, (1, 1))
    assert (module(x_0=[2])["output"] == 6).all()
    for content in (bytes(path.stat().st_size), b""):
        path.write_bytes(content)
        with pytest.raises(sharkbench.RequestError, match="overwritten while it was in use"):
            module(x_0=[2])


@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", 1e39), ("float32", [[1, -1e300]]), ("float16", np.int32([70_000])), ("int32", 3e9)]
)
def test_a_number_too_large_for_its_input_is_refused(dtype, value):
    with pytest.raises(sharkbench.RequestError, match=f"too large for {dtype}|do not fit"):
        TensorSpec("x", dtype, np.shape(value)).conform(value)


def test_infinities_and_floats_that_only_round_are_taken():
    given = np.array([-np.inf, np.nan, 3.4028235e38, 1e-60, 0.1])
    np.testing.assert_array_equal(TensorSpec("x", "float32", (5,)).conform(given), given.astype(np.float32))


def test_a_missing_or_unfit_package_is_named_with_a_set_that_works(text_artifact, monkeypatch):
    module, advice = sharkbench.load(text_artifact), "Run: pip install 'tokenizers>=0.21,<1' jinja2$"
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    with pytest.raises(sharkbench.RequestError, match=f"1.0.0 is installed. {advice}"):
        module.predict(text="a cat")
    monkeypatch.delitem(sys.modules, "sharkbench.processing.encoding")
    monkeypatch.delitem(sys.modules, "sharkbench.processing.text")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(sharkbench.RequestError, match=f"not installed. {advice}"):
        module.predict(text="a cat")
