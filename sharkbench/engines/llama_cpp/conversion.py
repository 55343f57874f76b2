"""A Transformers model as a GGUF file, and a GGUF file's weights back in the model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from sharkbench.errors import StageError
from sharkbench.workloads.activation_blocks import ActivationBlocks, declare

# llama.cpp writes each architecture out by itself, so it needs its own name for Transformers' model type.
ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "mixtral"), gguf.MODEL_ARCH.LLAMA),
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "gemma2": gguf.MODEL_ARCH.GEMMA2,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "gpt_oss": gguf.MODEL_ARCH.GPT_OSS,
    "phi3": gguf.MODEL_ARCH.PHI3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
}
# These store each norm's gain less 1.
GAINS_FROM_ZERO = (gguf.MODEL_ARCH.GEMMA2, gguf.MODEL_ARCH.GEMMA3)


def write_gguf(model: Any, path: Path) -> None:
    """In fp32, and with no vocabulary, since every engine gets token ids."""
    architecture = _architecture_of(model.config)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    _describe(writer, model)
    for name, view, shape in _tensors(model):
        is_gain = architecture in GAINS_FROM_ZERO and name.endswith("norm.weight")
        writer.add_tensor(name, (view + 1 if is_gain else view).reshape(shape).contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def restore_weights(path: Path, model: Any) -> None:
    """Gives the model the values that the file's quantised matrices stand for."""
    stored = {each.name: each for each in gguf.GGUFReader(path).tensors}
    for name, view, shape in _tensors(model):
        if (tensor := stored[name]).tensor_type != gguf.GGMLQuantizationType.F32:
            view.copy_(torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type)).view(view.shape))
            # A K-quant's activations share a scale over a whole super-block, which an outlier then coarsens.
            if gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] == gguf.QK_K:
                declare(view, ActivationBlocks(shape[-1], gguf.QK_K))


def bytes_by_type(path: Path) -> dict[str, int]:
    tensors = gguf.GGUFReader(path).tensors
    types = {each.tensor_type.name for each in tensors}
    sizes = {name: sum(int(each.n_bytes) for each in tensors if each.tensor_type.name == name) for name in types}
    return dict(sorted(sizes.items(), key=lambda each: -each[1]))


def _architecture_of(config: Any) -> gguf.MODEL_ARCH:
    if (kind := config.get_text_config().model_type) not in ARCHITECTURES:
        raise _refusal(f"a {config.model_type} model. It does for {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[kind]


def _refusal(what: str) -> StageError:
    return StageError("capture", f"sharkbench writes no GGUF file for {what}. Leave out llama-cpp.", lasting=True)


def _tensors(model: Any) -> Iterator[tuple[str, Tensor, tuple[int, ...]]]:
    """Each of the file's tensors: its name, a view of the model's own values in the file's order, and its shape."""
    config, architecture = model.config.get_text_config(), _architecture_of(model.config)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    # What reads images is no part of a language model's file.
    of_text = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    for name, parameter in (each for each in model.named_parameters() if each[1] in of_text):
        owner, _, part = name.rpartition(".")
        tensor, layer = parameter.detach(), next((each for each in name.split(".") if each.isdecimal()), None)
        if owner.endswith(".experts"):
            for role, view in _expert_parts(part, tensor, architecture):
                yield f"blk.{layer}.ffn_{role}_exps.{'weight' if view.ndim == 3 else 'bias'}", view, view.shape
            continue
        plain = name.replace("language_model.", "") + ".weight" * (part not in ("weight", "bias"))
        if not (own := names.get_name(plain, try_suffixes=(".weight", ".bias"))):
            raise _refusal(f"a model with {name}")
        tensor = tensor.T if isinstance(model.get_submodule(owner), Conv1D) and tensor.ndim == 2 else tensor
        if architecture == gguf.MODEL_ARCH.LLAMA and own.split(".")[-2] in ("attn_q", "attn_k"):
            # There, the two features of a rotary pair lie side by side.
            yield own, tensor.unflatten(0, (-1, 2, _head_size(config) // 2)).transpose(1, 2), tensor.shape
        else:
            yield own, tensor, tensor.shape


def _expert_parts(name: str, tensor: Tensor, architecture: gguf.MODEL_ARCH) -> Iterator[tuple[str, Tensor]]:
    """The gate's and the up projection's outputs follow each other, but in gpt-oss they alternate, and come last."""
    roles = name.partition("_proj")[0].split("_")
    if architecture == gguf.MODEL_ARCH.GPT_OSS:
        return zip(roles, (tensor[..., at :: len(roles)].movedim(-1, 1) for at in range(len(roles))), strict=True)
    return zip(roles, tensor.chunk(len(roles), 1), strict=True)


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _describe(writer: gguf.GGUFWriter, model: Any) -> None:
    config = model.config.get_text_config()
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(len(model.get_input_embeddings().weight))
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_feed_forward_length(getattr(config, "intermediate_size", 0) or config.n_inner or 4 * config.hidden_size)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    for add, field in (
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_layer_norm_eps, "layer_norm_epsilon"),
        (writer.add_expert_count, "num_local_experts"),
        (writer.add_expert_used_count, "num_experts_per_tok"),
        (
            writer.add_expert_feed_forward_length,
            "intermediate_size" if config.model_type == "gpt_oss" else "moe_intermediate_size",
        ),
        (writer.add_attn_logit_softcapping, "attn_logit_softcapping"),
        (writer.add_final_logit_softcapping, "final_logit_softcapping"),
        (writer.add_sliding_window, "sliding_window"),
    ):
        if value := getattr(config, field, None):
            add(value)
    if rope := getattr(config, "rope_parameters", None):
        if "sliding_attention" in rope:
            writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
            writer.add_sliding_window_pattern([each == "sliding_attention" for each in config.layer_types])
        _describe_rotary(writer, model, rope.get("full_attention", rope))


def _describe_rotary(writer: gguf.GGUFWriter, model: Any, rope: dict[str, Any]) -> None:
    size, kind = (
        int(_head_size(model.config.get_text_config()) * rope.get("partial_rotary_factor", 1)),
        rope["rope_type"],
    )
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(size)
    if kind == "llama3":
        usual = rope["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        writer.add_tensor("rope_freqs.weight", (usual / model.get_decoder().rotary_emb.inv_freq).numpy())
    elif kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", 0))
    elif kind not in ("default", "dynamic"):
        raise _refusal(f"a rotary embedding of the type {kind}")
