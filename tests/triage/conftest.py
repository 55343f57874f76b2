import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from sharkbench.reproducers.document import Reproducer
from tests.faults import faulty_compiler
from tests.nights import build_folder, invoke_for_json, script
from tests.support import build_artifact, load_model, new_folder

MODEL = """import torch
{setup}

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(16, 24), torch.nn.LayerNorm(24)
        self.second, self.head = torch.nn.Linear(24, 19), torch.nn.Linear(19, 7)

    def forward(self, x):
        x = self.norm(self.first(x).relu())
        return self.head(self.second(x).tanh())


def make():
    torch.manual_seed(0)
    return Net(), (torch.randn(4, 16),)
"""


def write_net(folder, setup=""):
    (folder / "net.py").write_text(MODEL.format(setup=setup))
    return f"{folder / 'net.py'}:make"


def run_script(path, *arguments, tools=None):
    """With IREE's tools, and no sharkbench, on the path."""
    own = {"PATH": "/usr/bin:/bin", "IREE_TOOLS": str(tools or Path(sys.executable).parent), "PYTHON": sys.executable}
    return subprocess.run([path, *arguments], env=own, capture_output=True, text=True, cwd=os.sep)


def run_report(folder, parent, tools=None):
    """The report's own commands on the program that it quotes, in a folder that has nothing else."""
    report, empty = (folder / "REPORT.md").read_text(), new_folder(parent)
    program, commands = (re.search(rf"```{kind}\n(.*?)```", report, re.DOTALL)[1] for kind in ("mlir", "sh"))
    (empty / Reproducer.open(folder).mlir).write_text(program)
    own = {"PATH": f"{tools or Path(sys.executable).parent}:/usr/bin:/bin"}
    commands = re.sub("^pip install.*", "", commands)
    return subprocess.run(["sh", "-ec", commands], env=own, capture_output=True, text=True, cwd=empty)


def miscompiler_of(folder, right, wrong):
    """A build folder whose compiler reads one word as another."""
    compiler = build_folder(folder) / "tools/iree-compile"
    script(compiler, compiler.read_text().replace('"$text" |', f'"$text" | sed s/{right}/{wrong}/g |'))
    return folder


def reproducer_of(folder, *arguments):
    """A copy of what a failing `compile` leaves, since a reproducer must work anywhere."""
    found = invoke_for_json(folder, "compile", *arguments, "-o", folder / "artifact", status=1)
    source = found["results"][0]["reproducer"]
    assert f"A reproducer is in {source}" in found["said"]
    return Path(shutil.copytree(source, folder / "a copy"))


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    """An Artifact, so that building it again imports no PyTorch."""
    folder = tmp_path_factory.mktemp("net")
    return build_artifact(load_model(write_net(folder), folder), folder, "stock")


@pytest.fixture(scope="session")
def miscompiler(tmp_path_factory):
    """A build folder that makes the layer `second` slightly wrong."""
    return faulty_compiler(tmp_path_factory.mktemp("miscompiler"), "second", 4e-4)


@pytest.fixture(scope="session")
def wrong(net, miscompiler, tmp_path_factory):
    """The reproducer of `net` on the `miscompiler`."""
    return reproducer_of(tmp_path_factory.mktemp("wrong"), net, "--iree", miscompiler)


@pytest.fixture(autouse=True)
def history_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(tmp_path / "history"))


@pytest.fixture
def command(tmp_path):
    return partial(invoke_for_json, tmp_path)
