"""Runs the manual's code blocks as a reader would, page by page.

A `sh` block holds commands. In a `console` block they start with `$`, and some of what they print follows: numbers may
differ, and `...` stands for anything. A command that is to fail ends in `# exits N`. A block that starts with a file's
name in a comment is written to that file, and any other `python` block is run.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import run_cli

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"))}
# These take seconds, and download nothing. tank/test_docs.py runs all the others.
QUICK_PAGES = (
    "catalog.md", "coverage.md", "method.md", "mlir.md", "models.md", "precision.md", "results.md", "support.md",
    "tank.md",
)  # fmt: skip
RELEASED = tomllib.loads((ROOT / "tests/data/released-names.toml").read_text())
NUMBER = r"\b[0-9a-f]{12,}\b|\d[\d.,]*(?:e[-+]\d+)?"


@dataclass
class Step:
    """`kind` is `sh`, `python`, or the name of a file to write."""

    kind: str
    text: str
    shown: list[str] = field(default_factory=list)


def steps_of(page):
    steps = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE):
        if named := re.match(r"(?:#|//) (\S+\.\w+)\n", block):
            steps.append(Step(named[1], block))
        elif language == "python":
            steps.append(Step("python", block))
        elif language in ("sh", "console"):
            for line in block.splitlines():
                if language == "sh" or line.startswith("$ "):
                    steps.append(Step("sh", line.removeprefix("$ ")))
                else:
                    steps[-1].shown.append(line)
    return steps


def shell(command, folder):
    """With a history of the folder's own. A lone command of ours runs in this process, whose fork servers are warm."""
    environment = os.environ | {"SHARKBENCH_HISTORY": str(folder / "history")}
    if re.fullmatch(r"sharkbench [\w .,:/=-]+", command):
        done = run_cli(*command.split()[1:], cwd=folder, env=environment)
    else:
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(["bash", "-ec", command], cwd=folder, env=environment, capture_output=True, text=True)
    expected = re.search(r"# exits (\d+)$", command)
    assert done.returncode == int(expected[1] if expected else 0), f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def is_excerpt(shown, printed):
    def plain(line):
        return " ".join(re.sub(NUMBER, "0", line).split())

    lines = map(plain, printed.splitlines())
    patterns = (".*".join(re.escape(plain(part)) for part in line.split("...")) for line in shown if line != "...")
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def run_page(page, folder, stand_ins=None):
    """`stand_ins` replace parts of commands. The home folder is always `folder`."""
    for step in steps_of(page):
        if step.kind == "python":
            (folder / "example.py").write_text(step.text)
            shell("python example.py", folder)
        elif step.kind == "sh":
            command = step.text
            for old, new in {"~/": f"{folder}/home/", **(stand_ins or {})}.items():
                command = command.replace(old, new)
            printed = shell(command, folder)
            assert is_excerpt(step.shown, printed), f"{command}\n{printed}"
        else:
            (folder / step.kind).parent.mkdir(exist_ok=True)
            (folder / step.kind).write_text(step.text)


def keys_in(value, parent=""):
    """Each key at any depth, alone and as PARENT.KEY."""
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each, parent)}
    if isinstance(value, dict):
        return {name for key, each in value.items() for name in (key, f"{parent}.{key}", *keys_in(each, key))}
    return set()


def unwritten_fields(document, folder):
    """Runs the commands of one of RELEASED's JSON documents."""
    for command in document["run"].splitlines() if "is_quick" in document else [document["run"]]:
        shell(command, folder)
    written = keys_in([json.loads(path.read_text()) for path in folder.glob(document.get("files", "*.json"))])
    return [name for name in document["fields"].split() if name not in written]
