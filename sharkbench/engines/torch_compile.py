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
from sharkbench.engines.pytorch import caller
from sharkbench.measure.check import Call
from sharkbench.store.cache import cache_root

IMPORTS = ("torch._inductor.compile_fx",)


class TorchCompileEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield ["inductor"]

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if not shutil.which(compiler := cpp_compiler()):
            raise RequestError(f"The torch-compile engine needs the C++ compiler {compiler}. Install it, or set CXX.")
        key = {"model": build.model.key, "threads": build.threads, "cpu": [cpu.cpu_name(), cpu.host_features()]}
        # Inductor keeps its own files, which hold their paths and so cannot be moved into an entry.
        folder, imports = cache_root() / "inductor" / hash_value(key), (*build.model.imports, *IMPORTS)
        arguments = (build.model, folder, build.threads)
        entry = build.step("inductor", key, _compile, *arguments, first_stage="load", imports=imports)
        return Prepared(
            {"name": "torch", "version": str(installed_version("torch"))},
            imports,
            folder,
            build.model,
            size=build.weight_bytes,
            entries=(entry,),
            details={"backend": variant, "freezing": True, **entry.facts},
        )

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.model and prepared.folder
        return _compiled(prepared.model, prepared.folder, threads)


def cpp_compiler() -> str:
    """The one that Inductor will look for."""
    return os.environ.get("CXX", "g++")


def _compiled(model: Model, folder: Path, threads: int) -> Call:
    import torch
    from torch._inductor import config

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    config.freezing = True
    config.compile_threads = 1  # A pool of compiler processes would live on into the timing.
    workload = model.load()
    call = caller(workload, threads, partial(torch.compile, backend="inductor", dynamic=False))
    with stage("compile"):
        for name, entry in workload.entries.items():
            call(name, entry.example)
    return call


def _compile(_: Path, model: Model, folder: Path, threads: int) -> dict[str, Any]:
    from torch._dynamo.utils import counters

    shutil.rmtree(folder, ignore_errors=True)
    _compiled(model, folder, threads)
    return {"graphs": counters["stats"]["unique_graphs"]}
