import json
import subprocess
import sys

import pytest
import torch

from sharkbench.errors import RequestError
from sharkbench.store.cache import Cache
from sharkbench.toolchains.lookup import open_toolchain
from tests.nights import build_folder
from tests.support import QUICK, Function, build_artifact, results_in, run_cli, workload


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    def attend(_, x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x), x.sum(-1) > 0

    load = workload(Function(attend), (torch.randn(1, 2, 4, 8),))
    return build_artifact(load, tmp_path_factory.mktemp("attention"), "stock")


@pytest.mark.slow
def test_an_earlier_release_compiles_and_runs_on_its_own_runtime(attention, tmp_path):
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tmp_path / "wheels"]
    subprocess.run([*download, "iree-base-compiler==3.9.0", "iree-base-runtime==3.9.0"], check=True)
    done = run_cli("compile", attention, "--recipe", "stock", "--iree", tmp_path / "wheels", "-o", tmp_path / "old")
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "old/manifest.json").read_text())["runtime_version"] == "3.9.0"
    assert "needs IREE runtime 3.9.0" in run_cli("bench", tmp_path / "old").stderr
    assert run_cli("bench", tmp_path / "old", "--iree", "3.9", *QUICK, "--json", tmp_path / "out.json").returncode == 0
    assert results_in(tmp_path / "out.json")["iree"]["status"] == "ok"


def test_a_build_without_bindings_is_checked_by_its_tools_and_not_timed_beside_others(attention, tmp_path):
    options = (attention, "--recipe", "stock", "--iree", build_folder(tmp_path / "build"))
    assert run_cli("compile", *options, "-o", tmp_path / "out", "--json", tmp_path / "out.json").returncode == 0
    result = results_in(tmp_path / "out.json")["iree"]
    assert (result["status"], "+build." in result["toolchain"]["version"]) == ("ok", True)
    refused = run_cli("compile-and-bench", *options)
    assert (refused.returncode, "no bindings" in refused.stderr) == (2, True)


def test_a_build_is_known_by_its_binaries(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        first, same, compiler, runtime = (
            open_toolchain(cache, str(build_folder(tmp_path / "build", **options)), False)
            for options in ({}, {}, {"flags": "--other"}, {"call_ms": 1})
        )
    assert first.sha256 == same.sha256 == runtime.sha256 != compiler.sha256
    assert first.runtime.sha256 == same.runtime.sha256 == compiler.runtime.sha256 != runtime.runtime.sha256


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        ("tools/iree-compile", None, "has no tools/iree-compile"),
        ("tools/iree-run-module", None, "has no runtime"),
        (None, "iree_base_compiler-3.9.0-py3-none-any.whl", "no wheel of iree-base-runtime"),
    ],
)
def test_half_a_toolchain_is_refused(tmp_path, removed, added, message):
    build = build_folder(tmp_path / "build")
    (build / removed).unlink() if removed else (build / added).touch()
    with Cache(tmp_path / "cache") as cache, pytest.raises(RequestError, match=message):
        open_toolchain(cache, str(build), False)
