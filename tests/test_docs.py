import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sharkbench.cli.app import app
from sharkbench.core.recipe import REWRITES
from tests.nights import build_folder
from tests.support import QUICK, run_cli
from tests.tiny import save, save_tokenizer

ROOT = Path(__file__).parents[1]
USAGE = (ROOT / "docs/usage.md").read_text()


PAGES = {path.name: path.read_text() for path in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"))}
# The pages whose commands are run, with a tiny model in place of each real one, and a folder for a bucket.
QUICK_PAGES = ("README.md", "tank.md", "nightly.md", "tuning.md")
# These need a server, a GPU, another machine, a real failure or minutes.
NOT_QUICK = re.compile(r"http|URL|DIGEST|CASE|--target|--shard|shard\S*zip|compare 3|--budget|O2|--iree 3|--audio")


def commands_in(page):
    """Each line of its shell blocks that calls sharkbench, as its arguments."""
    lines = (line for block in re.findall(r"```sh\n(.*?)```", PAGES[page], re.DOTALL) for line in block.splitlines())
    words = (shlex.split(line, comments=True) for line in lines if line.startswith(("sharkbench ", "tools/run ")))
    return [each[1:] for each in words]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_has_only_real_options_and_every_link_leads_somewhere(page):
    for arguments in commands_in(page):
        done = CliRunner().invoke(app, [*arguments, "--help"])
        assert done.exit_code == 0, f"{arguments}: {done.output}"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = ROOT / ("" if (ROOT / page).exists() else "docs") / (target or page)
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        assert anchor in ("", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)), target


@pytest.mark.slow
@pytest.mark.parametrize("page", QUICK_PAGES)
def test_the_quick_commands_run(page, chat_folder, tmp_path, monkeypatch):
    classifier = save_tokenizer(save("BertForSequenceClassification", tmp_path / "classifier"))
    (tmp_path / "tiny.toml").write_text(f'[suites.smoke]\nmodels = ["{classifier}"]\n')
    for name in ("history", "cache"):
        monkeypatch.setenv(f"SHARKBENCH_{name.upper()}", str(tmp_path / name))
    stand_ins = {
        r"distilbert/.*|all-MiniLM-L6-v2|MODEL": classifier,
        r"HuggingFaceTB/.*": chat_folder,
        r"(~|/srv|/media/usb|s3://my-bucket)/tank": tmp_path / "tank",
        r"~/iree-build": build_folder(tmp_path / "build", bindings=True),
    }
    quick = [arguments for arguments in commands_in(page) if not NOT_QUICK.search(" ".join(arguments))]
    assert len(quick) > 2
    for arguments in quick:
        words = [next((own for name, own in stand_ins.items() if re.fullmatch(name, word)), word) for word in arguments]
        words += ["--catalog", "tiny.toml"] * ("smoke" in words) + ["--new-tokens", 4] * bool(
            {chat_folder, "chat"} & {*words}
        )
        words += QUICK * (words[0] in ("compile-and-bench", "bench", "profile"))
        for _ in range(1 + (words[0] == "nightly")):  # So that there is a previous run.
            done = run_cli(*words, cwd=tmp_path)
            assert done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"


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


@pytest.mark.parametrize("command", ["nightly", "compare", "report", "history import", "bisect", "reduce", "locate"])
def test_every_option_of_nightly_runs_is_documented(command):
    options = set(re.findall(r"--[a-z-]+", run_cli(*command.split(), "--help").stdout)) - {"--help", "--output"}
    documented = USAGE + (ROOT / "docs/nightly.md").read_text() + (ROOT / "docs/triage.md").read_text()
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
