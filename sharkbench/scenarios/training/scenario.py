"""A training step as a Scenario."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.limits import limit
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.precision import Precision, precisions_where
from sharkbench.core.result import TrainingSpeed
from sharkbench.core.signature import Call, Signature
from sharkbench.core.tasks import TRAINED_TASKS
from sharkbench.errors import RequestError
from sharkbench.measure.race import Timing
from sharkbench.measure.replay import Replay
from sharkbench.measure.statistics import latency
from sharkbench.scenarios.base import Scenario, Session
from sharkbench.scenarios.training.check import replay_steps
from sharkbench.scenarios.training.session import Trainer, TrainingSession

NAME = "training"


class TrainingStep(Scenario):
    """An engine loads a `Trainer`."""

    name, min_calls, choice_sets, varies_inputs, widens = NAME, 2, 2, True, False
    more_copies = 3.5  # The gradients, two moments, and the start that the reference goes back to.
    limits = (
        *(
            limit(f"A step cannot train in {each}. Use --precision fp32.", task=NAME, precision=each)
            for each in precisions_where(lambda each: not each.is_full)
        ),
        limit("A training step is checked in full fp32. Drop --tf32.", task=NAME, option="--tf32"),
        limit(
            "A saved graph has no training mode. Give the model that it came from.",
            task=NAME,
            source=("onnx", "pt2", "torchscript"),
        ),
        limit("Only --capture fx records a backward pass. Use that.", task=NAME, capture=("torchscript", "onnx")),
        limit(
            "A training step has fixed sizes. Give one --batch-size and one --seq-len, and pad each batch to them.",
            task=NAME,
            option=("--dynamic", "--axis"),
        ),
    )

    def serves(self, case: Case) -> bool:
        return case.mode == "train"

    def built(self, signature: Signature) -> bool:
        return signature.training is not None

    def spec_class(self) -> Any:
        from sharkbench.scenarios.forward.spec import ForwardSpec

        return ForwardSpec

    def module_class(self) -> Any:
        from sharkbench.scenarios.training.module import TrainingModule

        return TrainingModule

    def task_for(self, name: str) -> str:
        name = "causal-lm" if name == "text-generation" else name
        if name not in TRAINED_TASKS:
            raise RequestError(
                f"--mode train needs a task with a loss, and this is {name}. Use --task {', '.join(TRAINED_TASKS)}, "
                "with --num-labels N for a new head. Or return the loss from a module in FILE.py:FUNCTION."
            )
        return name

    def workload(self, loaded: Any, case: Case) -> Any:
        from sharkbench.scenarios.training.workload import TrainingWorkload

        return TrainingWorkload(loaded, case)

    def entry_points(self, workload: Any) -> Any:
        from sharkbench.scenarios.training.entry_points import EntryPoints

        return EntryPoints(workload)

    def write_golden(self, folder: Path, workload: Any, precision: Precision) -> list[str]:
        from sharkbench.scenarios.training.golden import build_training_golden

        build_training_golden(folder, workload)
        return []

    def over(self, call: Call, signature: Signature) -> Trainer:
        return Trainer(call, has_seeded_dropout=True)

    def session(self, loaded: Trainer, golden: Golden) -> Session:
        return TrainingSession(loaded, golden)

    def metrics(self, golden: Golden, own: Timing, others: Mapping[str, Timing]) -> dict[str, Any]:
        steps = 1e3 / latency(own.samples).median
        batch = golden.signature.entry_points[golden.sets[0].entry_point].inputs[0].shape[:1] or (1,)
        return {"training": TrainingSpeed(steps, steps * batch[0])}

    def replay(self, golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
        return replay_steps(golden, miss)

    def tool_inputs(self, golden: Golden, signature: Signature, midway: bool) -> dict[str, list[str]]:
        timed = golden.sets[0]
        return {timed.entry_point: [f"@{GOLDEN_FOLDER}/{file}" for file in timed.inputs.values()]}

    def usage(self, case: Case, golden: Golden) -> tuple[str, str]:
        return ".train_step(**inputs)", (
            "This takes one step and gives its loss. Training needs one process, since the weights stay in the\n"
            "module: call `train_step` for each batch, and then `save_state` for the weights."
        )


TRAINING = TrainingStep()
