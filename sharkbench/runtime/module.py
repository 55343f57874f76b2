"""A loaded Artifact: numpy in, numpy out."""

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
from sharkbench.core.signature import FORWARD, Arrays
from sharkbench.errors import RequestError
from sharkbench.machine.resources import MAX_THREADS, default_threads
from sharkbench.ops.indices import refusing_bad_indices
from sharkbench.runtime.compatibility import find_place
from sharkbench.runtime.contents import read_file
from sharkbench.runtime.session import open_session, refuse_inherited_gpu
from sharkbench.runtime.weights import Weights
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.decoding.generate import generate


class Module:
    """Call it with inputs by name. Several threads may call it, and take turns. So may a forked process."""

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
        self._gpu, obstacle = find_place(manifest, folder, device)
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

    @refusing_bad_indices()
    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Arrays:
        if self.signature.generation:
            raise RequestError(
                "This Artifact generates tokens. Call module.generate(...), or compile with --task causal-lm "
                "for a single forward pass."
            )
        names = {name: [spec.name for spec in entry.inputs] for name, entry in self.signature.entry_points.items()}
        known = [each for own in names.values() for each in own]
        if unnamed or (FORWARD not in names and (not inputs or inputs.keys() - known)):
            raise RequestError(f"Pass the inputs by name: module({', '.join(f'{each}=...' for each in known)})")
        if FORWARD in names:
            return self._call(FORWARD, inputs)
        # Of several towers, those that are given inputs run.
        given = {name: {each: inputs[each] for each in own if each in inputs} for name, own in names.items()}
        return {key: array for name, own in given.items() if own for key, array in self._call(name, own).items()}

    def generate(
        self,
        *unnamed: Any,
        max_new_tokens: int | None = None,
        num_beams: int | None = None,
        language: str | None = None,
        **inputs: Any,
    ) -> np.ndarray:
        """The new tokens of each prompt, padded after its end. It follows the checkpoint's generation config."""
        if unnamed:
            raise RequestError("Pass the inputs by name: module.generate(input_ids=...)")
        inputs = {name: value for name, value in inputs.items() if value is not None}
        options: dict[str, Any] = {} if language is None else {"language": language}
        return self._generate(inputs, max_new_tokens=max_new_tokens, num_beams=num_beams, **options)

    @refusing_bad_indices()
    def _generate(self, inputs: Mapping[str, Any], **options: Any) -> np.ndarray:
        if not self.signature.generation:
            raise RequestError("This Artifact has no cache to generate with. Compile with --task text-generation.")
        with self._lock:  # There is one cache, so a whole generation is one turn.
            return generate(CompiledDecoder(self.signature, self._call), self.signature, inputs, **options)

    def _call(self, entry_point: str, inputs: Mapping[str, Any]) -> Arrays:
        entry = self.signature.entry_points[entry_point]
        arrays = entry.bind(inputs)
        with self._lock:
            self._weights.require_unchanged()
            if self._session.process != os.getpid():
                self._session = self._open()
            return self._session.call(entry_point, arrays, entry.outputs)

    @property
    def _lock(self) -> "threading.RLock":
        """One for each process, since the parent's may be held by a thread that the fork left behind."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _device_bytes(self) -> int:
        # The Vulkan driver takes the weights from a pool that its allocator does not count.
        is_uncounted = self._gpu and self._gpu.target == "vulkan"
        weights = self._weights.size if is_uncounted else 0
        return weights + self._session.device.allocator.statistics["device_bytes_peak"]
