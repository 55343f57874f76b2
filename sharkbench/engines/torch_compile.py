"""PyTorch through torch.compile: Inductor with freezing, which folds and prepacks the weights."""

import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build
from sharkbench.core.case import NOT_CUDA
from sharkbench.core.golden import Golden
from sharkbench.core.limits import SWITCH, EngineOption, limit
from sharkbench.core.precision import QUANTISED
from sharkbench.core.signature import Call
from sharkbench.core.training import SEED
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant
from sharkbench.engines.pytorch import (
    CACHES,
    NO_ONNX,
    OWN_TYPES,
    Setup,
    caller,
    described,
    layouts,
    trainer,
    transformers_loop,
)
from sharkbench.errors import RequestError
from sharkbench.errors.stages import stage
from sharkbench.files import hash_value
from sharkbench.machine import cpu
from sharkbench.scenarios import FORWARD_PASS, GENERATION, TRAINING
from sharkbench.scenarios.generation.generator import Generator
from sharkbench.scenarios.training.session import Trainer
from sharkbench.store.cache import cache_root

IMPORTS = ("torch._inductor.compile_fx",)
# A growing cache is compiled again at its second size, for all sizes.
TRACED_STEPS = 4
EAGER_NOTE = "It runs eagerly, since Dynamo cannot trace the seeded hash that stands in for the model's random numbers."
GRAPHING_MODES = ("reduce-overhead", "max-autotune")
OPTIONS = {
    "mode": EngineOption(("default", *GRAPHING_MODES, "max-autotune-no-cudagraphs"), "the mode of torch.compile"),
    "cuda_graphs": EngineOption(SWITCH, "replays the kernels as a CUDA graph", "as the mode has it"),
    "dynamic": EngineOption(SWITCH, "compiles for any shape", "on with --dynamic"),
}
LIMITS = (
    NO_ONNX,
    limit("Inductor cannot compile PyTorch's int8 layers. Use torch.", precision=QUANTISED),
    OWN_TYPES,
    limit("That needs a CUDA device. Use --target cuda.", {"torch-compile.cuda_graphs": "on"}, target=NOT_CUDA),
)


@dataclass(frozen=True)
class Inductor:
    """If `dynamic` is None, a size becomes dynamic when it first changes."""

    freezing: bool
    dynamic: bool | None
    mode: str = "default"
    cuda_graphs: bool = False


def forward_variants(build: Build) -> Tiers:
    inductor = Inductor(freezing=not Golden.open(build.golden).signature.state, dynamic=build.case.has_dynamic_sizes)
    return [[_variant(build, name, partial(_load, setup), inductor) for name, setup in layouts(build, "inductor")]]


def generation_variants(build: Build) -> Tiers:
    def of(cache: str) -> Variant:
        inductor = Inductor(freezing=cache != "static", dynamic=None)  # It would take a static cache for a constant.
        return _variant(build, f"{cache} cache", partial(_load_generator, Setup(build.model), cache), inductor)

    return [list(map(of, CACHES))]


def training_variants(build: Build) -> Tiers:
    inductor = Inductor(freezing=False, dynamic=False)
    own = layouts(build, "inductor")
    variants = [_variant(build, name, partial(_load_trainer, setup), inductor) for name, setup in own]
    golden = Golden.open(build.golden)
    if SEED in golden.sets[0].inputs:
        variants = [replace(each, prepare=partial(_noted, each.prepare, EAGER_NOTE)) for each in variants]
    return [variants]


def _noted(prepare: Callable[[], Prepared], note: str) -> Prepared:
    prepared = prepare()
    return replace(prepared, notes=(*prepared.notes, note))


def _variant(build: Build, name: str, loader: Callable[..., Any], inductor: Inductor) -> Variant:
    return Variant(name, partial(_prepare, build, name, loader, inductor))


