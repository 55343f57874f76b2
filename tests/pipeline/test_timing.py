"""How engines are timed, with real processes. No speed is asserted."""

import os
import threading
from dataclasses import replace

import psutil
import pytest
import torch

import sharkbench
from sharkbench.core.case import Case
from sharkbench.engines.iree import describe_artifact
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.qualify import examine
from sharkbench.pipeline.run import open_run
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.request.settings import Settings
from tests.support import wait_until


@pytest.fixture
def two(bert_artifact):
    with open_run(Settings(processes=3, iterations=6)) as run:
        prepared, golden = describe_artifact(bert_artifact), bert_artifact / "golden"
        yield run, {name: examine(run, Case("m"), name, prepared, golden) for name in "ab"}


def test_whoever_is_not_timed_is_suspended_and_processes_are_fresh(two, monkeypatch):
    run, candidates = two
    time, pids = EngineProcess.time, set()

    def watched(self, calls):
        (other,) = (each.process._worker for each in candidates.values() if each.process is not self)
        wait_until(lambda: psutil.Process(other.pid).status() == psutil.STATUS_STOPPED, 5)
        pids.add(other.pid)
        return time(self, calls)

    monkeypatch.setattr(EngineProcess, "time", watched)
    results = bench(run, candidates)
    assert len(pids) == 6
    assert [[len(each) for each in result.latency_ms.samples] for result in results] == [[6] * 3] * 2


def test_engines_that_do_not_fit_together_take_turns(two):
    run, candidates = two
    results = bench(replace(run, memory_bytes=candidates["a"].checked.peak_memory * 1.5), candidates)
    assert [result.schedule for result in results] == ["blocks"] * 2
    assert "in blocks" in results[0].notes[0]
    assert results[0].speedup["b"].low


def test_an_engine_killed_during_the_race(two, monkeypatch):
    run, candidates = two
    time = EngineProcess.time

    def killing(self, calls):
        if self is candidates["b"].process:
            os.kill(self._worker.pid, 9)
        return time(self, calls)

    monkeypatch.setattr(EngineProcess, "time", killing)
    survivor, killed = bench(run, candidates)
    assert (survivor.status, survivor.speedup) == ("ok", None)
    assert (killed.status, killed.stage, killed.latency_ms) == ("failed", "bench", None)


@pytest.mark.slow
def test_one_thread_means_one_thread_in_every_engine():
    model = (torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))), torch.randn(512, 512))
    results = sharkbench.compile_and_bench(
        model, threads=1, processes=2, iterations=12, engines=["ort", "torch", "iree"]
    )
    assert [(result.engine, result.threads) for result in results] == [("ort", 1), ("torch", 1), ("iree", 1)]
    assert max(result.cpu_over_wall for result in results) < 1.25


def test_another_run_waits_while_this_one_times():
    def work():
        with other.using_cpu():
            worked.set()

    worked = threading.Event()
    with open_run(Settings()) as run, open_run(Settings()) as other:
        with run.using_cpu():
            work()
        worked.clear()
        with run.using_cpu(alone=True):
            threading.Thread(target=work).start()
            assert not worked.wait(0.3)
        assert worked.wait(30)
