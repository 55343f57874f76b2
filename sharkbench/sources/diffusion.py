"""A Diffusers pipeline, or one of its components, as a source."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import GENERATION_FIELDS, ITEM_FIELDS, Case, refuse_options
from sharkbench.core.tasks import DIFFUSION_PARTS
from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.sources.base import Inspection
from sharkbench.sources.checkpoint import WEIGHTS
from sharkbench.sources.repository import Folder, Repository, Subfolder, read_json
from sharkbench.sources.view import CONFIG, View

if TYPE_CHECKING:
    from sharkbench.workloads.workload import Workload

INDEX = "model_index.json"
# A component on its own is known by its class.
CLASSES = {"UNet2DConditionModel": "unet", "ControlNetModel": "controlnet", "AutoencoderKL": "vae"}
COMPONENTS = ("unet", "controlnet", "vae", "text_encoder", "text_encoder_2", "image_encoder")
OWN_WEIGHTS = tuple(f"diffusion_pytorch_model.{end}" for end in ("safetensors", "safetensors.index.json", "bin"))
HALF_WEIGHTS = ("diffusion_pytorch_model.fp16.safetensors", "model.fp16.safetensors")
# What --ip-adapter takes in place of a file, for an adapter with random weights.
RANDOM_ADAPTERS = ("image-embeds", "hidden-states")


def is_diffusion(repository: Repository) -> bool:
    return INDEX in repository.files or (CONFIG in repository.files and "_class_name" in read_json(repository, CONFIG))


class Pipeline:
    """`task` is the part that is asked for, and `component` the folder that holds it."""

    packages: tuple[str, ...] = ("torch", "diffusers", "transformers", "numpy")

    def __init__(self, repository: Repository, case: Case, offline: bool, scratch: Path) -> None:
        require(self.packages, "A diffusion model")
        refuse_options(case, ("num_labels", "layers", *GENERATION_FIELDS, *ITEM_FIELDS), "a diffusion model")
        self._view, self._commit = View(scratch, offline), repository.commit
        self.repositories = [repository]
        self._components, first = _components_of(repository)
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
            self._view.show(files, CONFIG, self.folder / name)
        self.adapter_file = self._adapter(case)

    @property
    def folder(self) -> Path:
        return self._view.root

    def identity(self) -> dict[str, Any]:
        return {"commit": self._commit, "files": dict(self._view.hashes), "part": self.task}

    def inspect(self, case: Case) -> Inspection:
        from sharkbench.sources.diffusion_parts.loading import inspect_part

        return inspect_part(self, case)

    def fetch_weights(self, case: Case) -> None:
        if case.weights == "pretrained":
            choices = (*(WEIGHTS if self.component.startswith("text") else OWN_WEIGHTS), *HALF_WEIGHTS)
            self._view.show_weights(self._components[self.component], choices, self.folder / self.component)

    def load(self, case: Case) -> "Workload":
        from sharkbench.sources.diffusion_parts.loading import load_part

        return load_part(self, case)

    def processor_files(self) -> dict[str, Path]:
        return {}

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
        self._view.show(Folder(path.parent, str(path.parent)), path.name, self.folder / "ip_adapter")
        return next((self.folder / "ip_adapter").iterdir())


def _components_of(repository: Repository) -> tuple[dict[str, Repository], str]:
    """Also the one that was named, or else the UNet."""
    first = "unet"
    if INDEX not in repository.files:
        name = read_json(repository, CONFIG)["_class_name"]
        if (first := CLASSES.get(str(name), "")) == "":
            raise RequestError(f"A {name} is none of {', '.join(CLASSES)}. Build it in FILE.py:FUNCTION.")
        if not (isinstance(repository, Folder) and (repository.path.parent / INDEX).exists()):
            return {first: repository}, first
        # The others of its pipeline tell some of its shapes.
        return _components_of(Folder(repository.path.parent, repository.name))[0] | {first: repository}, first
    return {name: files for name in COMPONENTS if CONFIG in (files := Subfolder(repository, name)).files}, first
