"""Loads one part of a pipeline, in a worker."""

import copy
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, Arrays, EntryPoint, TensorSpec
from sharkbench.core.tasks import DIFFUSION_PARTS
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import Request, specs_for
from sharkbench.inputs.npz import given_inputs
from sharkbench.processing.files import read_settings
from sharkbench.sources.base import Inspection
from sharkbench.sources.diffusion.calls import Decoder, Denoiser, TextEncoder
from sharkbench.sources.diffusion.components import CLASSES
from sharkbench.sources.diffusion.ip_adapter import IpAdapter
from sharkbench.sources.diffusion.layout import Layout
from sharkbench.sources.files.repository import CONFIG
from sharkbench.sources.random_weights import reinitialise_zeroed_layers
from sharkbench.tasks.entries import generated_entry
from sharkbench.tasks.footprint import Footprint, bytes_of, fp32_bytes
from sharkbench.tasks.refusing import refusing
from sharkbench.workloads.workload import Workload

# A ControlNet's widths for its conditioning image, one for each of the VAE's blocks.
CONDITIONING_WIDTHS = (16, 32, 96, 256)


class PartLoader:
    """`folder` holds the pipeline's components, and `task` is the part to load."""

    def __init__(self, folder: Path, task: str, adapter_file: Path | None) -> None:
        self.folder, self.task, self.adapter_file = folder, task, adapter_file
        self.component = DIFFUSION_PARTS[task]
        self.configs = {path.parent.name: read_settings(path.parent, CONFIG) for path in folder.glob(f"*/{CONFIG}")}

    def inspect(self, case: Case) -> Inspection:
        with refusing(case, "Diffusers"), torch.device("meta"):
            model = self._untrained()
        layout = Layout(self.task, model.config, self.configs)
        case = layout.fill_shapes(case, given_inputs(case))
        _, specs, _ = _inputs(layout, case, self._adapter(case))
        footprint = Footprint(fp32_bytes(model), input_bytes=bytes_of(specs.values()))
        return Inspection(case, [type(model).__module__], footprint=footprint)

    def load(self, case: Case) -> Workload:
        adapter, is_random = self._adapter(case), case.weights == "random"
        with refusing(case, "Diffusers"):
            torch.manual_seed(SEED)
            model = reinitialise_zeroed_layers(self._untrained()) if is_random else self._trained(case)
            layout = Layout(self.task, model.config, self.configs)
            if adapter:
                adapter.attach(model)
        if layout.is_text:
            module: torch.nn.Module = TextEncoder(model, "text_encoder_2" in self.configs)
        else:
            module = Decoder(model) if self.component == "vae" else Denoiser(model)
        request, specs, given = _inputs(layout, case, adapter)
        notes = ["The weights are random."] * is_random
        notes += ["The IP-Adapter's weights are random."] * bool(adapter and not adapter.weights and not is_random)
        return Workload({FORWARD: generated_entry(module, specs, request, case, given)}, notes)

    def _adapter(self, case: Case) -> IpAdapter | None:
        if self.task != "unet-ip-adapter":
            return None
        return IpAdapter.open(self.adapter_file, case.ip_adapter, self.configs.get("image_encoder", {}))

    def _class(self) -> Any:
        saved = self.configs[self.component]
        if self.component.startswith("text_encoder"):
            name = (saved.get("architectures") or ["CLIPTextModel"])[0]
            cls = getattr(transformers, name, None)
            if isinstance(cls, type) and issubclass(cls, transformers.PreTrainedModel):
                return cls
        elif CLASSES.get(name := saved.get("_class_name", "")) == self.component:
            return getattr(diffusers, name)
        raise RequestError(f"The {self.component} is a {name}, which is not supported. Build it in FILE.py:FUNCTION.")

    def _untrained(self) -> Any:
        if self.component not in self.configs:  # A ControlNet that is the first half of the UNet.
            blocks = len(self.configs.get("vae", {}).get("block_out_channels", CONDITIONING_WIDTHS))
            widths = CONDITIONING_WIDTHS[:blocks]
            with torch.device("meta"):
                unet = diffusers.UNet2DConditionModel.from_config(self.configs["unet"])
            return diffusers.ControlNetModel.from_unet(unet, "rgb", widths, load_weights_from_unet=False)
        cls, saved = self._class(), copy.deepcopy(self.configs[self.component])  # A library may edit it.
        if hasattr(cls, "config_class"):
            return cls._from_config(cls.config_class.from_dict(saved), dtype=torch.float32)
        return cls.from_config(saved)

    def _trained(self, case: Case) -> Any:
        cls = self._class()
        options = {"weights_only": True} if hasattr(cls, "config_class") else {"low_cpu_mem_usage": False}
        model, report = cls.from_pretrained(self.folder / self.component, output_loading_info=True, **options)
        if missing := sorted(report["missing_keys"]):
            raise RequestError(
                f"The {self.component} of {case.model} has no weights for {', '.join(missing[:5])}. "
                "Check that its files belong together, or use --weights random."
            )
        return model.float()


def _inputs(layout: Layout, case: Case, adapter: IpAdapter | None) -> tuple[Request, dict[str, TensorSpec], Arrays]:
    request = layout.request(case, adapter.rows((case.height or 0, case.width or 0)) if adapter else {})
    specs, given = specs_for(request.shapes, request), given_inputs(case)
    return request, specs, given and EntryPoint(tuple(specs.values()), ()).bind(given)
