"""Triage that takes too long for tests/: IREE's importer for ONNX, a run that fails, and MLIR files on Dask."""

import numpy as np
import pytest

from tests.nights import invoke_for_json
from tests.suite.test_scale import cluster
from tests.support import QUICK
from tests.triage.conftest import miscompiler_of, run_script, write_net
from tests.triage.programs import SQUARE, X, call, write_mlir


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for name in ("CACHE", "HISTORY"):
        monkeypatch.setenv(f"SHARKBENCH_{name}", str(tmp_path / name.lower()))


def test_wrong_numbers_that_pytorch_cannot_evaluate_are_reduced(tmp_path):
    bad, small = miscompiler_of(tmp_path / "bad", "onnx.Tanh", "onnx.Sin"), tmp_path / "small"
    found = invoke_for_json(tmp_path, "reduce", write_net(tmp_path), "--capture", "onnx", "--iree", bad, "-o", small)
    assert found["ops"] == 1 and "onnx.Tanh" in (small / "REPORT.md").read_text()
    assert [run_script(small / "run.sh", tools=tools).returncode for tools in (bad / "tools", None)] == [1, 0]


def test_mlir_files_are_checked_and_raced_on_a_cluster(tmp_path, monkeypatch):
    folder, adding = tmp_path / "tests", SQUARE.replace("mulf", "addf")
    write_mlir(folder / "a.mlir")
    write_mlir(folder / "b.mlir", adding)
    write_mlir(folder / "c.mlir", arrays=None)
    monkeypatch.setenv("SHARKBENCH_TANK", str(tmp_path / "tank"))
    with cluster(tmp_path) as (address, _):
        night = ("nightly", folder, "--cluster", address, "--min-change", 1000, *QUICK)
        first = invoke_for_json(tmp_path, *night, "--accept", status=1)["results"]
        write_mlir(folder / "a.mlir", adding, call("", [X], [X + X]))
        second = invoke_for_json(tmp_path, *night, status=1)["results"]
    assert [each["status"] for each in first] == ["ok", "wrong", "compiled"]
    assert second[0]["race"]["verdict"] == "equal"


def test_a_module_that_fails_on_a_later_set_is_reduced_on_that(tmp_path):
    """This compiler takes the dynamic size for a fixed one."""
    bad = miscompiler_of(tmp_path / "bad", "'?x'", "4x")
    arrays = call("1.", [X], [X * X]) | call("2.", [X[:3]], [X[:3] ** 2])
    path = write_mlir(tmp_path / "a.mlir", SQUARE.replace("4x", "?x"), arrays)
    found = invoke_for_json(tmp_path, "reduce", path, "--iree", bad, "-o", tmp_path / "small")
    assert found["is_finished"] and np.load(tmp_path / "small/golden/set0_input0.npy").shape == (3,)
    assert [run_script(tmp_path / "small/run.sh", tools=each).returncode for each in (bad / "tools", None)] == [1, 0]