def _prepare(build: Build, name: str, loader: Callable[..., Any], inductor: Inductor) -> Prepared:
    if not shutil.which(compiler := cpp_compiler()):
        raise RequestError(f"The torch-compile engine needs the C++ compiler {compiler}. Install it, or set CXX.")
    prepared, threads = described(build, loader, {}), build.context.threads
    mode, graphs, dynamic = map(build.case.options_of("torch-compile").get, OPTIONS)
    inductor = replace(
        inductor,
        mode=mode or inductor.mode,
        cuda_graphs=bool(prepared.device) and (graphs == "on" if graphs else mode in GRAPHING_MODES),
        dynamic=dynamic == "on" if dynamic else inductor.dynamic,
    )
    details = {"backend": "inductor", **asdict(inductor), **({} if name == "inductor" else {"graph": name})}
    machine = [cpu.cpu_name(), cpu.host_features(), prepared.device and prepared.device.name]
    settings = [details, prepared.precision, prepared.tf32]
    key = {"model": build.model.key, "settings": settings, "threads": threads, "machine": machine}
    # Inductor keeps its own files, which hold their paths and so cannot be moved into an entry.
    folder, imports = cache_root() / "inductor" / hash_value(key), (*build.model.imports, *IMPORTS)
    prepared = replace(prepared, load=partial(loader, inductor, build.golden), imports=imports, folder=folder)
    entry = build.context.step("inductor", key, _compile, prepared, threads, first_stage="load", imports=imports)
    return replace(prepared, entries=(entry,), details=details | entry.facts)


def _load(setup: Setup, inductor: Inductor, golden_folder: Path, prepared: Prepared, threads: int) -> Call:
    compiler, golden = _compiler(inductor, prepared), Golden.open(golden_folder)
    call = caller(setup, prepared, threads, lambda entry, _: compiler(entry.boundary.named_outputs))
    with stage("compile"):
        for timed in golden.timed_sets:
            call(timed.entry_point, golden.inputs(timed))
    return call


def _load_generator(
    setup: Setup, cache: str, inductor: Inductor, golden_folder: Path, prepared: Prepared, threads: int
) -> Generator:
    loop = transformers_loop(setup, cache, prepared, threads, _compiler(inductor, prepared))
    golden = Golden.open(golden_folder)
    steps = min(len(golden.array(golden.sets[0].script["tokens"])), TRACED_STEPS)
    with stage("compile"):
        loop.generate(golden.inputs(golden.sets[0]), steps, lambda: None)
    return loop


def _load_trainer(setup: Setup, inductor: Inductor, golden_folder: Path, prepared: Prepared, threads: int) -> Trainer:
    loaded = trainer(setup, golden_folder, prepared, threads, _compiler(inductor, prepared))
    golden = Golden.open(golden_folder)
    with stage("compile"):
        loaded.call(golden.sets[0].entry_point, golden.inputs(golden.sets[0]))
    return loaded


def cpp_compiler() -> str:
    """The one that Inductor will look for."""
    return os.environ.get("CXX", "g++")


def _compiler(inductor: Inductor, prepared: Prepared) -> Callable[[Any], Any]:
    import torch
    from torch._inductor import config, list_mode_options

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(prepared.folder)
    config.freezing = inductor.freezing
    config.compile_threads = 1  # A pool of compiler processes would live on into the timing.
    options = {**list_mode_options(inductor.mode), "triton.cudagraphs": inductor.cuda_graphs}
    return partial(torch.compile, backend="inductor", dynamic=inductor.dynamic, options=options)


def _compile(_: Path, prepared: Prepared, threads: int) -> dict[str, Any]:
    from torch._dynamo.utils import counters

    assert prepared.folder
    shutil.rmtree(prepared.folder, ignore_errors=True)
    prepared.load(prepared, threads)
    return {"graphs": counters["stats"]["unique_graphs"]}


VARIANTS = {FORWARD_PASS.name: forward_variants, GENERATION.name: generation_variants, TRAINING.name: training_variants}
ENGINE = Engine(("torch",), VARIANTS, OPTIONS, LIMITS)
