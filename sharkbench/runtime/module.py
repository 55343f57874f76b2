"""Calls the entry points of a loaded Artifact: numpy in, numpy out."""

import os
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.archive import WEIGHTS_FILE
from sharkbench.core.case import require_count
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.core.signature import Arrays
from sharkbench.core.state import LOAD, RELOAD, RESET, SAVE
from sharkbench.errors import RequestError
from sharkbench.machine.resources import MAX_THREADS, default_threads
from sharkbench.runtime.compatibility import find_device
from sharkbench.runtime.contents import read_file
from sharkbench.runtime.session import open_session, refuse_inherited_gpu
from sharkbench.runtime.weights import Weights


class Module:
    """Several threads may call it, and take turns. So may a forked process."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        device: int | str | None = None,
        verify: bool = False,
    ) -> None:
        """Without `verify`, as engines are timed, it does no more than their rivals do."""
        require_count("threads", threads, MAX_THREADS)
        folder = Path(path).expanduser()
        self._manifest = manifest = Manifest.open(folder)
        self.signature = manifest.signature
        if manifest.backend != "cpu":
            refuse_inherited_gpu()
        self._gpu, obstacle = find_device(manifest, folder, device)
        if obstacle:
            raise RequestError(obstacle)
        held = [MODULE_FILE, WEIGHTS_FILE]
        manifest.require_files(folder, held)
        if verify:
            manifest.require_files(folder, [name for name in manifest.files if name not in held], compare_hashes=True)
        code, self._weights = read_file(manifest, folder, MODULE_FILE, verify), Weights(manifest, folder, verify)
        self._open = partial(open_session, code, self._weights, threads or default_threads(), self._gpu)
        self._session = self._open()
        self._locks: dict[int, threading.RLock] = {}
        self._inherited: Arrays = {}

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
        return bool(self.signature.state) and self._session.has(RESET)

    def _call(self, entry_point: str, inputs: Mapping[str, Any]) -> Arrays:
        entry = self.signature.call_of(entry_point)
        arrays = entry.bind(inputs)
        with self._lock:
            self._weights.require_unchanged()
            if entry_point == RELOAD:
                self._session = self._open()
                return {}
            if self._session.process != os.getpid():
                self._session = self._open()
                if self._inherited:
                    self._session.call(LOAD, self._inherited, ())
            return self._session.call(entry_point, arrays, entry.outputs, self.signature.scalars)

    def _keep_for_child(self) -> None:
        """A forked process cannot use this one's session, and goes on from a copy of the state."""
        with self._lock:
            if self._session.process == os.getpid():
                self._inherited = self.state()

    @property
    def _lock(self) -> "threading.RLock":
        """One for each process, since the parent's may be held by a thread that the fork left behind."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _device_bytes(self) -> int:
        # The Vulkan driver takes the weights from a pool that its allocator does not count.
        is_uncounted = self._gpu and self._gpu.target == "vulkan"
        weights = self._weights.size if is_uncounted else 0
        return weights + self._session.device.allocator.statistics["device_bytes_peak"]
