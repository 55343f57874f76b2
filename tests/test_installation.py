"""The package as users install it. These tests download from the package index."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import QUICK, run_cli

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def environment_with(folder, wheel, *packages):
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile"]
    run(*pip, "--no-deps", wheel)
    if packages:
        run(*pip, "--constraint", ROOT / "tools/constraints.txt", *packages)
    return folder / "bin"


@pytest.mark.slow
def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path, wheel, bert_folder):
    bin_ = environment_with(tmp_path / "env", wheel)
    # It borrows the gigabytes of dependencies. A borrowed folder's own .pth files, and so the checkout, stay out.
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(bin_ / "python", "-c", "import sharkbench; print(sharkbench.__file__)", cwd=tmp_path).startswith(
        str(site)
    )
    table = run(
        bin_ / "sharkbench",
        "compile-and-bench",
        bert_folder,
        "--seq-len",
        7,
        *QUICK,
        "--html",
        "page.html",
        cwd=tmp_path,
    )
    assert "</style>" in (tmp_path / "page.html").read_text()
    assert table.count(" ok ") == 3
    assert (site / "sharkbench/catalog/data/models.toml").exists()


@pytest.mark.slow
def test_a_copied_artifact_runs_on_numpy_and_the_runtime_alone(tmp_path, wheel, bert_artifact):
    bin_ = environment_with(tmp_path / "env", wheel, "numpy", "iree-base-runtime")
    copy = shutil.copytree(bert_artifact, tmp_path / "copy")
    readme = (copy / "README.md").read_text()
    example = readme[readme.index("    import numpy") :].partition("\n\n`")[0]
    compare = "    print(numpy.allclose(outputs['logits'], numpy.load('golden/set0_output0.npy'), rtol=1e-4))"
    assert run(bin_ / "python", "-c", f"if True:\n{example}\n{compare}", cwd=copy).strip() == "True"

    refused = subprocess.run([bin_ / "sharkbench", "bench", copy], capture_output=True, text=True)
    assert (refused.returncode, "pip install typer" in refused.stderr) == (2, True)
    environment_with(tmp_path / "env", wheel, "typer", "rich", "psutil", "filelock", "platformdirs")
    assert " ok " in run(bin_ / "sharkbench", "bench", copy, *QUICK, cwd=tmp_path)

    for arguments in (("build", bert_artifact, "--name", "small"), ("push", tmp_path / "tank", "small")):
        assert run_cli("tank", *arguments).returncode == 0
    pull = [bin_ / "sharkbench", "tank", "pull", "small", "--from", "tank", "-o", "pulled"]
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"SHARKBENCH_CACHE": str(tmp_path / "cache")}}
    refused = subprocess.run(pull, capture_output=True, text=True, **elsewhere)
    assert (refused.returncode, "pip install fsspec" in refused.stderr) == (2, True), refused.stderr
    environment_with(tmp_path / "env", wheel, "pydantic", "fsspec", "tenacity")
    run(*pull, **elsewhere)
    assert " ok " in run(bin_ / "sharkbench", "bench", "pulled", *QUICK, **elsewhere)
