"""Hands out fresh workers, and makes sure that none outlives the run."""

import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from sharkbench.errors import StageError
from sharkbench.workers import guardian
from sharkbench.workers.servers import ForkServer, Request, fork_worker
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
    """Open it with `with`. Its workers get the environment of the moment when it was made."""

    def __init__(self, scratch: Path, limits: Limits, offline: bool = False, cores: int | None = None) -> None:
        self._scratch, self._limits = scratch, limits
        self._open: dict[int, ForkServer] = {}
        self._environment = {
            **os.environ,
            **QUIET_ENVIRONMENT,
            "HF_MODULES_CACHE": str(scratch / "remote-code"),
        }
        if offline:
            self._environment["HF_HUB_OFFLINE"] = "1"
        if cores:
            self._environment["OMP_NUM_THREADS"] = str(cores)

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
        self._guardian.communicate()
        for pid, server in list(self._open.items()):
            server.reap(pid)

    def worker(self, imports: tuple[str, ...], stage: str, packages: Path | None = None) -> Worker:
        """A process that has never computed anything. `imports` begins with its framework.

        One that starts at the stage "run" has imported nothing else, so no engine's memory holds another's.
        What is in the folder `packages` comes before what is installed.
        """
        log, environment = self._scratch / f"{uuid.uuid4().hex}.log", self._environment_with(packages)
        request = Request(imports, stage == "run", environment, log, self._limits.seconds, self._guarding)
        try:
            server, pid, connection = fork_worker(request)
        except (EOFError, OSError) as error:
            raise StageError(stage, f"A worker crashed or hung while it imported {', '.join(imports)}.") from error
        self._tell_guardian(f"+{pid}")

        def reap() -> int | None:
            self._open.pop(pid, None)
            self._tell_guardian(f"-{pid}")
            return server.reap(pid)

        self._open[pid] = server
        return Worker(pid, Connection(connection.detach()), log, self._limits, reap)

    def limited(self, **limits: float) -> AbstractContextManager[None]:
        """Tightens the Limits of the workers that start inside."""
        return self._with_limits(**{name: min(value, getattr(self._limits, name)) for name, value in limits.items()})

    def widened(self, factor: float) -> AbstractContextManager[None]:
        """For a call that takes several steps, each of which may come up to the Limits."""
        return self._with_limits(seconds=self._limits.seconds * factor, memory_bytes=self._limits.memory_bytes * factor)

    @contextmanager
    def _with_limits(self, **limits: float) -> Iterator[None]:
        outer, self._limits = self._limits, replace(self._limits, **limits)
        try:
            yield
        finally:
            self._limits = outer

    def _environment_with(self, packages: Path | None) -> dict[str, str]:
        """A server outlives a change of the working folder, so the search path is made absolute."""
        given = self._environment.get("PYTHONPATH")
        folders = [*filter(None, [packages]), *map(Path, given.split(os.pathsep) if given else ())]
        own = {"PYTHONPATH": os.pathsep.join(str(folder.absolute()) for folder in folders)} if folders else {}
        return self._environment | own | ({"PYTHONDONTWRITEBYTECODE": "1"} if packages else {})

    @contextmanager
    def _guarding(self, group: int) -> Iterator[None]:
        """For a fork server while it imports, when it would not notice the end of this process."""
        self._tell_guardian(f"+{group}")
        try:
            yield
        finally:
            self._tell_guardian(f"-{group}")

    def _tell_guardian(self, line: str) -> None:
        assert self._guardian.stdin
        with suppress(BrokenPipeError):
            self._guardian.stdin.write(f"{line}\n".encode())
