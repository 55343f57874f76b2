"""PyTorch, eager: the model as it is written. It infers in inference mode, and trains with a fused optimiser."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.builds.build import Build, Model
from sharkbench.core.golden import Golden
from sharkbench.core.limits import limit
from sharkbench.core.precision import FP32, PRECISIONS, QUANTISED, precisions_where
from sharkbench.core.signature import Arrays, Call
from sharkbench.core.state import RESET
from sharkbench.engines import cuda
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, main_types, release_of
from sharkbench.machine import affinity
from sharkbench.scenarios import FORWARD_PASS, GENERATION, TRAINING
from sharkbench.scenarios.generation.generator import Generator
from sharkbench.scenarios.training.session import Trainer

if TYPE_CHECKING:
    import torch

    from sharkbench.workloads.workload import Entry

CACHES = ("dynamic", "static")
# PyTorch gives a thread no fewer elements than this.
GRAIN_SIZE = 32_768
# Makes what is called from the entry and the module's placed example inputs, which any state follows.
Wrap = Callable[["Entry", "tuple[torch.Tensor, ...]"], Callable[..., Any]]


SAVED_GRAPHS = ("pt2", "torchscript")
# Of every engine that runs the PyTorch model, and of those that can also convert it.
NO_ONNX = limit("PyTorch cannot run an ONNX file. Give the model that it came from.", source="onnx")
OWN_TYPES = limit(
    "A saved graph holds its own types. Use amp, or give the model that it came from.",
    precision=precisions_where(lambda each: each.narrows_model),
    source=SAVED_GRAPHS,
)
NO_LAYERS = limit(
    "PyTorch quantises layers, and a saved graph has none. Give the model that it came from.",
    precision=precisions_where(lambda each: each.is_quantised and not each.changes_model),
    source=SAVED_GRAPHS,
)


@dataclass(frozen=True)
class Setup:
    """How a model is converted. Its usual int8 has one scale for a layer's activations, which outliers can ruin."""

    model: Model
    channels_last: bool = False
    weights_only: bool = False


def forward_variants(build: Build) -> Tiers:
    def of(name: str, setup: Setup) -> Variant:
        return Variant(
            name, partial(described, build, partial(caller, setup), {} if name == "eager" else {"graph": name})
        )

    tiers = {"eager": False} | ({"int8 weights alone": True} if build.case.precision in QUANTISED else {})
    return [[of(*each) for each in layouts(build, name, weights_only)] for name, weights_only in tiers.items()]


def generation_variants(build: Build) -> Tiers:
    def of(name: str, cache: str, weights_only: bool = False) -> Variant:
        load = partial(transformers_loop, Setup(build.model, weights_only=weights_only), cache)
        return Variant(name, partial(described, build, load, {"graph": name}))

    last = [of("int8 weights alone", "dynamic", weights_only=True)] if build.case.precision in QUANTISED else []
    return [[of(f"{cache} cache", cache) for cache in CACHES], last]


def training_variants(build: Build) -> Tiers:
    def of(name: str, setup: Setup) -> Variant:
        load = partial(trainer, setup, build.golden)
        return Variant(name, partial(described, build, load, {} if name == "eager" else {"graph": name}))

    return [[of(*each) for each in layouts(build, "eager")]]


def layouts(build: Build, name: str, weights_only: bool = False) -> list[tuple[str, Setup]]:
    plain = Setup(build.model, weights_only=weights_only)
    others = [(f"{name}, channels_last", replace(plain, channels_last=True))]
    return [(name, plain), *others * build.model.weights.has_convolutions]


