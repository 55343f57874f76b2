"""A Diffusers pipeline, or one of its components, as a source."""

from pathlib import Path
from typing import Any

from sharkbench.core.case import GENERATION_FIELDS, ITEM_FIELDS, Case, refuse_options
from sharkbench.core.tasks import DIFFUSION_PARTS
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection, Source
from sharkbench.sources.diffusion.components import components_of
from sharkbench.sources.files.repository import CONFIG, Folder, Repository
from sharkbench.sources.files.staging import WEIGHTS, StagingFolder
from sharkbench.workloads.base import AnyWorkload

OWN_WEIGHTS = tuple(f"diffusion_pytorch_model.{end}" for end in ("safetensors", "safetensors.index.json", "bin"))
HALF_WEIGHTS = ("diffusion_pytorch_model.fp16.safetensors", "model.fp16.safetensors")
# What --ip-adapter takes in place of a file, for an adapter with random weights.
RANDOM_ADAPTERS = ("image-embeds", "hidden-states")


class Pipeline(Source):
    """`task` is the part that is asked for, and `component` the folder that holds it."""

    packages = ("torch", "diffusers", "transformers", "numpy")
    repositories: list[Repository]

    def __init__(self, repository: Repository, case: Case, offline: bool, scratch: Path) -> None:
        require(self.packages, "A diffusion model")
        refuse_options(case, ("num_labels", "layers", *GENERATION_FIELDS, *ITEM_FIELDS), "a diffusion model")
        self._staging = StagingFolder(scratch, offline)
        self.folder, self.repositories = self._staging.root, [repository]
        self._components, first = components_of(repository)
        tasks = [task for task, component in DIFFUSION_PARTS.items() if component in self._components]
        # With random weights, a ControlNet can be made to match the UNet.
        tasks += ["controlnet"] * (case.weights == "random" and "unet" in tasks and "controlnet" not in tasks)
        default = next((task for task in tasks if DIFFUSION_PARTS[task] == first), "unet")
        self.task = case.task or ("unet-ip-adapter" if case.ip_adapter else default)
        if self.task not in tasks:
            other = " A ControlNet is a model of its own: give its folder." * (self.task == "controlnet")
            raise RequestError(
                f"{case.model} has no part {self.task}.{other} "
                + (f"Use --task {', '.join(tasks)}." if tasks else "Give a Stable Diffusion 1.5 or XL pipeline.")
            )
        self.component = DIFFUSION_PARTS[self.task]
        for name, files in self._components.items():
            self._staging.add(files, CONFIG, self.folder / name)
        self.adapter_file = self._adapter(case)

    def identity(self) -> dict[str, Any]:
        return {"commit": self.repositories[0].commit, "files": dict(self._staging.hashes), "part": self.task}

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.diffusion.loading import PartLoader

        return PartLoader(self.folder, self.task, self.adapter_file).inspect(case)

    def fetch_weights(self, case: Case) -> None:
        if case.weights == "pretrained":
            choices = (*(WEIGHTS if self.component.startswith("text") else OWN_WEIGHTS), *HALF_WEIGHTS)
            self._staging.add_weights(self._components[self.component], choices, self.folder / self.component)

    def load(self, case: Case) -> AnyWorkload:
        from sharkbench.sources.diffusion.loading import PartLoader

        return PartLoader(self.folder, self.task, self.adapter_file).load(case)

    def _has_public_weights(self, case: Case) -> bool:
        return not self.adapter_file and (case.weights == "random" or self.repositories[0].is_public)

    def _adapter(self, case: Case) -> Path | None:
        if self.task != "unet-ip-adapter":
            refuse_options(case, ("ip_adapter",), f"the part {self.task}")
            return None
        if case.ip_adapter in RANDOM_ADAPTERS or (not case.ip_adapter and case.weights == "random"):
            return None
        if not (path := Path(case.ip_adapter or "").expanduser()).is_file():
            raise RequestError(
                f"There is no IP-Adapter file {case.ip_adapter or 'named'}. Give --ip-adapter a .safetensors or .bin "
                f"file, or {' or '.join(RANDOM_ADAPTERS)} for a random adapter."
            )
        self._staging.add(Folder(path.parent, str(path.parent)), path.name, self.folder / "ip_adapter")
        return next((self.folder / "ip_adapter").iterdir())
