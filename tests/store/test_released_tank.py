"""A tank that release 0.1.0 wrote, with one build of a linear layer and a ReLU for any x86-64 CPU."""

import json
import platform
import tarfile
from pathlib import Path

import numpy as np
import pytest

import sharkbench
from sharkbench.store.cache import Cache
from sharkbench.store.maintenance import verify_remote
from sharkbench.store.remotes import open_remote
from sharkbench.store.tank import Tank
from sharkbench.tank import transfers
from tests.records import noise, push, shelve
from tests.support import run_cli

DIGEST = "fd00139538e49d462b66c1c6796044b3eb7fe8d042d46ff7b06d44e89fecc34c"


@pytest.fixture
def tank(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    with tarfile.open(Path(__file__).parents[1] / "data/tank-format-1.tar.gz") as archive:
        archive.extractall(tmp_path / "tank", filter="data")
    return tmp_path / "tank"


def assert_gives_the_released_answer(folder):
    outputs = sharkbench.load(folder)(input=np.load(folder / "golden/set0_input0.npy"))
    expected = np.load(folder / "golden/set0_output0.npy")
    assert expected.any()
    np.testing.assert_allclose(outputs["output"], expected, rtol=1e-5, atol=1e-6)


def test_it_is_listed_and_stays_intact_when_it_is_pushed_to(tmp_path, tank):
    shelve(tmp_path / "other", "new", {"weights": noise(1)})
    push(tmp_path / "other", tank)
    run_cli("tank", "list", "--from", tank, "--json", tmp_path / "list.json", check=True)
    old, new = json.loads((tmp_path / "list.json").read_text())["records"]
    assert (old["names"], old["digest"], old["fit"]["cpu"], new["names"]) == (["net"], DIGEST, "x86-64", ["new"])
    with Cache(tmp_path / "cache") as cache:
        assert verify_remote(Tank(cache, open_remote(str(tank)))).faults == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the Artifact is for x86-64")
def test_its_artifact_is_pulled_by_its_digest_and_loads(tmp_path, tank):
    pulled = transfers.pull(str(tank), [f"net@sha256:{DIGEST}"], None, {}, tmp_path / "out")
    assert [row.digest for row in pulled.rows] == [DIGEST]
    assert_gives_the_released_answer(tmp_path / "out")


def test_its_program_is_compiled_where_its_artifact_does_not_fit(tmp_path, tank):
    options = {"iree_flags": ["--iree-opt-const-eval=false"]}
    (result,) = transfers.pull(str(tank), ["net"], None, options, tmp_path / "out").results
    assert result.status == "ok"
    assert_gives_the_released_answer(tmp_path / "out")
