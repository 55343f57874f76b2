"""Nothing partial is ever used, and the next try heals it."""

import hashlib
import itertools
import logging
import multiprocessing
import os
import random
import resource
import shutil
import threading
import time
from multiprocessing.pool import ThreadPool

import pytest

from sharkbench.errors import RequestError
from sharkbench.store import transfer
from sharkbench.store.cache import Cache
from sharkbench.store.index import read_index
from sharkbench.store.maintenance import verify_cache, verify_remote
from sharkbench.store.remotes import open_remote
from sharkbench.store.tank import Tank
from tests.records import noise, pull, push, shelve
from tests.servers import serving_files

FILES = {"weights": noise(1, 16 << 20), "module": noise(2)}
WEIGHTS = hashlib.sha256(FILES["weights"]).hexdigest()
WHOLE = {"net": FILES}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer.BACKOFF, "max", 0.01)
    shelve(tmp_path / "builder", "net", FILES)
    push(tmp_path / "builder", tmp_path / "tank")
    with serving_files(tmp_path / "tank") as server:
        yield server


def in_turn(*answers):
    """What happens to each request for the weights. The last goes on."""
    left = list(answers)
    return lambda path, body: (left.pop(0) if left[1:] else left[0])(body) if WEIGHTS in path else body


def half(body):
    return body[: len(body) // 2]


def starts(server):
    return [start for path, start in server.requests if WEIGHTS in path]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_transfer_that_is_cut_goes_on_where_it_stopped(tmp_path, server, has_ranges):
    server.has_ranges, server.meddle = has_ranges, in_turn(half, lambda _: 503, bytes)
    pulled, traffic = pull(tmp_path / "b", server.url)
    assert (pulled, traffic.bytes) == (WHOLE, sum(map(len, FILES.values())))
    assert (len(starts(server)), starts(server)[-1] > 0) == (3, has_ranges)


@pytest.mark.parametrize(("failures", "requests"), [((), 4), ((503, 503, half), 6)])
def test_a_failure_is_retried_three_times_and_anew_after_progress(tmp_path, server, failures, requests):
    server.meddle = in_turn(*(each if callable(each) else lambda _: 503 for each in (*failures, 503)))
    with pytest.raises(RequestError, match="HTTP 503"):
        pull(tmp_path / "b", server.url)
    assert len(starts(server)) == requests


def test_nothing_is_begun_after_a_failure():
    begun = []
    with pytest.raises(ZeroDivisionError):
        transfer.parallel_map(lambda number: begun.append(number) or 1 / number, [1, 0, 2], threads=1)
    assert begun == [1, 0]


def test_the_next_pull_goes_on_where_one_gave_up(tmp_path, server):
    server.meddle = in_turn(half, lambda _: 503)
    with pytest.raises(RequestError, match="HTTP 503"):
        pull(tmp_path / "b", server.url)
    assert not [*tmp_path.glob("b/entries/*/*"), *tmp_path.glob(f"b/blobs/{WEIGHTS}"), *tmp_path.glob("b/records/*")]
    server.meddle = in_turn(bytes)
    assert (pull(tmp_path / "b", server.url)[0], starts(server)[-1] > 0) == (WHOLE, True)


def test_the_right_length_with_wrong_bytes(tmp_path, server):
    server.meddle = in_turn(lambda body: body[::-1])
    with pytest.raises(RequestError, match="does not match its hash"):
        pull(tmp_path / "b", server.url)
    assert not list(tmp_path.glob(f"b/*/{WEIGHTS}"))
    server.meddle = in_turn(lambda body: body[::-1], bytes)
    assert pull(tmp_path / "b", server.url)[0] == WHOLE


def test_a_cached_file_that_is_truncated_later(tmp_path, server):
    pull(tmp_path / "b", server.url)
    (weights,) = tmp_path.glob("b/entries/*/*/files/weights")
    weights.write_bytes(half(FILES["weights"]))
    pulled, traffic = pull(tmp_path / "b", server.url)
    assert (pulled, traffic.blobs) == (WHOLE, 1)


def test_two_pulls_at_once_fetch_each_blob_once(tmp_path, server):
    server.meddle = in_turn(lambda body: time.sleep(0.3) or body)
    with ThreadPool(2) as pool:
        assert pool.map(lambda _: pull(tmp_path / "b", server.url)[0], range(2)) == [WHOLE] * 2
    assert starts(server) == [0]


def test_blobs_come_in_parallel_and_show_progress(tmp_path, server, monkeypatch, caplog):
    both = threading.Barrier(2, timeout=20)
    server.meddle = lambda path, body: (body, body in FILES.values() and both.wait())[0]
    monkeypatch.setattr(transfer, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(transfer.log, "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, transfer.log.name):
        assert pull(tmp_path / "b", server.url)[0] == WHOLE
    assert "pull: 16.8 MB of 16.8 MB" in caplog.text


@pytest.mark.parametrize(("move", "message"), [(pull, "Make room there"), (push, "Make room, or choose")])
def test_a_full_disk(tmp_path, server, move, message):
    """A limit on the size of files makes a write fail halfway, as a full disk does."""
    root, url = (tmp_path / "b", server.url) if move is pull else (tmp_path / "builder", tmp_path / "other")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, limits[1]))
    try:
        with pytest.raises(RequestError, match=message):
            move(root, url)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [*tmp_path.glob(f"b/blobs/{WEIGHTS}"), *tmp_path.glob(f"other/blobs/*/{WEIGHTS}")]
    move(root, url)
    assert pull(tmp_path / "b", url)[0] == WHOLE


@pytest.mark.parametrize("kind", ["folder", "s3"])
@pytest.mark.slow
def test_twenty_pulls_and_pushes_killed_at_random_leave_nothing_corrupt(tmp_path, request, kind):
    base = request.getfixturevalue("s3_url") if kind == "s3" else tmp_path / "tanks"
    files = {"weights": noise(0, 18 << 20), **{f"small{n}": noise(n) for n in range(1, 6)}}
    shelve(tmp_path / "builder", "net", files)
    context, moments = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload([__name__, "s3fs"])

    def lasts(move, root, url, seconds):
        """Its time, or None if it was killed."""
        started, process = time.monotonic(), context.Process(target=in_environment, args=(environment, move, root, url))
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        return None if process.exitcode else time.monotonic() - started

    environment, killed = dict(os.environ), 0
    lasts(push, tmp_path / "builder", f"{base}/whole", 120)
    usual = {push: lasts(push, tmp_path / "builder", f"{base}/0", 120)}
    usual[pull] = lasts(pull, tmp_path / "0", f"{base}/0", 120)
    for turn in itertools.count(1):
        root, move = tmp_path / str(turn), (push, pull)[killed % 2]
        url = f"{base}/{turn if move is push else 'whole'}"
        if took := lasts(move, tmp_path / "builder" if move is push else root, url, moments.random() * usual[move]):
            usual[move] = took
            continue
        with Cache(root) as cache:
            assert verify_cache(cache).faults == []
            if move is push and read_index(remote := open_remote(url)).exists:
                assert all("index.json lacks" in fault for fault in verify_remote(Tank(cache, remote)).faults)
        push(tmp_path / "builder", url)
        assert pull(root, url)[0] == {"net": files}
        shutil.rmtree(root)
        if (killed := killed + 1) == 20:
            break


def in_environment(environment, move, *arguments):
    os.environ.update(environment)
    move(*arguments)
