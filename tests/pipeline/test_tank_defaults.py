"""What a push sends, and what a pull takes, with no flag given."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from sharkbench.builds.build import Placement
from sharkbench.catalog import open_catalog
from sharkbench.core.case import Case
from sharkbench.errors import RequestError, Unavailable
from sharkbench.files import files_under
from sharkbench.pipeline.recall import stored_builds
from sharkbench.pipeline.run import open_run
from sharkbench.pipeline.tank_choice import Query, choose
from sharkbench.request.settings import Settings
from sharkbench.store.cache import Cache
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import Row
from sharkbench.tank import transfers
from sharkbench.tank.building import build_all
from sharkbench.tank.requests import gather_requests
from tests.records import blob_in, forge, noise, pull, push, shelve
from tests.support import run_cli, write_model


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pushed(tank, *names):
    return sorted(row.names[0] for row in transfers.push(str(tank), list(names), None, {}).rows)


def shelve_case(root, case):
    record = shelve(root, case.model, {"weights": noise(1)}).record
    with Cache(root) as cache:
        local_records = LocalRecords(cache)
        for digest in local_records.digests():
            local_records.path(digest).unlink()
        local_records.add_built(record.model_copy(update={"case": case}), [])


def test_a_push_sends_what_was_built_here_or_is_named(tmp_path, root):
    shelve(tmp_path / "other", "secret", {"weights": noise(1)})
    push(tmp_path / "other", tmp_path / "private")
    pull(root, tmp_path / "private")
    with pytest.raises(RequestError, match="nothing to push"):
        pushed(tmp_path / "public")
    shelve(root, "own", {"weights": noise(2)})
    assert pushed(tmp_path / "public") == list(pull(tmp_path / "reader", tmp_path / "public")[0]) == ["own"]
    assert pushed(tmp_path / "public", "secret") == ["secret"]
    assert pushed(tmp_path / "elsewhere") == ["own"]


def test_a_released_build_that_holds_the_users_inputs_is_not_pushed(tmp_path, root):
    shelve_case(root, Case("net", text=("a secret",)))
    for names in ((), ("net",)):
        with pytest.raises(RequestError, match="holds the texts or files"):
            pushed(tmp_path / "tank", *names)
    shelve(root, "own", {"weights": noise(2)})
    assert pushed(tmp_path / "tank") == ["own"]


SECRET = np.random.default_rng(7).normal(size=(2, 5)).astype("f")


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    """A folder with a cache and a tank, which hold a build that was checked on the user's inputs."""
    folder = tmp_path_factory.mktemp("builder")
    np.savez(folder / "confidential.npz", x=SECRET)
    build = ("build", write_model(folder, "return self.layer(x)"), "--name", "net", "--inputs", "confidential.npz")
    for arguments in (build, ("push", "tank")):
        done = run_cli("tank", *arguments, cwd=folder, env=os.environ | {"SHARKBENCH_CACHE": "cache"})
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture
def tank(builder, tmp_path):
    return shutil.copytree(builder / "tank", tmp_path / "tank")


def pulled(tank, output):
    statuses = [result.status for result in transfers.pull(str(tank), ["net"], None, {}, output).results]
    return statuses, output.exists() and json.loads((output / "manifest.json").read_text())["checked"]


def test_a_tank_gets_only_hashes_of_the_users_inputs(builder, tank):
    for path in (*files_under(tank).values(), *builder.glob("cache/records/*")):
        assert not any(part in path.read_bytes() for part in (b"confidential", *map(bytes, SECRET))), path
    assert any(SECRET.tobytes() in path.read_bytes() for path in builder.glob("cache/entries/golden/*/files/*"))
    assert json.loads((tank / "index.json").read_text())["records"][0]["case"]["inputs"].startswith("sha256:")


def test_such_a_build_is_checked_on_its_generated_inputs_and_never_passes_for_the_users(tmp_path, root, tank):
    index = json.loads((tank / "index.json").read_text())
    index["records"][0]["fit"]["architecture"] = "riscv64"
    (tank / "index.json").write_text(json.dumps(index))
    assert pulled(tank, tmp_path / "out") == (["ok"], True)
    with open_run(Settings(tank=str(tank))) as run, pytest.raises(Unavailable, match="only hashes of your inputs"):
        stored_builds(run, [Case("net", inputs="confidential.npz")], Unavailable("It is not at hand."), Placement())


