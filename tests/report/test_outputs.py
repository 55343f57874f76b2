"""What a report may overwrite, and what a site may publish."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sharkbench.core.case import Case
from sharkbench.core.result import Check, Result
from sharkbench.errors import RequestError
from sharkbench.files import hash_file
from sharkbench.files.outputs import NPZ_COMMENT, require_replaceable
from sharkbench.report.files import FORMATS, ReportFiles
from sharkbench.report.nights.files import FORMATS as NIGHT_FORMATS
from sharkbench.report.nights.files import NightFiles
from sharkbench.report.nights.site import write_site
from sharkbench.sources import open_source
from sharkbench.suite.history.database import open_history
from sharkbench.suite.review import review_of
from tests.nights import made_up, record
from tests.support import run_cli

OLD_ARTIFACT = Path(__file__).parents[1] / "data/artifact-format-1"
RESULT = Result(Case("m"), "iree", "ok", 1, "a CPU", check=Check(0, 0, "torch", 3, False))


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_HISTORY", str(tmp_path / "history"))
    with open_history() as opened:
        yield opened


@pytest.mark.parametrize("kind", FORMATS)
def test_a_report_replaces_only_its_own_kind(tmp_path, kind):
    ReportFiles({name: tmp_path / name for name in FORMATS}).write([RESULT])
    np.savez(tmp_path / "data.npz", x=[1])
    others = {
        "config.json": '{"a": 1}',
        "README.md": "## Mine\n\nText",
        "rows.csv": "a,b\n",
        "a.html": "<!doctype html>",
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    for name in (*FORMATS.keys() - {kind}, *others, "data.npz"):
        with pytest.raises(RequestError, match="not an earlier output"):
            ReportFiles({kind: tmp_path / name})
    (tmp_path / "empty").touch()
    for name in (kind, "empty", "new/deep", "/dev/null"):
        ReportFiles({kind: tmp_path / name}).write([RESULT])


@pytest.mark.parametrize(
    ("kind", "opening"),
    [
        ("markdown", "### m: fp32, 1 thread of a CPU\n\n| engine | check |\n| --- | ---: |\n| iree | ok |\n"),
        ("junit", '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="sharkbench" tests="1">\n'),
    ],
)
def test_a_report_of_the_first_release_is_replaced(tmp_path, kind, opening):
    (path := tmp_path / "report").write_text(opening)
    require_replaceable(path, kind, f"--{kind}")
    path.write_text(opening[1:])
    with pytest.raises(RequestError, match="not an earlier output"):
        require_replaceable(path, kind, f"--{kind}")


def test_answers_and_results_do_not_replace_each_other(tmp_path):
    (results := tmp_path / "results.json").write_text(FORMATS["json"]([RESULT]))
    (answers := tmp_path / "answers.json").write_text('{\n "schema": 1,\n "answers": []}')
    done = run_cli("run", OLD_ARTIFACT, "--text", "a", "--json", results)
    assert (done.returncode, "not an earlier output" in done.stderr) == (2, True)
    require_replaceable(answers, "answers", "--json")
    with pytest.raises(RequestError, match="not an earlier output"):
        ReportFiles({"json": answers})


def test_a_format_whose_package_is_missing_is_refused_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("sharkbench.machine.packages.installed_version", lambda package: None)
    assert ReportFiles({"json": tmp_path / "a", "csv": tmp_path / "b"})
    with pytest.raises(RequestError, match="pip install tabulate"):
        ReportFiles({"markdown": tmp_path / "c"})


def test_a_nights_files_can_be_written_again(history, tmp_path):
    reviews = [review_of(history, record(history, 1, [made_up("a")]))]
    for _ in range(2):
        NightFiles({name: tmp_path / name for name in NIGHT_FORMATS}).write(history, reviews)
    with pytest.raises(RequestError, match="not an earlier output"):
        NightFiles({"junit": tmp_path / "json"})


def test_no_output_replaces_an_input_by_any_name(tmp_path):
    ReportFiles({"csv": (rows := tmp_path / "rows.csv")}).write([RESULT])
    (tmp_path / "hard").hardlink_to(rows)
    (tmp_path / "soft").symlink_to(rows)
    for name in ("rows.csv", "hard", "soft"):
        with pytest.raises(RequestError, match="also uses"):
            ReportFiles({"csv": tmp_path / name, "text_file": [str(rows)]})


def test_no_output_goes_among_an_artifacts_files(tmp_path):
    for name in ("manifest.json", "weights.irpa", "golden/golden.json", "golden/new.json"):
        with pytest.raises(RequestError, match="would overwrite"):
            ReportFiles({"json": OLD_ARTIFACT / name})
        with pytest.raises(RequestError, match="which -o writes"):
            ReportFiles({"json": tmp_path / "out" / name}, output=tmp_path / "out")
    assert ReportFiles({"json": tmp_path / "out/results.json"}, output=tmp_path / "out")


@pytest.mark.parametrize(
    ("command", "name"), [(("tank", "pull", "net"), "manifest.json"), (("reduce", "net"), "reproducer.json")]
)
def test_no_report_replaces_what_its_own_command_writes(tmp_path, command, name):
    done = run_cli(*command, "-o", tmp_path / "out", "--json", tmp_path / "out" / name)
    assert (done.returncode, "which -o writes" in done.stderr) == (2, True), done.stderr


def test_a_site_deletes_no_zip_file_of_the_users(history, tmp_path):
    reviews, site = [review_of(history, record(history, 1, [made_up("a")]))], tmp_path / "site"
    (site / "reproducers").mkdir(parents=True)
    with pytest.raises(RequestError, match="holds reproducers"):
        NightFiles({"output": site})
    (mine := site / "reproducers/0123456789ab-mine.zip").touch()
    write_site(site, history, reviews, {})
    assert mine.exists()


def test_zip_files_are_told_apart(tmp_path):
    members = {"npz": "x.npy", "export": "runs/1.json", "pt2": "model/data.pkl", "own": "x.npy"}
    for name, member in members.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, "")
            archive.comment = NPZ_COMMENT * (name == "npz")
    for kind in ("npz", "export"):
        require_replaceable(tmp_path / kind, kind, "-o")
        for other in members.keys() - {kind}:
            with pytest.raises(RequestError, match="not an earlier output"):
                require_replaceable(tmp_path / other, kind, "-o")


def test_an_inconclusive_check_is_no_pass_on_the_page():
    page = FORMATS["html"]([replace(RESULT, check=replace(RESULT.check, conclusive=False))])
    assert 'class="tag unproven"' in page and 'class="tag ok"' not in page


def test_a_site_holds_only_public_weights_and_inputs_unless_asked(history, tmp_path):
    def failed(name, details, **case):
        files = {}
        for file in ("REPORT.md", "input.mlir"):
            (path := tmp_path / f"{name}-{file}").write_text(f"weights of {name} in {file}")
            history.blobs.add(path, digest := hash_file(path))
            files[file] = (digest, path.stat().st_size)
        outcome = made_up(name, "wrong", case=case)
        result = replace(outcome.result, details=details, reproducer="folder")
        return outcome.model_copy(update={"reproducer": files, "result": result})

    def published(**options):
        write_site(site := tmp_path / "site", history, reviews, {}, **options)
        contents = [path.read_bytes() for path in site.rglob("*.*")]
        contents += [
            archive.read(name)
            for archive in (zipfile.ZipFile(io.BytesIO(each)) for each in list(contents) if each.startswith(b"PK"))
            for name in archive.namelist()
        ]
        return [name for name in names if any(f"weights of {name}".encode() in each for each in contents)]

    names, public = ["open", "closed", "unknown", "fed"], {"is_public": True}
    outcomes = [failed("open", public), failed("closed", {"is_public": False}), failed("unknown", {})]
    reviews = [review_of(history, record(history, 1, [*outcomes, failed("fed", public, text=("mine",))]))]
    assert published(with_private=True)[:3] == names[:3]
    assert published() == ["open"]


@pytest.mark.parametrize(
    ("hub", "options", "expected"),
    [
        ({}, {}, True),
        ({"private": True}, {}, False),
        ({"gated": "manual"}, {}, False),
        ({"private": True}, {"weights": "random"}, True),
        ({}, {"text": ("mine",)}, False),
        (None, {}, False),
    ],
)
def test_which_models_are_public(tmp_path, monkeypatch, hub, options, expected):
    (config := tmp_path / "config.json").write_text("{}")
    about = {"sha": "0", "siblings": [SimpleNamespace(rfilename=config.name)], "private": False, "gated": False}
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: SimpleNamespace(**about | hub))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: str(config))
    case = Case(str(tmp_path) if hub is None else "owner/model", **options)
    assert open_source(case, None, False, tmp_path).is_public(case) == expected
