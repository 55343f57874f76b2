"""ONNX Runtime, on the best graph that its own tools can make. None of our rewrites reach it."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from sharkbench.core.result import Result
from sharkbench.core.signature import FORWARD, Arrays, Call, EntryPoint
from sharkbench.core.support import FUSIONS
from sharkbench.core.tasks import KINDS
from sharkbench.engines import cuda
from sharkbench.engines.base import Build, Prepared, main_types
from sharkbench.engines.onnx_generation.layout import DOCUMENT_FILE, ENCODER_FILE
from sharkbench.engines.onnx_generation.ort_decoder import OrtDecoder
from sharkbench.engines.onnx_graphs.entries import PACKAGES, converted_graph, exported_graph, graph_file, signature_in
from sharkbench.engines.onnx_graphs.export import DATA_SUFFIX
from sharkbench.engines.onnx_graphs.schemes import finer_schemes
from sharkbench.engines.ort_session import cuda_obstacle, open_session
from sharkbench.errors import RequestError
from sharkbench.machine.gpu import Device
from sharkbench.machine.packages import installed_version
from sharkbench.scenarios.generation.generator import Generator, Stepped

GRAPHS = (*map(graph_file, (FORWARD, *KINDS)), ENCODER_FILE)
FILES = (DOCUMENT_FILE, *GRAPHS, *(name + DATA_SUFFIX for name in GRAPHS))
IMPORTS = ("onnxruntime",)


class OrtEngine:
    packages: tuple[str, ...] = PACKAGES
    needs_model = True
    writes_files = True

    def variants(self, build: Build, tried: Mapping[str, Result]) -> Iterator[list[str]]:
        case = build.case
        graphs, others = ["plain", "fused"], ["portable"]
        if FUSIONS.keys() & case.options_of("ort").keys():
            graphs, others = ["fused"], []
        elif case.new_tokens and _place(build)[0]:  # Its attention for a shared cache takes only 16 bits there.
            graphs = ["plain"]
        finer = [f"{graphs[-1]} {scheme}" for scheme in finer_schemes()] if case.precision == "int8" else []
        yield from [graphs + finer] if case.new_tokens else [graphs, *([each] for each in finer)]
        yield others

    def prepare(self, build: Build, variant: str) -> Prepared:
        case, (device, notes) = build.case, _place(build)
        options = case.options_of("ort")
        fusions = {name: value for name, value in options.items() if name in FUSIONS}
        graph, _, scheme = variant.partition(" ")
        entries = [exported_graph(build, graph, fusions)]
        if case.precision != "fp32":
            entries.append(converted_graph(build, entries[0], scheme))
        if case.precision in ("fp16", "amp") and not device:
            notes += ("Where it has no 16-bit kernel for the CPU, ONNX Runtime widens an op to fp32.",)
        settings = {
            "provider": "cuda" if device else "cpu",
            "optimization": options.get("optimization", "all"),
            "io_binding": options.get("io_binding", "on" if device or case.new_tokens else "off"),
        }
        facts = entries[0].facts | entries[-1].facts
        return Prepared(
            {"name": "onnxruntime", "version": str(installed_version("onnxruntime"))},
            IMPORTS,
            folder=entries[-1].folder,
            size=entries[-1].size(),
            entries=tuple(entries),
            details={"graph": variant, **facts, **settings},
            notes=notes,
            weight_types=main_types(facts.get("weight_bytes", {"fp32": 1})),
            device=device,
            precision=case.precision,
            tf32=case.tf32 and device is not None,
            options=options | settings,
        )

    def load(self, prepared: Prepared, threads: int) -> Call:
        assert prepared.folder
        calls = {
            name: self._caller(open_session(prepared, threads, prepared.folder / graph_file(name)), entry, prepared)
            for name, entry in signature_in(prepared.folder).entry_points.items()
        }
        return lambda entry_point, inputs: calls[entry_point](inputs)

    def _caller(self, session: Any, entry: EntryPoint, prepared: Prepared) -> Callable[[Arrays], Arrays]:
        output_names = [spec.name for spec in entry.outputs]
        input_names = [each.name for each in session.get_inputs()]
        results, place = [each.name for each in session.get_outputs()], "cuda" if prepared.device else "cpu"
        binding = session.io_binding()

        def call(inputs: Arrays) -> Arrays:
            outputs = session.run(None, {name: inputs[name] for name in input_names})
            return dict(zip(output_names, outputs, strict=False))

        def bound_call(inputs: Arrays) -> Arrays:
            for name in input_names:
                binding.bind_cpu_input(name, inputs[name])
            for name in results:
                binding.bind_output(name, place)
            session.run_with_iobinding(binding)
            return dict(zip(output_names, binding.copy_outputs_to_cpu(), strict=False))

        return bound_call if prepared.options.get("io_binding") == "on" else call

    def load_generator(self, prepared: Prepared, threads: int) -> Generator:
        assert prepared.folder
        opener = partial(open_session, prepared, threads)
        return Stepped(OrtDecoder(prepared.folder, opener, "cuda" if prepared.device else "cpu"))


def _place(build: Build) -> tuple[Device | None, tuple[str, ...]]:
    provider = build.case.options_of("ort").get("provider")
    device, notes = (None, ()) if provider == "cpu" else cuda.place(build, IMPORTS, cuda_obstacle)
    if provider == "cuda" and not device:
        raise RequestError(f"ort.provider=cuda cannot be served. Without it: {notes[0]}")
    return device, notes
