import re
import shutil
import zipfile
from pathlib import Path

import pytest

from sharkbench.core.result import Latency, Speedup
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import Settings
from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Race, Request
from sharkbench.suite.nightly import run_nightly
from sharkbench.suite.slowdown import slowdown_reproducer
from sharkbench.toolchains.folders import keep_installed_runtime
from sharkbench.triage.night import _Triage
from tests.nights import build_folder, invoke, invoke_for_json
from tests.triage.conftest import run_script


@pytest.fixture(scope="module")
def triaged_night(net, miscompiler, tmp_path_factory):
    """The history of a good night and of one with wrong numbers and --triage, and the Result of that."""
    folder = tmp_path_factory.mktemp("triaged")
    own = {"SHARKBENCH_HISTORY": folder / "history"}
    invoke("nightly", net, "--iree", build_folder(folder / "good"), **own)
    (result,) = invoke_for_json(folder, "nightly", net, "--iree", miscompiler, "--triage", status=1, **own)["results"]
    return folder / "history", result


@pytest.mark.slow
def test_a_new_cause_is_located_and_bisected_once(triaged_night, command, net, miscompiler, tmp_path):
    said = {each["kind"]: each["text"] for each in triaged_night[1]["triage"]}
    assert "second (Linear)" in said["locate"] and f"first bad one is {miscompiler}" in said["bisect"]
    shutil.copytree(triaged_night[0], tmp_path / "history")
    assert command("nightly", net, "--iree", miscompiler, "--triage", status=1)["results"][0]["triage"] == []


@pytest.mark.slow
def test_reduced_wrong_numbers_keep_inputs_and_a_reference(triaged_night, miscompiler):
    (said,) = (each["text"] for each in triaged_night[1]["triage"] if each["kind"] == "reduce")
    file, ops, ops_before = re.match(r"(.*/reduced.mlir) has (\d+) of the (\d+)", said).groups()
    assert int(ops) <= 3 < int(ops_before) and "second" in Path(file).read_text()
    assert "The first bad one is" in Path(file).with_name("REPORT.md").read_text()
    assert "The first bad one is" in Path(triaged_night[1]["reproducer"], "REPORT.md").read_text()
    script = Path(file).with_name("run.sh")
    assert [run_script(script, tools=tools).returncode for tools in (miscompiler / "tools", None)] == [1, 0]


@pytest.mark.slow
def test_the_site_offers_the_reduced_reproducer(triaged_night, miscompiler, tmp_path):
    history, result = triaged_night
    invoke("report", "-o", tmp_path / "site", "--with-private", SHARKBENCH_HISTORY=history)
    link = f"reproducers/{result['case_id']}-reduced.zip"
    assert link in (tmp_path / "site/failures.html").read_text()
    zipfile.ZipFile(tmp_path / "site" / link).extractall(tmp_path / "unpacked")
    (script,) = (tmp_path / "unpacked").glob("*/run.sh")
    assert run_script("sh", script, tools=miscompiler / "tools").returncode == 1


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
    invoke("history", "export", tmp_path / "runs.zip")
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(tmp_path / "ours"))
    invoke("history", "import", tmp_path / "runs.zip")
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


@pytest.mark.slow
def test_a_slowdown_has_its_difference_by_dispatch(net, tmp_path):
    race = Race(verdict="slower", baseline="", speedup=Speedup(1 / 1.5, None, None), latency_ms=Latency(10, 10, [], []))
    with open_run(Settings()) as run:
        side = net, keep_installed_runtime(run.cache)
        folder = slowdown_reproducer(run, side, side, race)
    assert "| matmul" in (folder / "REPORT.md").read_text()
    assert "times as long as the baseline" in run_script(folder / "run.sh").stdout
