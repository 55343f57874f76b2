"""llama.cpp, on a GGUF file of the same checkpoint that its own quantiser has made."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build, Model, RoundedWeights
from sharkbench.core.case import GPUS
from sharkbench.core.generation import Generation
from sharkbench.core.golden import Golden
from sharkbench.core.limits import SWITCH, EngineOption, limit
from sharkbench.core.precision import LOW_BITS, PRECISIONS, precisions_where
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, main_types, release_of
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.machine import cpu
from sharkbench.machine.packages import versions
from sharkbench.scenarios import GENERATION
from sharkbench.scenarios.generation.generator import Generator, Stepped

NAME, PACKAGE, FILE = "llama-cpp", "llama-cpp-python", "model.gguf"
LIBRARY = f"{__name__}.library"
# By the type of a precision's weights, the kinds of file that race.
FILE_TYPES = {"fp32": ("F32",), "fp16": ("F16",), "bf16": ("BF16",), "int8": ("Q8_0",), "int4": ("Q4_0", "Q4_K_M")}
# What it must be compiled for, where the CPU has it.
FEATURES = {"avx2": "AVX2", "avx512f": "AVX512", "avx512vnni": "AVX512_VNNI", "dotprod": "DOTPROD"}
REBUILD = f"CMAKE_ARGS=-DGGML_NATIVE=ON pip install --force-reinstall --no-cache-dir --no-binary {PACKAGE} {PACKAGE}"
NO_K_QUANT = "Most rows are no multiple of 256 long, so its quantiser gave them 5 or 8 bits in place of a K-quant."
OPTIONS = {
    "type": EngineOption(FILE_TYPES["int4"], "the kind of file in int4", "the faster"),
    "flash_attention": EngineOption(SWITCH, "its fused attention", "the faster"),
}
LIMITS = (
    limit("It is built for the CPU here. Drop --target.", target=GPUS),
    limit("llama.cpp has no autocast. Use fp16.", precision=precisions_where(lambda each: each.autocast)),
    limit(
        "Those kinds of file have 4 bits. Add --precision int4.",
        option=f"{NAME}.type",
        precision=tuple(name for name in PRECISIONS if name not in LOW_BITS),
    ),
)


@dataclass(frozen=True)
class _Setup:
    generation: Generation
    flash: bool
    cache_type: str


def variants(build: Build) -> Tiers:
    options, types = build.case.options_of(NAME), FILE_TYPES[PRECISIONS[build.case.precision].weights.type]
    choices = ([options[name]] if name in options else own for name, own in zip(OPTIONS, (types, SWITCH), strict=True))
    return [[_variant(build, *each) for each in product(*choices)]]


def _variant(build: Build, file_type: str, flash: str) -> Variant:
    name, model, precision = (
        file_type + ", flash attention" * (flash == "on"),
        build.model,
        PRECISIONS[build.case.precision],
    )

    def prepare() -> Prepared:
        built_with = build.context.ask((LIBRARY,), _built_with)
        if lacking := [own for name, own in FEATURES.items() if not cpu.lacking([name]) and own not in built_with]:
            raise StageError("load", f"This llama.cpp is built without {lacking[0]}, and would be slow. Run: {REBUILD}")
        key = {"model": model.key, "type": file_type, "converter": versions(PACKAGE, "gguf")}
        arguments = _convert, model, file_type, build.context.cores
        entry = build.context.step("gguf", key, *arguments, first_stage="load", imports=model.imports)
        generation = Golden.open(build.golden).signature.generation
        assert generation
        return Prepared(
            partial(_load, _Setup(generation, flash == "on", "F32" if precision.is_full else "F16")),
            release_of(PACKAGE),
            (LIBRARY,),
            folder=entry.folder,
            size=entry.size(),
            entries=(entry,),
            details={"graph": name, "built_with": built_with, **entry.facts},
            weight_types=main_types(entry.facts["weight_bytes"]),
            precision=precision.name,
            notes=(NO_K_QUANT,) * (file_type == "Q4_K_M" and next(iter(entry.facts["weight_bytes"]))[-2:] != "_K"),
            rounded=RoundedWeights(entry, _restore) if precision.changes_model else None,
        )

    return Variant(name, prepare)


def _built_with() -> list[str]:
    from sharkbench.engines.llama_cpp.library import built_with

    return built_with()


def _convert(folder: Path, model: Model, file_type: str, threads: int) -> dict[str, Any]:
    from sharkbench.engines.llama_cpp.conversion import bytes_by_type, write_gguf
    from sharkbench.engines.llama_cpp.library import quantise

    workload, whole = model.load(), folder / f"fp32.{FILE}"
    with stage("capture"):
        write_gguf(workload.model, whole)
    del workload
    if file_type in FILE_TYPES["fp32"]:
        whole.rename(folder / FILE)
    else:
        quantise(whole, folder / FILE, file_type, threads)
        whole.unlink()
    return {"weight_bytes": bytes_by_type(folder / FILE)}


def _restore(folder: Path, workload: Any) -> None:
    from sharkbench.engines.llama_cpp.conversion import restore_weights

    restore_weights(folder / FILE, workload.model)


def _load(setup: _Setup, prepared: Prepared, threads: int) -> Generator:
    from sharkbench.engines.llama_cpp.library import LlamaDecoder

    assert prepared.folder
    return Stepped(LlamaDecoder(prepared.folder / FILE, setup.generation, threads, setup.flash, setup.cache_type))


ENGINE = Engine((PACKAGE,), {GENERATION.name: variants}, OPTIONS, LIMITS, has_low_bits=True)
