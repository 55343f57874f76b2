"""Loads one part of a pipeline, in a worker."""

from typing import Any

import diffusers
import torch
import transformers

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, Arrays, EntryPoint, TensorSpec
from sharkbench.errors import RequestError
from sharkbench.inputs import SEED
from sharkbench.inputs.generators import Request, specs_for
from sharkbench.inputs.npz import read_inputs
from sharkbench.processing.files import read_settings
from sharkbench.sources.base import Inspection
from sharkbench.sources.diffusion import CLASSES, Pipeline
from sharkbench.sources.diffusion_parts.calls import Decoder, Denoiser, TextEncoder
from sharkbench.sources.diffusion_parts.ip_adapter import IpAdapter
from sharkbench.sources.diffusion_parts.layout import Layout
from sharkbench.sources.random_weights import wake_zeroed_layers
from sharkbench.sources.refusing import refusing
from sharkbench.sources.view import CONFIG
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.tasks.generated import generated_entry
from sharkbench.workloads.workload import Workload

# A ControlNet's widths for its conditioning image, one for each of the VAE's blocks.
CONDITIONING_WIDTHS = (16, 32, 96, 256)


def inspect_part(pipeline: Pipeline, case: Case) -> Inspection:
    with refusing(case, "Diffusers"), torch.device("meta"):
        hollow = _untrained(pipeline)
    layout = Layout(pipeline.task, hollow.config, _configs(pipeline))
    case = layout.fill_shapes(case, read_inputs(case.inputs) if case.inputs else None)
    _, specs, _ = _inputs(layout, case, _adapter(pipeline, case))
    size = 4 * sum(parameter.numel() for parameter in hollow.parameters())
    return Inspection(case, [type(hollow).__module__], footprint=Footprint(size, input_bytes=bytes_of(specs.values())))


def load_part(pipeline: Pipeline, case: Case) -> Workload:
    adapter, is_random = _adapter(pipeline, case), case.weights == "random"
    with refusing(case, "Diffusers"):
        torch.manual_seed(SEED)
        model = wake_zeroed_layers(_untrained(pipeline)) if is_random else _trained(pipeline, case)
        layout = Layout(pipeline.task, model.config, _configs(pipeline))
        if adapter:
            adapter.attach(model)
    if layout.is_text:
        module: torch.nn.Module = TextEncoder(model, "text_encoder_2" in layout.others)
    else:
        module = Decoder(model) if pipeline.component == "vae" else Denoiser(model)
    request, specs, given = _inputs(layout, case, adapter)
    notes = ["The weights are random."] * is_random
    notes += ["The IP-Adapter's weights are random."] * bool(adapter and not adapter.weights and not is_random)
    return Workload({FORWARD: generated_entry(module, specs, request, case, given)}, notes)


def _configs(pipeline: Pipeline) -> dict[str, dict[str, Any]]:
    return {path.parent.name: read_settings(path.parent, CONFIG) for path in pipeline.folder.glob(f"*/{CONFIG}")}


def _adapter(pipeline: Pipeline, case: Case) -> IpAdapter | None:
    if pipeline.task != "unet-ip-adapter":
        return None
    return IpAdapter.open(pipeline.adapter_file, case.ip_adapter, _configs(pipeline).get("image_encoder", {}))


def _inputs(
    layout: Layout, case: Case, adapter: IpAdapter | None
) -> tuple[Request, dict[str, TensorSpec], Arrays | None]:
    request = layout.request(case, adapter.rows((case.height or 0, case.width or 0)) if adapter else {})
    specs = specs_for(request.shapes, request)
    return request, specs, EntryPoint(tuple(specs.values()), ()).bind(read_inputs(case.inputs)) if case.inputs else None


def _class_of(pipeline: Pipeline) -> Any:
    saved = _configs(pipeline)[pipeline.component]
    if pipeline.component.startswith("text_encoder"):
        name = (saved.get("architectures") or ["CLIPTextModel"])[0]
        cls = getattr(transformers, name, None)
        if isinstance(cls, type) and issubclass(cls, transformers.PreTrainedModel):
            return cls
    elif CLASSES.get(name := saved.get("_class_name", "")) == pipeline.component:
        return getattr(diffusers, name)
    raise RequestError(f"The {pipeline.component} is a {name}, which is not supported. Build it in FILE.py:FUNCTION.")


def _untrained(pipeline: Pipeline) -> Any:
    configs = _configs(pipeline)
    if pipeline.component not in configs:  # A ControlNet that is the first half of the UNet.
        widths = CONDITIONING_WIDTHS[: len(configs.get("vae", {}).get("block_out_channels", CONDITIONING_WIDTHS))]
        with torch.device("meta"):
            unet = diffusers.UNet2DConditionModel.from_config(configs["unet"])
        return diffusers.ControlNetModel.from_unet(unet, "rgb", widths, load_weights_from_unet=False)
    cls, saved = _class_of(pipeline), configs[pipeline.component]
    if hasattr(cls, "config_class"):
        return cls._from_config(cls.config_class.from_dict(saved), dtype=torch.float32)
    return cls.from_config(saved)


def _trained(pipeline: Pipeline, case: Case) -> Any:
    cls = _class_of(pipeline)
    options = {"weights_only": True} if hasattr(cls, "config_class") else {"low_cpu_mem_usage": False}
    model, report = cls.from_pretrained(pipeline.folder / pipeline.component, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise RequestError(
            f"The {pipeline.component} of {case.model} has no weights for {', '.join(missing[:5])}. "
            "Check that its files belong together, or use --weights random."
        )
    return model.float()
