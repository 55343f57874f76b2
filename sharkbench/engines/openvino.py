"""OpenVINO, set for latency and held to the precision. Left alone, it picks bf16 on CPUs that have it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from sharkbench.builds.build import Build, Model
from sharkbench.builds.onnx.entries import describe_graphs, export_steps, exported_graph, require_steps
from sharkbench.core.limits import limit
from sharkbench.core.precision import precisions_where
from sharkbench.core.result import Result
from sharkbench.core.signature import Arrays, Call, EntryPoint
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, release_of
from sharkbench.errors import StageError
from sharkbench.errors.stages import stage
from sharkbench.graphs.calls import call_of_graphs, graph_file
from sharkbench.machine.affinity import pinned_cores
from sharkbench.machine.packages import versions
from sharkbench.scenarios import FORWARD_PASS, GENERATION
from sharkbench.scenarios.generation.generator import Generator, Stepped
from sharkbench.store.cache import Entry

IMPORTER = "sharkbench.engines.openvino_import"
LIMITS = (
    limit(
        "OpenVINO has no autocast, and quantises with another tool.",
        precision=precisions_where(lambda each: each.autocast or each.is_quantised),
    ),
    limit("OpenVINO would compute in fp32 on this CPU.", precision="bf16", cpu_without="avx512bf16"),
    limit("OpenVINO would compute in fp32 on this CPU.", precision="fp16", cpu_without="avx512fp16"),
)


def forward_variants(build: Build) -> Tiers:
    """From its own PyTorch converter, and from ONNX in the standard ops that every runtime knows."""
    converted = _variant(build, "pytorch", partial(_converted, build), partial(load, ".xml"))
    portable = _variant(build, "onnx", partial(exported_graph, build, "portable"), partial(load, ".onnx"))
    return [[portable] if build.model.source.kind == "onnx" else [converted, portable]]


def generation_variants(build: Build) -> Tiers:
    require_steps(build)
    return [
        [_variant(build, name, partial(exported_graph, build, form, export=export_steps), load_generator)]
        for name, form in (("onnx, opset 23", "plain"), ("onnx", "portable"))
    ]


def _variant(
    build: Build, name: str, make: Callable[[], Entry], loader: Callable[..., Any], flushes: bool = True
) -> Variant:
    def prepare() -> Prepared:
        graph = make()
        return Prepared(
            partial(loader, flushes),
            release_of("openvino"),
            imports=(IMPORTER,),
            folder=graph.folder,
            size=graph.size(),
            entries=(graph,),
            details={"graph": name},
            notes=() if build.case.backend == "cpu" else ("Runs on the CPU, whatever the target is.",),
            precision=build.case.precision,
            saved_precision=build.model.weights.precision if build.runs_as_saved else None,
            share=None if loader is load_generator else partial(_share, loader, flushes),
        )

    def with_denormals(result: Result) -> Variant | None:
        """It does some integer arithmetic, as on T5's positions, in floats, where a small integer is a denormal."""
        is_suspect = flushes and result.status == "wrong"
        return _variant(build, f"{name}, with denormals", make, loader, flushes=False) if is_suspect else None

    return Variant(name, prepare, with_denormals)


def _converted(build: Build) -> Entry:
    key = {"model": build.model.key, "converter": versions("openvino")}
    return build.context.step("openvino", key, _convert, build.model, first_stage="load", imports=build.model.imports)


def load(suffix: str, flushes: bool, prepared: Prepared, threads: int, compiler: Any = None) -> Call:
    assert prepared.folder
    folder, compiled = prepared.folder, compiler or partial(_compiled, flushes, prepared, threads)
    return call_of_graphs(folder, lambda name, entry: _caller(compiled(_graph(folder, name, suffix)), entry))


def _share(loader: Callable[..., Call], flushes: bool, prepared: Prepared, threads: int, streams: int) -> Any:
    """One compiled model with its own streams, and a request for each."""
    return partial(
        loader, flushes, prepared, threads, cache(partial(_compiled, flushes, prepared, threads, streams=streams))
    )


def _caller(compiled: Any, entry: EntryPoint) -> Callable[[Arrays], Arrays]:
    request = compiled.create_infer_request()
    ports = {spec.name: port for spec in entry.inputs for port in compiled.inputs if spec.name in port.get_names()}
    # That call would overwrite the state while it reads it.
    state = [spec.name for spec in entry.outputs if spec in entry.inputs]

    def call(inputs: Arrays) -> Arrays:
        # Outputs are not copied: they last until the next call, which is all that the check and the clock need.
        given = {port: inputs[name] for name, port in ports.items()}
        outputs = request.infer(given, share_inputs=True, share_outputs=True)
        found = {spec.name: outputs[index] for index, spec in enumerate(entry.outputs)}
        return found | {name: found[name].copy() for name in state}

    return call


def load_generator(flushes: bool, prepared: Prepared, threads: int) -> Generator:
    from sharkbench.engines.openvino_decoder import OpenVinoDecoder

    assert prepared.folder
    return Stepped(OpenVinoDecoder(prepared.folder, partial(_compiled, flushes, prepared, threads)))


def _compiled(flushes: bool, prepared: Prepared, threads: int, model: Any, streams: int = 1) -> Any:
    from sharkbench.engines.openvino_import import openvino

    precision = prepared.precision
    type_ = precision.replace("fp", "f")
    settings = {
        **(
            {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": streams}
            if streams > 1
            else {"PERFORMANCE_HINT": "LATENCY"}
        ),
        "EXECUTION_MODE_HINT": "ACCURACY" if precision == "fp32" else "PERFORMANCE",
        "INFERENCE_PRECISION_HINT": type_,
        "KV_CACHE_PRECISION": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": bool(pinned_cores()),
        "CPU_DENORMALS_OPTIMIZATION": flushes,
    }
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    if (used := compiled.get_property("INFERENCE_PRECISION_HINT")) != getattr(openvino.Type, type_):
        raise StageError("run", f"OpenVINO computes in {used}, although it was asked for {precision}.")
    return compiled


def _convert(folder: Path, model: Model) -> None:
    workload = model.load()
    for name, entry in workload.entries.items():
        _convert_entry(_graph(folder, name, ".xml"), entry, workload.signature.passing_state(name))
    describe_graphs(folder, workload)


def _graph(folder: Path, entry_point: str, suffix: str) -> Path:
    return (folder / graph_file(entry_point)).with_suffix(suffix)


def _convert_entry(path: Path, entry: Any, ports: EntryPoint) -> None:
    from sharkbench.engines.openvino_import import openvino

    with stage("capture"):
        exported = entry.export()
    with stage("lower"):
        converted = openvino.convert_model(exported)
        for port, spec in zip(converted.inputs, ports.inputs, strict=True):
            port.get_tensor().set_names({spec.name})
        open_sizes = dict.fromkeys(ports.ranges, -1)
        converted.reshape({spec.name: list(spec.shape_at(open_sizes)) for spec in ports.inputs})
        openvino.save_model(converted, path, compress_to_fp16=False)


VARIANTS = {FORWARD_PASS.name: forward_variants, GENERATION.name: generation_variants}
ENGINE = Engine(("openvino", "onnx", "onnxscript"), VARIANTS, limits=LIMITS)
