import importlib.util
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from sharkbench.errors import StageError
from sharkbench.pipeline.preloads import PRELOADS
from sharkbench.workers import servers
from sharkbench.workers import worker as workers
from sharkbench.workers.pool import Pool
from sharkbench.workers.worker import Limits
from tests.support import wait_until


@pytest.fixture
def pool(tmp_path):
    with Pool(tmp_path, Limits(seconds=3, memory_bytes=300e6)) as pool:
        yield pool


@pytest.fixture
def ask(tmp_path):
    """Evaluates an expression in the one worker of a new Pool."""

    def ask(expression, imports=(), stage="run"):
        (scratch := tmp_path / "scratch").mkdir()
        with Pool(scratch, Limits(60, 4e9)) as pool, pool.worker(imports, stage) as worker:
            return worker.call(stage, eval, f"(lambda os, sys: {expression})(*map(__import__, ('os', 'sys')))")

    return ask


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("call", "message", "ending"),
    [
        ((os.abort,), r"crashed \(SIGABRT\)", "SIGABRT"),
        ((os._exit, 0), "exited with status 0", None),
        ((time.sleep, 60), "timed out", "time"),
        ((exec, "import time; held = b'x' * 600_000_000; time.sleep(60)"), "out of memory", "memory"),
        ((exec, "import os; os.kill(os.getpid(), 9)"), "SIGKILL", "SIGKILL"),
        ((exec, "import os, time; os.abort() if os.fork() else time.sleep(60)"), "SIGABRT", "SIGABRT"),
        ((int, "x"), "ValueError: invalid literal", None),
    ],
)
def test_whatever_goes_wrong_is_a_failed_stage(pool, call, message, ending):
    with (
        pool.worker((), "run") as worker,
        pytest.raises(StageError, match=f"(?s)compile failed: .*{message}") as caught,
    ):
        worker.call("compile", *call)
    assert (caught.value.ending, caught.value.kind) == (
        ending,
        "machine" if ending in ("time", "memory") else "compiler",
    )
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
    wait_until(lambda: has_ended(child))


def test_a_killed_fork_server_is_replaced(pool):
    with pool.worker((), "run") as worker:
        server = psutil.Process(worker.pid).parent()
    server.kill()
    wait_until(lambda: has_ended(server))
    with pool.worker((), "run") as worker:
        assert worker.call("run", os.getppid) != server.pid


def test_a_later_run_has_the_same_server_and_its_own_surroundings(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARKBENCH_FIRST", "1")
    server = ask("os.getppid()")
    monkeypatch.delenv("SHARKBENCH_FIRST")
    monkeypatch.setenv("SHARKBENCH_SECOND", "2")
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o037)
    try:
        seen = ask(
            "(os.getppid(), os.getcwd(), os.umask(0), *map(os.getenv, ['SHARKBENCH_FIRST', 'SHARKBENCH_SECOND']))"
        )
    finally:
        os.umask(umask)
    assert seen == (server, str(tmp_path), 0o037, None, "2")


def test_what_an_import_may_read_gets_a_new_server(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "own" + os.pathsep + os.environ.get("PYTHONPATH", "none"))
    for folder, value in (("a", "1"), ("a", "2"), ("b", "2")):
        (tmp_path / folder / "own").mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "own/reader.py").write_text(f"import os; seen = {folder!r}, os.environ['SETTING']")
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setenv("SETTING", value)
        assert ask("sys.modules['reader'].seen", ("reader",)) == (folder, value)


def test_a_checkpoints_own_code_is_copied_to_the_scratch_folder_of_its_run(ask, tmp_path):
    place = "sys.modules['transformers.dynamic_module_utils'].HF_MODULES_CACHE"
    assert ask(place, ("torch", "torch._dynamo", "transformers.modeling_utils")) == str(
        tmp_path / "scratch/remote-code"
    )


def test_an_engine_holds_nothing_that_another_worker_imported(ask):
    held = "sorted(sys.modules.keys() & {'colorsys', 'wave', 'sched'})"
    for stage in ("load", "run"):
        assert ask(held, ("colorsys", "wave"), stage) == ["colorsys", "wave"]
    assert ask(held, ("colorsys", "sched"), "load") == ["colorsys", "sched", "wave"]
    assert ask(held, ("colorsys", "sched")) == ["colorsys", "sched"]


def test_what_a_model_imports_can_be_told_in_a_worker_that_asks_for_a_framework_alone(ask):
    assert ask("'wave' in sys.modules", ("torch", "wave"), "load")
    assert not ask("'wave' in sys.modules", ("torch",), "load")


def test_only_idle_servers_make_room(pool, monkeypatch):
    monkeypatch.setattr(servers, "_servers", {})
    monkeypatch.setattr(servers, "MAX_SERVERS", 3)
    with pool.worker(("wave",), "run") as busy, pytest.raises(StageError, match="SIGABRT"):
        with pool.worker(("colorsys",), "run") as worker:
            idle = psutil.Process(worker.pid).parent()
        pool.worker(("sched",), "run").close()
        assert has_ended(idle)
        busy.call("run", os.abort)
    servers._end_all()


def test_an_import_that_crashes_fails_its_stage_alone(ask, tmp_path, monkeypatch):
    (tmp_path / "crashing.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    with pytest.raises(StageError, match=r"load failed.*while it imported sched, crashing"):
        ask("1", ("sched", "crashing"), "load")
    assert ask("1", ("sched",), "load") == 1


@pytest.mark.parametrize("then", ["time.sleep(60)", "pool().__enter__().worker(('hanging',), 'run')"])
def test_no_server_outlives_a_killed_process_that_has_forked(tmp_path, then):
    (tmp_path / "hanging.py").write_text("import time; open('ready', 'w'); time.sleep(60)")
    code = f"""import os, pathlib, tempfile, time
from sharkbench.workers.pool import Limits, Pool
os.environ["PYTHONPATH"] = os.pathsep.join([".", os.environ.get("PYTHONPATH", ".")])
pool = lambda: Pool(pathlib.Path(tempfile.mkdtemp(dir=".")).absolute(), Limits(60, 1e9))
with pool() as first:
    first.worker(("wave",), "run").close()
if not (fork := os.fork()):
    time.sleep(60)
print(fork, flush=True)
{then}"""
    with psutil.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE) as owner:
        fork = int(owner.stdout.readline())
        wait_until(lambda: "hanging" not in then or (tmp_path / "ready").exists())
        family = [each for each in owner.children(recursive=True) if each.pid != fork]
        owner.kill()
    try:
        assert len(family) >= 2
        wait_until(lambda: all(map(has_ended, family)), 20)
    finally:
        os.kill(fork, signal.SIGKILL)


def test_what_is_imported_ahead_exists():
    """A fork server passes over an import that fails."""
    names = {*servers.FRAMEWORKS, *(name for names in PRELOADS.values() for name in names)}
    assert [name for name in names if not importlib.util.find_spec(name)] == []
