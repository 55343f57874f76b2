"""The near side of one worker: calls with a time and a memory limit."""

import logging
import math
import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from sharkbench.errors import MEMORY, TIME, OutOfTime, StageError, full_disk
from sharkbench.errors.symptom import is_full_disk

# Looking at a worker takes CPU time from it, so one that is being timed is looked at rarely.
WATCH_SECONDS, TIMED_WATCH_SECONDS = 0.1, 2.0
LAST_LOG_LINES = 6
# With less than this free, a failure says nothing about the model or the compiler.
MIN_FREE_BYTES = 1 << 20
LISTS_CHILDREN = Path("/proc/thread-self/children").exists()
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    """`seconds` is for each call, and `until` is the monotonic time at which a budget for all of them ends."""

    seconds: float
    memory_bytes: float
    until: float = math.inf


class Worker:
    """It leads a process group, so signals reach whatever it has started."""

    def __init__(
        self, pid: int, connection: Connection, log_file: Path, limits: Limits, reap: Callable[[], int | None]
    ) -> None:
        self.pid = pid
        self._connection, self._log_file, self._limits, self._reap = connection, log_file, limits, reap
        self._exit_code: int | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self,
        stage: str,
        function: Callable[..., Any] | str,
        *arguments: Any,
        keep: bool = False,
        on_stage: Callable[[str], None] | None = None,
    ) -> Any:
        """With `keep`, the value stays in the worker, and later calls name its methods."""
        deadline = time.monotonic() + self._limits.seconds
        self._enforce_budget()
        try:
            self._connection.send((stage, function, arguments, keep))
            while True:
                while not self._connection.poll(TIMED_WATCH_SECONDS if stage == "bench" else WATCH_SECONDS):
                    self._enforce_limits(stage, deadline)
                kind, value = self._connection.recv()
                if kind == "done":
                    return value
                if kind == "error":
                    log.debug("%s", value[1])
                    break
                stage = value
                if on_stage:
                    on_stage(stage)
        except (EOFError, ConnectionError) as error:
            raise self._unless_full_disk(self._death(stage)) from error
        failure, traceback = value
        if isinstance(failure, StageError) and not failure.log:
            failure = StageError(
                failure.stage, failure.message, failure.lasting, traceback, failure.ending, failure.kind
            )
        raise self._unless_full_disk(failure, traceback)

    def suspend(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        if not self._connection.closed:
            self._signal(signal.SIGKILL)
            self._connection.close()
            self._exit_code = self._reap()
            if log.isEnabledFor(logging.DEBUG) and (printed := self._printed()):
                log.debug("%s", "\n".join(printed))

    def _unless_full_disk(self, failure: Exception, traceback: str = "") -> Exception:
        """A write to a mapped file ends in a bare SIGBUS, so the disk is looked at as well as the message."""
        if not isinstance(failure, StageError):
            return full_disk() if is_full_disk(traceback) else failure
        has_room = shutil.disk_usage(self._log_file.parent).free >= MIN_FREE_BYTES
        return failure if has_room and not is_full_disk(f"{failure}\n{failure.log}\n{traceback}") else full_disk()

    def _enforce_budget(self) -> None:
        if time.monotonic() > self._limits.until:
            self.close()
            raise OutOfTime("The budget is used up.")

    def _enforce_limits(self, stage: str, deadline: float) -> None:
        self._enforce_budget()
        if time.monotonic() > deadline:
            self.close()
            raise StageError(
                stage,
                f"It timed out: no answer in {self._limits.seconds:g} s. Raise --timeout if it is only slow.",
                ending=TIME,
            )
        if (used := self._memory()) > self._limits.memory_bytes:
            self.close()
            raise StageError(
                stage,
                f"It ran out of memory: {used / 1e9:.1f} GB, with a limit of {self._limits.memory_bytes / 1e9:.1f} GB. "
                "Use a smaller batch, length or model, or raise --memory-limit.",
                ending=MEMORY,
            )

    def _memory(self) -> int:
        try:
            leader = psutil.Process(self.pid)
            if leader.status() == psutil.STATUS_ZOMBIE and not self._connection.poll():
                raise EOFError  # A child of its own keeps the connection open.
            family = _family_of(self.pid)
        except psutil.Error:
            return 0
        used = 0
        for pid in family:
            with suppress(psutil.Error):
                memory = psutil.Process(pid).memory_info()
                used += memory.rss - memory.shared  # The system can take mapped files back.
        return used

    def _death(self, stage: str) -> StageError:
        self.close()
        ending = signal.Signals(-self._exit_code).name if self._exit_code and self._exit_code < 0 else None
        if not ending:
            how = f"exited with status {self._exit_code}"
        elif self._exit_code == -signal.SIGKILL:
            how = "was killed (SIGKILL), as happens when the system runs out of memory"
        else:
            how = f"crashed ({ending})"
        printed = self._printed()
        # After a fatal signal Python prints the stack, innermost frame first.
        crash = next((index for index, line in enumerate(printed) if line.startswith("Fatal Python error")), None)
        relevant = printed[-LAST_LOG_LINES:] if crash is None else printed[max(crash - 2, 0) : crash + 3]
        message = "\n".join([f"The worker {how}.", *(line[:300] for line in relevant)])
        return StageError(stage, message, log="\n".join(printed), ending=ending)

    def _printed(self) -> list[str]:
        with suppress(OSError), self._log_file.open("rb") as file:
            file.seek(max(self._log_file.stat().st_size - (1 << 16), 0))
            return [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
        return []

    def _signal(self, number: signal.Signals) -> None:
        if not self._connection.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)


def _family_of(pid: int) -> list[int]:
    """With all its descendants. psutil reads every process of the machine for this, ten times a second."""
    if not LISTS_CHILDREN:
        return [pid, *(each.pid for each in psutil.Process(pid).children(recursive=True))]
    children: list[str] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += (thread / "children").read_text().split()
    return [pid, *(member for child in children for member in _family_of(int(child)))]
