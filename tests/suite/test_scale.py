import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from sharkbench.machine.resources import default_threads
from sharkbench.suite.execution.executor import MAX_LOSSES, Slot, WorkerLost, run_tasks
from sharkbench.suite.execution.tasks import BuildTask, WorkerInfo
from tests.cluster import cluster
from tests.nights import build_folder, invoke, invoke_for_json, made_up
from tests.suite.conftest import CRASH
from tests.support import wait_until

WORKER = WorkerInfo("host", "box", "cpu", "", {}, None, ["cpu"], {}, {})


def statuses(results):
    return {each["case_id"]: (each["status"], each["stage"], each["error"]) for each in results}


@pytest.mark.slow
def test_merged_shards_have_the_statuses_of_a_whole_run(nightly, first_night, tmp_path):
    options = ("--iree", build_folder(tmp_path / "build", CRASH, call_ms=100), "--machine", "ours")
    for shard in (1, 2):
        own = {"SHARKBENCH_HISTORY": tmp_path / f"history{shard}"}
        nightly("two", *options, "--shard", f"{shard}/2", status=shard - 1, **own)
        invoke("history", "export", tmp_path / f"{shard}.zip", **own)
    invoke("history", "merge", tmp_path / "1.zip", tmp_path / "2.zip", status=1)
    assert statuses(invoke_for_json(tmp_path, "report")["results"]) == statuses(first_night[1].values())


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_has_the_statuses_of_a_local_run(nightly, first, tmp_path, monkeypatch):
    victim = tmp_path / "victim"
    # The first compiler that meets this model names itself, and waits to go down with its worker.
    faults = CRASH | {11: f"[ -e {victim} ] || {{ echo $$ >{victim}; sleep 999; }}"}
    options = ("--iree", build_folder(tmp_path / "build", faults, call_ms=200), "--machine", "ours", "--iterations", 1)
    monkeypatch.setenv("SHARKBENCH_TANK", str(tmp_path / "tank"))
    with cluster(tmp_path) as (address, workers), ThreadPoolExecutor() as threads:
        night = threads.submit(nightly, "two", *options, "--cluster", address, status=1)
        wait_until(lambda: night.done() or (victim.exists() and victim.read_text()))
        above = {parent.pid for parent in psutil.Process(int(victim.read_text())).parents()}
        (doomed,) = (worker for worker in workers if worker.pid in above)
        doomed.kill()
        results = night.result()
    assert statuses(results.values()) == statuses(first.values())
    assert [each["status"] for each in results.values()] == ["ok", "failed"]
    # The baseline was built here, so it reached the worker through the tank.
    assert results["m11"]["race"]["verdict"] == "slower"


@pytest.mark.slow
def test_jobs_begin_with_the_longest_case_and_make_the_same_modules_on_one_thread(nightly, tmp_path):
    def night(name, *options):
        noting = {width: f'echo {width} "$*" >>{tmp_path / name}' for width in (11, 12, 13)}
        build = build_folder(tmp_path / "build", noting | {13: f"{noting[13]}; sleep 4"})
        results = nightly("three", "--iree", build, "--status-only", *options)
        calls = [line.split() for line in (tmp_path / name).read_text().splitlines()]
        return {name: each["signals"]["module_bytes"] for name, each in results.items()}, calls

    sizes, calls = night("first")
    assert [call[0] for call in calls] == ["11", "12", "13"]
    assert {"--mlir-disable-threading" in call for call in calls} == {default_threads() == 1}
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        shared_sizes, calls = night("second", "--jobs", 2)
    finally:
        os.sched_setaffinity(0, cores)
    assert "13" in (calls[0][0], calls[1][0])
    assert all("--mlir-disable-threading" in call for call in calls)
    assert shared_sizes == sizes


class FakeExecutor:
    def __init__(self, **slots):
        self.all = [Slot(name, *slot) for name, slot in slots.items()]

    def workers(self):
        return [slot.worker for slot in self.all]

    def slots(self, exclusive):
        return self.all


def build_task(name, target="cpu"):
    return BuildTask(made_up(name, case={"target": target}).planned, {})


def test_a_case_goes_to_a_worker_that_has_its_device():
    executor = FakeExecutor(
        plain=(WORKER, lambda task: "plain"), gpu=(replace(WORKER, devices=["cuda:sm_80"]), lambda task: "gpu")
    )
    tasks = [build_task(str(number), "cuda:sm_80") for number in range(4)]
    assert [answer for _, answer in run_tasks(executor, tasks, exclusive=False)] == ["gpu"] * 4


def test_workers_of_one_machine_do_not_race_at_once():
    running, seen = [], []

    def execute(task):
        running.append(task)
        time.sleep(0.02)
        seen.append(len(running))
        running.remove(task)

    executor = FakeExecutor(first=(WORKER, execute), second=(WORKER, execute))
    list(run_tasks(executor, [build_task(str(number)) for number in range(4)], exclusive=True))
    assert seen == [1] * 4


def test_a_case_that_kills_every_worker_is_given_up():
    tried = []

    def execute(task):
        tried.append(task.planned.label)
        if task.planned.label == "deadly":
            raise WorkerLost
        return "done"

    answers = run_tasks(
        FakeExecutor(only=(WORKER, execute)), [build_task("deadly"), build_task("fine")], exclusive=False
    )
    assert [answer for _, answer in answers] == [None, "done"]
    assert tried.count("deadly") == MAX_LOSSES
