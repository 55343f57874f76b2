import csv
from xml.etree import ElementTree

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from sharkbench.core.case import Case
from sharkbench.core.result import Latency, Result, Speedup
from sharkbench.report.files import ReportFiles
from sharkbench.report.nights.tables import review_tables
from sharkbench.report.terminal import print_tables
from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Expected, Finding
from sharkbench.suite.review import review_of
from tests.browser import chromium
from tests.nights import made_up, record
from tests.support import run_cli

HOSTILE = '=cmd|"><img src=x onerror=alert(1)>`[red]\x1b[2J\uffff]]>'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    worse = {"findings": [Finding(kind="new failure", text=HOSTILE, is_worse=True)]}
    expected = {"expected": Expected(cause="It is known.", fault="iree")}
    steady = [made_up("vit", "wrong").model_copy(update=expected), made_up("bert", case={"target": "vulkan"})]
    with open_history(folder / "history") as history, pytest.MonkeyPatch.context() as patch:
        for day in range(3):
            record(history, day, [made_up("bert", ratio=1.01, dispatches=50), made_up(HOSTILE), *steady])
        failing = made_up(HOSTILE, "failed", error=HOSTILE).model_copy(update=worse)
        record(history, 3, [made_up("bert", ratio=0.8, verdict="slower", dispatches=70), failing, *steady])
        patch.setenv("SHARKBENCH_HISTORY", str(folder / "history"))
        done = run_cli("report", "-o", folder / "site")
    assert done.returncode == 0, done.stderr
    return folder / "site"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def texts(browser, selector):
    return [each.text for each in browser.find_elements(By.CSS_SELECTOR, selector) if each.is_displayed()]


def test_every_page_works_offline_and_text_stays_text(site, browser):
    pages = list(site.rglob("*.html"))
    assert len(pages) == 5 + 4
    for page in pages:
        browser.get(page.as_uri())
        assert (browser.get_log("browser"), browser.find_elements(By.TAG_NAME, "img")) == ([], [])
        links = browser.execute_script(
            "return [...document.querySelectorAll('[href], [src]')].map(e => e.href || e.src)"
        )
        assert {link for link in links if not link.startswith((site.as_uri(), "data:"))} == set()
        assert all(
            (site / link.removeprefix(f"{site.as_uri()}/")).exists() for link in links if link.startswith("file")
        )


def test_it_opens_on_what_changed_and_each_row_has_its_command(site, browser):
    browser.get((site / "index.html").as_uri())
    assert texts(browser, "h1") == ["1 Case got worse."]
    assert texts(browser, ".wide:first-of-type .tag") == ["dispatches up", "new failure", "slower"]
    browser.find_element(By.CSS_SELECTOR, ".again summary").click()
    assert texts(browser, ".again pre") == [made_up("bert").planned.command]
    browser.find_element(By.LINK_TEXT, "bert").click()
    assert texts(browser, "figcaption b") == ["0.80x", "70"]


def test_the_grid_filters_and_sorts(site, browser):
    def models():
        return [name[:4] for name in texts(browser, "tbody td:first-child")]

    browser.get((site / "grid.html").as_uri())
    assert texts(browser, "th") == ["model", "cpu, stock, fp32", "vulkan, stock, fp32"]
    for order in (["=cmd", "vit", "bert"], ["bert", "vit", "=cmd"]):
        browser.find_elements(By.CSS_SELECTOR, "th button")[1].click()
        assert models() == order
    Select(browser.find_element(By.ID, "state")).select_by_value("worse")
    assert models() == ["=cmd"]
    Select(browser.find_element(By.ID, "state")).select_by_index(0)
    browser.find_element(By.ID, "search").send_keys("VIT")
    assert (models(), texts(browser, "#count")) == (["vit"], ["1 of 3 models"])


def test_failures_show_their_logs_and_speed_its_error_bars(site, browser):
    browser.get((site / "failures.html").as_uri())
    assert texts(browser, "pre.log")[0].startswith('log: =cmd|"><img')
    browser.get((site / "speed.html").as_uri())
    one, interval = (each.rect for each in browser.find_elements(By.CSS_SELECTOR, ".bar line"))
    assert interval["x"] < interval["x"] + interval["width"] < one["x"]


def test_the_other_formats_keep_text_as_text(site, capsys):
    root = ElementTree.parse(site / "junit.xml").getroot()
    assert [root[0].get(name) for name in ("tests", "failures", "skipped")] == ["4", "1", "1"]
    assert root.find(".//failure").get("message").startswith('=cmd|"><img')
    rows = list(csv.DictReader((site / "results.csv").open(newline="")))
    assert (rows[1]["model"][:5], rows[0]["dispatches"], rows[0]["speedup_vs_baseline"]) == ("'=cmd", "70", "0.8")
    summary = (site / "summary.md").read_text()
    assert "<img" not in summary
    assert {line.replace("\\|", "").count("|") for line in summary.splitlines() if line.startswith("|")} == {6}
    with open_history(site.parent / "history") as history:
        print_tables(review_tables(review_of(history, history.nights()[-1])))
    printed = capsys.readouterr().out
    assert ("[red]" in printed, "\x1b" in printed) == (True, False)


def test_a_report_replaces_only_an_earlier_report(site, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(site.parent / "history"))
    (tmp_path / "index.html").write_text("mine")
    assert (run_cli("report", "-o", tmp_path).returncode, (tmp_path / "index.html").read_text()) == (2, "mine")
    assert run_cli("report", "-o", site).returncode == 0


def test_results_make_one_page(tmp_path, browser):
    def timed(engine, other, ratio):
        speedup = {other: Speedup(ratio, ratio * 0.9, ratio * 1.1)}
        return Result(Case(HOSTILE), engine, "ok", 2, "a CPU", latency_ms=Latency(1, 2, [], []), speedup=speedup)

    ReportFiles({"html": tmp_path / "page.html"}).write([timed("iree", "ort", 2), timed("ort", "iree", 0.5)])
    browser.get((tmp_path / "page.html").as_uri())
    assert (browser.get_log("browser"), browser.find_elements(By.TAG_NAME, "img")) == ([], [])
    assert texts(browser, ".verdict") == ["iree wins: it is 2.00 times as fast as ort."]
    assert len(browser.find_elements(By.CSS_SELECTOR, ".bar")) == 1
