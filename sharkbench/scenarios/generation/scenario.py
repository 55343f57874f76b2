"""Generation as a Scenario."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.generation import DECODE
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.limits import limit
from sharkbench.core.precision import Precision
from sharkbench.core.result import QuantisationLoss
from sharkbench.core.signature import Call, Signature
from sharkbench.errors.stages import stage
from sharkbench.measure.race import Timing
from sharkbench.measure.replay import Replay
from sharkbench.scenarios.base import Scenario, Session
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.decoding.prompts import prompt_signature
from sharkbench.scenarios.generation.generator import Generator, Stepped
from sharkbench.scenarios.generation.loss import quantisation_loss, write_reference
from sharkbench.scenarios.generation.session import GenerationSession
from sharkbench.scenarios.generation.single_steps import replay_steps, step_inputs
from sharkbench.scenarios.generation.timing import generation_speed

SHOWN_TOKENS = 16


class TokenGeneration(Scenario):
    """An engine loads a `Generator`. A generation is hundreds of steps and may take minutes, so one is a sample."""

    name, min_calls, choice_sets, varies_inputs = "generation", 1, 2, False
    implied = MappingProxyType({"num_beams": 1})
    limits = (
        limit(
            "An Artifact that generates already takes any prompts that fit its cache. Drop --dynamic.",
            task=name,
            option="--dynamic",
        ),
        limit(
            "A cache stays in the module only with --capture fx. Use that, or --task causal-lm for one forward pass.",
            task=name,
            capture=("torchscript", "onnx"),
        ),
    )

    def serves(self, case: Case) -> bool:
        return case.new_tokens is not None

    def built(self, signature: Signature) -> bool:
        return signature.generation is not None

    def spec_class(self) -> Any:
        from sharkbench.scenarios.generation.model.spec import GenerationSpec

        return GenerationSpec

    def module_class(self) -> Any:
        from sharkbench.scenarios.generation.module import GeneratingModule

        return GeneratingModule

    def entry_points(self, workload: Any) -> Any:
        from sharkbench.scenarios.generation.entry_points import EntryPoints

        with stage("capture"):
            return EntryPoints(workload)

    def write_golden(self, folder: Path, workload: Any, precision: Precision) -> list[str]:
        from sharkbench.scenarios.generation.golden import build_generation_golden

        build_generation_golden(folder, workload, precision)
        return []

    def calibration_passes(self, workload: Any, items: Any, context: Any) -> Any:
        from sharkbench.scenarios.generation.calibration import calibration_passes

        return calibration_passes(workload, items, context)

    def sensitivity_passes(self, workload: Any, items: Any, context: Any) -> Any:
        from sharkbench.scenarios.generation.calibration import sensitivity_passes

        return sensitivity_passes(workload, items, context)

    def write_reference(self, folder: Path, workload: Any, context: Any, is_trained: bool) -> None:
        write_reference(folder, workload, context.folder if is_trained else None)

    def quantisation_loss(self, loaded: Generator, folder: Path) -> QuantisationLoss:
        return quantisation_loss(loaded, folder)

    def over(self, call: Call, signature: Signature) -> Generator:
        return Stepped(CompiledDecoder(signature, call))

    def session(self, loaded: Generator, golden: Golden) -> Session:
        return GenerationSession(loaded, golden)

    def served_signature(self, golden: Golden) -> Signature:
        return prompt_signature(golden)

    def serving(self, loaded: Generator, golden: Golden, context: Any, options: dict[str, Any]) -> Any:
        from sharkbench.scenarios.generation.serving import GenerationServing

        return GenerationServing(loaded, prompt_signature(golden), context, options)

    def metrics(self, golden: Golden, own: Timing, others: Mapping[str, Timing]) -> dict[str, Any]:
        return {"generation": generation_speed(golden, own, others)}

    def replay(self, golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
        return replay_steps(golden, signature, miss)

    def tool_inputs(self, golden: Golden, signature: Signature, midway: bool) -> dict[str, list[str]]:
        return step_inputs(signature, midway)

    def repeats(self, case: Case, entry_point: str) -> int:
        return (case.new_tokens or 1) if entry_point == DECODE else 1

    def advice(self, case: Case) -> str:
        if case.task != "text-generation" or not (case.prompt_len and case.new_tokens):
            return ""
        return f"These lengths give a cache of {case.prompt_len + case.new_tokens} tokens; leave them out for a chat. "

    def usage(self, case: Case, golden: Golden) -> tuple[str, str]:
        return f".generate(**inputs, max_new_tokens={min(case.new_tokens or 1, SHOWN_TOKENS)})", (
            "This takes one step, with token 1 at position 0. A whole answer needs one process, since the cache\n"
            "stays in the module: call `prefill` until the prompt is in, then `decode` for each token.\n"
            "A token at position -1 is padding."
        )


GENERATION = TokenGeneration()
