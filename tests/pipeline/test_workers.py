import os
import subprocess
import sys
import time

import psutil
import pytest

from sharkbench.errors import StageError
from sharkbench.workers import worker as workers
from sharkbench.workers.pool import Pool
from sharkbench.workers.worker import Limits
from tests.support import wait_until


@pytest.fixture
def pool(tmp_path):
    with Pool(tmp_path, Limits(seconds=3, memory_bytes=300e6)) as pool:
        yield pool


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((os.abort,), r"crashed \(SIGABRT\)"),
        ((os._exit, 0), "exited with status 0"),
        ((time.sleep, 60), "timed out"),
        ((exec, "import time; held = b'x' * 600_000_000; time.sleep(60)"), "out of memory"),
        ((exec, "import os; os.kill(os.getpid(), 9)"), "SIGKILL"),
        ((exec, "import os, time; os.abort() if os.fork() else time.sleep(60)"), "SIGABRT"),
        ((int, "x"), "ValueError: invalid literal"),
    ],
)
def test_whatever_goes_wrong_is_a_failed_stage(pool, call, message):
    with pool.worker((), "run") as worker, pytest.raises(StageError, match=f"(?s)compile failed: .*{message}"):
        worker.call("compile", *call)
    with pool.worker((), "run") as worker:
        assert worker.call("run", abs, -1) == 1


@pytest.mark.parametrize("lists_children", {False, workers.LISTS_CHILDREN})
def test_the_memory_of_a_threads_grandchild_counts(pool, monkeypatch, lists_children):
    monkeypatch.setattr(workers, "LISTS_CHILDREN", lists_children)
    hog = [sys.executable, "-c", "import time; held = b'x' * 600_000_000; time.sleep(60)"]
    command = ["sh", "-c", '"$@"; true', "sh", *hog]
    code = f"import subprocess, threading; (own := threading.Thread(target=subprocess.run, args=[{command}])).start()"
    with pool.worker((), "run") as worker, pytest.raises(StageError, match="out of memory"):
        worker.call("compile", exec, f"{code}; own.join()")


def test_a_crash_is_laid_at_the_stage_that_was_running(pool):
    code = "import os; from sharkbench.errors.stages import stage\nwith stage('lower'): os.abort()"
    with pool.worker((), "load") as worker, pytest.raises(StageError, match="lower failed"):
        worker.call("load", exec, code)


def test_suspending_and_closing_reach_a_workers_children(pool):
    with pool.worker((), "run") as worker:
        worker.call("run", subprocess.Popen, ["sleep", "60"], keep=True)
        (child,) = psutil.Process(worker.pid).children()
        worker.suspend()
        wait_until(lambda: child.status() == psutil.STATUS_STOPPED)
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_a_killed_fork_server_is_replaced(pool):
    with pool.worker((), "run") as worker:
        server = psutil.Process(worker.pid).parent()
    server.kill()
    wait_until(lambda: server.status() == psutil.STATUS_ZOMBIE)
    with pool.worker((), "run") as worker:
        assert worker.call("run", os.getppid) != server.pid
