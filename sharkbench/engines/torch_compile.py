"""PyTorch through torch.compile: Inductor with freezing, which folds and prepacks the weights."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.core.golden import Golden
from sharkbench.core.result import Result
from sharkbench.core.signature import Call
from sharkbench.engines.base import Build, Prepared
from sharkbench.engines.pytorch import CACHES, caller, described, in_each_layout, own_loop
from sharkbench.errors import RequestError
from sharkbench.errors.stages import stage
from sharkbench.files import hash_value
from sharkbench.machine import cpu
from sharkbench.scenarios.generation.generator import Generator
from sharkbench.store.cache import cache_root

IMPORTS = ("torch._inductor.compile_fx",)
# A growing cache is compiled again at its second size, for all sizes.
TRACED_STEPS = 4
GRAPHING_MODES = ("reduce-overhead", "max-autotune")


class TorchCompileEngine:
    packages: tuple[str, ...] = ("torch",)
    needs_model = True
    writes_files = False

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        yield list(CACHES) if build.case.new_tokens else in_each_layout(build, "inductor")

    def prepare(self, build: Build, variant: str) -> Prepared:
        assert build.model
        if not shutil.which(compiler := cpp_compiler()):
            raise RequestError(f"The torch-compile engine needs the C++ compiler {compiler}. Install it, or set CXX.")
        prepared = described(build, "torch-compile")
        mode, graphs, dynamic = (prepared.options.get(name) for name in ("mode", "cuda_graphs", "dynamic"))
        details = {
            "backend": "inductor",
            "freezing": CACHES.get(variant) != "static",  # It would take a static cache for a constant.
            "mode": mode or "default",
            "cuda_graphs": bool(prepared.device) and (graphs == "on" if graphs else mode in GRAPHING_MODES),
            # With None, a size becomes dynamic when it first changes.
            "dynamic": dynamic == "on" if dynamic else None if variant in CACHES else build.case.dynamic,
            **({} if variant == "inductor" else {"graph": variant}),
        }
        machine = [cpu.cpu_name(), cpu.host_features(), prepared.device and prepared.device.name]
        settings = [details, prepared.precision, prepared.tf32]
        key = {"model": build.model.key, "settings": settings, "threads": build.threads, "machine": machine}
        # Inductor keeps its own files, which hold their paths and so cannot be moved into an entry.
        folder, imports = cache_root() / "inductor" / hash_value(key), (*build.model.imports, *IMPORTS)
        prepared = replace(prepared, imports=imports, folder=folder, details=details, golden=build.golden)
        entry = build.step("inductor", key, _compile, prepared, build.threads, first_stage="load", imports=imports)
        return replace(prepared, entries=(entry,), details=details | entry.facts)

    def load(self, prepared: Prepared, threads: int) -> Call:
        compiler, golden = _compiler(prepared), Golden.open(prepared.golden)
        call = caller(prepared, threads, lambda entry, _: compiler(entry.boundary.named_outputs))
        with stage("compile"):
            for timed in golden.timed_sets:
                call(timed.entry_point, golden.inputs(timed))
        return call

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        loop, golden = own_loop(prepared, threads, _compiler(prepared)), Golden.open(prepared.golden)
        steps = min(len(golden.array(golden.sets[0].script["tokens"])), TRACED_STEPS)
        with stage("compile"):
            loop.generate(golden.inputs(golden.sets[0]), steps, lambda: None)
        return loop


def cpp_compiler() -> str:
    """The one that Inductor will look for."""
    return os.environ.get("CXX", "g++")


def _compiler(prepared: Prepared) -> Callable[[Any], Any]:
    import torch
    from torch._inductor import config, list_mode_options

    details = prepared.details
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(prepared.folder)
    config.freezing = details["freezing"]
    config.compile_threads = 1  # A pool of compiler processes would live on into the timing.
    options = {**list_mode_options(details["mode"]), "triton.cudagraphs": details["cuda_graphs"]}
    return partial(torch.compile, backend="inductor", dynamic=details["dynamic"], options=options)


def _compile(_: Path, prepared: Prepared, threads: int) -> dict[str, Any]:
    from torch._dynamo.utils import counters

    assert prepared.folder and prepared.model
    shutil.rmtree(prepared.folder, ignore_errors=True)
    engine = TorchCompileEngine()
    (engine.load_generator if prepared.model.generates else engine.load)(prepared, threads)
    return {"graphs": counters["stats"]["unique_graphs"]}
