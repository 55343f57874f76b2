"""The load test, on a clock that only the requests move; and the whole command."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Barrier

import pytest

from sharkbench.measure.load import Stream, time_under_load
from tests.support import run_cli, write_model


@pytest.mark.parametrize("clients", [1, 4])
def test_a_latency_includes_the_wait_for_the_stream(clients):
    spent = []
    requests = [lambda: spent.append(1), lambda: spent.append(3)]
    timed = time_under_load([Stream(requests)], clients, 8, clock=lambda: sum(spent))
    assert (timed.wall_seconds, timed.seconds) == (16, [3, 1] * 4 if clients == 1 else [8] * 8)


def test_streams_serve_side_by_side():
    """Neither request ends until the other has begun."""
    barrier, met = Barrier(2, timeout=30), []
    numbers = count()

    def request():
        if next(numbers) < 4:
            met.append(barrier.wait())

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        timed = time_under_load([Stream([request], one), Stream([request], other)], 3, 20)
    assert len(timed.seconds) == 20 and len(met) == 4


@pytest.mark.slow
def test_every_engine_gets_a_result_at_each_load(tmp_path):
    model, options = (
        write_model(tmp_path, "return self.layer(x)"),
        ("--threads", 2, "--processes", 1, "--iterations", 20),
    )
    done = run_cli(
        "compile-and-bench", model, "--concurrency", "1,4", *options, "--json", tmp_path / "out.json", check=True
    )
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(each["concurrency"], each["engine"]) for each in results] == [
        (n, e) for n in (1, 4) for e in ("iree", "torch", "ort")
    ]
    for each in results:
        splits = each["details"].get("relative_throughputs", {"1": 1})
        assert (list(splits), str(each["streams"])) == (["1", "2"][: each["concurrency"]], max(splits, key=splits.get))
        assert 0 < each["latency_ms"]["median"] <= each["latency_ms"]["p99"] and each["items_per_s"] > 0
    assert "4 clients" in done.stdout and "p99 ms" in done.stdout and "Only 20 requests were timed" in done.stdout
    for more, said in (
        (("--concurrency", "0"), "from 1 to 1024"),
        (("--concurrency", 2, "--mode", "train"), "one caller"),
    ):
        assert said in run_cli("compile-and-bench", model, *more).stderr
