"""`fuzz` against compilers with planted faults."""

import json
import os
import shutil
import signal
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sharkbench.core.case import Case
from sharkbench.errors.symptom import WRONG_NUMBERS
from sharkbench.fuzzing.building import build_and_check, symptom_in
from sharkbench.fuzzing.campaign import LIMITS
from sharkbench.fuzzing.filing import complete, write_reproducer
from sharkbench.fuzzing.findings import open_findings
from sharkbench.fuzzing.reduction import edited
from sharkbench.fuzzing.runs import latest_runs
from sharkbench.pipeline.run import open_run
from sharkbench.reproducers.document import Reproducer
from sharkbench.request.settings import Settings
from sharkbench.sources.fuzz.drawing import draw_program
from sharkbench.sources.fuzz.program import FuzzProgram, Leaf, Statement
from sharkbench.suite.history.database import open_history
from sharkbench.triage.releases import first_bad_release
from tests.browser import chromium, click, faults_of, off_screen, phone, texts
from tests.cluster import cluster
from tests.fuzzing.test_steering import finding_of
from tests.nights import build_folder, invoke, invoke_for_json
from tests.support import SHARKBENCH, wait_until
from tests.triage.conftest import run_script

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MISCOMPILES = {"*torch.aten.amax*": 'text=$(printf %s "$text" | sed s/torch.aten.amax/torch.aten.amin/)'}
CRASHES = {"*torch.aten.flip*": "kill -SEGV $$"}
# The first program of each is a few ops that IREE gets right, and this is one of them.
SEEDS = {"flip": 894, "amax": 522}


@pytest.mark.parametrize("op", SEEDS)
def test_the_seeds_here_suit_the_faults(op):
    ops = [each.op for each in draw_program(SEEDS[op], 0).statements]
    assert op in ops and len(ops) > 2, "The ops have changed. Look for other SEEDS."


def fuzz(folder, seed, *options, status=1):
    arguments = ("--seed", seed, "--count", 1, "--jobs", 1, "--offline", "-o", folder / "found", *options)
    return invoke_for_json(folder, "fuzz", *arguments, status=status, SHARKBENCH_HISTORY=folder / "history")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return build_folder(tmp_path_factory.mktemp("faulty"), MISCOMPILES | CRASHES, bindings=True)


@pytest.fixture(scope="module")
def fuzzed(faulty, tmp_path_factory):
    """A folder with a history and two findings, and the JSON of the run that made each."""
    folder = tmp_path_factory.mktemp("fuzzed")
    return folder, *(fuzz(folder, SEEDS[op], "--iree", faulty) for op in ("flip", "amax"))


@pytest.fixture
def copied(fuzzed, tmp_path):
    shutil.copytree(fuzzed[0] / "found", tmp_path / "found")
    return tmp_path


@pytest.mark.slow
def test_wrong_numbers_are_reduced_to_their_op_and_reported(fuzzed, faulty, tmp_path):
    _, _, run = fuzzed
    (finding,) = run["findings"]
    assert (run["schema"], run["programs"]) == (1, 1)
    assert (finding["status"], finding["stage"], finding["cause"]) == ("wrong", "check", "Wrong numbers from amax")
    assert (finding["ops"], finding["is_reduced"], finding["is_confirmed"], finding["fault"]) == (1, True, True, "iree")
    folder = Path(finding["reproducer"])
    assert folder.name in run["said"] and "1 new finding" in run["said"]
    report = (folder / "REPORT.md").read_text()
    assert all(each in report for each in ("torch.aten.amax", ".amax(", "iree-run-module", "expected:", "got:"))
    assert run_script(folder / "run.sh", tools=faulty / "tools").returncode == 1
    assert run_script(folder / "run.sh").returncode == 0
    model = f"{folder / 'model.py'}:build"
    invoke("compile", model, "--recipe", "stock", "--iree", faulty, "-o", tmp_path / "artifact", status=1)


@pytest.mark.slow
def test_a_crash_is_reduced_to_its_op(fuzzed):
    (finding,) = fuzzed[1]["findings"]
    assert (finding["status"], finding["stage"], finding["ops"], finding["is_confirmed"]) == (
        "failed",
        "compile",
        1,
        True,
    )
    assert finding["cause"] == "iree-compile was ended by SIGSEGV, from flip"
    assert Path(finding["reproducer"], "log.txt").read_text() == "It printed nothing.\n"


@pytest.mark.slow
def test_the_next_run_shows_only_what_is_new(fuzzed, faulty, copied, monkeypatch):
    skipping = fuzz(copied, SEEDS["amax"], "--iree", faulty, status=0)
    assert (skipping["programs"], skipping["states"], skipping["findings"]) == (0, {"skipped": 1}, [])
    monkeypatch.setattr("sharkbench.fuzzing.steering.MAX_SKIPPED", 0)
    meeting = fuzz(copied, SEEDS["amax"], "--iree", faulty, status=0)
    assert (meeting["findings"], [each["hits"] for each in meeting["known"]]) == ([], [2])
    assert meeting["known"][0]["id"] == fuzzed[2]["findings"][0]["id"] and "Nothing new" in meeting["said"]
    assert fuzz(copied, SEEDS["amax"], status=0)["states"] == {"ok": 1}


