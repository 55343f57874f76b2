"""A reproducer's script tells its own failure from any other end of the tool."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from sharkbench.core.case import Case
from sharkbench.errors.symptom import symptom_of
from sharkbench.reproducers import scripts
from sharkbench.reproducers.document import Reproducer
from sharkbench.reproducers.report import report_of
from tests.nights import script
from tests.triage.conftest import run_script

TRACE = " #4 0x7f mlir::linalg::PackOp::verify()"
CRASH, NO_MEMORY = "iree-compile was ended by SIGSEGV", "It ran out of memory."


@pytest.mark.parametrize(
    ("error", "ending", "status"),
    [
        (CRASH, "kill -SEGV $$", 1),
        (CRASH, f"echo '{TRACE}'; kill -SEGV $$", 1),
        (CRASH, "exit 245", 1),
        (CRASH, "echo ' #4 0x7f mlir::Block::erase()'; kill -SEGV $$", 125),
        (CRASH, "kill -KILL $$", 125),
        (CRASH, "kill -TERM $$", 125),
        (CRASH, "exit 247", 125),
        (NO_MEMORY, "echo 'LLVM ERROR: out of memory'; exit 1", 1),
        (NO_MEMORY, "kill -TERM $$", 125),
        (NO_MEMORY, "echo 'error: no such flag'; exit 1", 125),
        ("iree-compile exited with status 3.", "exit 3", 1),
        ("iree-compile exited with status 3.", "kill -KILL $$", 125),
    ],
)
def test_a_compiler_that_ends_for_another_reason_cannot_be_judged(tmp_path, error, ending, status):
    # As release 0.1.0 stored it, with only the message to tell how it ended.
    stored = {"kind": "compile", "case": {"model": "m"}, "stage": "compile", "error": error, "toolchain": {}}
    symptom = symptom_of(error, TRACE if error == CRASH else "")
    reproducer = Reproducer.from_json(stored | {"symptom": symptom, "mlir": "in.mlir", "limit": 1e9})
    script(tmp_path / "run.sh", scripts.run_script(tmp_path, reproducer, ""))
    script(tmp_path / "iree-compile", ending)
    assert run_script(tmp_path / "run.sh", tools=tmp_path).returncode == status


@pytest.mark.parametrize(
    ("symptom", "exit_status", "status"),
    [('It\'s "…"', 1, 1), ('It\'s "…"', 0, 1), (CRASH, 1, 125), (None, 0, 0), (None, 1, 125), (None, 2, 125)],
)
def test_a_failure_before_iree_is_told_from_others(tmp_path, symptom, exit_status, status):
    own = Reproducer("frontend", Case("m"), "capture", "", {}, 'It\'s "…"', command=str(tmp_path / "command"))
    replace(own, symptom=symptom).save(tmp_path)
    (tmp_path / "found.json").write_text(json.dumps({"reproducer": symptom and str(tmp_path)}, indent=1))
    script(tmp_path / "command", f'cp "{tmp_path}/found.json" "$4"; exit {exit_status}')
    script(tmp_path / "run.sh", scripts.run_script(tmp_path, own, ""))
    assert run_script(tmp_path / "run.sh").returncode == status


@pytest.mark.parametrize(("printed", "status"), [("needs --inputs FILE.npz with x: float32[3].", 1), ("Save it", 125)])
def test_a_refusal_is_known_by_its_cause_and_not_by_its_advice(tmp_path, printed, status):
    error = "/a/m.onnx needs --inputs FILE.npz with x: float32[2]. Save it with numpy.savez, one array for each input."
    own = Reproducer("frontend", Case("m"), "load", error, {}, symptom_of(error), command=str(tmp_path / "command"))
    script(tmp_path / "command", f"echo 'error: {printed}' >&2; exit 2")
    script(tmp_path / "run.sh", scripts.run_script(tmp_path, own, ""))
    assert run_script(tmp_path / "run.sh").returncode == status


def test_a_report_does_not_quote_the_users_text(tmp_path):
    case = Case("m", text=("private words",))
    own = Reproducer("frontend", case, "capture", "it broke", {}, command="sharkbench compile m --text='private words'")
    assert "private words" not in report_of(tmp_path, own, "", "")
    assert "private words" in scripts.run_script(tmp_path, own, "")


def test_a_slowdown_of_a_generation_races_its_steps():
    artifact = Path(__file__).parents[1] / "data/artifacts-format-2/text-generation"
    text = scripts.run_script(artifact, Reproducer("slowdown", Case("m"), "bench", "", {}, slowdown=1.5), "")
    assert re.findall(r"--function=(\w+)", text) == ["decode", "prefill"]
