"""A crew on Dask. Dask carries the tasks and their answers, and files travel through the tank."""

import logging
import os
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from sharkbench.core.case import Case
from sharkbench.errors import RequestError, summarise
from sharkbench.request.settings import Settings
from sharkbench.store.keys import code_hash
from sharkbench.suite.scheduling import LOOK_SECONDS, Lost, Seat
from sharkbench.suite.workplace import Survey, Workplace, open_workplace

CONNECT_SECONDS, FIRST_WORKER_SECONDS = 20, 60
NANNY_HASH_SEED = 6640
log = logging.getLogger(__name__)
# On a worker: the places that have no task, by night and by the number that share the machine.
_idle: dict[tuple[str, int], list[tuple[Workplace, ExitStack]]] = {}
_idle_lock, _environment_lock = threading.Lock(), threading.Lock()


class ClusterCrew:
    """Each worker has up to `jobs` seats."""

    def __init__(self, stack: ExitStack, settings: Settings, samples: list[Case], jobs: int, address: str) -> None:
        try:
            import distributed
        except ModuleNotFoundError as error:
            raise RequestError("--cluster needs Dask. Run: pip install 'dask[distributed]'") from error
        self._settings, self._samples, self._jobs, self._night = settings, samples, jobs, uuid.uuid4().hex
        self._surveys: dict[str, Survey] = {}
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
        self._workers()
        if not self._surveys:
            raise RequestError(f"No worker of {address} can take part. {next(iter(self._unusable.values()), '')}")

    def surveys(self) -> list[Survey]:
        return list(self._surveys.values())

    def seats(self, alone: bool) -> list[Seat]:
        counts = {address: 1 if alone else min(self._jobs, threads) for address, threads in self._workers().items()}
        on_host = Counter[str]()
        for address, count in counts.items():
            on_host[self._surveys[address].host] += count

        def seat(address: str, number: int) -> Seat:
            survey = self._surveys[address]
            perform = partial(self._ask, address, 1 if alone else on_host[survey.host], "perform")
            return Seat(f"{address} (seat {number + 1})", survey, perform)

        return [seat(address, number) for address, count in counts.items() for number in range(count)]

    def _workers(self) -> dict[str, int]:
        """The threads of each that can take part. Those that are new are surveyed."""
        threads = self._threads()
        new = sorted(threads.keys() - self._surveys.keys() - self._unusable.keys())
        for address, future in [(address, self._submit(address, 1, "survey", self._samples)) for address in new]:
            try:
                self._surveys[address] = self._agreeing(self._answer(address, future))
            except Exception as error:
                self._unusable[address] = str(error) if isinstance(error, RequestError) else summarise(error, 1)
                log.warning("the worker %s is left out. %s", address, self._unusable[address])
        return {address: count for address, count in threads.items() if address in self._surveys}

    def _threads(self) -> dict[str, int]:
        try:
            return self._client.nthreads()
        except Exception as error:
            raise RequestError("The cluster's scheduler is gone. Start it, and run again with --resume.") from error

    def _agreeing(self, survey: Survey) -> Survey:
        first = next(iter(self._surveys.values()), survey)
        if survey.code != code_hash():
            raise RequestError("It has another version of sharkbench. Install the same on every machine.")
        if (survey.toolchain, survey.runtime.sha256) != (first.toolchain, first.runtime.sha256):
            raise RequestError("Its toolchain is not the others'. Give --iree a version, or a folder that all share.")
        return survey

    def _ask(self, address: str, among: int, method: str, argument: Any) -> Any:
        return self._answer(address, self._submit(address, among, method, argument))

    def _submit(self, address: str, among: int, method: str, argument: Any) -> Any:
        # Bound beforehand, since Dask takes lists and dataclasses among a task's arguments apart.
        work = _Work(self._night, self._settings, among, method, argument)
        return self._client.submit(work, key=f"sharkbench-{uuid.uuid4().hex}", workers=[address])

    def _answer(self, address: str, future: Any) -> Any:
        """Dask would wait for ever for a named worker to come back."""
        import distributed

        while True:
            try:
                return future.result(timeout=LOOK_SECONDS)
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise Lost from error
            except TimeoutError:
                if future.status == "error" and isinstance(future.exception(), TimeoutError):
                    raise
                if address not in self._threads():
                    future.cancel()
                    raise Lost from None

    def _close(self) -> None:
        with suppress(Exception):
            self._client.run(_close_idle, on_error="ignore")
        self._client.close()


class _Work:
    """Calls a method of a Workplace on a worker. The place stays open, since its imports take seconds."""

    def __init__(self, night: str, settings: Settings, among: int, method: str, argument: Any) -> None:
        self._key, self._settings, self._method, self._argument = (night, among), settings, method, argument

    def __call__(self) -> Any:
        _close_idle(but=self._key)
        with _idle_lock:
            found = _idle[self._key].pop() if _idle.get(self._key) else None
        if not found:
            stack = ExitStack()
            with _without_nanny_environment():
                found = stack.enter_context(open_workplace(self._settings, self._key[1])), stack
        try:
            return getattr(found[0], self._method)(self._argument)
        finally:
            with _idle_lock:
                _idle.setdefault(self._key, []).append(found)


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