@pytest.mark.slow
def test_findings_are_a_suite_and_a_program_is_a_model(faulty, copied):
    def statuses(*options, status):
        arguments = ("nightly", copied / "found", "--status-only", *options)
        found = invoke_for_json(copied, *arguments, status=status, SHARKBENCH_HISTORY=copied / "history")
        return sorted(each["status"] for each in found["results"])

    assert statuses(status=0) == ["compiled", "ok"]
    assert statuses("--iree", faulty, status=1) == ["failed", "wrong"]
    arguments = (
        "compile",
        f"fuzz:{SEEDS['amax']}.0",
        "--recipe",
        "stock",
        "--iree",
        faulty,
        "-o",
        copied / "artifact",
    )
    assert invoke_for_json(copied, *arguments, status=1)["results"][0]["status"] == "wrong"


@pytest.mark.slow
def test_the_first_bad_release_is_searched_from_the_oldest(fuzzed, tmp_path):
    folder = Path(fuzzed[1]["findings"][0]["reproducer"])
    other = {"*torch.aten.flip*": "echo 'error: no lowering' >&2; exit 1"}
    lacking, good, bad, worse = (
        str(build_folder(tmp_path / str(number), faults)) for number, faults in enumerate((other, {}, CRASHES, CRASHES))
    )
    with open_run(Settings(offline=True)) as run:

        def search(*older):
            return first_bad_release(run, folder, Reproducer.open(folder), list(older))

        assert search(lacking, good, bad, worse)[1:] == (good, bad)
        assert search(bad, worse) == (f"No good release is known. It already fails so on {bad}.", None, None)
        assert search(lacking)[1:] == (None, None)


@pytest.mark.slow
def test_the_site_shows_them_with_or_without_a_night(fuzzed, tmp_path):
    folder, _, run = fuzzed
    (Path(run["findings"][0]["reproducer"]) / "my-notes.txt").write_text("private")
    history = {"SHARKBENCH_HISTORY": shutil.copytree(folder / "history", tmp_path / "history")}
    invoke("report", "-o", tmp_path / "alone", **history)
    invoke("nightly", run["findings"][0]["reproducer"], "--status-only", "-o", tmp_path / "night", **history)
    with chromium() as browser, phone(browser):
        for site in (tmp_path / "alone", tmp_path / "night"):
            browser.get((site / "index.html").as_uri())
            assert (faults_of(browser, site), off_screen(browser)) == ([], [])
            assert texts(browser, "#fuzzing .item") == ["wrong Wrong numbers from amax"]
            click(browser, "#fuzzing .item a")
            assert (faults_of(browser, site), off_screen(browser)) == ([], [])
            assert texts(browser, ".cause > summary") == [
                "wrong Wrong numbers from amax new · 1 program",
                "compile iree-compile was ended by SIGSEGV, from flip known · 1 program",
            ]
            assert "stopped" not in texts(browser, ".card")[0]
            assert "with --recipe stock" in texts(browser, ".card")[0] and ".amax(" in texts(browser, ".log")[0]
    with zipfile.ZipFile(tmp_path / "alone" / "reproducers" / f"{run['findings'][0]['id']}.zip") as archive:
        names = {Path(name).name for name in archive.namelist()}
    assert {"run.sh", "REPORT.md", "model.py"} <= names and "my-notes.txt" not in names


@pytest.mark.slow
def test_an_interrupted_run_on_a_cluster_keeps_the_findings_of_a_local_one(fuzzed, faulty, tmp_path):
    found, environment = tmp_path / "found", os.environ | {"SHARKBENCH_HISTORY": str(tmp_path / "history")}
    with cluster(tmp_path) as (address, _):
        arguments = [
            "--seed",
            SEEDS["flip"],
            "--iree",
            faulty,
            "--cluster",
            address,
            "--json",
            tmp_path / "run.json",
        ]
        command = [SHARKBENCH, "fuzz", "--offline", "-o", *map(str, [found, *arguments])]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                wait_until(lambda: any(found.glob("compile-flip-*/finding.json")) or process.poll() is not None)
            finally:
                process.send_signal(signal.SIGINT)
            assert "new finding" in process.communicate(timeout=60)[0] and process.returncode == 130
    with open_history(tmp_path / "history") as history:
        assert [(bool(each.new), each.is_finished) for each in latest_runs(history)] == [(True, False)]
    (local,), reported = fuzzed[1]["findings"], json.loads((tmp_path / "run.json").read_text())["findings"]
    (same,) = (each for each in reported if each["id"] == local["id"])
    assert same["program"] == local["program"]
    assert run_script(Path(same["reproducer"], "run.sh"), tools=faulty / "tools").returncode == 1


