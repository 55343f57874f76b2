"""PyTorch, eager: the model as its authors wrote it, in eval and inference mode."""

from sharkbench.core.case import Case
from sharkbench.core.signature import Arrays
from sharkbench.core.versions import installed_version
from sharkbench.engines.base import Build, Prepared
from sharkbench.measure.check import Call


class TorchEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, case: Case) -> list[list[str]]:
        return [["eager"]]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        toolchain = {"name": "torch", "version": str(installed_version("torch"))}
        return Prepared(toolchain, build.model.imports, model=build.model, size=build.weight_bytes)

    def load(self, prepared: Prepared, threads: int) -> Call:
        import torch

        from sharkbench.models.boundary import to_arrays

        assert prepared.model
        entries = prepared.model.load().entries
        torch.set_num_threads(threads)
        # A model that writes to its inputs must get copies. The first call tells, and no other model pays.
        writes_inputs: dict[str, bool] = {}

        def call(entry_point: str, inputs: Arrays) -> Arrays:
            boundary = entries[entry_point].boundary
            tensors = boundary.tensors(inputs, copy=writes_inputs.get(entry_point, True))
            with torch.inference_mode():
                outputs = to_arrays(boundary.named_outputs(*tensors))
            if entry_point not in writes_inputs:
                writes_inputs[entry_point] = any(tensor._version for tensor in tensors)
            return outputs

        return call
