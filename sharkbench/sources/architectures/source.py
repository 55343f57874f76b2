"""A shrunk model type as a source: a checkpoint with a made config, seeded weights and small shapes of its own."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sharkbench.core.case import Case, refuse_options
from sharkbench.core.tasks import TRAINED_TASKS
from sharkbench.sources.architectures import PREFIX
from sharkbench.sources.base import Inspection, Maker
from sharkbench.sources.checkpoint import Checkpoint
from sharkbench.sources.files.repository import Folder
from sharkbench.workloads.base import AnyWorkload


class Architecture(Checkpoint):
    """`settings` replace some types' defaults."""

    def __init__(self, case: Case, settings: dict[str, Any], make: Maker, scratch: Path) -> None:
        refuse_options(case, ("revision", "layers", "trust_remote_code"), "a shrunk architecture")
        model_type = case.model.removeprefix(PREFIX)
        tasks = tuple(TRAINED_TASKS) if case.mode == "train" else ()
        folder, self._options = make(_write_config, model_type, settings.get(model_type, {}), tasks)
        super().__init__(Folder(folder, case.model), case, True, scratch)
        self.repositories = []

    def inspect(self, case: Case) -> Inspection:
        is_own_task = case.task in (None, self._options["task"])
        options = self._options if is_own_task and not (case.inputs or case.dynamic) else {}
        missing = {name: value for name, value in options.items() if getattr(case, name) is None}
        inspection = super().inspect(replace(case, **{"task": case.task or self._options["task"], **missing}))
        return replace(inspection, imports=[*inspection.imports, "sharkbench.sources.architectures.building"])

    def fetch_weights(self, case: Case) -> None:
        return None

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.architectures.building import seeded_model
        from sharkbench.sources.checkpoint.spec import read_spec

        spec, _ = read_spec(self.folder, None, case)
        return spec.workload(seeded_model(spec, case), case, ["The model is shrunk, and its weights are random."])

    def streamed(self, case: Case) -> Any:
        """It has little to gain, and its weights are drawn in a way of its own."""
        return nullcontext(self.load(case))

    def _has_public_weights(self, case: Case) -> bool:
        return True


def _write_config(folder: Path, model_type: str, given: dict[str, Any], tasks: tuple[str, ...]) -> dict[str, Any]:
    from sharkbench.sources.architectures.building import write_shrunk

    return write_shrunk(folder, model_type, given, tasks)
