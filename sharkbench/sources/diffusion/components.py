"""Finds the components of a Diffusers pipeline among a repository's files."""

from sharkbench.errors import RequestError
from sharkbench.sources.files.repository import CONFIG, PIPELINE_INDEX, Folder, Repository, Subfolder, read_json

# A component on its own is known by its class.
CLASSES = {"UNet2DConditionModel": "unet", "ControlNetModel": "controlnet", "AutoencoderKL": "vae"}
COMPONENTS = ("unet", "controlnet", "vae", "text_encoder", "text_encoder_2", "image_encoder")


def is_diffusion(repository: Repository) -> bool:
    files = repository.files
    return PIPELINE_INDEX in files or (CONFIG in files and "_class_name" in read_json(repository, CONFIG))


def components_of(repository: Repository) -> tuple[dict[str, Repository], str]:
    """By name, and also the one that was named, or else the UNet."""
    first = "unet"
    if PIPELINE_INDEX not in repository.files:
        name = read_json(repository, CONFIG)["_class_name"]
        if (first := CLASSES.get(str(name), "")) == "":
            raise RequestError(f"A {name} is none of {', '.join(CLASSES)}. Build it in FILE.py:FUNCTION.")
        if not (isinstance(repository, Folder) and (repository.path.parent / PIPELINE_INDEX).exists()):
            return {first: repository}, first
        # The others of its pipeline tell some of its shapes.
        return components_of(Folder(repository.path.parent, repository.name))[0] | {first: repository}, first
    return {name: files for name in COMPONENTS if CONFIG in (files := Subfolder(repository, name)).files}, first
