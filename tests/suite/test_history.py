import hashlib
import sqlite3
import zipfile
from contextlib import closing

import pytest

from sharkbench.errors import RequestError
from sharkbench.suite.history.database import WHOLE_RUNS, open_history
from sharkbench.suite.history.exchange import export_nights, import_nights
from sharkbench.suite.history.shards import merge_shards
from sharkbench.suite.review import latest_nights, review_of
from tests.nights import invoke, made_up, record


@pytest.fixture
def history():
    with open_history() as opened:
        yield opened


def with_artifact(history, outcome, content):
    (path := history.path.with_name("module")).unlink(missing_ok=True)
    path.write_bytes(content)
    history.blobs.add(path, digest := hashlib.sha256(content).hexdigest())
    return outcome.model_copy(update={"artifact": {"module.vmfb": (digest, len(content))}})


def baselines(history, machine="box", **options):
    found = history.baselines(machine, "ours", **options)
    return [found.get(made_up(name).case_id, {}).get("basis") for name in "ab"]


def test_the_baseline_moves_only_when_a_run_is_accepted(history):
    nights = [record(history, day, [made_up("a"), made_up("b", "ok" if day else "failed")]) for day in range(4)]
    elsewhere = record(history, 5, [made_up("a")], machine="other", series="two")
    assert baselines(history) == [nights[0].id, nights[1].id]
    assert baselines(history, "other") == [elsewhere.id, None]
    for accepted in (3, 2):
        history.accept(nights[accepted])
        assert baselines(history) == [nights[accepted].id] * 2


def test_pruning_keeps_the_baseline_and_the_latest_runs(history):
    nights = [
        record(history, day, [with_artifact(history, made_up("a"), b"%d" % day)]) for day in range(WHOLE_RUNS + 3)
    ]
    history.prune()
    assert sorted(int(path.read_bytes()) for path in history.blobs.folder.iterdir()) == [0, *range(3, WHOLE_RUNS + 3)]
    history.accept(nights[1])
    assert baselines(history, ran=True)[0] == nights[1].id


@pytest.mark.parametrize("with_artifacts", [False, True])
@pytest.mark.parametrize("as_file", [False, True])
def test_runs_move_whole_and_code_only_on_request(history, tmp_path, with_artifacts, as_file):
    outcomes = [with_artifact(history, made_up("a", ratio=0.9, dispatches=3), b"code"), made_up("b", "wrong")]
    night = record(history, 0, outcomes)
    export_nights(history, [night], tmp_path / "runs.zip", with_artifacts=True)
    source = tmp_path / "runs.zip" if as_file else history.path.parent
    with open_history(tmp_path / "other.db") as other:
        assert [import_nights(other, source, with_artifacts) for _ in range(2)] == [[(night, True)], [(night, False)]]
        outcomes[0] = outcomes[0] if with_artifacts else outcomes[0].model_copy(update={"artifact": None})
        assert review_of(other, night).outcomes == outcomes
        assert other.blobs.folder.exists() == with_artifacts


@pytest.mark.parametrize(
    ("content", "message"), [("{", "is refused"), ('{"format_version": 2}', "Upgrade"), (None, "is no export")]
)
def test_a_bad_export_adds_nothing(history, tmp_path, content, message):
    export_nights(history, [record(history, 0, [made_up("a")])], path := tmp_path / "runs.zip", False)
    if content:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("runs/later.json", content)
    else:
        path.write_bytes(path.read_bytes()[:-30])
    with open_history(tmp_path / "other") as other:
        with pytest.raises(RequestError, match=message):
            import_nights(other, path, False)
        assert other.nights() == []


def test_a_missing_shard_is_reported_and_other_machines_are_not_mixed_in(history):
    plan, same = [made_up(name) for name in "abc"], {"toolchain": {"version": "1"}}
    shards = [record(history, day / 100, [plan[day]], plan, f"{day + 1}/3", **same) for day in range(2)]
    assert latest_nights(history, None, None, None) == shards
    with pytest.raises(RequestError, match="--machine"):
        merge_shards(history, [*shards, record(history, -1, plan[2:], plan, "3/3", machine="other", **same)])
    review = review_of(history, merged := merge_shards(history, shards))
    assert [(each.planned.label, finding.kind) for each, finding in review.findings] == [("c", "no result")]
    assert review.is_worse
    whole = merge_shards(history, [*shards, record(history, 0.03, plan[2:], plan, "3/3", **same)])
    assert {night.id for night in history.nights(machine="box")} == {merged.id, whole.id}
    assert not review_of(history, whole).is_worse


def test_a_run_of_an_edited_suite_replaces_the_earlier_and_a_variant_does_not(history):
    record(history, 0, [made_up("a", "failed", "load", case={"inputs": "/dta.npz"})], series="mistyped")
    variant = record(history, 0.1, [made_up("a")], series="flagged", options={"iree_flags": ["--fast"]})
    mended = record(history, 0.2, [made_up("a", case={"inputs": "/data.npz"})], series="mended", options={"iree": "1"})
    assert latest_nights(history, None, None, None) == [variant, mended]


def test_a_dropped_run_takes_only_its_own_files(history):
    nights = [record(history, day, [with_artifact(history, made_up("a"), b"%d" % day)]) for day in range(3)]
    killed = record(history, 3, [made_up("a")], finished=None)
    assert "0 runs are called" in invoke("history", "drop", "latest", "nothing", status=2).stderr
    with history.lock_of(killed):
        assert "still running" in invoke("history", "drop", "latest", killed.id, status=2).stderr
    assert history.nights() == [*nights, killed]
    assert "baseline" not in invoke("history", "drop", "latest", killed.id, nights[2].id[-6:]).stdout
    assert "was the baseline of 1 Case" in invoke("history", "drop", nights[0].id).stdout
    assert (history.nights(), baselines(history)[0]) == ([nights[1]], nights[1].id)
    assert [path.read_bytes() for path in history.blobs.files()] == [b"1"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "Upgrade"), ("PRAGMA application_id = 1", "another program")],
)
def test_a_database_that_is_not_ours_to_read_is_left_alone(history, statement, message):
    with closing(sqlite3.connect(history.path)) as connection:
        connection.execute(statement)
    before = history.path.read_bytes()
    assert message in invoke("history", "list", status=2).stderr
    assert history.path.read_bytes() == before
