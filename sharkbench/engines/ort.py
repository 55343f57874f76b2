"""ONNX Runtime, on the best graph that its own tools can make. None of our rewrites reach it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build
from sharkbench.builds.onnx.entries import (
    PACKAGES,
    converted_graph,
    export_graph,
    export_steps,
    exported_graph,
    require_steps,
)
from sharkbench.builds.onnx.export import DATA_SUFFIX
from sharkbench.builds.onnx.schemes import finer_schemes
from sharkbench.builds.onnx.switches import FUSIONS
from sharkbench.core.case import NOT_CUDA
from sharkbench.core.limits import SWITCH, EngineOption, limit
from sharkbench.core.precision import BF16_WEIGHTS, LOW_BITS, PRECISIONS, QUANTISED, precisions_where
from sharkbench.core.signature import FORWARD, Arrays, Call, EntryPoint
from sharkbench.core.tasks import KINDS
from sharkbench.engines import cuda
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, main_types, release_of
from sharkbench.engines.ort_session import cuda_obstacle, open_session
from sharkbench.errors import RequestError
from sharkbench.graphs.calls import call_of_graphs, graph_file, session_caller, signature_in
from sharkbench.graphs.decoder import OrtDecoder
from sharkbench.graphs.executable import GraphDocument
from sharkbench.graphs.step_layout import DOCUMENT_FILE, ENCODER_FILE, holds_steps
from sharkbench.machine.gpu import Device
from sharkbench.scenarios import FORWARD_PASS, GENERATION
from sharkbench.scenarios.generation.generator import Generator, Stepped

GRAPHS = (*map(graph_file, (FORWARD, *KINDS)), ENCODER_FILE)
FILES = (DOCUMENT_FILE, *GRAPHS, *(name + DATA_SUFFIX for name in GRAPHS))
IMPORTS = ("onnxruntime",)
OPTIONS = {
    "provider": EngineOption(("cpu", "cuda"), "the execution provider", "the target's, if it works"),
    "optimization": EngineOption(("all", "extended", "basic", "none"), "the level of its graph optimisations"),
    "io_binding": EngineOption(SWITCH, "inputs and outputs are bound to the device", "on with cuda"),
    **FUSIONS,
}
OWN_STEP = "A step's graph has fusions of its own, and always binds its cache. Drop that --engine-option."
LIMITS = (
    limit(
        "ONNX Runtime's int8 kernels are for the CPU. Drop ort.provider.", {"ort.provider": "cuda"}, precision=QUANTISED
    ),
    limit(
        "Only fused attention has a mask format. Drop one of the two.",
        {"ort.attention": "off", "ort.mask_format": FUSIONS["mask_format"].values[1:]},
    ),
    limit(
        "ONNX Runtime lacks bf16 kernels for most ops. Use fp16.",
        precision=precisions_where(lambda each: each.weights == BF16_WEIGHTS),
    ),
    limit("Its files would be in int8. Ask for that.", precision=LOW_BITS, command="compile"),
    limit(OWN_STEP, task=GENERATION.name, option=tuple(f"ort.{name}" for name in FUSIONS)),
    limit(OWN_STEP, {"ort.io_binding": "off"}, task=GENERATION.name),
    limit("That needs a CUDA device. Use --target cuda.", {"ort.provider": "cuda"}, target=NOT_CUDA),
)


@dataclass(frozen=True)
class _Graphs:
    """How a scenario's graphs are written and loaded, and whether they are bound on the CPU by default."""

    export: Callable[..., Any]
    load: Callable[..., Any]
    io_binding: str


def forward_variants(build: Build) -> Tiers:
    of, is_switched = (
        partial(_variant, build, _Graphs(export_graph, load, "off")),
        FUSIONS.keys() & build.case.options_of("ort").keys(),
    )
    first, last = ([of("fused")], []) if is_switched else ([of("plain"), of("fused")], [of("portable")])
    return [first, *([of("fused", scheme)] for scheme in _finer(build)), last]


def generation_variants(build: Build) -> Tiers:
    require_steps(build)
    # On a GPU, its attention for a shared cache takes only 16 bits.
    of = partial(_variant, build, _Graphs(export_steps, load_generator, "on"))
    forms = ["plain"] if _place(build)[0] else ["plain", "fused"]
    return [[*map(of, forms), *(of(forms[-1], scheme) for scheme in _finer(build))], [of("portable")]]


