"""Hands out fresh workers, and makes sure that none outlives the run."""

import os
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sharkbench.errors import StageError
from sharkbench.workers import guardian
from sharkbench.workers.worker import Limits, Worker

QUIET_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "USE_HUB_KERNELS": "0",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONUNBUFFERED": "1",
}


class Pool:
    """Open it with `with`. There is one fork server a framework, so no engine's memory holds another's."""

    def __init__(self, scratch: Path, limits: Limits, offline: bool = False, cores: int | None = None) -> None:
        self._scratch, self._limits = scratch, limits
        self._environment = {
            **os.environ,
            **QUIET_ENVIRONMENT,
            "HF_MODULES_CACHE": str(scratch / "remote-code"),
        }
        if offline:
            self._environment["HF_HUB_OFFLINE"] = "1"
        if cores:
            self._environment["OMP_NUM_THREADS"] = str(cores)
        self._servers: dict[tuple[str, Path | None], _ForkServer] = {}

    def __enter__(self) -> "Pool":
        command = [sys.executable, "-I", "-S", guardian.__file__, str(self._scratch)]
        self._guardian = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers.values():
            self._end(server)
        self._guardian.communicate()

    def worker(self, imports: tuple[str, ...], stage: str, packages: Path | None = None) -> Worker:
        """A process that has never computed anything. `imports` begins with its framework.

        What is in the folder `packages` comes before what is installed.
        """
        kind = imports[0] if imports else "", packages
        server = self._servers.get(kind)
        if server is None or server.process.poll() is not None:
            server = self._servers[kind] = _ForkServer(self._environment_with(packages), self._limits.seconds)
            self._tell_guardian(f"+{server.process.pid}")
        log = self._scratch / f"{uuid.uuid4().hex}.log"
        try:
            server.ask("import", imports)
            pid, connection = server.fork(log)
        except (EOFError, OSError) as error:
            self._end(server)
            raise StageError(stage, f"A worker crashed or hung while it imported {', '.join(imports)}.") from error
        self._tell_guardian(f"+{pid}")

        def reap() -> int | None:
            self._tell_guardian(f"-{pid}")
            with suppress(EOFError, OSError):
                return server.ask("reap", pid)
            return None

        return Worker(pid, connection, log, self._limits, reap)

    @contextmanager
    def limited(self, **limits: float) -> Iterator[None]:
        """Tightens the Limits of the workers that start inside."""
        outer = self._limits
        self._limits = replace(outer, **{name: min(value, getattr(outer, name)) for name, value in limits.items()})
        try:
            yield
        finally:
            self._limits = outer

    def _environment_with(self, packages: Path | None) -> dict[str, str]:
        if packages is None:
            return self._environment
        path = os.pathsep.join(filter(None, (str(packages), self._environment.get("PYTHONPATH"))))
        return {**self._environment, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}

    def _end(self, server: "_ForkServer") -> None:
        if server.process.poll() is None:
            os.killpg(server.process.pid, signal.SIGKILL)
        self._tell_guardian(f"-{server.process.pid}")
        server.process.wait()
        server.close()

    def _tell_guardian(self, line: str) -> None:
        assert self._guardian.stdin
        with suppress(BrokenPipeError):
            self._guardian.stdin.write(f"{line}\n".encode())


class _ForkServer:
    def __init__(self, environment: dict[str, str], timeout: float) -> None:
        self._control, theirs = socket.socketpair()
        self._requests = Connection(os.dup(self._control.fileno()))
        self._timeout = max(timeout, 300)  # A cold import from a slow disk is not the model's fault.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )

    def ask(self, kind: str, argument: Any) -> Any:
        self._requests.send((kind, argument))
        return self._answer()

    def fork(self, log: Path) -> tuple[int, Connection]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._requests.send(("fork", log))
            socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            return self._answer(), Connection(ours.detach())

    def close(self) -> None:
        self._requests.close()
        self._control.close()

    def _answer(self) -> Any:
        if not self._requests.poll(self._timeout):
            raise TimeoutError
        return self._requests.recv()
