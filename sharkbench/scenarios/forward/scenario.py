"""The forward pass as a Scenario."""

from pathlib import Path
from typing import Any

from sharkbench.core.case import Case
from sharkbench.core.golden import Golden, Miss
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.core.precision import Precision
from sharkbench.core.signature import Call, Signature
from sharkbench.measure.replay import Replay, replay_of_set
from sharkbench.runtime.tools import inputs_of
from sharkbench.scenarios.base import Scenario, Session
from sharkbench.scenarios.forward.session import ForwardSession


class ForwardPass(Scenario):
    """An engine loads a `Call`."""

    name, min_calls, choice_sets, varies_inputs = "forward", 10, 4, True

    def serves(self, case: Case) -> bool:
        return True

    def built(self, signature: Signature) -> bool:
        return True

    def spec_class(self) -> Any:
        from sharkbench.scenarios.forward.spec import ForwardSpec

        return ForwardSpec

    def module_class(self) -> Any:
        from sharkbench.scenarios.forward.module import ForwardModule

        return ForwardModule

    def entry_points(self, workload: Any) -> Any:
        return workload

    def write_golden(self, folder: Path, workload: Any, precision: Precision) -> list[str]:
        from sharkbench.scenarios.forward.golden import build_golden

        return build_golden(folder, workload, precision)

    def calibration_passes(self, workload: Any, items: Any, context: Any) -> Any:
        from sharkbench.scenarios.forward.calibration import calibration_passes

        return calibration_passes(workload, items, context)

    def over(self, call: Call, signature: Signature) -> Call:
        return call

    def session(self, loaded: Call, golden: Golden) -> Session:
        return ForwardSession(loaded, golden)

    def serving(self, loaded: Call, golden: Golden, context: Any, options: dict[str, Any]) -> Any:
        from sharkbench.scenarios.forward.serving import ForwardServing

        return ForwardServing(loaded, golden.signature, context, options)

    def replay(self, golden: Golden, signature: Signature, miss: Miss | None) -> Replay:
        return replay_of_set(golden, miss)

    def tool_inputs(self, golden: Golden, signature: Signature, midway: bool) -> dict[str, list[str]]:
        return {each.entry_point: inputs_of(golden, each) for each in golden.timed_sets}

    def usage(self, case: Case, golden: Golden) -> tuple[str, str]:
        files = ", ".join(f"{GOLDEN_FOLDER}/{output.file}" for output in golden.sets[0].outputs.values())
        return "(**inputs)", f"The reference's outputs for these inputs are {files}."


FORWARD_PASS = ForwardPass()
