"""PyTorch, eager: the model as its authors wrote it, in eval and inference mode."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sharkbench.core.result import Result
from sharkbench.core.signature import Arrays
from sharkbench.core.versions import installed_version
from sharkbench.engines.base import Build, Prepared
from sharkbench.measure.check import Call
from sharkbench.measure.generation_check import Generator

if TYPE_CHECKING:
    from sharkbench.models.workload import Workload

# By variant, for generation.
CACHES = {"dynamic cache": "dynamic", "static cache": "static"}


class TorchEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield list(CACHES) if build.case.new_tokens else ["eager"]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        toolchain = {"name": "torch", "version": str(installed_version("torch"))}
        details = {"graph": variant} if variant in CACHES else {}
        return Prepared(toolchain, build.model.imports, model=build.model, size=build.weight_bytes, details=details)

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.model
        return caller(prepared.model.load_forward(), threads)

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        import torch

        from sharkbench.models.generation.own_loop import OwnLoop

        assert prepared.model
        torch.set_num_threads(threads)
        return OwnLoop(prepared.model.load_generative(), CACHES[prepared.details["graph"]])


def caller(workload: "Workload", threads: int, wrap: Callable[[Any], Any] = lambda function: function) -> Call:
    import torch

    from sharkbench.models.boundary import to_arrays

    entries = workload.entries
    torch.set_num_threads(threads)
    functions = {name: wrap(entry.boundary.named_outputs) for name, entry in entries.items()}
    # A model that writes to its inputs must get copies. The first call tells, and no other model pays.
    writes_inputs: dict[str, bool] = {}

    def call(entry_point: str, inputs: Arrays) -> Arrays:
        tensors = entries[entry_point].boundary.tensors(inputs, copy=writes_inputs.get(entry_point, True))
        with torch.inference_mode():
            outputs = to_arrays(functions[entry_point](*tensors))
        if entry_point not in writes_inputs:
            writes_inputs[entry_point] = any(tensor._version for tensor in tensors)
        return outputs

    return call
