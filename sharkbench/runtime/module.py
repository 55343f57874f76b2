"""A loaded Artifact: numpy in, numpy out."""

import ctypes
import os
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE
from sharkbench.core.case import require_count
from sharkbench.core.device import Device
from sharkbench.core.errors import RequestError
from sharkbench.core.machine import MAX_THREADS, default_threads
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.core.signature import FORWARD, Arrays
from sharkbench.runtime.compatibility import find_place
from sharkbench.runtime.device import create_device
from sharkbench.runtime.generation.decoder import CompiledDecoder
from sharkbench.runtime.generation.generate import generate
from sharkbench.runtime.outputs import Downloader, to_array
from sharkbench.runtime.weights import weights_in_memory

# While it uploads weights, IREE's Vulkan driver now and then signals a semaphore out of order, and loses the device.
LOAD_ATTEMPTS = 6


def _runnable(folder: Path, wanted: int | str | None) -> tuple[Manifest, Device | None]:
    manifest = Manifest.open(folder)
    gpu, obstacle = find_place(manifest, folder, wanted)
    if obstacle:
        raise RequestError(obstacle)
    manifest.require_files(folder, [MODULE_FILE], compare_hashes=True)
    manifest.require_files(folder, [WEIGHTS_FILE])
    return manifest, gpu


class Module:
    """Call it with inputs by name. It may be called from several threads; their calls take turns."""

    def __init__(
        self, path: str | os.PathLike[str], threads: int | None = None, device: int | str | None = None
    ) -> None:
        require_count("threads", threads, MAX_THREADS)
        self._folder = Path(path).expanduser().absolute()
        manifest, self._gpu = _runnable(Path(path).expanduser(), device)
        import iree.runtime

        self.signature, self._task = manifest.signature, manifest.case.task
        self._iree = iree.runtime
        if hasattr(iree.runtime, "dtypes"):
            self._element_type = iree.runtime.dtypes.map_dtype_to_hal_element_type
        else:  # Its place in earlier releases.
            self._element_type = iree.runtime.array_interop.map_dtype_to_element_type
        self._lock = threading.RLock()
        for attempts_left in reversed(range(LOAD_ATTEMPTS)):
            try:
                self._load(threads or default_threads(), are_packed=bool(manifest.packed))
                break
            except RuntimeError as error:
                if not self._gpu or "DATA_LOSS" not in str(error):
                    raise
                # Closing a lost device crashes, so it is kept for ever, with all that the attempt made.
                _, *frames = (frame for frame, _line in traceback.walk_tb(error.__traceback__))
                made = [vars(self).copy(), *({**frame.f_locals, "self": None} for frame in frames)]
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))
                iree.runtime._binding.disable_leak_checker()
                if not attempts_left:
                    raise

    def _load(self, threads: int, are_packed: bool) -> None:
        import iree.runtime

        self._device, folder = create_device(threads, self._gpu), self._folder
        self._download = Downloader(self._device)
        instance = iree.runtime.VmInstance()
        compiled = iree.runtime.VmModule.copy_buffer(instance, (folder / MODULE_FILE).read_bytes())
        with weights_in_memory(folder / WEIGHTS_FILE, are_packed) as memory:
            archive, weights = iree.runtime.FileHandle.wrap_memory(memory), iree.runtime.ParameterIndex()
            weights.load_from_file_handle(archive, "irpa")
            self._python_memory = (archive, compiled, instance)
            modules = [
                iree.runtime.create_io_parameters_module(instance, weights.create_provider(scope=SCOPE)),
                iree.runtime.create_hal_module(instance, self._device),
                compiled,
            ]
            self._context = iree.runtime.VmContext(instance, modules)
        self._functions = {name: compiled.lookup_function(name) for name in self.signature.entry_points}

    def __del__(self) -> None:
        # Closing the device waits for its threads while it holds the GIL. If one of them dropped the last
        # reference to memory that Python owns, it would wait for the GIL for ever. So that memory goes last.
        for name in ("_functions", "_context", "_download", "_device", "_python_memory"):
            self.__dict__.pop(name, None)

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
        self, *unnamed: Any, max_new_tokens: int | None = None, num_beams: int | None = None, **inputs: Any
    ) -> np.ndarray:
        """The new tokens of each prompt, padded after its end token. By default, as many as the cache holds."""
        if unnamed:
            raise RequestError("Pass the inputs by name: module.generate(input_ids=...)")
        inputs = {name: value for name, value in inputs.items() if value is not None}
        return self._generate(inputs, max_new_tokens=max_new_tokens, num_beams=num_beams)

    def _generate(self, inputs: Mapping[str, Any], **options: Any) -> np.ndarray:
        if not self.signature.generation:
            raise RequestError("This Artifact has no cache to generate with. Compile with --task text-generation.")
        with self._lock:  # There is one cache, so a whole generation is one turn.
            return generate(CompiledDecoder(self.signature, self._call), self.signature, inputs, **options)

    def _call(self, entry_point: str, inputs: Mapping[str, Any]) -> Arrays:
        entry = self.signature.entry_points[entry_point]
        arrays = entry.bind(inputs)
        arguments = self._iree.VmVariantList(len(arrays))
        results = self._iree.VmVariantList(len(entry.outputs))
        with self._lock:
            for array in arrays.values():
                arguments.push_ref(self._to_device(array))
            self._context.invoke(self._functions[entry_point], arguments, results)
            return {
                spec.name: self._to_host(results.get_as_object(index, self._iree.HalBufferView), spec.dtype)
                for index, spec in enumerate(entry.outputs)
            }

    def _device_bytes(self) -> int:
        # The Vulkan driver takes the weights from a pool that its allocator does not count.
        is_uncounted = self._gpu and self._gpu.target == "vulkan"
        weights = (self._folder / WEIGHTS_FILE).stat().st_size if is_uncounted else 0
        return weights + self._device.allocator.statistics["device_bytes_peak"]

    def _to_host(self, view: Any, dtype: str) -> np.ndarray:
        return self._download(view, dtype) if self._gpu else to_array(view, dtype, self)

    def _to_device(self, array: np.ndarray) -> Any:
        usage = self._iree.BufferUsage
        return self._device.allocator.allocate_buffer_copy(
            memory_type=self._iree.MemoryType.DEVICE_LOCAL,
            allowed_usage=usage.DEFAULT if self._gpu else usage.DEFAULT | usage.MAPPING,
            device=self._device,
            buffer=array,
            element_type=self._element_type(array.dtype),
        )
