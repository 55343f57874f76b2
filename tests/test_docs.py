import re
import subprocess
import sys
from pathlib import Path

import pytest

from sharkbench.core.tuning import REWRITES
from tests.support import run_cli

ROOT = Path(__file__).parents[1]
USAGE = (ROOT / "docs/usage.md").read_text()


@pytest.mark.slow
def test_the_python_example_runs_as_a_script(tmp_path):
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", USAGE, re.DOTALL)[1])
    printed = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    assert re.match(r"iree ok .*\ntorch ok .*\n\[\[", printed)


@pytest.mark.parametrize("command", ["compile-and-bench", "compile", "bench", "run", "profile", "tune", "doctor"])
def test_every_option_is_documented(command):
    options = set(re.findall(r"--[a-z-]+", run_cli(command, "--help").stdout)) - {"--help", "--output"}
    assert options
    assert [option for option in options if f"`{option}" not in USAGE] == []


@pytest.mark.parametrize("command", ["list", "build", "push", "pull", "verify", "gc"])
def test_every_option_of_the_tank_is_documented(command):
    options = set(re.findall(r"--[a-z-]+", run_cli("tank", command, "--help").stdout)) - {"--help", "--output"}
    documented = USAGE + (ROOT / "docs/tank.md").read_text()
    assert options
    assert [option for option in options if f"`{option}" not in documented] == []


@pytest.mark.parametrize("command", ["nightly", "compare", "report", "history import"])
def test_every_option_of_nightly_runs_is_documented(command):
    options = set(re.findall(r"--[a-z-]+", run_cli(*command.split(), "--help").stdout)) - {"--help", "--output"}
    documented = USAGE + (ROOT / "docs/nightly.md").read_text()
    assert options
    assert [option for option in options if f"`{option}" not in documented] == []


def test_the_example_catalog_is_valid(tmp_path):
    (tmp_path / "models.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/catalog.md").read_text(), re.S)[1]
    )
    assert "support-classifier" in run_cli("tank", "list", "--suite", "ours", "--catalog", tmp_path).stdout


def test_every_rewrite_is_documented_in_order():
    assert re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE)[: len(REWRITES)] == list(
        REWRITES
    )


def test_the_docs_hold_the_table_of_what_is_valid():
    assert run_cli("doctor", "--support").stdout in (ROOT / "docs/support.md").read_text()
