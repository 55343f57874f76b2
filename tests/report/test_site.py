"""The site in Chromium, opened from disk."""

import zipfile
from dataclasses import replace

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from sharkbench.core.case import Case
from sharkbench.core.result import Latency, Result, Speedup
from sharkbench.report.files import ReportFiles
from sharkbench.report.nights.files import NightFiles
from sharkbench.suite.history.database import open_history
from sharkbench.suite.night import Request
from sharkbench.suite.review import review_of
from tests.browser import click, faults_of, off_screen, phone, texts
from tests.nights import invoke, made_up, record_judged
from tests.report import histories
from tests.report.histories import FILLED, FLAG, HOSTILE, passing

BERT, VIT, LLAMA, DBRX = (made_up(name).case_id for name in ("bert", "vit", "llama", "dbrx"))
LONG = 80


@pytest.fixture
def visit(browser):
    def go(report, page):
        browser.get("about:blank")  # Or an address that differs only after its # would not load.
        browser.get(f"{report.site.as_uri()}/{page}")

    return go


@pytest.fixture(scope="module")
def long(reported):
    return reported(histories.long, LONG)


def require_sound(browser, site, pages):
    """On a phone, where a fault of layout shows first."""
    assert pages
    with phone(browser):
        for page in pages:
            browser.get(page.as_uri())
            assert (page.name, faults_of(browser, site), off_screen(browser)) == (page.name, [], [])


def wait_for(browser, address):
    WebDriverWait(browser, 30, 0.02).until(lambda _: browser.current_url.endswith(address))


def test_every_page_works_offline_fits_a_phone_and_keeps_text_as_text(troubled, variants, browser):
    pages = list(troubled.site.rglob("*.html"))
    assert len(pages) == 7 + 6 + 4
    require_sound(browser, troubled.site, pages)
    require_sound(browser, variants.site, list(variants.site.glob("*.html")))


def test_the_first_page_has_each_failure_once_with_its_versions_and_the_next_command(troubled, browser, visit):
    first, _, before, last = troubled.nights
    visit(troubled, "index.html")
    assert texts(browser, "h1") == ["3 Cases got worse."]
    assert texts(browser, ".item .failed") == [*["new failure"] * 2, "dispatches up", "module size up", "slower"]
    vit, _, bert, _ = texts(browser, "article")
    assert "ours on IREE 3.14.0 new failure Passed on 3.13.0; now gives wrong numbers" in vit
    assert f"(+40.0%). against the baseline, IREE 3.11.0 (run {first.id[-6:]}) Since the run before: 51 to 70" in bert
    assert f"Run before run {before.id} (IREE 3.13.0) Baseline run {first.id}" in texts(browser, ".facts")[0]
    assert texts(browser, ".next pre") == [
        f"sharkbench locate {VIT} --run {last.id}",
        "sharkbench nightly --suite ours --iree 3.14.0 --update-expectations",
        f"sharkbench history accept {last.id}",
    ]
    click(browser, ".again summary")
    assert texts(browser, ".again pre") == [made_up("vit").planned.command]


def test_each_run_has_its_own_verdict_and_changes_and_accepted_findings_are_closed(variants, browser, visit):
    nights = variants.nights
    visit(variants, "index.html")
    assert texts(browser, "h1") == ["Nothing got worse.", "Accepted, with 1 Case that got worse."]
    flagged, accepted = texts(browser, ".verdict")
    assert all(text in flagged for text in (f"IREE 3.14.0 with --iree-flag={FLAG}", "04:48 UTC", "first run"))
    assert all(text in accepted for text in ("3.14.0, with no flags", "02:24 UTC", f"{nights.old.id} (IREE 3.9.0)"))
    assert ("history accept" in accepted, texts(browser, ".failed")) == (False, [])
    flagged, accepted = texts(browser, ".changes")
    assert "first run with these options" in flagged and "dispatches" not in flagged
    assert nights.new.id in accepted and "Accepted with this run" in accepted and "IREE 3.9.0" in accepted


