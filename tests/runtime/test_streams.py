"""One loaded module, called by several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import sharkbench
from sharkbench.runtime.session import Session
from sharkbench.runtime.streams import Streams
from tests.support import build_artifact, wait_until, workload

SIDE = 2500


def resident_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    model = torch.nn.Linear(SIDE, SIDE)
    return build_artifact(
        workload(model, torch.randn(3, SIDE), batch_range=(1, 16), dynamic=True), tmp_path_factory.mktemp("wide")
    )


@pytest.mark.parametrize("streams", [None, 4])
def test_calls_overlap_on_one_copy_of_the_weights(artifact, streams, monkeypatch):
    module, call, barrier = sharkbench.load(artifact, threads=4, streams=streams), Session.call, threading.Barrier(4)
    inputs = [np.random.default_rng(rows).normal(size=(rows % 16 + 1, SIDE)) for rows in range(40)]
    expected, before = [module(input=each)["output"] for each in inputs], resident_bytes()
    # No call goes on until four are under way.
    monkeypatch.setattr(Session, "call", lambda *arguments: [barrier.wait(60), call(*arguments)][1])
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda each: module(input=each)["output"], inputs))
    assert all(map(np.array_equal, found, expected))
    assert resident_bytes() - before < 4 * SIDE * SIDE * 0.6


def test_each_stream_generates_with_a_cache_of_its_own(chat_artifact):
    module, texts = sharkbench.load(chat_artifact, threads=2, streams=2), [f"a{'b' * n}" for n in range(8)] * 3
    expected = [module.predict(text=text, max_new_tokens=4) for text in texts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: module.predict(text=text, max_new_tokens=4), texts)) == expected
    with pytest.raises(sharkbench.RequestError, match="streams must be a whole number from 1 to 2"):
        sharkbench.load(chat_artifact, threads=2, streams=3)


def test_callers_that_wait_are_served_in_order():
    streams, served = Streams(lambda sibling: None, 1), []

    def call(number):
        with streams.taken():
            served.append(number)

    with ThreadPoolExecutor(5) as pool:
        with streams.taken():
            for number in range(5):
                pool.submit(call, number)
                wait_until(lambda count=number + 1: len(streams._waiting) == count)
        call("again")
    assert served == [0, 1, 2, 3, 4, "again"]