def described(build: Build, load: Callable[[Prepared, int], Any], details: dict[str, Any]) -> Prepared:
    """What all the engines that run the PyTorch model have in common."""
    precision, size, linear = (
        PRECISIONS[build.case.precision],
        build.model.weights.bytes,
        build.model.weights.linear_bytes,
    )
    device, notes = cuda.place(build, build.model.imports, cuda.torch_obstacle)
    stored = {precision.weights.type: size // 2} if precision.narrows_model else {"fp32": size}
    if precision.is_quantised:
        stored = {precision.weights.type: linear // 4, "fp32": max(size - linear, 0)}
        notes += (f"PyTorch quantises only nn.Linear, which is {linear / max(size, 1):.0%} of the weights.",)
        precision = precision.nearest_common if linear else FP32
    return Prepared(
        load,
        release_of("torch"),
        build.model.imports,
        size=sum(stored.values()),
        details=details,
        notes=notes,
        weight_types=main_types(stored),
        device=device,
        precision=precision.name,
        tf32=build.case.tf32 and device is not None,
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


def _convert(model: "torch.nn.Module", setup: Setup, prepared: Prepared, device: str) -> None:
    from sharkbench.workloads.channels_last import to_channels_last
    from sharkbench.workloads.moving import move
    from sharkbench.workloads.precision import convert

    convert(model, PRECISIONS[prepared.precision], weights_only=setup.weights_only)
    if setup.channels_last:
        to_channels_last(model)
    if device != "cpu":
        move(model, device)


def caller(setup: Setup, prepared: Prepared, threads: int, wrap: Wrap | None = None) -> Call:
    import torch

    from sharkbench.sources.modules.fp32_copy import InOwnTypes
    from sharkbench.workloads.boundary import to_arrays
    from sharkbench.workloads.precision import computing_in, placed

    device, precision = start(prepared, threads), PRECISIONS[prepared.precision]
    workload = setup.model.load()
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
    _convert(workload.model, setup, prepared, device)
    state = next(iter(workload.entries.values())).boundary.state
    starts = {name: placed(each, precision, device).clone() for name, each in state.read().items()}

    def reset() -> Arrays:
        state.write({name: each.clone() for name, each in starts.items()})
        return {}

    reset()
    with computing_in(precision, device):
        functions = {
            name: wrap(entry, entry.boundary.with_start(tensors_of(entry, entry.traced_inputs, copy=True)))
            if wrap
            else entry.boundary.named_outputs
            for name, entry in workload.entries.items()
        }
    # A model that writes to its inputs must get copies. The first call tells, and no other model pays.
    writes_inputs: dict[str, bool] = {}

    def call(entry_point: str, inputs: Arrays) -> Arrays:
        if entry_point not in functions:
            return reset() if entry_point == RESET else to_arrays(state.read())
        tensors = tensors_of(workload.entries[entry_point], inputs, copy=writes_inputs.get(entry_point, True))
        with torch.inference_mode():
            outputs = to_arrays(functions[entry_point](*tensors))
        if entry_point not in writes_inputs:
            writes_inputs[entry_point] = any(tensor._version for tensor in tensors)
        return outputs

    # Autocast keeps its 16-bit copies of the weights for as long as it is on, so it stays on.
    computing_in(precision, device).__enter__()
    return call


def transformers_loop(
    setup: Setup, cache: str, prepared: Prepared, threads: int, compiler: Callable[[Any], Any] | None = None
) -> Generator:
    from sharkbench.scenarios.generation.transformers_loop import TransformersLoop

    device, workload = start(prepared, threads), setup.model.load()
    _convert(workload.model, setup, prepared, device)
    return TransformersLoop(workload, cache, compiler, PRECISIONS[prepared.precision], device)


def trainer(
    setup: Setup, golden: Path, prepared: Prepared, threads: int, compiler: Callable[[Any], Any] = lambda module: module
) -> Trainer:
    from sharkbench.scenarios.training.eager import EagerTrainer

    def starts() -> "dict[str, torch.Tensor]":
        model = setup.model.load().model
        return dict((*model.named_parameters(), *model.named_buffers()))

    device, workload = start(prepared, threads), setup.model.load()
    _ = workload.rates  # They are found on the CPU.
    _convert(workload.model, setup, prepared, device)
    return Trainer(EagerTrainer(workload, Golden.open(golden).signature, starts, True, compiler, device))


VARIANTS = {
    FORWARD_PASS.name: forward_variants,
    GENERATION.name: generation_variants,
    TRAINING.name: training_variants,
}
ENGINE = Engine(("torch",), VARIANTS, limits=(NO_ONNX, NO_LAYERS, OWN_TYPES))
