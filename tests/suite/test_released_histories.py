"""What earlier versions stored still opens.

history-caafde1.tar.xz is what that commit wrote for two real nights of three Artifacts: its history, its export with
Artifacts, and its report. The first night is accepted. In the second, which had --triage, m11 is slower and m12 no
longer compiles. m13 is an expected failure in both. history-format-1/ is older, and has no fields of triage.
"""

import json
import re
import shutil
import sqlite3
import tarfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from sharkbench.suite.history.database import open_history
from sharkbench.suite.history.exchange import export_nights, import_nights
from sharkbench.suite.history.naming import find_case
from sharkbench.suite.review import review_of
from tests.nights import invoke, invoke_for_json

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def released(tmp_path):
    with tarfile.open(DATA / "history-caafde1.tar.xz") as archive:
        archive.extractall(folder := tmp_path / "released", filter="data")
    return folder


@pytest.fixture(params=["in place", "history", "export.zip"])
def opened(request, released, history_folder):
    """Makes the released history the test's own, as it lies or by an import."""
    if request.param == "in place":
        shutil.copytree(released / "history", history_folder)
    else:
        assert "Imported 2 runs" in invoke("history", "import", released / request.param, "--with-artifacts").stdout


def losses(old, new, path=""):
    """The values of a JSON document that a later one lacks or has changed. It may gain fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [loss for key in old for loss in losses(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [loss for pair in zip(old, new, strict=True) for loss in losses(*pair, path)]
    return [] if old == new else [(path, old, new)]


def members(path):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    return {name: json.loads(each) if name.endswith(".json") else each for name, each in contents.items()}


def test_the_fixture_has_the_first_version_of_both_formats(released):
    with closing(sqlite3.connect(released / "history/history.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        outcomes = [json.loads(zlib.decompress(row[0])) for row in connection.execute("SELECT document FROM documents")]
    runs = [each for name, each in members(released / "export.zip").items() if name.startswith("runs/")]
    assert [run["format_version"] for run in runs] == [1, 1]
    assert sorted(map(json.dumps, outcomes)) == sorted(json.dumps(each) for run in runs for each in run["outcomes"])
    unused = [field for field in outcomes[0] if not any(outcome[field] for outcome in outcomes)]
    assert (unused, "check_version" in outcomes[0]) == ([], False)


def test_every_stored_field_and_file_is_read(opened, released, tmp_path):
    with open_history() as history:
        history.prune()
        export_nights(history, nights := history.nights(), tmp_path / "again.zip", with_artifacts=True)
        assert [history.counts(night) for night in nights] == [(3, 2, 0), (3, 1, 2)]
        assert {run for each in history.baselines("box", "ours").values() for run in each.values()} == {nights[0].id}
    assert losses(members(released / "export.zip"), members(tmp_path / "again.zip")) == []


def test_the_report_says_what_it_said(opened, released, tmp_path):
    then = json.loads((released / "results.json").read_text())
    for change in then["runs"][0]["changes"]:
        del change["text"]  # It is not stored, and its wording is free.
    now = invoke_for_json(tmp_path, "report", "-o", tmp_path / "site", "--with-private")
    assert losses(then, now) == []
    assert len(list((tmp_path / "site/reproducers").glob("*.zip"))) == 4


def test_a_case_is_found_by_the_id_in_its_kept_reproducer(opened):
    with open_history() as history:
        night = history.nights()[-1]
        for outcome in history.troubled(night):
            report = (history.blobs.folder / outcome.reproducer["REPORT.md"][0]).read_text()
            assert find_case(history, re.search(r"Case:\*\* (\w+)", report)[1], None) == (night, outcome)


def test_a_history_and_an_export_from_before_triage_open(tmp_path, history_folder):
    shutil.copytree(stored := DATA / "history-format-1", history_folder)
    with open_history() as old, open_history(tmp_path / "new") as new:
        import_nights(new, stored / "export.zip", False)
        for history in (old, new):
            review = review_of(history, history.nights()[-1])
            assert [outcome.state for outcome in review.outcomes] == ["ok", "failed"]
            assert review.changes and review.outcomes[0].race.speedup
