import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import build_artifact, load_model, run_cli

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


def run_script(script, *arguments, tools=None):
    """With IREE's tools, and no sharkbench, on the path."""
    own = {"PATH": "/usr/bin:/bin", "IREE_TOOLS": str(tools or Path(sys.executable).parent), "PYTHON": sys.executable}
    return subprocess.run([script, *arguments], env=own, capture_output=True, text=True, cwd=os.sep)


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    """An Artifact, so that building it again imports no PyTorch."""
    folder = tmp_path_factory.mktemp("net")
    return build_artifact(load_model(write_net(folder), folder), folder, "stock")


@pytest.fixture(autouse=True)
def history_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(tmp_path / "history"))


@pytest.fixture
def command(tmp_path):
    """Gives its JSON, with what it printed; or its error."""

    def run(*arguments, status=0):
        done = run_cli(*arguments, "--json", tmp_path / "found.json")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status == 2 else json.loads((tmp_path / "found.json").read_text()) | {"said": done.stdout}

    return run
