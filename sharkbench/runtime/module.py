"""Calls the entry points of a loaded Artifact: numpy in, numpy out."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sharkbench.core.case import require_count
from sharkbench.core.signature import Arrays
from sharkbench.core.state import LOAD, RELOAD, RESET, SAVE
from sharkbench.errors import RequestError
from sharkbench.machine.resources import MAX_THREADS, default_threads
from sharkbench.runtime.compiled import Compiled
from sharkbench.runtime.streams import Streams


class Executable(Protocol):
    """A folder's files, ready to run. With `shares_weights`, a further session costs no copy of them."""

    document: Any
    shares_weights: bool

    def open(self, threads: int, sibling: Any) -> Any:
        """A session. With a `sibling`, it runs on that one's threads."""

    def require_unchanged(self) -> None: ...


class Module:
    """Several threads may call it at once. So may a forked process."""

    # Whether its state is what callers rely on, and not scratch that each call fills anew.
    _keeps_state = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        device: int | str | None = None,
        verify: bool = False,
        streams: int | None = None,
        executable: Callable[[Path, int | str | None, bool], Executable] = Compiled,
    ) -> None:
        """Without `verify`, as engines are timed, it does no more than their rivals do."""
        require_count("threads", threads, MAX_THREADS)
        threads = threads or default_threads()
        if streams is not None and (type(streams) is not int or not 1 <= streams <= threads):
            raise RequestError(f"streams must be a whole number from 1 to {threads}, the threads, not {streams!r}.")
        self._executable = own = executable(Path(path).expanduser(), device, verify)
        self._manifest, self.signature = own.document, own.document.signature
        has_state = bool(self.signature.state) or self.signature.has_hidden_state
        if has_state and self._keeps_state and (streams or 1) > 1:
            raise RequestError("This Artifact keeps one state, so its calls take turns. Leave out streams.")
        # By default, calls that overlap share all the threads. Streams that were asked for divide them.
        self._count = streams or (threads if own.shares_weights and not has_state else 1)
        self._inherited: Arrays = {}
        self._open = partial(_open, own, threads // (streams or 1), not streams, self._inherited)
        self._streams: dict[int, Streams] = {}
        with self._stream():
            pass

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Puts the state back to its start, or to one that `state()` gave."""
        if state is not None and (not isinstance(state, Mapping) or state.keys() != self.signature.state.keys()):
            expected = "; ".join(map(str, self.signature.state_specs)) or "nothing, since this Artifact keeps none"
            raise RequestError(f"reset takes a dict as module.state() gives it. Expected {expected}.")
        if self.signature.has_hidden_state:
            self._call(RELOAD, {})
        elif self._reaches_state:
            self._call(RESET if state is None else LOAD, state or {})

    def state(self) -> Arrays:
        """A copy of each tensor that it keeps between calls."""
        return {name: np.array(each) for name, each in self._call(SAVE, {}).items()} if self._reaches_state else {}

    @property
    def _reaches_state(self) -> bool:
        """Release 0.1.0 wrote only KV caches, which each generation fills anew, and no way to them."""
        with self._stream() as session:
            return bool(self.signature.state) and session.has(RESET)

    def _call(self, entry_point: str, inputs: Mapping[str, Any]) -> Arrays:
        entry = self.signature.call_of(entry_point)
        arrays = entry.bind(inputs)
        self._executable.require_unchanged()
        with self._stream() as session:
            if entry_point == RELOAD:
                self._streams[os.getpid()].reopen()
                return {}
            return session.call(entry_point, arrays, entry.outputs, self.signature.scalars)

    def _stream(self) -> AbstractContextManager[Any]:
        """Each process has streams of its own, since the parent's threads stay behind at a fork."""
        if (process := os.getpid()) not in self._streams:
            self._streams.setdefault(process, Streams(self._open, self._count))
        return self._streams[process].taken()

    def _keep_for_child(self) -> None:
        """A forked process cannot use this one's session, and goes on from a copy of the state."""
        if os.getpid() in self._streams:
            self._inherited.update(self.state())


def _open(executable: Executable, threads: int, shares_threads: bool, state: Arrays, sibling: Any) -> Any:
    executable.require_unchanged()
    session = executable.open(threads, sibling if shares_threads else None)
    if state:
        session.call(LOAD, {name: state[name] for name in sorted(state)}, ())
    return session
