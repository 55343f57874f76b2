"""ONNX Runtime GenAI, on the graph that its own model builder makes of the same checkpoint."""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from sharkbench.builds.build import Build, Model, RoundedWeights
from sharkbench.core.case import GPUS
from sharkbench.core.generation import Generation
from sharkbench.core.golden import Golden
from sharkbench.core.limits import SWITCH, EngineOption, limit
from sharkbench.core.precision import LOW_BITS, PRECISIONS, QUANTISED, precisions_where
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, main_types, release_of
from sharkbench.errors import Unavailable
from sharkbench.errors.stages import stage
from sharkbench.machine.packages import versions
from sharkbench.scenarios import GENERATION
from sharkbench.scenarios.generation.generator import Generator, Stepped

NAME, PACKAGE = "ort-genai", "onnxruntime-genai"
LIBRARY = f"{__name__}.library"
# These are its builder's own.
OPTIONS = {
    "algo_config": EngineOption(
        ("default", "k_quant", "k_quant_last", "k_quant_mixed"), "its quantiser in int4", "the faster of the first two"
    ),
    "block_size": EngineOption(("32", "64", "128"), "how many weights share a scale", "the faster of 32 and 128"),
    "accuracy_level": EngineOption(("4", "1"), "its quantised matmuls take int8 activations (4) or fp32 (1)"),
    "fuse_mlp_gate_up": EngineOption(SWITCH[::-1], "the gate and up projections are one matmul"),
    "prune_lm_head": EngineOption(SWITCH, "a prefill computes only its last logits", "on, or in a batch the faster"),
}
# A variant's name leaves these out.
USUAL = {("algo_config", "default"), ("accuracy_level", "4"), ("prune_lm_head", "on")}
LIMITS = (
    limit("It is built for the CPU here. Drop --target.", target=GPUS),
    limit(
        "Its builder has no 16-bit graph for the CPU. Use fp32, int8 or int4.",
        precision=precisions_where(lambda each: each.weights.bits == 16),
    ),
    limit(
        "Those quantisers are for 4 bits. Add --precision int4.",
        option=f"{NAME}.algo_config",
        precision=tuple(name for name in PRECISIONS if name not in LOW_BITS),
    ),
    limit(
        "That is for quantised weights. Add --precision int8 or int4.",
        option=(f"{NAME}.block_size", f"{NAME}.accuracy_level"),
        precision=tuple(name for name in PRECISIONS if name not in QUANTISED),
    ),
)


def variants(build: Build) -> Tiers:
    golden, precision = Golden.open(build.golden), PRECISIONS[build.case.precision]
    generation = golden.signature.generation
    assert generation
    if generation.has_encoder:
        raise Unavailable("sharkbench gives ONNX Runtime GenAI only models with no encoder. Use ort.")
    if generation.num_beams > 1:
        raise Unavailable("Its beams cannot be teacher-forced, and so not checked. Use --num-beams 1, or ort.")
    raced: dict[str, tuple[str, ...]] = {}
    if precision.changes_model:
        raced["algo_config"] = OPTIONS["algo_config"].values[:2]
    if precision.is_quantised:
        raced |= {"block_size": ("32", "128"), "accuracy_level": ("4",)}
    # Pruning costs a step more where the prompts differ in length, and nothing otherwise.
    lengths = golden.inputs(golden.sets[0])["attention_mask"].sum(axis=1)
    raced["prune_lm_head"] = ("on",) if lengths.min() == lengths.max() else SWITCH
    raced |= {name: (value,) for name, value in build.case.options_of(NAME).items()}
    return [[_variant(build, generation, dict(zip(raced, each, strict=True))) for each in product(*raced.values())]]


def _variant(build: Build, generation: Generation, choices: dict[str, str]) -> Variant:
    model, precision = build.model, PRECISIONS[build.case.precision]
    name = ", ".join(f"{option}={value}" for option, value in choices.items() if (option, value) not in USUAL)
    name = name or "default"
    options = {option: str(value == "on") if value in SWITCH else value for option, value in choices.items()}

    def prepare() -> Prepared:
        key = {"model": model.key, "precision": precision.name, **options, "builder": versions(PACKAGE, "onnxruntime")}
        arguments = _build, model, precision.name, options
        entry = build.context.step("genai", key, *arguments, first_stage="load", imports=model.imports)
        return Prepared(
            partial(_load, generation, choices["prune_lm_head"] == "on"),
            release_of(PACKAGE),
            (LIBRARY,),
            folder=entry.folder,
            size=entry.size(),
            entries=(entry,),
            details={"graph": name, **entry.facts},
            weight_types=main_types(entry.facts["weight_bytes"]),
            precision=precision.name,
            rounded=RoundedWeights(entry, _restore) if precision.changes_model else None,
        )

    return Variant(name, prepare)


def _build(folder: Path, model: Model, precision: str, options: dict[str, str]) -> dict[str, Any]:
    import onnx_ir as ir

    from sharkbench.engines.ort_genai.export import export
    from sharkbench.engines.ort_genai.library import GRAPH
    from sharkbench.engines.ort_genai.weights import bytes_by_type, matched_matmuls

    workload = model.load()
    with stage("compile"):
        export(workload.model, folder, PRECISIONS[precision].weights.type, options)
        graph = ir.load(folder / GRAPH).graph
        if PRECISIONS[precision].changes_model:
            matched_matmuls(graph, workload.model)  # What cannot be restored is refused here, and not in the check.
        return {"weight_bytes": bytes_by_type(graph)}


def _restore(folder: Path, workload: Any) -> None:
    from sharkbench.builds.onnx.export import private_copy
    from sharkbench.engines.ort_genai.library import GRAPH
    from sharkbench.engines.ort_genai.weights import restore_weights

    with private_copy(folder / GRAPH, Path(gettempdir())) as path:
        restore_weights(path, workload.model)


def _load(generation: Generation, is_pruned: bool, prepared: Prepared, threads: int) -> Generator:
    from sharkbench.engines.ort_genai.library import GenAiDecoder

    assert prepared.folder
    return Stepped(GenAiDecoder(prepared.folder, generation, threads, is_pruned))


ENGINE = Engine((PACKAGE,), {GENERATION.name: variants}, OPTIONS, LIMITS, has_low_bits=True)
