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


def run(*command, status=0, cwd=None, **variables):
    """With no checkout on the path, and with bytecode kept. Gives stdout, or after a refusal stderr."""
    env = os.environ | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""} | variables
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, cwd=cwd, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def environment_with(folder, wheel):
    venv.create(folder)
    install(folder / "bin", "--no-deps", wheel)
    return folder / "bin"


def install(bin_, *arguments):
    pip = [sys.executable, "-m", "pip", "--python", bin_ / "python", "install", "--no-compile"]
    run(*pip, "--constraint", ROOT / "tools/constraints.txt", *arguments)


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
    bin_ = environment_with(tmp_path / "env", wheel)
    install(bin_, "numpy", "iree-base-runtime")
    copy = shutil.copytree(bert_artifact, tmp_path / "copy")
    readme = (copy / "README.md").read_text()
    example = readme[readme.index("    import numpy") :].partition("\n\n`")[0]
    compare = "    print(numpy.allclose(outputs['logits'], numpy.load('golden/set0_output0.npy'), rtol=1e-4))"
    assert run(bin_ / "python", "-c", f"if True:\n{example}\n{compare}", cwd=copy).strip() == "True"

    assert "pip install typer" in run(bin_ / "sharkbench", "bench", copy, status=2)
    install(bin_, "typer", "rich", "psutil", "filelock", "platformdirs")
    assert " ok " in run(bin_ / "sharkbench", "bench", copy, *QUICK, cwd=tmp_path)

    for arguments in (("build", bert_artifact, "--name", "small"), ("push", tmp_path / "tank", "small")):
        assert run_cli("tank", *arguments).returncode == 0
    pull = [bin_ / "sharkbench", "tank", "pull", "small", "--from", "tank", "-o", "pulled"]
    elsewhere = {"cwd": tmp_path, "SHARKBENCH_CACHE": str(tmp_path / "cache")}
    assert "pip install fsspec" in run(*pull, status=2, **elsewhere)
    install(bin_, "pydantic", "fsspec", "tenacity")
    run(*pull, **elsewhere)
    assert " ok " in run(bin_ / "sharkbench", "bench", "pulled", *QUICK, **elsewhere)
