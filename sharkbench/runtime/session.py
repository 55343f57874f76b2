"""A compiled module on one of IREE's devices, for the process that opened it."""

import os
import traceback
from typing import Any

import numpy as np

from sharkbench.core.archive import SCOPE
from sharkbench.core.signature import BFLOAT16, Arrays, TensorSpec
from sharkbench.core.training import USE_SCRATCH
from sharkbench.errors import RequestError
from sharkbench.machine.gpu import Device
from sharkbench.runtime.device import create_device
from sharkbench.runtime.forking import delaying_forks, keep_for_ever, leave_to_parent
from sharkbench.runtime.outputs import DeviceToHost, to_array
from sharkbench.runtime.scalars import from_number, to_number
from sharkbench.runtime.scheduling import never_preempting
from sharkbench.runtime.weights import Weights, huge_pages

# While it uploads weights, IREE's Vulkan driver now and then signals a semaphore out of order, and loses the device.
LOAD_ATTEMPTS = 6
SCRATCH_BYTES = "iree.abi.transients.size.constant"
_processes_with_gpu: set[int] = set()


class Session:
    def __init__(
        self, code: bytes, weights: Weights, threads: int, gpu: Device | None, sibling: "Session | None"
    ) -> None:
        import iree.runtime

        # It would report each module that is kept for ever, or that a daemon thread holds at exit.
        iree.runtime._binding.disable_leak_checker()
        self.process, self._iree, self._gpu = os.getpid(), iree.runtime, gpu
        if hasattr(iree.runtime, "dtypes"):
            self._element_type = iree.runtime.dtypes.map_dtype_to_hal_element_type
        else:  # Its place in earlier releases.
            self._element_type = iree.runtime.array_interop.map_dtype_to_element_type
        self.device: Any = sibling.device if sibling else create_device(threads, gpu)
        self._python_memory: list[Any] = sibling._python_memory if sibling else []
        self._download = DeviceToHost(self.device)
        instance = iree.runtime.VmInstance()
        compiled = iree.runtime.VmModule.copy_buffer(instance, code)
        with weights.initialising() as memory:
            archive, index = iree.runtime.FileHandle.wrap_memory(memory), iree.runtime.ParameterIndex()
            index.load_from_file_handle(archive, "irpa")
            self._python_memory[:0] = instance, compiled, archive  # A list lets go from its end.
            modules = [
                iree.runtime.create_io_parameters_module(instance, index.create_provider(scope=SCOPE)),
                iree.runtime.create_hal_module(instance, self.device),
                compiled,
            ]
            self._context = iree.runtime.VmContext(instance, modules)
        self._functions = {name: compiled.lookup_function(name) for name in compiled.function_names}
        if USE_SCRATCH in self._functions:
            self._lend_scratch()
        leave_to_parent(self)

    def __del__(self) -> None:
        # Closing the device waits for its threads while it holds the GIL. If one of them dropped the last
        # reference to memory that Python owns, it would wait for the GIL for ever. So that memory goes last,
        # with the last session of its device.
        for name in ("_functions", "_context", "_download", "device", "_python_memory"):
            self.__dict__.pop(name, None)

    def has(self, function: str) -> bool:
        return function in self._functions

    def call(
        self, function: str, inputs: Arrays, outputs: tuple[TensorSpec, ...], scalars: tuple[str, ...] = ()
    ) -> Arrays:
        arguments, results = self._iree.VmVariantList(len(inputs)), self._iree.VmVariantList(len(outputs))
        try:
            for name, array in inputs.items():
                if name not in scalars:
                    arguments.push_ref(self._to_device(array))
                elif isinstance(number := to_number(array), float):
                    arguments.push_float(number)
                else:
                    arguments.push_int(number)
            with never_preempting():
                self._context.invoke(self._functions[function], arguments, results)
            return {
                spec.name: from_number(results.get_variant(index), spec.dtype)
                if spec.name in scalars
                else self._to_host(results.get_as_object(index, self._iree.HalBufferView), spec.dtype)
                for index, spec in enumerate(outputs)
            }
        finally:
            del arguments, results  # A traceback would keep them, and might end them after their device.

    def _lend_scratch(self) -> None:
        size = max(int(each.reflection.get(SCRATCH_BYTES, 0)) for each in self._functions.values())
        memory, arguments = huge_pages(max(size, 1)), self._iree.VmVariantList(1)
        self._python_memory.insert(0, memory)
        kind, usage = int(self._iree.MemoryType.DEVICE_LOCAL), int(self._iree.BufferUsage.DEFAULT)
        arguments.push_ref(self.device.allocator.import_host_allocation(memory, kind, usage))
        self._context.invoke(self._functions[USE_SCRATCH], arguments, self._iree.VmVariantList(0))

    def _to_host(self, view: Any, dtype: str) -> np.ndarray:
        if dtype == BFLOAT16:
            import ml_dtypes

            return self._to_host(view, "uint16").view(ml_dtypes.bfloat16)
        return self._download(view, dtype) if self._gpu else to_array(view, dtype, self)

    def _to_device(self, array: np.ndarray) -> Any:
        usage, is_bfloat16 = self._iree.BufferUsage, array.dtype.kind == "V"
        return self.device.allocator.allocate_buffer_copy(
            memory_type=self._iree.MemoryType.DEVICE_LOCAL,
            allowed_usage=usage.DEFAULT if self._gpu else usage.DEFAULT | usage.MAPPING,
            device=self.device,
            buffer=array.view(np.uint16) if is_bfloat16 else array,  # Python's buffers lack the type.
            element_type=self._iree.HalElementType.BFLOAT_16 if is_bfloat16 else self._element_type(array.dtype),
        )


def open_session(code: bytes, weights: Weights, threads: int, gpu: Device | None, sibling: Session | None) -> Session:
    """With a `sibling`, it runs on that one's device, and so on its threads."""
    if gpu:
        refuse_inherited_gpu()
        _processes_with_gpu.add(os.getpid())
    attempts_left = LOAD_ATTEMPTS
    while True:
        try:
            with delaying_forks():
                return Session(code, weights, threads, gpu, sibling)
        except RuntimeError as error:
            if not gpu or "DATA_LOSS" not in str(error):
                raise
            # Closing a lost device crashes, so it is kept for ever, with all that the attempt made.
            _, *frames = (frame for frame, _line in traceback.walk_tb(error.__traceback__))
            keep_for_ever([dict(frame.f_locals) for frame in frames])
            if not (attempts_left := attempts_left - 1):
                raise


def refuse_inherited_gpu() -> None:
    if _processes_with_gpu - {os.getpid()}:
        raise RequestError(
            "This process was forked after a module was loaded on a GPU, and a GPU's driver does not survive a fork. "
            "Load only after the fork, as gunicorn does without --preload, or use multiprocessing's spawn method."
        )
