import shutil
import zipfile

import pytest

from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Request
from sharkbench.suite.nightly import run_nightly
from sharkbench.triage.night import _Triage
from tests.faults import faulty_compiler
from tests.nights import build_folder
from tests.support import run_cli
from tests.triage.conftest import run_script


@pytest.mark.slow
def test_a_new_cause_is_triaged_once_and_published(command, net, tmp_path):
    good, bad = build_folder(tmp_path / "good"), faulty_compiler(tmp_path / "bad", "second", 0.01)
    command("nightly", net, "--iree", good)
    (result,) = command("nightly", net, "--iree", bad, "--triage", status=1)["results"]
    said = {each["kind"]: each["text"] for each in result["triage"]}
    assert "second (Linear)" in said["locate"] and f"first bad one is {bad}" in said["bisect"]
    assert "reduced.mlir has" in said["reduce"]

    assert run_cli("report", "-o", tmp_path / "site", "--with-private").returncode == 0
    link = f"reproducers/{result['case_id']}-reduced.zip"
    assert link in (tmp_path / "site/failures.html").read_text()
    zipfile.ZipFile(tmp_path / "site" / link).extractall(tmp_path / "unpacked")
    (script,) = (tmp_path / "unpacked").glob("*/run.sh")
    assert run_script("sh", script, tools=bad / "tools").returncode == 1

    assert command("nightly", net, "--iree", bad, "--triage", status=1)["results"][0]["triage"] == []


def test_a_case_id_finds_its_reproducer_and_its_toolchain(command, net, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    model, bad = shutil.copytree(net, tmp_path / "model"), build_folder(tmp_path / "bad", {19: "kill -ABRT $$"})
    found = command("nightly", model, "--iree", bad, "--triage", "--triage-budget", 0.001, status=1)
    (result,) = found["results"]
    assert f"A reproducer is in {result['reproducer']}" in found["said"]
    assert "budget ran out" in result["triage"][-1]["text"]
    for gone in (model, tmp_path / "cache"):
        shutil.rmtree(gone)
    assert command("reduce", result["case_id"], "-o", tmp_path / "small")["ops"] == 1
    assert "has no Case" in command("reduce", "0123456789ab", "-o", tmp_path / "small", status=2)
    assert "has its own" in command("locate", result["case_id"], "--precision", "fp16", status=2)


@pytest.mark.slow
def test_an_imported_runs_build_folder_runs_only_if_the_user_names_it(command, net, tmp_path, monkeypatch):
    ran, case = tmp_path / "ran", ("nightly", net, "--status-only", "--iree")
    theirs = build_folder(tmp_path / "theirs", {"*": f"touch {ran}"})
    (result,) = command(*case, theirs)["results"]
    assert run_cli("history", "export", tmp_path / "runs.zip").returncode == 0
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(tmp_path / "ours"))
    assert run_cli("history", "import", tmp_path / "runs.zip").returncode == 0
    ran.unlink()
    reduce = ("reduce", result["case_id"], "--rebuild", "-o", tmp_path / "small")
    assert f"add: --iree {theirs}" in command(*reduce, status=2)

    bad = build_folder(tmp_path / "bad", {19: "kill -ABRT $$"})
    with open_history() as history:
        review = run_nightly(history, Request(models=[str(net)], status_only=True, options={"iree": str(bad)}))
        (bisected,) = _Triage(history, review.night, review.outcomes[0], 60).after("bisect").triage
    assert f"--good {theirs} --bad {bad}" in bisected.text
    assert not ran.exists()

    assert "does not fail" in command(*reduce, "--run", result["run"], "--iree", theirs, status=2)
    assert ran.exists()


def test_a_slowdown_has_its_difference_by_dispatch(net, tmp_path):
    from sharkbench.pipeline.run import open_run
    from sharkbench.request.settings import Settings
    from sharkbench.suite.slowdown import slowdown_reproducer
    from sharkbench.toolchains.folders import keep_installed_runtime

    with open_run(Settings()) as run:
        side = net, keep_installed_runtime(run.cache)
        folder = slowdown_reproducer(run, side, side, 1.5, 10)
    assert "| matmul" in (folder / "REPORT.md").read_text()
    assert "times as long as the baseline" in run_script(folder / "run.sh").stdout
