import errno
import threading
import time

import pytest

from sharkbench.errors import RequestError
from sharkbench.store import cache as cache_module
from sharkbench.store import keys
from sharkbench.store.cache import Cache


def writing(content=b"weights", seconds=0):
    def build(folder):
        build.calls += 1
        (folder / "data").write_bytes(content)
        time.sleep(seconds)
        return {"answer": 42}

    build.calls = 0
    return build


def get(root, build, key=1, **options):
    with Cache(root, **options) as cache:
        return cache.get("thing", {"key": key}, build)


def test_a_second_run_builds_nothing(tmp_path):
    build = writing()
    first, second = get(tmp_path, build), get(tmp_path, build)
    assert (build.calls, first.cached, second.cached) == (1, False, True)
    assert (second.facts, second.seconds) == ({"answer": 42}, first.seconds)


def test_equal_files_are_stored_once(tmp_path):
    one, other = get(tmp_path, writing(), key=1), get(tmp_path, writing(), key=2)
    assert not other.cached
    assert (one.folder / "data").samefile(other.folder / "data")


def test_rebuild_builds_each_entry_once(tmp_path):
    build = writing()
    get(tmp_path, build)
    with Cache(tmp_path, rebuild=True) as cache:
        assert [cache.get("thing", {"key": 1}, build).cached for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "data").write_bytes(b"wei"),
        lambda folder: (folder / "data").write_bytes(b"WEIGHTS"),
        lambda folder: (folder / "data").unlink(),
        lambda folder: (folder.parent / "entry.json").write_text('{"format_ver'),
    ],
    ids=["truncated", "same length", "deleted", "broken record"],
)
def test_damage_heals(tmp_path, damage):
    damage(get(tmp_path, writing()).folder)
    healed = get(tmp_path, writing())
    assert (healed.cached, (healed.folder / "data").read_bytes()) == (False, b"weights")
    assert get(tmp_path, writing()).cached


def test_an_interrupted_build_leaves_nothing(tmp_path):
    def interrupted(folder):
        writing()(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get(tmp_path, interrupted)
    assert not list(tmp_path.rglob("data"))


def test_a_full_disk_is_explained_and_leaves_no_entry(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(cache_module, "write_document", full)
        with pytest.raises(RequestError, match=r"No space left.*SHARKBENCH_CACHE"):
            get(tmp_path, writing())
    assert not get(tmp_path, writing()).cached


def test_runs_at_the_same_time_build_once(tmp_path):
    build = writing(seconds=0.3)
    threads = [threading.Thread(target=get, args=(tmp_path, build)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert build.calls == 1


def test_only_dead_runs_scratch_is_swept(tmp_path):
    (dead := Cache(tmp_path).scratch).mkdir(parents=True)
    with Cache(tmp_path) as living, Cache(tmp_path):
        assert living.scratch.exists()
        assert not dead.exists()


def test_the_code_hash_follows_our_code(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "PACKAGE_FOLDER", tmp_path)
    (tmp_path / "compiler").mkdir()
    hashes = set()
    for content in ("UNROLL = 4", "UNROLL = 8"):
        (tmp_path / "compiler" / "kernel.py").write_text(content)
        hashes.add(keys.code_hash.__wrapped__())
    assert len(hashes) == 2