def test_two_variants_stand_side_by_side(variants, browser, visit):
    visit(variants, "index.html")
    click(browser, "h2 a[href='variants.html']")
    assert "dispatches -29.3%" in texts(browser, ".facts")[0]
    assert texts(browser, "tbody tr")[0].startswith("bert ok ok -50.0% 80 → 40")
    assert texts(browser, "pre") == [f"sharkbench compare {variants.nights.new.id} {variants.nights.flagged.id}"]


def test_a_cases_page_has_both_ids_both_errors_and_whole_commands(troubled, browser, visit):
    visit(troubled, f"cases/{VIT}.html")
    assert f"Case {VIT}, or {FILLED.id} in its reproducer" in texts(browser, ".facts")[0]
    assert "2.3e-01 as a whole. Reports show 7.6e-01" in texts(browser, "pre.message")[0]
    pinned = f"{VIT} --run {troubled.nights[-1].id}"
    assert texts(browser, ".steps pre")[:3] == [
        f"sharkbench locate {pinned}",
        f"sharkbench bisect {pinned} --good 3.13.0 --bad 3.14.0",
        f"sharkbench reduce {pinned} -o reduced-{VIT}",
    ]
    assert texts(browser, ".download") == ["reproducer.zip"]
    with phone(browser):  # Where it wraps, a click must still select one line to paste.
        click(browser, ".steps pre")
        assert browser.execute_script("return getSelection().toString()").strip() == f"sharkbench locate {pinned}"


def test_a_red_night_leads_to_its_message_commands_and_reproducer(troubled, browser, visit):
    visit(troubled, f"cases/{LLAMA}.html")
    assert (texts(browser, ".legend span")[:2], texts(browser, ".strip .failed")) == (["ok", "failed"], ["3.12.0"])
    click(browser, ".strip .failed")
    assert texts(browser, ":target .message") == ["It crashed in a pass."]
    assert texts(browser, ":target .steps pre")[0].endswith(f"--run {troubled.nights[1].id} --good 3.11.0 --bad 3.12.0")
    link = browser.find_element(By.CSS_SELECTOR, ":target .download").get_dom_attribute("href")
    with zipfile.ZipFile(troubled.site / "runs" / link) as archive:
        assert archive.read(archive.namelist()[0]) == b"# The crash"


def test_the_grid_finds_models_ids_findings_and_messages(troubled, browser, visit):
    def found(words):
        visit(troubled, "grid.html")
        browser.find_element(By.ID, "search").send_keys(words)
        return texts(browser, "tbody td:first-child")

    searches = {"Dispatches up": "bert", FILLED.id: "vit", "logits": "vit", "known": "dbrx", "LLAMA": "llama"}
    assert {words: found(words) for words in searches} == {words: [model] for words, model in searches.items()}
    assert texts(browser, "#count") == ["1 of 5 models"]
    browser.find_element(By.LINK_TEXT, "llama").click()
    assert texts(browser, "h1") == ["llama ok"]


def test_the_grids_rows_agree_with_its_controls_after_going_back_and_after_a_reload(troubled, browser, visit):
    def shown():
        values = [browser.find_element(By.ID, name).get_attribute("value") for name in ("state", "search")]
        return *values, texts(browser, "tbody td:first-child")

    visit(troubled, "grid.html")
    Select(browser.find_element(By.ID, "state")).select_by_value("worse")
    browser.find_element(By.ID, "search").send_keys("3.13.0")
    browser.find_elements(By.CSS_SELECTOR, "th button")[1].click()
    before = shown()
    assert (before[:2], [name[:3] for name in before[2]]) == (("worse", "3.13.0"), ["vit", "=cm"])
    browser.find_element(By.LINK_TEXT, "vit").click()
    browser.back()
    assert shown() == before
    browser.refresh()
    assert shown() == before


