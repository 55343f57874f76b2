"""The executor for a Dask cluster. Dask carries the tasks and their outcomes, and files travel through the tank."""

import logging
import os
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from sharkbench.core.case import Case
from sharkbench.errors import RequestError, summarise
from sharkbench.request.settings import Settings
from sharkbench.store.keys import code_hash
from sharkbench.suite.execution.executor import POLL_SECONDS, Slot, WorkerLost
from sharkbench.suite.execution.tasks import Task, WorkerInfo
from sharkbench.suite.execution.worker import NightlyWorker, open_worker

CONNECT_SECONDS, FIRST_WORKER_SECONDS = 20, 60
NANNY_HASH_SEED = 6640
Method = Callable[[NightlyWorker, Any], Any]
log = logging.getLogger(__name__)
# On a Dask worker: our workers that have no task, by run and by the number that share the machine.
_idle: dict[tuple[str, int], list[tuple[NightlyWorker, ExitStack]]] = {}
_idle_lock, _environment_lock = threading.Lock(), threading.Lock()


class ClusterExecutor:
    """Gives each Dask worker up to `jobs` slots."""

    def __init__(self, stack: ExitStack, settings: Settings, samples: list[Case], jobs: int, address: str) -> None:
        try:
            import distributed
        except ModuleNotFoundError as error:
            raise RequestError("--cluster needs Dask. Run: pip install 'dask[distributed]'") from error
        self._settings, self._samples, self._jobs, self._run_id = settings, samples, jobs, uuid.uuid4().hex
        self._workers: dict[str, WorkerInfo] = {}
        self._unusable: dict[str, str] = {}
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            stack.callback(self._close)
            self._client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise RequestError(
                f"--cluster {address} has no scheduler with a worker ({summarise(error, 1)}). "
                "Start them with: dask scheduler, and: dask worker ADDRESS"
            ) from error
        self._usable_threads()
        if not self._workers:
            raise RequestError(f"No worker of {address} can take part. {next(iter(self._unusable.values()), '')}")

    def workers(self) -> list[WorkerInfo]:
        return list(self._workers.values())

    def slots(self, exclusive: bool) -> list[Slot]:
        most = 1 if exclusive else self._jobs
        slots = [(address, n) for address, threads in self._usable_threads().items() for n in range(min(most, threads))]
        on_host = Counter(self._workers[address].host for address, _ in slots)

        def execute(address: str, task: Task) -> Any:
            among = 1 if exclusive else on_host[self._workers[address].host]
            return self._result(address, self._submit(address, among, NightlyWorker.execute, task))

        return [
            Slot(f"{address} (slot {n + 1})", self._workers[address], partial(execute, address)) for address, n in slots
        ]

    def _usable_threads(self) -> dict[str, int]:
        """Admits the workers that have joined, and gives the threads of each that can take part."""
        threads = self._threads()
        new = sorted(threads.keys() - self._workers.keys() - self._unusable.keys())
        futures = {address: self._submit(address, 1, NightlyWorker.describe, self._samples) for address in new}
        for address, future in futures.items():
            try:
                self._admit(address, self._result(address, future))
            except Exception as error:
                self._unusable[address] = str(error) if isinstance(error, RequestError) else summarise(error, 1)
                log.warning("the worker %s is left out. %s", address, self._unusable[address])
        return {address: count for address, count in threads.items() if address in self._workers}

    def _threads(self) -> dict[str, int]:
        try:
            return self._client.nthreads()
        except Exception as error:
            raise RequestError("The cluster's scheduler is gone. Start it, and run again with --resume.") from error

    def _admit(self, address: str, worker: WorkerInfo) -> None:
        first = next(iter(self._workers.values()), worker)
        if worker.code != code_hash():
            raise RequestError("It has another version of sharkbench. Install the same on every machine.")
        if (worker.toolchain, worker.runtime.sha256) != (first.toolchain, first.runtime.sha256):
            raise RequestError("Its toolchain is not the others'. Give --iree a version, or a folder that all share.")
        self._workers[address] = worker

    def _submit(self, address: str, among: int, method: Method, argument: Any) -> Any:
        # Bound beforehand, since Dask takes lists and dataclasses among a task's arguments apart.
        call = partial(_call_worker, self._run_id, among, self._settings, method, argument)
        return self._client.submit(call, key=f"sharkbench-{uuid.uuid4().hex}", workers=[address])

    def _result(self, address: str, future: Any) -> Any:
        """Polls, since Dask would wait for ever for a named worker to come back."""
        import distributed

        while True:
            try:
                return future.result(timeout=POLL_SECONDS)
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise WorkerLost from error
            except TimeoutError:
                if future.status == "error" and isinstance(future.exception(), TimeoutError):
                    raise
                if address not in self._threads():
                    future.cancel()
                    raise WorkerLost from None

    def _close(self) -> None:
        with suppress(Exception):
            self._client.run(_close_idle, on_error="ignore")
        self._client.close()


def _call_worker(run_id: str, among: int, settings: Settings, method: Method, argument: Any) -> Any:
    """Runs on a Dask worker. The NightlyWorker stays open for the next task, since its imports take seconds."""
    _close_idle(but=(key := (run_id, among)))
    with _idle_lock:
        found = _idle[key].pop() if _idle.get(key) else None
    if not found:
        stack = ExitStack()
        with _without_nanny_environment():
            found = stack.enter_context(open_worker(settings, among)), stack
    try:
        return method(found[0], argument)
    finally:
        with _idle_lock:
            _idle.setdefault(key, []).append(found)


@contextmanager
def _without_nanny_environment() -> Iterator[None]:
    """Dask limits its own workers' threads and heap by variables, which a Pool that opens inside does not inherit."""
    import dask

    defaults = dask.config.get("distributed.nanny.pre-spawn-environ") | {"PYTHONHASHSEED": NANNY_HASH_SEED}
    with _environment_lock:
        taken = {name: os.environ.pop(name) for name, value in defaults.items() if os.environ.get(name) == str(value)}
        try:
            yield
        finally:
            os.environ.update(taken)


def _close_idle(but: tuple[str, int] | None = None) -> None:
    with _idle_lock:
        ended = [stack for key in set(_idle) - {but} for _, stack in _idle.pop(key)]
    for stack in ended:
        stack.close()