def test_a_pull_checks_only_an_artifact_that_its_builder_could_not(tmp_path, root, tank):
    def unchecked(record):
        files = next(entry["files"] for entry in record["entries"] if entry["kind"] == "artifact")
        manifest = json.loads(blob_in(tank, files["manifest.json"][0]).read_text())
        content = json.dumps(manifest | {"checked": False}).encode()
        blob = blob_in(tank, hashlib.sha256(content).hexdigest())
        blob.parent.mkdir(exist_ok=True)
        files["manifest.json"] = blob.name, blob.write_bytes(content)

    assert pulled(tank, tmp_path / "checked") == ([], True)
    forge(tank, unchecked)
    assert pulled(tank, tmp_path / "unchecked") == (["ok"], True)


@pytest.mark.parametrize(
    ("stored", "message"),
    [({"revision": "experiment"}, "only with --revision experiment"), ({"num_labels": 3}, "head may be untrained")],
)
def test_a_build_of_other_weights_is_taken_only_when_asked_for(tmp_path, root, stored, message):
    shelve_case(root, Case("net", **stored))
    pushed(tank := str(tmp_path / "tank"))
    for options in ({}, {"to": str(tmp_path / "refused")}):
        with pytest.raises(Unavailable, match=message):
            transfers.pull(tank, ["net"], None, {}, **options)
    with open_run(Settings(tank=tank)) as run, pytest.raises(Unavailable, match=message):
        stored_builds(run, [Case("net")], Unavailable("It is not at hand."), Placement())
    (row,) = transfers.pull(tank, ["net"], None, stored, to=str(tmp_path / "asked")).rows
    assert transfers.pull(tank, [f"net@sha256:{row.digest}"], None, {}, to=str(tmp_path / "pinned")).rows == [row]


def chosen(case, *stored, catalog=()):
    """The place of the build that is taken. The latest comes first."""
    facts = {"names": [case.model], "recipe": "tuned", "fit": None, "size": 0, "keys": {}}
    rows = [Row(case=each, digest=str(n) * 64, time=str(9 - n), **facts) for n, each in enumerate(stored)]
    with open_run(Settings()) as run:
        return rows.index(choose(run, rows, Query.of(case, open_catalog(catalog)))[0])


def test_a_later_build_of_another_revision_does_not_win(tmp_path):
    builds = [Case("net", revision=name) for name in ("experiment", "v1", "main")]
    assert chosen(Case("net"), *builds) == 2
    (tmp_path / "catalog.toml").write_text('[[models]]\nid = "net"\nrevision = "v1"\n')
    assert chosen(Case("net"), *builds, catalog=(str(tmp_path / "catalog.toml"),)) == 1


def test_what_will_be_deployed_is_the_build_that_takes_the_most():
    builds = [Case("net", seq_len=128, dynamic=True, seq_range=(1, 512)), Case("net", seq_len=128)]
    assert chosen(Case("net", full_size=True), *reversed(builds)) == chosen(Case("net"), *builds) == 1


def test_a_generation_is_pulled_with_the_most_room_and_the_beams_that_were_asked_for():
    timed = Case("net", prompt_len=128, new_tokens=128)
    roomy = replace(timed, max_prompt_len=1024, max_cache_len=1024, num_beams=4)
    assert chosen(Case("net"), roomy) == 0
    assert chosen(Case("net", full_size=True), timed, roomy) == chosen(Case("net"), roomy, timed) == 1
    assert chosen(Case("net", num_beams=1, full_size=True), roomy, timed) == 1
    with pytest.raises(Unavailable, match="only with --num-beams 4"):
        chosen(Case("net", num_beams=1), roomy)


@pytest.mark.slow
def test_a_model_that_generates_is_built_pushed_and_pulled_with_no_flag(tmp_path, root, chat_folder):
    (result,) = build_all(gather_requests([str(chat_folder)], None, {}), name="net")
    assert result.status == "ok" and result.case.max_cache_len
    pushed(tmp_path / "tank")
    assert pulled(tmp_path / "tank", tmp_path / "out") == ([], True)


def test_the_next_push_clears_what_an_interrupted_one_left_and_spares_a_living_one(tmp_path, root):
    shelve(root, "net", {"weights": noise(1, 3 << 20)})
    code = """if True:
        import signal, time, sharkbench.__main__, sharkbench.store.transfer as transfer
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        transfer.Progress.moved = lambda _, count, blobs=0: count >> 20 and (print(flush=True), time.sleep(600))
        sharkbench.__main__.main()"""
    partial = tmp_path / "tank/partial"
    with subprocess.Popen([sys.executable, "-c", code, "tank", "push", partial.parent], stdout=subprocess.PIPE) as slow:
        slow.stdout.readline()
        pushed(partial.parent)
        left = sum(path.stat().st_size for path in partial.iterdir())
        slow.send_signal(signal.SIGINT)
    assert (slow.returncode, left >= 1 << 20) == (130, True)
    pushed(partial.parent)
    assert list(partial.iterdir()) == []
