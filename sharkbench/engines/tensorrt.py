"""TensorRT, through either of Torch-TensorRT's front ends. What it cannot convert stays in PyTorch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.builds.build import Build
from sharkbench.core.case import NOT_CUDA
from sharkbench.core.limits import EngineOption, limit
from sharkbench.core.precision import precisions_where
from sharkbench.core.signature import Call
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, release_of
from sharkbench.engines.pytorch import NO_ONNX, SAVED_GRAPHS, Setup, caller, described
from sharkbench.engines.torchscript import named, scripted
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.machine.packages import versions
from sharkbench.scenarios import FORWARD_PASS

if TYPE_CHECKING:
    from sharkbench.workloads.workload import Entry

PACKAGE = "torch-tensorrt"
MODULE_FILE = "module.ts"
ENGINE_OP = "tensorrt::execute_engine"
OPTIONS = {"frontend": EngineOption(("fx", "torchscript"), "Torch-TensorRT's front end; fx is its dynamo")}
PRECISIONS = ("fp32", "fp16")
LIMITS = (
    limit("It is built for one entry point. Use torch or ort.", task="two towers"),
    NO_ONNX,
    limit("TensorRT runs on NVIDIA's GPUs alone. Use --target cuda.", target=NOT_CUDA),
    limit(
        "It is built in fp32 or fp16. Use one of those.",
        precision=precisions_where(lambda each: each.name not in PRECISIONS),
    ),
    limit("It is built for one shape. Drop --dynamic.", option="--dynamic"),
    limit(
        "A saved graph holds its own types. Use fp32, or give the model that it came from.",
        precision="fp16",
        source=SAVED_GRAPHS,
    ),
)


def variants(build: Build) -> Tiers:
    frontend = build.case.options_of("tensorrt").get("frontend", "fx")
    return [[Variant(frontend, partial(_prepare, build, frontend))]]


def _prepare(build: Build, frontend: str) -> Prepared:
    setup = Setup(build.model)
    prepared = described(build, partial(_load, setup), {"graph": frontend})
    if not prepared.device:
        raise StageError("run", f"TensorRT needs the GPU. {' '.join(prepared.notes)}")
    settings = [frontend, prepared.precision, prepared.tf32, prepared.device.name]
    key = {"model": build.model.key, "settings": settings, "builder": versions(PACKAGE)}
    arguments = (setup, frontend, prepared)
    entry = build.context.step("tensorrt", key, _build, *arguments, first_stage="load", imports=prepared.imports)
    prepared = replace(prepared, toolchain=release_of(PACKAGE), details=prepared.details | entry.facts)
    return replace(prepared, folder=entry.folder, size=entry.size(), entries=(entry,))


def _load(setup: Setup, prepared: Prepared, threads: int) -> Call:
    def load_built(entry: "Entry", _: Any) -> Callable[..., Any]:
        import torch
        import torch_tensorrt  # noqa: F401  It registers the op that runs an engine.

        assert prepared.folder
        entry.boundary.cpu()  # Its weights would count as the engine's device memory.
        torch.cuda.empty_cache()
        return named(torch.jit.load(prepared.folder / MODULE_FILE), entry)

    return caller(setup, prepared, threads, load_built)


def _build(folder: Path, setup: Setup, frontend: str, prepared: Prepared) -> dict[str, int]:
    """Built once, so that every process times the same kernels. It counts what TensorRT took, and what it left."""
    ops: list[str] = []

    def build(entry: "Entry", example: tuple[Any, ...]) -> Callable[..., Any]:
        import torch
        import torch_tensorrt

        from sharkbench.workloads.export import export

        if frontend == "fx":
            with stage("capture"):
                exported = export(entry.boundary, example, whole_layers=False)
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

    caller(setup, prepared, 1, build)
    if ENGINE_OP not in ops:
        raise StageError("compile", "TensorRT converted nothing, so this would time PyTorch. Try the other front end.")
    return {"engines": ops.count(ENGINE_OP), "ops_left_to_pytorch": sum(op.startswith("aten::") for op in ops)}


ENGINE = Engine(("torch", PACKAGE), {FORWARD_PASS.name: variants}, OPTIONS, LIMITS)
