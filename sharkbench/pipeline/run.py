"""What one command shares between its Cases: the cache, the workers and the settings."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from sharkbench.builds.build import Calibration
from sharkbench.errors import MachineError, RequestError, StageError
from sharkbench.machine.gpu import Device
from sharkbench.machine.resources import default_threads, memory_headroom
from sharkbench.pipeline.preloads import with_preloads
from sharkbench.request.settings import Settings
from sharkbench.runtime.device import list_devices
from sharkbench.store import TANK_VARIABLE
from sharkbench.store.cache import Cache, Entry, cache_root
from sharkbench.store.keys import code_hash
from sharkbench.store.ownership import LOCKS_FOLDER, RECORDS_FOLDER
from sharkbench.toolchains.compiler import Toolchain
from sharkbench.toolchains.runtime import KeptRuntime
from sharkbench.workers.pool import Pool
from sharkbench.workers.worker import Limits

if TYPE_CHECKING:
    from sharkbench.store.tank import Tank

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """`cores` is its share of the machine's. `touched` lists the entries that its steps have given."""

    settings: Settings
    cache: Cache
    pool: Pool
    threads: int
    memory_bytes: float
    cores: int
    calibration: Calibration = field(default_factory=Calibration)
    touched: list[Entry] = field(default_factory=list)
    _answers: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    @cached_property
    def tank(self) -> "Tank | None":
        """What was pulled, and the tank that the environment names. Most runs have neither, and import none of it."""
        url = self.settings.tank or os.environ.get(TANK_VARIABLE, "").strip()
        if not url and not (self.cache.root / RECORDS_FOLDER).exists():
            return None
        from sharkbench.store.remotes import is_folder, open_remote
        from sharkbench.store.tank import Tank

        if url and self.settings.offline and not is_folder(url):
            log.info("$%s is left alone, because of --offline", TANK_VARIABLE)
            url = ""
        try:
            return Tank(self.cache, open_remote(url) if url else None, is_optional=True)
        except RequestError as error:
            raise RequestError(f"${TANK_VARIABLE} cannot be used. {error}") from error

    @cached_property
    def toolchain(self) -> Toolchain | None:
        """The one that `--iree` names, unless that is the installed one."""
        if self.settings.iree is None:
            return None
        from sharkbench.toolchains.lookup import open_toolchain

        return open_toolchain(self.cache, self.settings.iree, self.settings.offline)

    @property
    def runtime(self) -> KeptRuntime | None:
        return self.toolchain.runtime if self.toolchain else None

    def require_bindings(self) -> None:
        if self.runtime and not self.runtime.bindings:
            raise RequestError(
                f"--iree {self.settings.iree} has no bindings for this Python, so it cannot be timed on our clock. "
                "Build it with -DIREE_BUILD_PYTHON_BINDINGS=ON, or use compile, nightly or compare."
            )

    def ask(self, imports: tuple[str, ...], function: Callable[..., Any], *arguments: Any) -> Any:
        """What a function says of this machine. It is called once, in a worker, since a driver may crash."""
        if (function, *arguments) not in self._answers:
            with self.pool.worker(with_preloads(imports, function), "run") as worker:
                self._answers[function, *arguments] = worker.call("run", function, *arguments)
        return self._answers[function, *arguments]

    def devices(self, target: str) -> list[Device]:
        try:
            return self.ask(("iree.runtime",), list_devices, target)
        except StageError as error:
            raise MachineError(f"The {target} driver fails. Install it again. {error.message}") from error

    @contextmanager
    def using_cpu(self, alone: bool = False) -> Iterator[None]:
        """Runs that share a cache may build side by side, but one that is timing has the machine to itself."""
        import fcntl

        mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        path, shared = self.cache.locks / "cpu", self.cache.root / LOCKS_FOLDER / "cpu"
        # A read-only cache has its locks elsewhere, but its file can still be locked.
        with shared.open() if path != shared and shared.exists() else path.open("a+") as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("waiting for another sharkbench, since timing needs the machine to itself")
                fcntl.flock(file, mode)
            yield

    def step(
        self,
        kind: str,
        key: dict[str, Any],
        function: Callable[..., Any],
        *arguments: Any,
        first_stage: str,
        imports: tuple[str, ...] = (),
        cache: Cache | None = None,
        is_own: bool = False,
    ) -> Entry:
        """The cache's entry for `key`. On a miss it is taken from the tank, or else built in a worker.

        One that `is_own` never comes from a tank, and is kept apart from those that may have.
        """

        def build(folder: Path) -> dict[str, Any] | None:
            with self.pool.worker(with_preloads(imports, function, kind), first_stage) as worker:
                try:
                    return worker.call(
                        first_stage,
                        function,
                        folder,
                        *arguments,
                        on_stage=lambda stage: log.info("  %s: %s", kind, stage),
                    )
                except StageError as error:
                    if not error.lasting:
                        raise
                    # Kept like a success, so that a repeat run does not fail slowly again.
                    return {"failure": [error.stage, error.message, True, error.log]}

        def fetch(folder: Path, key_hash: str) -> Entry | None:
            return self.tank.fetch_entry(kind, folder, key_hash) if self.tank and not is_own else None

        key = {**key, "code": code_hash(), **({"own": True} if is_own else {})}
        entry = (cache or self.cache).get(kind, key, build, self.using_cpu, fetch)
        if entry.cached:
            log.info("  %s: cached", kind)
        if "failure" in entry.facts:
            raise StageError(*entry.facts["failure"])
        self.touched.append(entry)
        return entry


@contextmanager
def open_run(settings: Settings, among: int = 1) -> Iterator[Run]:
    """One `among` several gets its share of the cores and the memory."""
    if sys.platform != "linux":
        raise RequestError("Building and timing need Linux, whose process controls they use. On Windows, use WSL.")
    memory = (
        settings.memory_limit * 1e9
        if settings.memory_limit
        else min(psutil.virtual_memory().available, memory_headroom()) / among
    )
    cores = max(default_threads() // among, 1)
    with (
        Cache(cache_root(), settings.rebuild) as cache,
        Pool(cache.scratch, Limits(settings.timeout, memory), settings.offline, cores if among > 1 else None) as pool,
    ):
        yield Run(
            settings, cache, pool, settings.threads or cores, memory, cores, _calibration(settings, cache.scratch)
        )


def _calibration(settings: Settings, scratch: Path) -> Calibration:
    if not settings.calibration:
        return Calibration()
    from sharkbench.data.columns import Wanted
    from sharkbench.data.rows import open_data
    from sharkbench.data.sample import digest_of, sample_of

    items = sample_of(open_data(settings.calibration, Wanted(), Path(tempfile.mkdtemp(dir=scratch)))[1])
    if not items:
        raise RequestError(f"{settings.calibration} has no rows under its header. Add some, or drop --calibration.")
    return Calibration(tuple(items), digest_of(items))
