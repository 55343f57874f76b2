"""A night's reports other than the site's pages."""

import csv
import json
from xml.etree import ElementTree

import pytest

from sharkbench.errors import RequestError
from sharkbench.report.nights.files import NightFiles
from sharkbench.report.nights.items import items_of
from sharkbench.report.nights.tables import review_tables
from sharkbench.report.terminal import print_tables
from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Finding
from sharkbench.suite.review import review_of
from tests.nights import invoke, made_up, record, record_judged
from tests.report.histories import FLAG, passing


def printed(report, capsys):
    with open_history(report.history) as history:
        print_tables(review_tables(review_of(history, history.nights()[-1])))
    return capsys.readouterr().out


def rows_of(report):
    with (report.site / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_text_stays_text(troubled, capsys):
    root = ElementTree.parse(troubled.site / "junit.xml").getroot()
    assert [root[0].get(name) for name in ("tests", "failures", "skipped")] == ["6", "3", "1"]
    assert '=cmd|"><img' in root.findall(".//failure")[-1].get("message")
    assert rows_of(troubled)[3]["model"][:5] == "'=cmd"
    summary = (troubled.site / "summary.md").read_text()
    assert "<img" not in summary
    assert {line.replace("\\|", "").count("|") for line in summary.splitlines() if line.startswith("|")} == {6}
    text = printed(troubled, capsys)
    assert ("[red]" in text, "\x1b" in text) == (True, False)


def test_each_view_tells_a_failure_once_and_explains_both_errors(troubled, capsys):
    junit = ElementTree.parse(troubled.site / "junit.xml").find(".//testcase[2]/system-out").text
    for text in (printed(troubled, capsys), (troubled.site / "summary.md").read_text(), junit):
        (line,) = (line for line in text.splitlines() if "wrong numbers" in line)
        assert all(piece in line for piece in ("Passed on 3.13.0", "2.3e-01", "Reports show 7.6e-01"))


def test_each_view_names_its_runs_flags_and_what_it_was_compared_with(variants):
    nights, title = variants.nights, f"ours on IREE 3.14.0 with --iree-flag={FLAG}"
    flagged, accepted = (variants.site / "summary.md").read_text().split("\n## ")
    assert flagged.startswith(f"## {title}") and "first run with these options" in flagged
    assert f"Baseline: run {nights.old.id} (IREE 3.9.0)" in accepted
    assert ("### Accepted" in accepted, "### Findings" in accepted, "history accept" in accepted) == (
        True,
        False,
        False,
    )
    suites = list(ElementTree.parse(variants.site / "junit.xml").getroot())
    assert [(each.get("name"), each.get("failures")) for each in suites] == [("ours on IREE 3.14.0", "0"), (title, "0")]
    assert nights.old.id in suites[0].find("system-out").text
    runs = json.loads((variants.site / "results.json").read_text())["runs"]
    assert [(each["flags"], each["worse"], each["open"]) for each in runs] == [
        ("", True, False),
        (f"--iree-flag={FLAG}", False, False),
    ]
    assert variants.said.startswith(f"{title}, run {nights.flagged.id}.")
    assert invoke("history", "list", SHARKBENCH_HISTORY=variants.history).stdout.count(FLAG) == 1


def test_the_csv_has_what_the_pages_show(variants):
    *_, row, _ = rows = rows_of(variants)
    wanted = {"task": "fill-mask", "batch_size": "2", "seq_len": "16", "shape": "batch 2, length 16"}
    wanted |= {"compile_s": "1.5", "build_s": "9.0", "iree_flags": f"'{FLAG}", "run": variants.nights.flagged.id}
    assert {name: row[name] for name in wanted} == wanted
    assert rows[0]["baseline_run"] == variants.nights.old.id
    assert list(row).index("suite") == list(row).index("samples_per_s") + 1  # No earlier column has moved.
    page = (variants.site / f"cases/{row['case_id']}.html").read_text()
    assert all(text in page for text in ("1.5 s", "took 9.0 s", "fill-mask · batch 2, length 16"))


def test_accepting_closes_figures_and_leaves_an_unexpected_failure_open(tmp_path):
    with open_history(tmp_path) as history:
        for day, dispatches in enumerate((50, 80)):
            night = record_judged(history, day, [passing("a", dispatches), made_up("b", "failed")], accept=True)
        items = items_of(review_of(history, night))
    assert [(item.kind, item.state, item.is_old) for item in items] == [
        ("new failure", "open", True),
        ("dispatches up", "accepted", False),
        ("module size up", "accepted", False),
    ]


def test_a_finding_of_the_first_release_is_told_once_too(tmp_path):
    stored = [Finding(kind="dispatches up", text="From 50 to 80.", is_worse=True)]
    with open_history(tmp_path) as history:
        first = record(history, 0, [made_up("a", dispatches=50)])
        (item,) = items_of(
            review_of(history, record(history, 1, [made_up("a", dispatches=80).updated(findings=stored)]))
        )
    assert item.sentence == f"From 50 to 80. [since IREE 3.15.0rc0 (run {first.id[-6:]})]"


def test_a_site_replaces_and_deletes_only_what_an_earlier_one_wrote(variants, tmp_path):
    def report(*options, status=0):
        return invoke("report", "-o", tmp_path, *options, status=status, SHARKBENCH_HISTORY=variants.history)

    (tmp_path / "index.html").write_text("mine")
    assert "holds index.html" in report(status=2).stderr
    (tmp_path / ".sharkbench-report").touch()  # As release 0.1.0 left it, which had no such page.
    (tmp_path / "runs.html").write_text("mine")
    with pytest.raises(RequestError, match="holds runs"):
        NightFiles({"output": tmp_path})
    (tmp_path / "runs.html").unlink()
    report()
    assert (tmp_path / "variants.html").exists()
    (tmp_path / "runs/notes.html").write_text("mine")
    report("--run", variants.nights.old.id)
    assert {path.stem for path in tmp_path.glob("runs/*")} == {"notes", variants.nights.old.id}
    assert not (tmp_path / "variants.html").exists()