def test_failures_show_their_logs_and_speed_its_intervals_and_baselines(troubled, browser, visit):
    visit(troubled, "failures.html")
    assert [text.rpartition("· ")[2] for text in texts(browser, ".cause > summary")] == [
        *["not expected"] * 2,
        "expected, fault: iree",
    ]
    assert texts(browser, "pre.log")[0].startswith('log: =cmd|"><img')
    visit(troubled, "speed.html")
    assert texts(browser, ".ticks span") == ["0.67x", "0.83x", "1x", "1.2x", "1.5x"]
    assert texts(browser, "tbody tr")[0].endswith(f"IREE 3.11.0 (run {troubled.nights[0].id[-6:]})")
    one, slower, faster = (
        each.rect
        for name in ("tr:first-child .one", ".interval")
        for each in browser.find_elements(By.CSS_SELECTOR, name)
    )
    assert slower["x"] + slower["width"] < one["x"] < faster["x"]


def test_a_chart_is_labelled_and_can_be_read_by_keyboard(troubled, browser, visit):
    visit(troubled, f"cases/{BERT}.html")
    assert texts(browser, "figcaption")[:2] == [
        "speed-up over its baseline 0.80x -20.0%",
        "dispatches 70 +40.0% since 3.11.0",
    ]
    assert texts(browser, "figure:nth-child(2) .span span") == ["3.11.0 2026-01-01", "3.14.0 2026-01-04"]
    browser.find_element(By.CSS_SELECTOR, ".strip a:last-child").send_keys(Keys.TAB * 2, Keys.LEFT)
    assert texts(browser, "figure:focus output") == ["51 (+2.0%) on IREE 3.13.0, 2026-01-03"]
    ActionChains(browser).send_keys(Keys.ENTER).perform()
    wait_for(browser, f"runs/{troubled.nights[2].id}.html#{BERT}")


def test_a_long_history_shows_where_things_changed_and_every_run_can_be_read(long, browser, visit):
    nights = long.nights
    visit(long, f"cases/{BERT}.html")
    assert texts(browser, "figure output")[0] == "Largest step: to 60 (+20.0%) on IREE 3.15.0rc10, 2026-01-11"
    assert any(row.startswith(f"{nights[10].id} 3.15.0rc10 ok, got worse 60") for row in texts(browser, ".history tr"))
    for case, style, message in ((LLAMA, "failed", "It crashed on night 24."), (DBRX, "expected", "it broke")):
        visit(long, f"cases/{case}.html")
        click(browser, f".strip .{style}")
        assert texts(browser, ":target .message") == [message]
    visit(long, "runs.html")
    assert texts(browser, "tbody td:first-child") == [night.id for night in reversed(nights)]
    for run, message in ((22, "It crashed on night 22."), (5, "It left the suite.")):
        visit(long, f"runs/{nights[run].id}.html")
        assert message in texts(browser, ".message")
    visit(long, f"runs/{nights[6].id}.html")
    assert texts(browser, ".item .tag") == ["removed"]
    pages = ["trends.html", "runs.html", f"cases/{LLAMA}.html", f"runs/{nights[25].id}.html"]
    require_sound(browser, long.site, [long.site / page for page in pages])


def test_a_case_that_drops_out_moves_no_trend(reported, browser, visit):
    def fill(history):
        for day, other in enumerate((passing("vit"), passing("vit"), made_up("vit", "failed"))):
            record_judged(history, day, [passing("bert", 25 if day else 50), other])

    visit(report := reported(fill), "trends.html")
    assert texts(browser, "figcaption")[:3] == [
        "Cases that pass 1 -1 since 3.15.0rc0",
        "Cases that fail 1 +1 since 3.15.0rc0",
        "dispatches 0.71x -29.3% since 3.15.0rc0",
    ]
    assert "history accept" not in (report.site / "summary.md").read_text()


