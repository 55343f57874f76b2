"""Makes a Workload of an ONNX file, on the inputs that the checkpoint which it was exported from would get."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

from sharkbench.core.case import Case, flag_for
from sharkbench.core.tasks import IMAGE, SENTENCE_EMBEDDING
from sharkbench.errors import RequestError
from sharkbench.inputs.npz import HOW_TO_SAVE
from sharkbench.scenarios.forward.spec import ForwardSpec
from sharkbench.sources.base import Inspection
from sharkbench.sources.checkpoint.spec import read_spec
from sharkbench.sources.onnx import ports
from sharkbench.sources.onnx.graph import OnnxGraph, loading
from sharkbench.sources.onnx.reading import read
from sharkbench.tasks import FEATURE_EXTRACTION
from sharkbench.tasks.entries import workload_from
from sharkbench.tasks.parts import Part
from sharkbench.tasks.refusing import refusing
from sharkbench.tasks.shapes import length_limit
from sharkbench.workloads.workload import Workload


@dataclass(frozen=True)
class _GraphSpec(ForwardSpec):
    inputs: tuple[str, ...] = ()

    @cached_property
    def parts(self) -> list[Part]:
        return [replace(part, accepted=dict.fromkeys(self.inputs, True)) for part in super().parts]


def inspect_checkpoint(folder: Path, path: Path, case: Case) -> Inspection:
    graph, spec = _open(folder, path, case)
    (part,) = spec.parts
    sizes = next(value.shape or () for value in graph.inputs if value.name == part.main_input)
    names = ("batch_size", *(("", "height", "width") if part.kind == IMAGE else ["seq_len"] * part.has_length))
    for name, size in zip(names, sizes, strict=False):
        if name and isinstance(size, int) and size > 0:
            if getattr(case, name) not in (None, size):
                raise RequestError(f"{path.name} is exported for {flag_for(name)} {size} alone. Leave that option out.")
            case = replace(case, **{name: size})  # type: ignore[arg-type]
    with refusing(case, "Transformers"):
        limit = length_limit(spec.meta_model(), spec.config)
    case = spec.fill_shapes(replace(case, task=spec.task.name), limit)
    return Inspection(case, [spec.cls.__module__, __name__], footprint=spec.footprint(case))


def load_checkpoint(folder: Path, path: Path, case: Case, scratch: Path) -> Workload:
    graph, spec = _open(folder, path, case)
    with loading(path.name):
        translation = graph.translation(case.precision)
    workload = workload_from(spec.parts, [translation], case, spec.context, [f"The graph is {path.name}."])
    with loading(path.name):
        return graph.with_reference(workload, scratch)


def _open(folder: Path, path: Path, case: Case) -> tuple[OnnxGraph, _GraphSpec]:
    with loading(path.name):
        graph = OnnxGraph(read(path)[0], path.name)
    inputs, outputs = tuple(each.name for each in graph.inputs), [each.name for each in graph.model.graph.outputs]
    needs = f"Give --inputs FILE.npz with {'; '.join(map(ports.described, graph.inputs))}. {HOW_TO_SAVE}"
    try:
        with refusing(case, "Transformers"):
            spec = read_spec(folder, None, replace(case, task=case.task or _task_of(inputs, outputs)))[0]
            if spec.task.name == "text-generation" and not case.task:
                spec = read_spec(folder, None, replace(case, task="causal-lm"))[0]
    except RequestError as error:
        if case.task:
            raise
        raise RequestError(f"The config beside {path.name} does not tell what it takes. {needs}") from error
    is_pooled = spec.task.name != SENTENCE_EMBEDDING or "sentence_embedding" in outputs
    if not isinstance(spec, ForwardSpec) or spec.task.towers or spec.task.main_input not in inputs or not is_pooled:
        raise RequestError(f"{path.name} is one graph, and cannot serve {spec.task.name}. Change --task. Or: {needs}")
    return graph, _GraphSpec(*(getattr(spec, each.name) for each in fields(spec)), inputs)  # type: ignore[call-arg]


def _task_of(inputs: tuple[str, ...], outputs: list[str]) -> str | None:
    """A model may have been exported without the head that its config names."""
    if "sentence_embedding" in outputs:
        return SENTENCE_EMBEDDING
    if "last_hidden_state" in outputs and "logits" not in outputs:
        return "image-feature-extraction" if "pixel_values" in inputs else FEATURE_EXTRACTION
    return None
