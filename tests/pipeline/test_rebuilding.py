"""Change one thing, and just the stages that depend on it are built again."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from sharkbench.builds import artifact
from sharkbench.builds.build import Placement
from sharkbench.compiler.target import Target
from sharkbench.core.case import Case
from sharkbench.core.recipe import Tuning
from sharkbench.machine import packages
from sharkbench.pipeline import intake
from sharkbench.pipeline import run as run_module
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import Settings
from tests.support import write_model

EVERYTHING = ["golden", "program", "artifact"]


@pytest.fixture(scope="module")
def run():
    with open_run(Settings()) as run:
        yield run


@pytest.fixture
def built(run, monkeypatch):
    """Takes a Case to its Artifact, and says which entries had to be built."""
    misses, get = [], run.cache.get

    def recording(kind, *arguments):
        entry = get(kind, *arguments)
        misses.extend([kind] * (not entry.cached and kind not in ("inspection", "config")))
        return entry

    def build(model, **options):
        misses.clear()
        (opened,) = intake.open_models(run, [Case(str(model), **options)], None)
        artifact.build_artifact(intake.build_from_model(run, opened, Placement()), opened.case.recipe, Tuning())
        return list(misses)

    monkeypatch.setattr(run.cache, "get", recording)
    return build


@pytest.mark.slow
def test_a_checkpoint(built, bert_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(bert_folder, tmp_path / "model")
    (folder / "vocab.txt").write_text("some")
    built(folder)
    assert built(folder) == []
    assert built(folder, batch_size=1, task="text-classification") == []
    assert built(folder, seq_len=5) == EVERYTHING
    assert built(folder, recipe="stock") == ["program", "artifact"]
    assert built(folder, iree_flags=("--iree-llvmcpu-loop-unrolling",)) == ["artifact"]

    weights = load_file(folder / "model.safetensors")
    weights["classifier.bias"][0] += 1e-3
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert built(folder) == EVERYTHING
    (folder / "vocab.txt").write_text("other")
    assert built(folder) == ["artifact"]

    with monkeypatch.context() as patch:
        resolve = artifact.ask_target

        def with_one_more_feature(*arguments):
            target = resolve(*arguments)
            return Target(target.architecture, target.cpu, (*target.features, "later"))

        patch.setattr(artifact, "ask_target", with_one_more_feature)
        assert built(folder) == ["artifact"]
    with monkeypatch.context() as patch:
        version = packages.installed_version
        patch.setattr(packages, "installed_version", lambda name: "9.0" if name == "transformers" else version(name))
        assert built(folder)[:2] == ["golden", "program"]
    with monkeypatch.context() as patch:
        patch.setattr(run_module, "code_hash", lambda: "edited")
        assert built(folder) == EVERYTHING


@pytest.mark.slow
def test_a_users_file_and_what_it_imports(built, tmp_path):
    (tmp_path / "helper.py").write_text("SCALE = 2")
    model = write_model(tmp_path, "return self.layer(x) * helper.SCALE", "import helper")
    assert built(model) == EVERYTHING
    assert built(model) == []
    (tmp_path / "helper.py").write_text("SCALE = 30")
    assert built(model) == EVERYTHING
    write_model(tmp_path, "return self.layer(x) + helper.SCALE", "import helper")
    assert built(model) == EVERYTHING
