import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import psutil
import pytest

from sharkbench.machine.resources import default_threads
from sharkbench.suite import scheduling
from sharkbench.suite.scheduling import Lost, Seat, work_through
from sharkbench.suite.workplace import Attempt, Survey
from tests.nights import build_folder, made_up
from tests.servers import free_ports
from tests.support import run_cli, wait_until

SURVEY = Survey("host", "box", "cpu", "", {}, None, ["cpu"], {}, {})


@contextmanager
def cluster(folder):
    """Two workers, each with a cache of its own."""
    port, other = free_ports(2)
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address"]
    commands = {"scheduler": [*dask, "scheduler", "--port", str(port), *local, f"127.0.0.1:{other}"]}
    worker = [*dask, "worker", address, "--no-nanny", "--nthreads", "1", *local, "127.0.0.1:0"]
    commands |= {"first": worker, "second": worker}
    with ExitStack() as stack:
        for name, command in commands.items():
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            own = os.environ | {"SHARKBENCH_CACHE": str(folder / name)}
            process = stack.enter_context(subprocess.Popen(command, env=own, stderr=log, cwd=folder))
            stack.callback(process.kill)
            commands[name] = process
        wait_until(lambda: (folder / "scheduler.log").read_text().count("Register worker") == 2)
        yield address, [commands["first"], commands["second"]]


def statuses(results):
    return {each["case_id"]: (each["status"], each["stage"], each["error"]) for each in results}


@pytest.mark.slow
def test_a_suite_has_the_same_statuses_here_in_shards_and_on_a_cluster_that_loses_a_worker(
    nightly, tmp_path, monkeypatch
):
    victim = tmp_path / "victim"
    # The first compiler that meets this model names itself, and waits to go down with its worker.
    faults = {12: "kill -SEGV $$", 13: f"[ -e {victim} ] || {{ echo $$ >{victim}; sleep 999; }}"}
    options = ("--iree", build_folder(tmp_path / "build", faults, call_ms=10), "--machine", "ours")
    victim.touch()
    here = statuses(nightly("all", *options, status=1).values())
    assert sorted(status for status, _, _ in here.values()) == ["failed", "ok", "ok", "ok", "ok"]

    with monkeypatch.context() as patch:
        for shard in (1, 2):
            patch.setenv("SHARKBENCH_HISTORY", str(tmp_path / f"history{shard}"))
            nightly("all", *options, "--shard", f"{shard}/2", status=shard - 1)
            assert run_cli("history", "export", tmp_path / f"{shard}.zip").returncode == 0
    assert run_cli("history", "merge", tmp_path / "1.zip", tmp_path / "2.zip").returncode == 1
    assert run_cli("report", "--json", tmp_path / "merged.json").returncode == 0
    assert statuses(json.loads((tmp_path / "merged.json").read_text())["results"]) == here

    victim.unlink()
    build_folder(tmp_path / "build", faults, call_ms=20)
    monkeypatch.setenv("SHARKBENCH_TANK", str(tmp_path / "tank"))
    with cluster(tmp_path) as (address, workers), ThreadPoolExecutor() as threads:
        night = threads.submit(nightly, "all", *options, "--cluster", address, "--iterations", 1, status=1)
        wait_until(lambda: night.done() or (victim.exists() and victim.read_text()))
        above = {parent.pid for parent in psutil.Process(int(victim.read_text())).parents()}
        (doomed,) = (worker for worker in workers if worker.pid in above)
        doomed.kill()
        results = night.result().values()
    assert statuses(results) == here
    # The baselines were built here, so they reached the worker through the tank.
    assert [each["race"]["verdict"] for each in results if each["status"] == "ok"] == ["slower"] * 4


@pytest.mark.slow
def test_jobs_begin_with_the_longest_case_and_make_the_same_modules_on_one_thread(nightly, tmp_path):
    def night(name, *options):
        noting = {width: f'echo {width} "$*" >>{tmp_path / name}' for width in (11, 12, 13, 14, 15)}
        build = build_folder(tmp_path / "build", noting | {15: f"{noting[15]}; sleep 4"})
        results = nightly("all", "--iree", build, "--status-only", *options)
        calls = [line.split() for line in (tmp_path / name).read_text().splitlines()]
        return {name: each["signals"]["module_bytes"] for name, each in results.items()}, calls

    sizes, calls = night("first")
    assert [call[0] for call in calls] == ["11", "12", "13", "14", "15"]
    assert {"--mlir-disable-threading" in call for call in calls} == {default_threads() == 1}
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        shared_sizes, calls = night("second", "--jobs", 2)
    finally:
        os.sched_setaffinity(0, cores)
    assert "15" in (calls[0][0], calls[1][0])
    assert all("--mlir-disable-threading" in call for call in calls)
    assert shared_sizes == sizes


class Crew:
    def __init__(self, **seats):
        self.all = [Seat(name, *seat) for name, seat in seats.items()]

    def surveys(self):
        return [seat.survey for seat in self.all]

    def seats(self, alone):
        return self.all


def attempt(name, target="cpu"):
    return Attempt(made_up(name, case={"target": target}).planned, {})


def test_a_case_goes_to_a_worker_that_has_its_device():
    crew = Crew(plain=(SURVEY, lambda task: "plain"), gpu=(replace(SURVEY, devices=["cuda:sm_80"]), lambda task: "gpu"))
    tasks = [attempt(str(number), "cuda:sm_80") for number in range(4)]
    assert [answer for _, answer in work_through(crew, tasks, alone=False)] == ["gpu"] * 4


def test_workers_of_one_machine_do_not_race_at_once():
    running, seen = [], []

    def perform(task):
        running.append(task)
        time.sleep(0.02)
        seen.append(len(running))
        running.remove(task)

    crew = Crew(first=(SURVEY, perform), second=(SURVEY, perform))
    list(work_through(crew, [attempt(str(number)) for number in range(4)], alone=True))
    assert seen == [1] * 4


def test_a_case_that_kills_every_worker_is_given_up():
    tried = []

    def perform(task):
        tried.append(task.planned.label)
        if task.planned.label == "deadly":
            raise Lost
        return "done"

    answers = work_through(Crew(only=(SURVEY, perform)), [attempt("deadly"), attempt("fine")], alone=False)
    assert [answer for _, answer in answers] == [None, "done"]
    assert tried.count("deadly") == scheduling.MAX_LOSSES
