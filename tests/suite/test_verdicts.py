"""No loss of a baseline, of the history or of disk space passes for a verdict."""

import json
import shutil
import zipfile
from collections import namedtuple
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from sharkbench.core.result import Check
from sharkbench.errors import MachineError, RequestError, StageError
from sharkbench.pipeline.run import open_run
from sharkbench.report.nights.files import NightFiles
from sharkbench.report.nights.junit import to_junit
from sharkbench.report.nights.tables import review_tables
from sharkbench.report.nights.wording import tally
from sharkbench.request.settings import Settings
from sharkbench.suite.baselines import Baselines
from sharkbench.suite.changes import changes_between
from sharkbench.suite.expectations import judge_statuses, update_expectations
from sharkbench.suite.history.database import open_history
from sharkbench.suite.history.exchange import export_nights, import_nights
from sharkbench.suite.night import CHECK_VERSION, Finding
from sharkbench.suite.review import review_of
from tests.nights import build_folder, invoke, made_up, record
from tests.support import run_cli

FULL = 'echo "RESOURCE_EXHAUSTED; write failed, possibly out of disk space or device lost" >&2; exit 1'


def checked(name, conclusive=True, version=CHECK_VERSION):
    outcome, check = made_up(name), Check(0, 0, "torch", 3, False, conclusive=conclusive)
    return outcome.model_copy(update={"result": replace(outcome.result, check=check), "check_version": version})


def test_a_run_that_only_compiled_is_no_baseline_for_a_race():
    with open_history() as history:
        nights = [record(history, day, [made_up("a", status)]) for day, status in enumerate(("compiled", "ok", "ok"))]
        assert Baselines(history, "box", "ours").for_race(made_up("a"))[0] == nights[1]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_history_that_was_emptied_is_refused_and_its_files_stay(history_folder, is_deleted):
    with open_history() as history:
        record(history, 0, [made_up("a")])
        history.blobs.folder.mkdir()
        (kept := history.blobs.folder / ("0" * 64)).write_text("an Artifact")
    history.path.unlink() if is_deleted else history.path.write_bytes(b"")
    for _ in range(2):
        with pytest.raises(RequestError, match="Restore it"), open_history():
            pass
    assert kept.exists()
    history.path.unlink(missing_ok=True)
    shutil.rmtree(history.blobs.folder)
    with open_history() as anew:
        assert anew.nights() == []


def test_a_fresh_empty_file_becomes_a_history_once(tmp_path):
    (path := tmp_path / "history.db").touch()
    with open_history(path) as history:
        record(history, 0, [made_up("a")])
        history.blobs.folder.mkdir()
        (mine := history.blobs.folder / "notes.txt").touch()
        history.prune()
    assert mine.exists()
    path.write_bytes(b"")
    with pytest.raises(RequestError, match="is empty"), open_history(path):
        pass


def test_a_full_disk_stops_the_night_and_resume_goes_on(nightly, tmp_path):
    (full := tmp_path / "full").touch()
    build = build_folder(tmp_path / "build", {12: f"[ ! -e {full} ] || {{ {FULL}; }}"})
    said = nightly("two", "--iree", build, status=2)
    assert "disk is full" in said and "--resume" in said
    full.unlink()
    assert "2 Cases: 2 ok" in invoke("nightly", "--resume").stdout


def test_any_failure_on_a_disk_with_no_room_is_the_machines(monkeypatch):
    with open_run(Settings()) as run, run.pool.worker((), "lower") as worker:
        with pytest.raises(MachineError, match="disk is full"):
            worker.call("lower", shutil.copyfile, __file__, "/dev/full")
        with pytest.raises(StageError):
            worker.call("lower", int, "no number")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(0))
        with pytest.raises(MachineError, match="disk is full"):
            worker.call("lower", int, "no number")


def test_a_byte_that_is_not_utf8_costs_no_other_case(catalog, tmp_path):
    odd, gone = shutil.copytree(catalog / "m11", tmp_path / "caf\udce9"), tmp_path / "gone\udcff"
    gone.mkdir()
    files = ("-o", tmp_path / "site", "--expectations", tmp_path / "expected.toml", "--update-expectations")
    done = run_cli("nightly", odd, gone, catalog / "m12", *files)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "site/results.json").read_text())["results"]
    assert [each["status"] for each in results] == ["ok", "failed", "ok"]
    with open_history() as history, open_history(tmp_path / "other") as other:
        export_nights(history, history.nights(), tmp_path / "runs.zip", False)
        ((night, _),) = import_nights(other, tmp_path / "runs.zip", False)
        assert [each.case_id for each in review_of(other, night).outcomes] == [each["case_id"] for each in results]


