"""The manual's cheap commands run, its options and links are real, and every name that it once showed still works."""

import inspect
import json
import re
import shlex
from functools import reduce

import pytest
import typer
from typer.testing import CliRunner

import sharkbench
from sharkbench.cli.app import app
from sharkbench.core.recipe import REWRITES
from sharkbench.scenarios.generation.module import GeneratingModule
from tests.manual import PAGES, QUICK_PAGES, RELEASED, ROOT, is_excerpt, run_page, steps_of, unwritten_fields


def commands_under(command, path=()):
    """Each command of the command line by its words, with its options."""
    if not hasattr(command, "commands"):
        return {" ".join(path): command.params}
    found = (commands_under(each, (*path, name)) for name, each in command.commands.items())
    return {name: options for each in found for name, options in each.items()}


COMMANDS = commands_under(typer.main.get_command(app))
FLAGS = {name: {flag for option in options for flag in option.opts} for name, options in COMMANDS.items()}
# Of gunicorn, iree-compile and tools/.
FOREIGN_FLAGS = {
    "--help",
    "--preload",
    "--iree-opt-data-tiling",
    "--iree-stream-partitioning-favor",
    "--software",
    "--all",
    "--table",
}


@pytest.mark.parametrize("page", QUICK_PAGES)
@pytest.mark.slow
def test_the_commands_run_and_print_what_is_shown(page, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    assert any(step.shown for step in steps_of(page))
    run_page(page, tmp_path)


def test_a_shown_output_may_differ_only_in_numbers_and_cuts():
    printed = "engine  check  ms\n iree  ok 6.0e-07  1.5\nWrote it\n"
    assert is_excerpt(["iree ok 1.2e-06 ...", "...", "Wrote it"], printed)
    assert not is_excerpt(["iree wrong 6.0e-07 ..."], printed)
    assert not is_excerpt(["iree ok 6.0e-07"], printed)
    assert not is_excerpt(["Wrote it", "engine check ms"], printed)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_option_is_real_and_every_link_leads_somewhere(page):
    text = PAGES[page].read_text()
    for step in steps_of(page):
        if step.text.startswith(("sharkbench ", "tools/run ")):
            done = CliRunner().invoke(app, [*shlex.split(step.text, comments=True)[1:], "--help"])
            assert done.exit_code == 0, f"{step.text}: {done.output}"
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    named = {flag for span in spans for flag in re.findall(r"(?<![\w=-])--[a-z][\w-]*", span)}
    assert named - FOREIGN_FLAGS.union(*FLAGS.values()) == set()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        headings = re.findall(r"^#+ (.*)", (PAGES[page].parent / (target or page)).read_text(), re.MULTILINE)
        assert anchor in ("", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)), target


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if f"{page})" not in PAGES["README.md"].read_text()] == ["README.md"]


def test_help_explains_every_option():
    options = [(name, each) for name, options in COMMANDS.items() for each in options if each.opts[0].startswith("-")]
    assert [(name, each.opts) for name, each in options if not each.help] == []


def test_every_rewrite_is_listed_in_order():
    assert ", ".join(f"`{name}`" for name in REWRITES) in " ".join(PAGES["recipes.md"].read_text().split())


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_released_commands_keep_their_flags(command):
    assert set(RELEASED["flags"][command].split()) - FLAGS[command] == set()


def test_released_engines_and_their_options_exist():
    support = CliRunner().invoke(app, ["doctor", "--support"]).output
    assert set(RELEASED["support"].split()) - set(re.findall(r"[\w.-]+", support)) == set()


def test_released_python_names_exist(bert_artifact):
    owners = {"sharkbench": sharkbench, "module": sharkbench.load(bert_artifact), "generating": GeneratingModule}
    for name, parameters in RELEASED["python"].items():
        owner, *path = name.split(".")
        found = reduce(getattr, path, owners[owner])
        assert not parameters or set(parameters.split()) <= set(inspect.signature(found).parameters), name
    error = sharkbench.StageError("compile", "It broke.")
    assert (error.stage, error.message) == ("compile", "It broke.")
    assert {sharkbench.SharkbenchError, ValueError} <= set(sharkbench.RequestError.__mro__)
    assert isinstance(error, sharkbench.SharkbenchError)


def test_predict_knows_its_released_options(bert_artifact):
    module = sharkbench.load(bert_artifact)

    def refusal(option):
        with pytest.raises(sharkbench.RequestError) as raised:
            module.predict(**{option: 1})
        return str(raised.value)

    unknown = refusal("made_up")
    assert "made_up" in unknown
    options = RELEASED["predict_options"].split()
    assert [each for each in options if refusal(each) == unknown.replace("made_up", each)] == []


def test_released_python_options_are_taken(tmp_path):
    options = {"iree_flags": [], "disabled_rewrites": [], "engine_options": {}, "json": tmp_path / "result.json"}
    sharkbench.compile("architecture:bert", output=tmp_path / "artifact", **options)
    assert json.loads(options["json"].read_text())["results"][0]["status"] == "ok"


@pytest.mark.parametrize("name", [name for name, document in RELEASED["json"].items() if document.get("is_quick")])
def test_released_json_fields_are_written(name, tmp_path):
    assert unwritten_fields(RELEASED["json"][name], tmp_path) == []


def test_the_source_names_every_released_json_field():
    """As a string, a field or a keyword. tank/test_docs.py has the costly documents written too."""
    source = "\n".join(path.read_text() for path in (ROOT / "sharkbench").rglob("*.py"))
    named = {"".join(each) for each in re.findall(r'"([\w-]+)"|^    (\w+): |[(\s](\w+)=', source, re.MULTILINE)}
    fields = {name.rpartition(".")[2] for document in RELEASED["json"].values() for name in document["fields"].split()}
    assert fields - named == set()


def test_the_speed_tables_never_mix_machines_or_commits(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/benchmarks")
    import speed

    origin = {"commit": "a", "cpu": "one"}
    for _ in range(2):
        speed.claim(tmp_path, origin)
    for name in origin:
        with pytest.raises(SystemExit, match=f"another {name}"):
            speed.claim(tmp_path, origin | {name: "other"})
    assert list(speed.planned(ROOT / "tank")) == re.findall(r"<!-- (\w+) -->", PAGES["performance.md"].read_text())
