"""PyTorch through torch.compile: Inductor with freezing, which folds and prepacks the weights."""

import os
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core import cpu
from sharkbench.core.errors import RequestError
from sharkbench.core.files import hash_value
from sharkbench.core.result import Result
from sharkbench.core.stages import stage
from sharkbench.core.versions import installed_version
from sharkbench.engines.base import Build, Model, Prepared
from sharkbench.engines.pytorch import CACHES, caller
from sharkbench.measure.check import Call
from sharkbench.measure.generation_check import Generator
from sharkbench.store.cache import cache_root

IMPORTS = ("torch._inductor.compile_fx",)
# A growing cache is compiled again at its second size, for all sizes.
TRACED_STEPS = 4


class TorchCompileEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield list(CACHES) if build.case.new_tokens else ["inductor"]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if not shutil.which(compiler := cpp_compiler()):
            raise RequestError(f"The torch-compile engine needs the C++ compiler {compiler}. Install it, or set CXX.")
        machine = [cpu.cpu_name(), cpu.host_features()]
        key = {"model": build.model.key, "variant": variant, "threads": build.threads, "cpu": machine}
        # Inductor keeps its own files, which hold their paths and so cannot be moved into an entry.
        folder, imports = cache_root() / "inductor" / hash_value(key), (*build.model.imports, *IMPORTS)
        arguments = (build.model, folder, build.threads, variant)
        entry = build.step("inductor", key, _compile, *arguments, first_stage="load", imports=imports)
        return Prepared(
            {"name": "torch", "version": str(installed_version("torch"))},
            imports,
            folder,
            build.model,
            size=build.weight_bytes,
            entries=(entry,),
            details={"backend": "inductor", "freezing": _freezes(variant), **entry.facts}
            | ({"graph": variant} if variant in CACHES else {}),
        )

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.model and prepared.folder
        return _compiled(prepared.model, prepared.folder, threads)

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        assert prepared.model and prepared.folder
        return _compiled_generator(prepared.model, prepared.folder, threads, prepared.details["graph"])


def cpp_compiler() -> str:
    """The one that Inductor will look for."""
    return os.environ.get("CXX", "g++")


def _freezes(variant: str) -> bool:
    """Freezing would take a static cache for a constant."""
    return CACHES.get(variant) != "static"


def _configure(folder: Path, freezing: bool = True) -> None:
    from torch._inductor import config

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    config.freezing = freezing
    config.compile_threads = 1  # A pool of compiler processes would live on into the timing.


def _compiled(model: Model, folder: Path, threads: int) -> Call:
    import torch

    _configure(folder)
    workload = model.load_forward()
    call = caller(workload, threads, partial(torch.compile, backend="inductor", dynamic=False))
    with stage("compile"):
        for name, entry in workload.entries.items():
            call(name, entry.example)
    return call


def _compiled_generator(model: Model, folder: Path, threads: int, variant: str) -> Generator:
    import torch

    from sharkbench.models.generation.own_loop import OwnLoop

    _configure(folder, _freezes(variant))
    torch.set_num_threads(threads)
    workload = model.load_generative()
    loop = OwnLoop(workload, CACHES[variant], partial(torch.compile, backend="inductor"))
    prompt, steps = workload.samples[0]
    with stage("compile"):
        loop.generate(prompt, min(steps, TRACED_STEPS), lambda: None)
    return loop


def _compile(_: Path, model: Model, folder: Path, threads: int, variant: str) -> dict[str, Any]:
    from torch._dynamo.utils import counters

    shutil.rmtree(folder, ignore_errors=True)
    if variant in CACHES:
        _compiled_generator(model, folder, threads, variant)
    else:
        _compiled(model, folder, threads)
    return {"graphs": counters["stats"]["unique_graphs"]}
