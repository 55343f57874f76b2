"""Fork servers, which import a framework once so that a worker starts in milliseconds.

They form a tree: a server is a fork of its parent with more imported, so siblings share what is slow to import and
hold nothing of each other's. They serve every run of this process, and end when it does, since only it holds their
sockets.
"""

import atexit
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sharkbench.workers.child import Surroundings

# Each takes seconds to import, and gets a level of the tree.
# The last also changes PyTorch's flags, which no other worker may inherit.
FRAMEWORKS = (
    "torch", "torch._dynamo", "transformers.modeling_utils", "torchvision", "timm", "sharkbench.sources.ops.database",
)  # fmt: skip
# No import reads the variables that start so. A change in any other needs new servers.
LATE_VARIABLES = ("SHARKBENCH_", "HF_MODULES_CACHE", "PYTEST_CURRENT_TEST")
MAX_SERVERS = 32
# A cold import from a slow disk is not the model's fault.
MIN_TIMEOUT_SECONDS = 300

_servers: dict[tuple[object, ...], "ForkServer"] = {}  # The least recently used comes first.
_lock = threading.RLock()


@dataclass(frozen=True)
class Request:
    """With `is_exact`, the worker has its `imports` and nothing else. `guarding` ends a process group with the run."""

    imports: tuple[str, ...]
    is_exact: bool
    environment: Mapping[str, str]
    log: Path
    timeout: float
    guarding: Callable[[int], AbstractContextManager[None]]


def fork_worker(request: Request) -> tuple["ForkServer", int, socket.socket]:
    """Its server, its process id and its socket. Raises EOFError or OSError if an import crashes or hangs."""
    late = {name: value for name, value in request.environment.items() if name.startswith(LATE_VARIABLES)}
    early = {name: value for name, value in request.environment.items() if name not in late}
    with _lock:
        key: tuple[object, ...] = (_inherited_state(early),)
        server = _kept(key, lambda: ForkServer.spawn(early))
        for level, imports in _levels(request):
            server = _kept(key := (*key, level), server.branch)
            with request.guarding(server.pid):
                server.load(imports, request.timeout)
        forked = server.fork(Surroundings(late, request.log, _umask()))
        idle = [key for key, each in _servers.items() if not each.children]
        for key in idle[: max(len(_servers) - MAX_SERVERS, 0)]:
            _servers.pop(key).end()
        return server, *forked


class ForkServer:
    """The near side of one. It leads a process group. `reap` is its parent's way to collect it."""

    def __init__(self, pid: int, control: socket.socket, reap: Callable[[], object]) -> None:
        self.pid, self.children = pid, set[int]()
        self._control, self._requests, self._reap = control, Connection(os.dup(control.fileno())), reap
        self._imported: set[str] = set()

    @classmethod
    def spawn(cls, environment: Mapping[str, str]) -> "ForkServer":
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        return cls(process.pid, ours, process.wait)

    @property
    def is_alive(self) -> bool:
        return not self._requests.closed and not self._requests.poll()

    def branch(self) -> "ForkServer":
        pid, control = self.fork(None)
        return ForkServer(pid, control, lambda: self.reap(pid))

    def load(self, imports: tuple[str, ...], timeout: float) -> None:
        if not self._imported.issuperset(imports):
            self._ask("import", imports, timeout=timeout)
            self._imported.update(imports)

    def fork(self, surroundings: Surroundings | None) -> tuple[int, socket.socket]:
        """A worker, or without `surroundings` another server. Either starts in this process's working folder."""
        ours, theirs = socket.socketpair()
        folder = os.open(os.curdir, os.O_PATH)
        try:
            with theirs:
                self.children.add(pid := self._ask("fork", surroundings, theirs.fileno(), folder))
        finally:
            os.close(folder)
        return pid, ours

    def reap(self, pid: int) -> int | None:
        """The exit code of a child that was ended, unless the server has ended too."""
        with _lock, suppress(EOFError, OSError):
            if pid in self.children:
                self.children.remove(pid)
                return self._ask("reap", pid)
        return None

    def end(self) -> None:
        if not self._requests.closed:
            if self.is_alive:
                os.killpg(self.pid, signal.SIGKILL)
            self.disconnect()
            self.children.clear()
            self._reap()

    def disconnect(self) -> None:
        self._requests.close()
        self._control.close()

    def _ask(self, kind: str, argument: Any, *descriptors: int, timeout: float = 0) -> Any:
        try:
            self._requests.send((kind, argument))
            if descriptors:
                socket.send_fds(self._control, [b"f"], descriptors)
            if not self._requests.poll(max(timeout, MIN_TIMEOUT_SECONDS)):
                raise TimeoutError
            return self._requests.recv()
        except BaseException:  # After Ctrl-C too, or the next request would get this one's answer.
            self.end()
            raise


def _levels(request: Request) -> Iterator[tuple[object, tuple[str, ...]]]:
    """The way down the tree: what tells each server from its siblings, and what it imports."""
    names = set(request.imports)
    if any(name.startswith(("transformers.models.", "diffusers.")) for name in names):
        names.add("transformers.modeling_utils")
    yield from ((name, (name,)) for name in FRAMEWORKS if name in names)
    if not names.issubset(FRAMEWORKS):
        # Unless it must be exact, one server gathers the imports of all workers that begin with the same one.
        yield request.imports if request.is_exact else request.imports[0], request.imports


def _kept(key: tuple[object, ...], start: Callable[[], ForkServer]) -> ForkServer:
    server = _servers.pop(key, None)
    if server and not server.is_alive:
        server.end()
        server = None
    _servers[key] = server or start()
    return _servers[key]


def _inherited_state(environment: Mapping[str, str]) -> tuple[object, ...]:
    """What a server takes from this process for good, and when a package was last installed."""
    import resource  # Windows lacks it, and must get as far as being told to use WSL.

    limits = [resource.getrlimit(number) for name, number in vars(resource).items() if name.startswith("RLIMIT_")]
    installed = Path(sysconfig.get_path("purelib")).stat().st_mtime_ns
    cores, priority = frozenset(os.sched_getaffinity(0)), os.getpriority(os.PRIO_PROCESS, 0)
    return frozenset(environment.items()), cores, priority, os.geteuid(), installed, *limits


def _umask() -> int:
    """os.umask tells it only by changing it, for every thread."""
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


@atexit.register
def _end_all() -> None:
    for key in sorted(_servers, key=len, reverse=True):
        _servers.pop(key).end()


def _leave_to_parent() -> None:
    """A fork of this process must neither talk to its servers nor keep them alive."""
    global _lock
    _lock = threading.RLock()
    while _servers:
        _servers.popitem()[1].disconnect()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_leave_to_parent)
