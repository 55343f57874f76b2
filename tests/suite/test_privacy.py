"""The user's texts and paths stand in no history, export or report."""

import json
import shlex
import shutil
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress

import pytest

from sharkbench.errors import RequestError
from sharkbench.report.nights.files import NightFiles
from sharkbench.store.cache import Cache
from sharkbench.suite.history import database
from sharkbench.suite.history.database import open_history
from sharkbench.suite.history.exchange import export_nights
from sharkbench.suite.privacy import original_case, redacted_outcome, remember_originals
from sharkbench.suite.review import review_of
from tests.nights import build_folder, invoke, made_up, record

SECRET = "zanzibar"


def leaks(*places):
    """The files that hold the secret, also inside a zip file or a database."""

    def contents(path):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())
        if path.suffix == ".sqlite":
            with closing(sqlite3.connect(path)) as connection:
                rows = connection.execute("SELECT document FROM documents UNION SELECT document FROM nights").fetchall()
                yield from (zlib.decompress(row[0]) for row in [*rows, *connection.execute("SELECT plan FROM nights")])

    files = [path for place in places for path in (place, *place.rglob("*")) if path.is_file()]
    assert len(files) >= len(places)
    return [path for path in files if any(SECRET.encode() in content for content in contents(path))]


@pytest.mark.slow
def test_a_night_on_the_users_texts_resumes_and_races_and_leaves_only_hashes(bert_folder, tmp_path, history_folder):
    def night(*arguments, status=0):
        invoke("nightly", *arguments, "-o", tmp_path / "site", status=status)
        with suppress(FileNotFoundError):
            return json.loads((tmp_path / "site/results.json").read_text())["results"][0]

    (texts := tmp_path / f"{SECRET}.txt").write_text(f"the {SECRET} file\n")
    model = shutil.copytree(bert_folder, tmp_path / "model")
    (model / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\ndeal\nfile\n")
    given = (model, "--text", f"the {SECRET} deal", "--text-file", texts)
    (full := tmp_path / "full").touch()
    stop = f"[ ! -e {full} ] || {{ echo No space left on device >&2; exit 1; }}"
    night(*given, "--iree", build_folder(tmp_path / "build", {"*func*": stop}), status=2)
    assert leaks(history_folder) == []
    full.unlink()
    first = night("--resume")
    again = night(*shlex.split(first["command"])[2:])
    assert (again["case_id"], again["race"]["verdict"]) == (first["case_id"], "same")
    assert night(*given, "--iree", build_folder(tmp_path / "broken", {"*func*": "exit 1"}), status=1)["reproducer"]
    invoke("history", "export", tmp_path / "runs.zip", "--with-artifacts")
    assert leaks(history_folder, tmp_path / "runs.zip", tmp_path / "site") == []


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("field", ["text", "text_file", "image", "audio", "inputs"])
def test_each_kind_of_input_is_hashed_and_its_case_keeps_its_id(tmp_path, history_folder, monkeypatch, field, is_old):
    value = f"/data/{SECRET}'s own"
    given = {field: value if field == "inputs" else (value,)}
    outcome = made_up("m", "failed", "load", f"There is no {value}.", case=given)
    command = shlex.join(["sharkbench", "nightly", "m", f"--{field.replace('_', '-')}", value])
    outcome = outcome.model_copy(update={"planned": outcome.planned.model_copy(update={"command": command})})
    with open_history() as history:
        with monkeypatch.context() as patch:
            for name in ("redacted_night", "redacted_planned", "redacted_outcome") * is_old:
                patch.setattr(database, name, lambda document: document)
            night = record(history, 0, [outcome], options=given)
        review = review_of(history, night)
        NightFiles({"output": tmp_path / "site"}).write(history, [review])
        export_nights(history, history.nights(), tmp_path / "runs.zip", True)
    assert [each.case_id for each in review.outcomes] == [outcome.case_id]
    assert leaks(tmp_path / "runs.zip", tmp_path / "site") == []
    assert bool(leaks(history_folder)) == is_old


def test_a_quoted_text_is_hashed_and_a_word_of_the_message_is_not(tmp_path):
    (file := tmp_path / "texts").write_text(f"a long line about {SECRET}, which goes on\n")
    error = f"The text 'a long line about {SECRET}' gives no tokens, nor does 'no'."
    outcome = redacted_outcome(made_up("m", "failed", error=error, case={"text": ("no",), "text_file": (str(file),)}))
    assert outcome.failure.error.count("sha256:") == 2
    assert " gives no tokens" in outcome.failure.error


def test_only_the_cache_that_saw_the_original_gives_it_back(tmp_path):
    planned = made_up("m", case={"text": (SECRET,), "image": ("/a.png",)}).planned
    with Cache(tmp_path / "cache") as cache:
        with pytest.raises(RequestError, match="only the hash of --text"):
            original_case(cache, planned.case.redacted())
        remember_originals(cache, [planned])
        assert original_case(cache, planned.case.redacted()) == planned.case
    with Cache(tmp_path / "cache", rebuild=True) as cache:
        assert original_case(cache, planned.case.redacted()) == planned.case
