"""The far side: a fork server that has imported a framework, and the fresh workers that it forks."""

import gc
import importlib
import os
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sharkbench.errors import SharkbenchError, StageError, stages, summarise


def serve_forks(control: socket.socket) -> None:
    """Never computes: a thread pool does not survive a fork."""
    requests = Connection(os.dup(control.fileno()))
    while True:
        kind, argument = requests.recv()
        if kind == "import":
            for name in argument:
                with suppress(Exception):  # The worker that needs it will meet the error, and report it.
                    importlib.import_module(name)
            gc.freeze()  # Otherwise a worker's first collection copies every inherited page.
            requests.send(None)
        elif kind == "reap":
            requests.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
        else:
            _, (descriptor,), _, _ = socket.recv_fds(control, 1, 1)
            pid = os.fork()
            if pid == 0:
                requests.close()
                control.close()
                _become_worker(descriptor, argument)
            os.setpgid(pid, pid)
            os.close(descriptor)
            requests.send(pid)


def _become_worker(descriptor: int, log: Path) -> None:
    try:
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        os.set_inheritable(descriptor, False)
        with suppress(OSError):  # If memory runs out, the kernel should end a worker and not the run.
            Path("/proc/self/oom_score_adj").write_text("1000")
        serve_calls(Connection(descriptor))
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def serve_calls(connection: Connection) -> None:
    """Calls functions, or methods of the one object that a call was told to keep."""
    kept: Any = None
    current = ""

    def announce(name: str) -> None:
        nonlocal current
        current = name
        connection.send(("stage", name))

    stages.listeners.append(announce)
    while True:
        current, function, arguments, keep = connection.recv()
        try:
            value = (getattr(kept, function) if isinstance(function, str) else function)(*arguments)
            if keep:
                kept, value = value, None
            connection.send(("done", value))
        except (Exception, SystemExit) as error:
            plain = error if isinstance(error, SharkbenchError) else StageError(current, summarise(error))
            connection.send(("error", (plain, traceback.format_exc())))


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve_forks(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
