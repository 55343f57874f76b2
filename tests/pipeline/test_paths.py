"""A tank stands in for a name, and never for a path."""

import shutil
from types import SimpleNamespace

import pytest

import sharkbench
from sharkbench.pipeline.intake import tank_may_stand_in
from sharkbench.tank.building import build_all
from sharkbench.tank.requests import gather_requests


def test_which_models_a_tank_may_stand_in_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "final").mkdir()
    (tmp_path / "net.py").touch()
    paths = ["final", "final/gone", "gone/", "./gone", "../gone", "~/gone", "/gone", "a/b/gone", "net.py:make"]
    names = ["gone", "owner/final", "architecture:bert", f"gone@sha256:{'0' * 12}"]
    assert [model for model in paths + names if tank_may_stand_in(SimpleNamespace(tank=object()), model)] == names


@pytest.mark.slow
def test_a_folder_that_lost_its_weights_gets_no_older_build(bert_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, shape = shutil.copytree(bert_folder, tmp_path / "runs/final"), {"batch_size": 2, "seq_len": 9}
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    assert build_all(gather_requests(["runs/final"], None, shape))[0].status == "ok"

    def compile(model):
        return sharkbench.compile(model, tmp_path / "out", offline=True, **shape)

    (folder / "model.safetensors").unlink()
    monkeypatch.chdir(folder.parent)
    for model in ("final", "final/", "./final", folder):
        with pytest.raises(sharkbench.RequestError, match="has no weights"):
            compile(model)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(folder)
    for model in ("runs/final", "./final", folder):
        with pytest.raises(sharkbench.RequestError, match=r"no folder|not a folder"):
            compile(model)
    with pytest.warns(UserWarning, match="the tank's build"):
        compile("final")