def test_expected_wrong_numbers_do_not_excuse_a_crash_in_the_check(tmp_path):
    expectations = update_expectations(tmp_path / "expected.toml", [made_up("m", "wrong", error="off by 3e-2")])
    later = [made_up("m", "wrong", error="NaN in logits"), made_up("m", "failed", "check", "The worker crashed")]
    (met, _), (_, new) = (judge_statuses([each], expectations)[0] for each in later)
    assert met and (new.kind, new.is_worse) == ("new failure", True)
    assert judge_statuses([checked("m", conclusive=False)], expectations) == [(None, None)]


def test_an_unproven_case_counts_as_no_pass():
    with open_history() as history:
        night = record(history, 0, [checked("a"), checked("b", conclusive=False)])
        review = review_of(history, night)
        assert history.counts(night) == (2, 1, 0)
    assert tally(review.outcomes) == "2 Cases: 1 ok, 1 unproven."
    assert [row[3] for row in review_tables(review)[0].rows] == ["ok", "unproven"]
    (skipped,) = ElementTree.fromstring(to_junit([review])).iter("skipped")
    assert skipped.get("message").startswith("unproven")


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (checked("m"), checked("m", False), [("no longer proven", True)]),
        (checked("m", version=1), checked("m", False), []),
        (checked("m", False), checked("m"), [("now passes", False)]),
        (checked("m", False), made_up("m", "compiled"), [("no longer runs", True)]),
        (made_up("m", "failed"), checked("m", False), [("now unproven", False)]),
        (made_up("m", "failed"), made_up("m", "failed", error="otherwise"), [("another cause", True)]),
    ],
)
def test_a_lost_proof_and_another_cause_are_worse(before, after, found):
    assert [(each.kind, each.is_worse) for each in changes_between(before, after)] == found


# What Jenkins' junit-10.xsd says of each element: the attributes that it needs, those that it allows, and its children.
JUNIT_10 = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": (
        "name tests failures errors",
        "group time skipped timestamp hostname id package file log url",
        "testsuite properties testcase system-out system-err",
    ),
    "testcase": ("name", "time classname group", "skipped error failure system-out system-err"),
    "failure": ("", "type message", ""),
    "skipped": ("", "type message", ""),
    "system-out": ("", "", ""),
}


def test_the_junit_file_is_valid_for_jenkins():
    worse = made_up("b", "failed").model_copy(update={"findings": [Finding(kind="new", text="It", is_worse=True)]})
    with open_history() as history:
        review = review_of(history, record(history, 0, [made_up("a"), worse, made_up("c", "skipped")]))
    elements = list(ElementTree.fromstring(to_junit([review])).iter())
    assert {element.tag for element in elements} == JUNIT_10.keys()
    for element in elements:
        needed, allowed, children = (set(words.split()) for words in JUNIT_10[element.tag])
        assert needed <= element.attrib.keys() <= needed | allowed
        assert {child.tag for child in element} <= children


def test_an_export_replaces_only_an_export(tmp_path):
    with zipfile.ZipFile(mine := tmp_path / "inputs.npz", "w") as archive:
        archive.writestr("x.npy", "mine")
    with open_history() as history:
        nights = [record(history, 0, [made_up("a")])]
        for path in (mine, history.path):
            before = path.read_bytes()
            with pytest.raises(RequestError, match="would overwrite"):
                export_nights(history, nights, path, False)
            assert path.read_bytes() == before
        for _ in range(2):
            export_nights(history, nights, tmp_path / "runs.zip", False)


@pytest.mark.parametrize("kind", ["json", "csv", "markdown", "junit"])
def test_a_report_replaces_neither_an_input_nor_a_file_of_another_kind(tmp_path, kind):
    path = str(tmp_path / "report")
    with open_history() as history:
        review = review_of(history, record(history, 0, [made_up("a")]))
        for _ in range(2):
            NightFiles({kind: path}).write(history, [review])
        for options in ({kind: history.path}, {kind: path, "text_file": [path]}, {kind: path, "expectations": path}):
            with pytest.raises(RequestError, match="would overwrite"):
                NightFiles(options)
    with pytest.raises(RequestError, match="would overwrite"):
        NightFiles({"junit" if kind == "json" else "json": path})