def test_a_comparison_names_both_sides_and_bisects_between_them(troubled, browser, tmp_path):
    old, *_, new = troubled.nights
    arguments = ("compare", old.id, new.id, "--status-only", "-o", tmp_path)
    invoke(*arguments, status=1, SHARKBENCH_HISTORY=troubled.history)
    require_sound(browser, tmp_path, [*tmp_path.glob("*.html"), tmp_path / f"cases/{BERT}.html"])
    assert texts(browser, ".figures tr")[2] == "dispatches 70 50 now +40.0%"
    browser.get((tmp_path / "index.html").as_uri())
    assert texts(browser, "nav a") == ["Changes", "Grid", "Side by side", "Failures", "Speed"]
    assert f"Against ours on IREE 3.11.0, run {old.id}" in texts(browser, ".verdict")[0]
    assert set(texts(browser, ".against")) == {f"against IREE 3.11.0 (run {old.id[-6:]})"}
    assert "accept" not in texts(browser, "main")[0]
    browser.find_element(By.LINK_TEXT, "vit").click()
    assert texts(browser, ".steps pre")[1].endswith(f"--run {new.id} --good 3.11.0 --bad 3.14.0")


def test_runs_with_other_flags_are_compared_by_model(variants, browser, tmp_path):
    arguments = ("compare", variants.nights.flagged.id, variants.nights.new.id, "--status-only", "-o", tmp_path)
    said = invoke(*arguments, status=1, SHARKBENCH_HISTORY=variants.history).stdout
    assert said.startswith(f"ours on IREE 3.14.0 against 3.14.0 with --iree-flag={FLAG}")
    browser.get((tmp_path / "index.html").as_uri())
    assert texts(browser, "h1") == ["1 Case got worse."]
    assert texts(browser, ".item")[0].startswith("dispatches up From 40 to 80 (2.0x).")


def test_a_case_of_two_suites_has_a_page_in_each(reported, browser, visit):
    def fill(history):
        record_judged(history, 0, [made_up("bert", "failed")], suite="first", series="first", version="3.9.0")
        record_judged(history, 0.1, [passing("bert")])

    visit(reported(fill), "index.html")
    click(browser, "article a")
    assert texts(browser, "h1, .setting") == ["bert failed at compile", "first on IREE 3.9.0"]


def test_a_run_that_is_not_recorded_has_a_site_whose_commands_need_no_history(browser, tmp_path):
    failed = made_up("bert", "failed")
    failed = failed.updated(result=replace(failed.result, reproducer="/folder"))
    with open_history(tmp_path / "history") as history:
        history.remove(night := record_judged(history, 0, [failed]))
        review = review_of(history, night.updated(request=Request(suite="ours", cases=[BERT])), [failed])
        NightFiles({"output": tmp_path / "site"}).write(history, [review])
    browser.get((tmp_path / f"site/cases/{BERT}.html").as_uri())
    assert faults_of(browser, tmp_path) == []
    assert texts(browser, ".steps pre")[0] == f"sharkbench reduce /folder --iree 3.15.0rc0 -o reduced-{BERT}"


def test_results_make_one_page_with_a_log_axis_that_a_wide_interval_does_not_crowd(tmp_path, browser):
    def timed(engine, **speedup):
        return Result(
            Case(HOSTILE), engine, "ok", 2, "a CPU", latency_ms=Latency(1, 2, [[1], [1]], [1]), speedup=speedup
        )

    iree = timed("iree", ort=Speedup(1 / 23, 1e-4, 19))
    ReportFiles({"html": tmp_path / "page.html"}).write([iree, timed("ort", iree=Speedup(23, 1 / 19, 1e4))])
    require_sound(browser, tmp_path, [tmp_path / "page.html"])
    assert texts(browser, ".verdict") == [
        "There are too few sets to tell ort from iree. Give more, as with --processes 5."
    ]
    assert texts(browser, ".ticks span") == ["0.01x", "0.1x", "1x", "10x", "100x"]
    assert texts(browser, ".bars td.number") == ["0.043x (0.0001-19.00) too few sets to tell"]
    assert len(browser.find_elements(By.CSS_SELECTOR, ".bar .cut")) == 1
    assert "no difference" not in texts(browser, "main")[0].lower()
