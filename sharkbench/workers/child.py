"""The far side: a fork server that has imported a framework, and the fresh workers that it forks."""

import gc
import importlib
import os
import socket
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from sharkbench.errors import SharkbenchError, StageError, stages, summarise

# Transformers reads $HF_MODULES_CACHE at import, and these have copies of it.
MODULES_CACHE_HOLDERS = ("transformers.utils.hub", "transformers.utils", "transformers.dynamic_module_utils")


@dataclass(frozen=True)
class Surroundings:
    """What a worker takes from its run, and not from its server."""

    variables: dict[str, str]
    log: Path
    umask: int

    def adopt(self) -> None:
        os.umask(self.umask)
        with self.log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        os.environ.update(self.variables)
        for name in sys.modules.keys() & MODULES_CACHE_HOLDERS:
            vars(sys.modules[name])["HF_MODULES_CACHE"] = self.variables["HF_MODULES_CACHE"]
        with suppress(OSError):  # If memory runs out, the kernel should end a worker and not the run.
            Path("/proc/self/oom_score_adj").write_text("1000")


def serve_forks(control: socket.socket) -> None:
    """Never computes: a thread pool does not survive a fork."""
    requests = Connection(os.dup(control.fileno()))
    while True:
        kind, argument = requests.recv()
        if kind == "import":
            _import(argument)
            requests.send(None)
        elif kind == "reap":
            requests.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
        else:
            _, (descriptor, folder), _, _ = socket.recv_fds(control, 1, 2)
            pid = os.fork()
            if pid == 0:
                requests.close()
                control.close()
                _serve(descriptor, argument, folder)
            os.setpgid(pid, pid)
            os.close(descriptor)
            os.close(folder)
            requests.send(pid)


def _import(names: tuple[str, ...]) -> None:
    gc.disable()  # Imports make many objects and little garbage.
    for name in names:
        with suppress(Exception):  # The worker that needs it will meet the error, and report it.
            importlib.import_module(name)
    gc.freeze()  # Otherwise a worker's first collection copies every inherited page.
    gc.enable()


def _serve(descriptor: int, surroundings: Surroundings | None = None, folder: int | None = None) -> NoReturn:
    """As a worker, or without `surroundings` as a fork server, until the other end closes."""
    try:
        os.set_inheritable(descriptor, False)
        if folder is not None:
            os.fchdir(folder)
            os.close(folder)
        if surroundings:
            surroundings.adopt()
            serve_calls(Connection(descriptor))
        else:
            serve_forks(socket.socket(fileno=descriptor))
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
    _serve(int(sys.argv[1]))
