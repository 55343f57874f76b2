"""PyTorch, eager: the model as its authors wrote it, in eval and inference mode."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.result import Result
from sharkbench.core.signature import Arrays, Call
from sharkbench.engines import cuda
from sharkbench.engines.base import Build, Prepared, main_types
from sharkbench.machine import affinity
from sharkbench.machine.packages import installed_version
from sharkbench.scenarios.generation.generator import Generator

if TYPE_CHECKING:
    import torch

    from sharkbench.workloads.workload import Entry

# By variant, for generation.
CACHES = {"dynamic cache": "dynamic", "static cache": "static"}
# Its usual int8 has one scale for all of a layer's activations, which outliers can ruin.
WEIGHTS_ONLY = "int8 weights alone"
# Ends the name of a variant whose convolutions have that layout.
CHANNELS_LAST = ", channels_last"
# PyTorch gives a thread no fewer elements than this.
GRAIN_SIZE = 32_768
# Makes what is called from the entry and the module's placed example inputs.
Wrap = Callable[["Entry", "tuple[torch.Tensor, ...]"], Callable[..., Any]]


class TorchEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield list(CACHES) if build.case.new_tokens else in_each_layout(build, "eager")
        if build.case.precision == "int8":
            yield in_each_layout(build, WEIGHTS_ONLY)

    def prepare(self, build: Build, variant: str) -> Prepared:
        return replace(described(build, "torch"), details={} if variant == "eager" else {"graph": variant})

    def load(self, prepared: Prepared, threads: int) -> Call:
        return caller(prepared, threads)

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        return own_loop(prepared, threads)


def in_each_layout(build: Build, variant: str) -> list[str]:
    return [variant, variant + CHANNELS_LAST] if build.has_convolutions else [variant]


def described(build: Build, engine: str) -> Prepared:
    """What all the engines that run the PyTorch model have in common."""
    assert build.model
    case, size = build.case, build.weight_bytes or 0
    device, notes = cuda.place(build, build.model.imports, cuda.torch_obstacle)
    stored = {"fp32": size}
    if case.precision in ("fp16", "bf16"):
        stored = {case.precision: size // 2}
    elif case.precision == "int8":
        stored = {"int8": build.linear_bytes // 4, "fp32": max(size - build.linear_bytes, 0)}
        notes += (
            f"PyTorch quantises only nn.Linear, which is {build.linear_bytes / max(size, 1):.0%} of the weights.",
        )
    return Prepared(
        {"name": "torch", "version": str(installed_version("torch"))},
        build.model.imports,
        model=build.model,
        size=sum(stored.values()),
        notes=notes,
        weight_types=main_types(stored),
        device=device,
        precision="fp32" if case.precision == "int8" and not build.linear_bytes else case.precision,
        tf32=case.tf32 and device is not None,
        options=case.options_of(engine),
    )


def start(prepared: Prepared, threads: int) -> str:
    """Sets up this process, and gives PyTorch's name for the device."""
    import torch

    if prepared.device:
        cuda.show_only(prepared.device)
        # Left alone, cuDNN uses TF32 for convolutions.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = prepared.tf32
        torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # For this thread, and those that it starts from now on.
    torch.set_num_threads(threads)
    if cores := affinity.pinned_cores()[1:]:  # The caller is OpenMP's first thread.
        # OpenMP read its own settings for this in the fork server, which other workers share.
        earlier = affinity.thread_ids()
        torch.ones(threads * GRAIN_SIZE)
        affinity.pin(affinity.thread_ids() - earlier, cores)
    return "cuda" if prepared.device else "cpu"


def _convert(model: "torch.nn.Module", prepared: Prepared, device: str) -> None:
    from sharkbench.workloads.channels_last import to_channels_last
    from sharkbench.workloads.moving import move
    from sharkbench.workloads.precision import convert

    variant = prepared.details.get("graph", "")
    convert(model, PRECISIONS[prepared.precision], weights_only=variant.startswith(WEIGHTS_ONLY))
    if variant.endswith(CHANNELS_LAST):
        to_channels_last(model)
    if device != "cpu":
        move(model, device)


def caller(prepared: Prepared, threads: int, wrap: Wrap | None = None) -> Call:
    import torch

    from sharkbench.sources.fp32_copy import InOwnTypes
    from sharkbench.workloads.boundary import to_arrays
    from sharkbench.workloads.precision import computing_in, placed

    assert prepared.model
    device, precision = start(prepared, threads), PRECISIONS[prepared.precision]
    workload = prepared.model.load_forward()
    is_plain = device == "cpu" and precision.is_full

    def tensors_of(entry: "Entry", inputs: Arrays, copy: bool) -> tuple[torch.Tensor, ...]:
        tensors = entry.boundary.tensors(inputs, copy)
        return tensors if is_plain else tuple(placed(each, precision, device) for each in tensors)

    if is_plain and not wrap:
        for entry in workload.entries.values():
            if entry.reference and not isinstance(entry.reference, InOwnTypes):
                entry.boundary = entry.reference  # It has shortcuts that no graph can take.
    if wrap:
        _ = workload.signature  # While the model still takes fp32 on the CPU.
    _convert(workload.boundaries, prepared, device)
    with computing_in(precision, device):
        functions = {
            name: wrap(entry, tensors_of(entry, entry.traced_inputs, copy=True))
            if wrap
            else entry.boundary.named_outputs
            for name, entry in workload.entries.items()
        }
    # A model that writes to its inputs must get copies. The first call tells, and no other model pays.
    writes_inputs: dict[str, bool] = {}

    def call(entry_point: str, inputs: Arrays) -> Arrays:
        tensors = tensors_of(workload.entries[entry_point], inputs, copy=writes_inputs.get(entry_point, True))
        with torch.inference_mode():
            outputs = to_arrays(functions[entry_point](*tensors))
        if entry_point not in writes_inputs:
            writes_inputs[entry_point] = any(tensor._version for tensor in tensors)
        return outputs

    # Autocast keeps its 16-bit copies of the weights for as long as it is on, so it stays on.
    computing_in(precision, device).__enter__()
    return call


def own_loop(prepared: Prepared, threads: int, compiler: Callable[[Any], Any] | None = None) -> Generator:
    from sharkbench.scenarios.generation.transformers_loop import TransformersLoop

    assert prepared.model
    device, workload = start(prepared, threads), prepared.model.load_generative()
    _convert(workload.model, prepared, device)
    return TransformersLoop(
        workload, CACHES.get(prepared.details["graph"], "dynamic"), compiler, PRECISIONS[prepared.precision], device
    )
