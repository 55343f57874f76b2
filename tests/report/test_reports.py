import csv
import io
import json
import shlex
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from sharkbench.core.case import Case
from sharkbench.core.result import Check, GenerationSpeed, Latency, Result, Speedup
from sharkbench.errors import RequestError
from sharkbench.report.files import ReportFiles, to_json
from sharkbench.report.markdown import to_markdown
from sharkbench.report.spreadsheet import to_csv
from sharkbench.report.table import tables
from sharkbench.report.terminal import print_results
from sharkbench.report.verdict import verdict, winners_command

HOSTILE = "=1+1|[bold]x[/bold] <script>a</script> **b** [c](d) `e` $(f) \x1b[2J"


def timed(milliseconds, model="owner/name", spread=1.05):
    case = Case(model, task="fill-mask", batch_size=1, seq_len=8)
    results = []
    for engine, own in milliseconds.items():
        ratios = {other: theirs / own for other, theirs in milliseconds.items() if other != engine}
        results.append(
            Result(
                case, engine, "ok", 2, "cpu",
                check=Check(1e-6, 1e-6, "torch", 3, False),
                latency_ms=Latency(own, own, [[own]], [1]),
                speedup={other: Speedup(ratio, ratio / spread, ratio * spread) for other, ratio in ratios.items()},
                compile_s=None if engine == "torch" else 1.0,
            )
        )  # fmt: skip
    return results


def hostile():
    results = timed({"iree": 1, "ort": 2}, HOSTILE)
    return [*results, Result(results[0].case, "torch", "failed", 2, "cpu", stage="run", error=f"{HOSTILE}\n# next")]


def on_terminal(results, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_results(results, console)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("milliseconds", "sentence", "command"),
    [
        ({"iree": 10, "torch": 20, "ort": 12}, "iree wins: it is 1.20 times as fast as ort and 2.00", "8 -o artifact"),
        ({"iree": 10.2, "torch": 20, "ort": 10}, "No difference was shown between ort and iree;", "--engine ort"),
        ({"iree": 12, "torch": 10, "ort": 15}, "torch wins", "8 -o artifact"),
    ],
)
def test_who_won(milliseconds, sentence, command):
    assert verdict(timed(milliseconds)).startswith(sentence)
    assert command in winners_command(timed(milliseconds))[1]


@pytest.mark.parametrize(("task", "is_advised"), [("text-generation", True), ("automatic-speech-recognition", False)])
def test_a_winner_with_a_short_cache_is_not_offered_for_a_chat(task, is_advised):
    case = Case("owner/name", task=task, prompt_len=8, new_tokens=4)
    sentence, _ = winners_command([replace(each, case=case) for each in timed({"iree": 1})])
    assert ("a cache of 12 tokens; leave them out for a chat. Write" in sentence) == is_advised


def test_no_command_is_given_for_inputs_that_are_known_by_hash():
    results = [replace(each, case=replace(each.case, inputs="x.npz").redacted()) for each in timed({"iree": 1})]
    assert winners_command(results) is None


def test_no_command_is_given_for_an_artifact_that_was_timed_as_it_is():
    assert winners_command([replace(each, compile_s=None) for each in timed({"iree": 1})]) is None


def test_the_table_says_when_no_difference_was_shown():
    assert "no difference shown" in on_terminal(timed({"iree": 10.2, "ort": 10}))
    assert "no difference shown" not in on_terminal(timed({"iree": 12, "ort": 10}))


def test_a_wide_interval_is_no_tie():
    results = timed({"iree": 10, "torch": 11, "ort": 40}, spread=1.5)
    assert verdict(results) == (
        "There are too few sets to tell iree from torch; iree is 4.00 times as fast as ort. "
        "Give more, as with --processes 5."
    )
    text = on_terminal(timed({"iree": 230, "ort": 10}, spread=100))
    assert "too few sets to tell" in text and "no difference" not in text.lower()


def test_the_columns_follow_the_figures():
    plain = [replace(each, items_per_s=100) for each in timed({"iree": 10, "ort": 20})]
    assert tables(plain)[0].header[2:] == ["median ms", "p90 ms", "items/s", "speed-up vs ort", "compile s"]
    spread = {"p10": 1.0, "p90": 2.0}
    (table,) = tables(
        [replace(each, generation=GenerationSpeed(5, None, 40, spread, None, {}, each.speedup, [])) for each in plain]
    )
    assert dict(zip(table.header[2:-2], table.rows[0][2:-2], strict=True)) == {
        "first token ms": "5.00",
        "decode tokens/s": "40.0",
        "ms a token, p10-p90": "1.00-2.00",
        "decode vs ort": "2.00x (1.90-2.10)",
        "median ms": "10.0",
    }
    assert table.rows[1][table.header.index("decode vs ort")] == "baseline"


def test_a_narrow_terminal_loses_no_figure():
    text = on_terminal(timed({"iree": 12.3, "torch": 45.6, "ort": 78.9}), width=50, height=20, force_terminal=True)
    assert any(line.split() == ["median", "ms", "12.3", "45.6", "78.9"] for line in text.splitlines())


def test_text_stays_text_on_the_terminal():
    text = on_terminal(hostile())
    assert "\x1b" not in text
    assert text.count(HOSTILE.replace("\x1b", "\\x1b")) == 3


def test_text_stays_text_in_markdown():
    html = MarkdownIt("commonmark").enable("table").render(to_markdown(hostile()))
    assert not any(tag in html for tag in ("<script", "<strong", "<a ", "<h1"))
    assert (html.count("<tr>"), html.count("<code>")) == (4, 1)
    assert html.count("=1+1|[bold]x[/bold] &lt;script&gt;") == 3


def test_text_stays_text_in_csv():
    rows = list(csv.DictReader(io.StringIO(to_csv(hostile()))))
    assert [row["model"][:5] for row in rows] == ["'=1+1"] * 3
    assert rows[2]["error"].startswith("'=")
    assert (float(rows[0]["speedup_vs_ort"]), rows[2]["median_ms"]) == (2, "")


def test_text_stays_text_in_the_command_and_in_json():
    assert shlex.split(winners_command(hostile())[1])[2] == HOSTILE
    assert json.loads(to_json(hostile()))["results"][0]["model"] == HOSTILE


def test_a_bad_path_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    for options in ({"json": tmp_path}, {"csv": tmp_path / "file" / "a.csv"}, {"csv": "same", "json": "same"}):
        with pytest.raises(RequestError):
            ReportFiles(options)