@pytest.mark.slow
def test_a_large_integer_that_is_off_by_one_is_no_noise(tmp_path):
    fault = {"*torch.aten.add*": """text=$(printf %s "$text" | sed 's/constant.int 7/constant.int 8/')"""}
    leaf = Leaf("x", tuple(np.arange(3) + 2**40 * number for number in range(1, 5)))
    program = FuzzProgram((leaf,), (Statement("y", "add", "{0} + 7", ("x",), "exact"),), ("y",))
    with open_run(Settings(iree=str(build_folder(tmp_path / "build", fault, bindings=True)))) as run:
        failure = build_and_check(run, Case("fuzz:1.1", recipe="bare"), program)
    assert 0 < failure.result.check.relative_error < 1e-11
    assert symptom_in(failure) == WRONG_NUMBERS


@pytest.mark.slow
@pytest.mark.parametrize(("summand", "symptom"), [(6, None), (7, WRONG_NUMBERS)])
def test_a_floats_last_digits_are_noise_unless_an_integer_is_wrong_too(tmp_path, summand, symptom):
    edits = "s/float 3.000000e+00/float 3.000010e+00/; s/constant.int 7/constant.int 8/"
    fault = {"*torch.aten.mul*": f"""text=$(printf %s "$text" | sed '{edits}')"""}
    leaf = Leaf("x", (np.float32([[9, 10, 11, 12]]),) * 4)  # Channels that never vary get the finest bounds.
    scaled = Statement("y", "mul", "{0} * 3.0", ("x",), "exact")
    large = Leaf("i", tuple(np.arange(3) + 2**40 * number for number in range(1, 5)))
    added = Statement("z", "add", f"{{0}} + {summand}", ("i",), "exact")
    program = FuzzProgram((leaf, large), (scaled, added), ("y", "z"))
    with open_run(Settings(iree=str(build_folder(tmp_path / "build", fault, bindings=True)))) as run:
        failure = build_and_check(run, Case("fuzz:1.1", recipe="bare"), program)
    assert failure.miss.output == "output_0" and symptom_in(failure) == symptom


@pytest.mark.slow
def test_a_single_wrong_integer_is_laid_at_irees_door(tmp_path):
    fault = {"*torch.aten.clamp*": """text=$(printf %s "$text" | sed 's/constant.int 7/constant.int 8/')"""}
    leaf = Leaf("x", tuple(np.array([number, 6 - number, 9]) for number in range(4)))
    program = FuzzProgram((leaf,), (Statement("y", "clamp", "{0}.clamp(max=7)", ("x",), "exact"),), ("y",))
    with open_run(Settings(iree=str(build_folder(tmp_path / "build", fault, bindings=True)))) as run:
        failure = build_and_check(run, Case("fuzz:1.1", recipe="bare"), program)
        finding = write_reproducer(run, finding_of(program), program, failure, tmp_path / "finding")
    assert "1 differ" in failure.result.error and (finding.fault, finding.ops) == ("iree", 1)


@pytest.mark.slow
def test_a_crash_of_pytorch_only_spoils_one_edit():
    program = draw_program(SEEDS["flip"], 0)
    crashing = replace(program.statements[0], code="__import__('os').abort()")
    with open_run(Settings()) as run:
        assert edited(run, "without_weights", program)
        assert edited(run, "without_weights", replace(program, statements=(crashing,))) is None


@pytest.mark.slow
def test_a_failure_before_iree_is_shown_by_the_reduced_program_with_its_axes(tmp_path):
    sizes = (6, 6, 4, 9)
    leaf = Leaf("x", tuple(np.linspace(number, 9, size, dtype=np.float32) for number, size in enumerate(sizes)))
    program = FuzzProgram(
        (leaf,), (Statement("y", "mul", "{0} * torch.sym_float({0}.shape[0])", ("x",), "rounded"),), ("y",)
    )
    case = Case("fuzz:1.1", recipe="bare")
    with open_run(Settings(offline=True, **LIMITS)) as run:
        failure = build_and_check(run, case, program)
        finding = write_reproducer(run, finding_of(program), program, failure, tmp_path / "finding")
        finding = complete(run, finding, tmp_path / "finding", [])
    assert "importer lacks sym_float" in failure.result.error
    assert (finding.fault, finding.is_confirmed) == ("before iree", True)
    assert "compile model.py:build --axis n0=4:9@x.0" in (tmp_path / "finding/REPORT.md").read_text()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--budget", 0), "--budget is in seconds"),
        (("--seed", -1), "--seed must be a whole number"),
        (("--count", 0), "--count"),
        (("--recipe", "fast"), "tuned"),
        (("--iree-flag=--no-such-flag",), "Correct --iree-flag"),
        (("--target", "cpu:pentium9"), "does not know --target"),
    ],
)
def test_a_bad_request_is_refused(tmp_path, options, advice):
    assert advice in fuzz(tmp_path, 1, *options, status=2)


def test_a_folder_that_cannot_be_used_is_refused(tmp_path):
    with open_findings(tmp_path / "found"):
        assert "Another fuzz run" in fuzz(tmp_path, 1, status=2)
    (tmp_path / "file").write_text("mine")
    assert "not a writable folder" in fuzz(tmp_path, 1, "-o", tmp_path / "file", status=2)
    assert "as in fuzz:1.20" in invoke("compile", "fuzz:one", "-o", tmp_path / "artifact", status=2).stderr
