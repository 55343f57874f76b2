"""Tells from a config how its checkpoint is quantised, and refuses the formats that cannot be read."""

from pathlib import Path
from typing import Any

from sharkbench.errors import RequestError
from sharkbench.processing.files import read_settings
from sharkbench.sources.files.repository import ADAPTER_CONFIG, CONFIG, Repository

Quantisation = dict[str, Any]

GGUF, MXFP4 = "gguf", "mxfp4"
NAMES = {"gptq": "GPTQ", "awq": "AWQ", "compressed-tensors": "compressed-tensors", "fp8": "FP8", GGUF: "GGUF"}
# Beside a GGUF model's config: where each of its weights lies.
GGUF_INDEX = "gguf.index.json"
GPTQ_LAYOUTS = ("gptq", "gptq_v2")
COMPRESSED_LAYOUTS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
# ModelOpt may say so only here. Its FP8 weights would load without their scales.
MODELOPT_CONFIG = "hf_quant_config.json"


def quantisation_in(folder: Path) -> Quantisation:
    """Its config's `quantization_config`, with a `quant_method`. Empty if it has none."""
    config = read_settings(folder, CONFIG)
    if isinstance(own := config.get("quantization"), dict) and "bits" in own and "group_size" in own:
        return {"quant_method": "MLX"}
    if not (saved := config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")):
        return {}
    saved = saved if isinstance(saved, dict) else {}
    unnamed = "bitsandbytes" if "load_in_8bit" in saved else "a method that it does not name"
    return saved | {"quant_method": str(saved.get("quant_method") or unnamed).lower()}


def gptq_layout(saved: Quantisation) -> str:
    named = saved.get("checkpoint_format") or saved.get("format") or "gptq"
    return "marlin" if saved.get("is_marlin_format") else str(named).lower()


def weight_schemes(saved: Quantisation) -> list[dict[str, Any]]:
    """Of compressed-tensors, which has one for each group of layers."""
    groups = (saved.get("config_groups") or {}).values()
    return [group["weights"] for group in groups if isinstance(group, dict) and group.get("weights")]


def refuse_unreadable(repository: Repository, folder: Path, has_adapter: bool) -> None:
    saved = quantisation_in(folder) or ({"quant_method": "modelopt"} if MODELOPT_CONFIG in repository.files else {})
    if saved and (what := _unreadable(saved)):
        how = f"Set base_model_name_or_path in the adapter's {ADAPTER_CONFIG} to" if has_adapter else "Pass"
        raise RequestError(
            f"{repository.name} is quantised with {what}, which cannot be read. {how} the checkpoint that it was made "
            "from, or use --weights random. GGUF, GPTQ, AWQ, compressed-tensors, FP8 and MXFP4 can be read."
        )


def _unreadable(saved: Quantisation) -> str | None:
    method, bits = saved["quant_method"], saved.get("bits", 4)
    if method == "gptq" and (layout := gptq_layout(saved)) not in GPTQ_LAYOUTS:
        return f"GPTQ in the {layout} layout"
    if method == "gptq" and (bits not in (2, 3, 4, 8) or saved.get("pack_dtype", "int32") != "int32"):
        return f"GPTQ of {bits} bits in {saved.get('pack_dtype', 'int32')}"
    if method == "awq":
        named = saved.get("version") or saved.get("format") or "gemm"
        layout = "llm-awq" if saved.get("backend") == "llm-awq" else str(named).lower()
        if (layout, bits) != ("gemm", 4):
            return f"AWQ of {bits} bits in the {layout} layout"
    if method == "compressed-tensors":
        if (layout := str(saved.get("format"))) not in COMPRESSED_LAYOUTS:
            return f"compressed-tensors in the {layout} format"
        if saved.get("transform_config") or (saved.get("sparsity_config") or {}).get("format", "dense") != "dense":
            return "compressed-tensors with transforms or sparse storage"
        if odd := {each.get("num_bits") for each in weight_schemes(saved)} - {2, 4, 8}:
            return f"compressed-tensors of {odd.pop()} bits"
    return None if method in (*NAMES, MXFP4) else method


def notes_on(folder: Path) -> list[str]:
    """What its Result says of a checkpoint that was read."""
    if not (saved := quantisation_in(folder)):
        return []
    widths = {saved.get("bits"), *(each.get("num_bits") for each in weight_schemes(saved))}
    details = saved.get("tensor_types") or [f"{bits} bits" for bits in sorted(filter(None, widths))]
    name = NAMES.get(saved["quant_method"], "MXFP4") + f" ({', '.join(details)})" * bool(details)
    return [f"The checkpoint was saved in {name}. The reference has those weights, widened to fp32."]
