import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sharkbench.suite.history.database import open_history
from tests.nights import build_folder, invoke, invoke_for_json
from tests.support import SHARKBENCH, build_artifact, wait_until, workload

BREAK = 'echo "<stdin>:1:2: error: no lowering for tensor<2x11xf32>" >&2; exit 1'


def kinds(results):
    return {name: [finding["kind"] for finding in each["findings"]] for name, each in results.items()}


@pytest.mark.slow
def test_a_compiler_that_misbehaves_costs_one_case_each(nightly, tmp_path):
    hog = f'exec "{sys.executable}" -c "import time; x = b\'x\' * 1_500_000_000; time.sleep(99)"'
    build = build_folder(tmp_path / "build", {11: "kill -ABRT $$", 12: "exit 0", 13: "exec sleep 999", 14: hog})
    results = nightly("all", "--iree", build, "--timeout", 15, "--memory-limit", 1, "--jobs", 2, status=1)
    for name, piece in {"m11": "SIGABRT", "m12": "wrote no module", "m13": "timed out", "m14": "out of memory"}.items():
        assert (results[name]["stage"], kinds(results)[name]) == ("compile", ["new failure"])
        assert piece in results[name]["error"]
    assert results["m15"]["status"] == "ok"
    assert all(results["m15"]["signals"][name] > 0 for name in ("dispatches", "module_bytes", "compiler_bytes"))


def test_red_stays_red_until_it_is_expected_and_a_pass_is_then_reported(nightly, tmp_path):
    file = tmp_path / "team" / "expected.toml"
    options = ("--iree", build_folder(tmp_path / "build", {11: BREAK}), "--status-only")
    nightly("two", *options, status=1)
    red = nightly("two", *options, status=1)
    assert kinds(red) == {"m11": ["new failure"], "m12": []}
    assert "<stdin>:1:2" in red["m11"]["failure"]["log"]

    again = invoke(*shlex.split(red["m11"]["command"])[1:], status=1).stdout
    assert red["m11"]["case_id"] in again and "m12" not in again
    with open_history() as history:
        assert len(history.nights()) == 2

    assert "does not exist" in nightly("two", *options, "--expectations", file, status=2)
    assert nightly("two", *options, "--expectations", file, "--update-expectations")["m11"]["expected"]
    assert kinds(nightly("two", "--expectations", file, "--status-only"))["m11"] == ["unexpected pass"]


@pytest.mark.slow
def test_a_killed_run_resumes_without_repeating_a_case(catalog, tmp_path, monkeypatch):
    gate, calls = tmp_path / "gate", tmp_path / "calls"
    waiting = f"echo 12 >>{calls}; [ -e {gate} ] || sleep 999"
    build = build_folder(tmp_path / "build", {11: f"echo 11 >>{calls}", 12: waiting})
    command = [SHARKBENCH, "nightly", "--suite", "two", "--catalog", catalog, "--iree", build]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as killed:
        wait_until(lambda: calls.exists() and "12" in calls.read_text())
        assert "nothing to --resume" in invoke("nightly", "--resume", status=2).stderr
        killed.kill()
    gate.touch()
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "empty"))
    assert "2 Cases: 2 ok" in invoke("nightly", "--resume").stdout
    assert calls.read_text().split() == ["11", "12", "12"]
    with open_history() as history:
        assert [bool(night.finished) for night in history.nights()] == [True]


def test_a_build_that_changes_during_the_run_ends_it(nightly, tmp_path):
    build = build_folder(tmp_path / "build", {11: 'touch -d 2001-01-01 "$0"'})
    assert "changed during the run" in nightly("two", "--iree", build, status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--shard", "0/2"), "--shard is I/N"),
        (("--shard", "3/3"), "has no Case"),
        (("--case", "nothing"), "selects no Case"),
        (("--iree", "nowhere"), "neither a version nor a folder"),
        (("--iree", "3.1.0", "--offline"), "not in the cache"),
        (("--iree-flag=--iree-no-such-flag",), "refuses these flags"),
        (("--baseline", "latest"), "no latest run"),
        (("--cluster", "tcp://127.0.0.1:1"), "SHARKBENCH_TANK"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_no_run(nightly, options, message):
    assert message in nightly("two", *options, status=2)
    with open_history() as history:
        assert history.nights() == []


def test_a_suite_of_which_nothing_is_at_hand_is_no_pass():
    assert "Every Case was skipped" in invoke("nightly", "nobody/one", "nobody/two", "--offline", status=2).stderr


@pytest.mark.slow
def test_pytest_runs_the_same_cases_with_the_same_expectations(catalog, tmp_path):
    (file := tmp_path / "expected.toml").write_text(
        '[[expected_failures]]\ncause = "c"\nstage = "compile"\nfault = "iree"\nmodels = ["m11", "m13"]\n'
        'error = "no lowering"\n'
    )
    build = build_folder(tmp_path / "build", {11: BREAK, 12: BREAK})
    options = ["--suite=all", f"--catalog={catalog}", f"--iree={build}", f"--expectations={file}", "--target", "cpu"]
    command = [sys.executable, "-m", "pytest", "tank/", "-k", "not m15", "-n2", "-p", "no:cacheprovider", *options]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    assert "2 failed, 1 passed, 1 xfailed" in printed, printed
    assert "unexpected pass" in printed


@pytest.mark.slow
def test_a_new_toolchain_captures_nothing_again_and_a_fallback_is_reported(bert_folder, tmp_path):
    def night(*options, status=0):
        options = ("--seq-len", 7, "--recipe", "tuned", "--status-only", "--json", tmp_path / "night.json", *options)
        done = invoke("nightly", bert_folder, *options, status=status)
        return done, json.loads((tmp_path / "night.json").read_text())["results"][0]

    night()
    build = build_folder(tmp_path / "build", bindings=True)
    done, result = night("--iree", build)
    assert (result["status"], "artifact: compile" in done.stderr) == ("ok", True)
    assert ": load" not in done.stderr

    compiler = build / "tools/iree-compile"
    only_tuned = 'case "$*" in *--compile-to*) ;; *stack-allocation-limit*) kill -SEGV $$;; esac\ntext='
    compiler.write_text(compiler.read_text().replace("text=", only_tuned, 1))
    done, result = night("--iree", build, status=1)
    assert (result["recipe"], result["findings"][0]["kind"]) == ("stock", "new fallback")


def test_an_artifact_keeps_its_own_recipe(tmp_path):
    tuned = build_artifact(workload(torch.nn.Linear(5, 3), (torch.randn(2, 5),)), tmp_path, "tuned")
    (result,) = invoke_for_json(tmp_path, "nightly", tuned)["results"]
    assert (result["status"], result["recipe"]) == ("ok", "tuned")
