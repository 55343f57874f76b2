"""TensorRT, through either of Torch-TensorRT's front ends. What it cannot convert stays in PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.result import Result
from sharkbench.core.signature import Call
from sharkbench.engines.base import Build, Prepared
from sharkbench.engines.pytorch import caller, described
from sharkbench.engines.torchscript import named, scripted
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.machine.packages import installed_version, versions

if TYPE_CHECKING:
    from sharkbench.workloads.workload import Entry

PACKAGE = "torch-tensorrt"
MODULE_FILE = "module.ts"
ENGINE_OP = "tensorrt::execute_engine"


class TensorRtEngine:
    packages: tuple[str, ...] = ("torch", PACKAGE)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield [build.case.options_of("tensorrt").get("frontend", "fx")]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        prepared = replace(described(build, "tensorrt"), details={"graph": variant})
        if not prepared.device:
            raise StageError("run", f"TensorRT needs the GPU. {' '.join(prepared.notes)}")
        settings = [variant, prepared.precision, prepared.tf32, prepared.device.name]
        key = {"model": build.model.key, "settings": settings, "builder": versions(PACKAGE)}
        entry = build.step("tensorrt", key, _build, prepared, first_stage="load", imports=prepared.imports)
        toolchain = {"name": PACKAGE, "version": str(installed_version(PACKAGE))}
        prepared = replace(prepared, details=prepared.details | entry.facts)
        return replace(prepared, toolchain=toolchain, folder=entry.folder, size=entry.size(), entries=(entry,))

    def load(self, prepared: Prepared, threads: int) -> Call:
        def load_built(entry: "Entry", _: Any) -> Callable[..., Any]:
            import torch
            import torch_tensorrt  # noqa: F401  It registers the op that runs an engine.

            assert prepared.folder
            entry.boundary.cpu()  # Its weights would count as the engine's device memory.
            torch.cuda.empty_cache()
            return named(torch.jit.load(prepared.folder / MODULE_FILE), entry)

        return caller(prepared, threads, load_built)


def _build(folder: Path, prepared: Prepared) -> dict[str, int]:
    """Built once, so that every process times the same kernels. It counts what TensorRT took, and what it left."""
    ops: list[str] = []

    def build(entry: "Entry", example: tuple[Any, ...]) -> Callable[..., Any]:
        import torch
        import torch_tensorrt

        from sharkbench.workloads.export import export

        if prepared.details["graph"] == "fx":
            with stage("capture"):
                exported = export(entry.boundary, example)
            with stage("compile"):
                # The front end keeps the graph's own types.
                module = torch_tensorrt.dynamo.compile(exported, arg_inputs=example, disable_tf32=not prepared.tf32)
                module = torch.jit.trace(module, example, strict=False, check_trace=False)
        else:
            script = scripted(entry, example)
            with stage("compile"):
                module = torch_tensorrt.ts.compile(
                    script,
                    inputs=list(example),
                    enabled_precisions={torch.float16 if prepared.precision == "fp16" else torch.float32},
                    disable_tf32=not prepared.tf32,
                    truncate_long_and_double=True,
                )
        ops.extend(node.kind() for node in module.inlined_graph.nodes())
        torch.jit.save(module, folder / MODULE_FILE)
        return module

    caller(prepared, 1, build)
    if ENGINE_OP not in ops:
        raise StageError("compile", "TensorRT converted nothing, so this would time PyTorch. Try the other front end.")
    return {"engines": ops.count(ENGINE_OP), "ops_left_to_pytorch": sum(op.startswith("aten::") for op in ops)}