def _finer(build: Build) -> list[str]:
    return finer_schemes() if build.case.precision in QUANTISED and not build.runs_as_saved else []


def _variant(build: Build, graphs: _Graphs, form: str, scheme: str = "") -> Variant:
    name = f"{form} {scheme}".strip()
    return Variant(name, partial(_prepare, build, graphs, form, scheme, name))


def _prepare(build: Build, graphs: _Graphs, form: str, scheme: str, name: str) -> Prepared:
    case, (device, notes), precision = build.case, _place(build), PRECISIONS[build.case.precision]
    options = case.options_of("ort")
    fusions = {name: value for name, value in options.items() if name in FUSIONS}
    entries = [exported_graph(build, form, fusions, graphs.export)]
    saved = build.model.weights.precision if build.runs_as_saved else None
    if saved:
        precision = PRECISIONS[saved]
    elif not precision.is_full:
        entries.append(converted_graph(build, entries[0], scheme))
    if precision.weights.bits == 16 and not device:
        notes += ("Where it has no 16-bit kernel for the CPU, ONNX Runtime widens an op to fp32.",)
    settings = {
        "provider": "cuda" if device else "cpu",
        "optimization": options.get("optimization", "all"),
        "io_binding": options.get("io_binding", "on" if device else graphs.io_binding),
    }
    facts = entries[0].facts | entries[-1].facts
    return Prepared(
        partial(graphs.load, options | settings),
        release_of("onnxruntime"),
        IMPORTS,
        folder=entries[-1].folder,
        size=entries[-1].size(),
        entries=tuple(entries),
        details={"graph": name, **facts, **settings},
        notes=notes,
        weight_types=main_types(facts.get("weight_bytes", {saved or "fp32": 1})),
        device=device,
        precision=precision.nearest_common.name,
        saved_precision=saved,
        share=partial(_share, options | settings) if settings["io_binding"] == "off" else None,
        tf32=case.tf32 and device is not None and not saved,
    )


def _place(build: Build) -> tuple[Device | None, tuple[str, ...]]:
    provider = build.case.options_of("ort").get("provider")
    device, notes = (None, ()) if provider == "cpu" else cuda.place(build, IMPORTS, cuda_obstacle)
    if provider == "cuda" and not device:
        raise RequestError(f"ort.provider=cuda cannot be served. Without it: {notes[0]}")
    return device, notes


def load(options: Mapping[str, str], prepared: Prepared, threads: int) -> Call:
    assert prepared.folder
    bound_to = ("cuda" if prepared.device else "cpu") if options.get("io_binding") == "on" else None
    folder = prepared.folder

    def opened(name: str, entry: EntryPoint) -> Callable[[Arrays], Arrays]:
        return session_caller(open_session(options, prepared, threads, folder / graph_file(name)), entry, bound_to)

    return call_of_graphs(folder, opened)


def _share(options: Mapping[str, str], prepared: Prepared, threads: int, streams: int) -> Callable[[], Call] | None:
    """Its callers can share one session if each computes alone. Larger streams need a pool, and so a session, each."""
    assert prepared.folder
    if threads // streams > 1 or signature_in(prepared.folder).state:
        return None
    call = load(options, prepared, 1)
    return lambda: call


def describe_folder(folder: Path) -> Prepared:
    """Of one that `compile` wrote. It runs on the CPU."""
    document, steps = GraphDocument.open(folder), holds_steps(folder)
    options = document.case.options_of("ort") | {"io_binding": "off"}
    graphs = [each["size"] for name, each in document.files.items() if name in FILES]
    return Prepared(
        partial(load_generator if steps else load, options),
        release_of("onnxruntime"),
        IMPORTS,
        folder=folder,
        size=sum(graphs),
        weight_types=(),
        precision=document.case.precision,
        share=None if steps else partial(_share, options),
    )


def load_generator(options: Mapping[str, str], prepared: Prepared, threads: int) -> Generator:
    assert prepared.folder
    opener = partial(open_session, options, prepared, threads)
    return Stepped(OrtDecoder(prepared.folder, opener, "cuda" if prepared.device else "cpu"))


VARIANTS = {FORWARD_PASS.name: forward_variants, GENERATION.name: generation_variants}
ENGINE = Engine(PACKAGES, VARIANTS, OPTIONS, LIMITS, writes_files=True)
