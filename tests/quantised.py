"""Writes tiny quantised checkpoints, from the layouts that their makers publish."""

import json

import gguf
import numpy as np
import safetensors.torch
import torch
import transformers

from tests import tiny

SIZES = {
    "vocab_size": tiny.VOCABULARY, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.2,
    **tiny.TOKENS,
}  # fmt: skip
GROUP = 32


def decoder(model_type="llama", **changes):
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for each in model.parameters():
        if each.ndim == 1:  # Norms and biases start all alike, and could be mixed up unseen.
            each += torch.randn_like(each) / 5
    return model


def words(rows, bits):
    """Each row as one long integer, with its first value lowest, cut into int32s."""
    numbers = (sum(value << bits * place for place, value in enumerate(row)) for row in rows.tolist())
    size = -(-rows.shape[1] * bits // 32) * 4
    return torch.tensor(np.array([np.frombuffer(each.to_bytes(size, "little"), "<i4") for each in numbers]))


def on_grid(weight, bits, symmetric, shuffled=False):
    """Draws integers, zero points, scales and each input's group, and sets `weight` to what they stand for."""
    outputs, inputs = weight.shape
    groups = (torch.randperm(inputs) if shuffled else torch.arange(inputs)) // GROUP
    integers, zeros = torch.randint(2**bits, weight.shape), torch.randint(2**bits, (outputs, inputs // GROUP))
    zeros = torch.full_like(zeros, 2 ** (bits - 1)) if symmetric else zeros
    scales = ((torch.rand(zeros.shape) + 0.5) / 2 ** (bits + 1)).half()
    weight.copy_((integers - zeros[:, groups]) * scales.double()[:, groups])
    return integers, zeros, scales, groups.int()


def gptq(weight, config):
    bits = config["bits"]
    integers, zeros, scales, groups = on_grid(weight, bits, config["sym"], config.get("desc_act"))
    zeros = zeros if config.get("checkpoint_format") == "gptq_v2" else (zeros - 1) % 2**bits
    tensors = {"qweight": words(integers, bits).T, "qzeros": words(zeros.T, bits), "scales": scales.T}
    return tensors | ({"g_idx": groups} if "desc_act" in config else {})


def awq(weight, _):
    integers, zeros, scales, _ = on_grid(weight, 4, False)
    order = [start + each for start in range(0, len(weight), 8) for each in (0, 2, 4, 6, 1, 3, 5, 7)]
    return {"qweight": words(integers[order].T, 4), "qzeros": words(zeros[order].T, 4), "scales": scales.T}


def compressed_tensors(weight, config):
    scheme = config["config_groups"]["group_0"]["weights"]
    bits = scheme["num_bits"]
    integers, zeros, scales, groups = on_grid(weight, bits, scheme["symmetric"], "actorder" in scheme)
    tensors = {"weight_scale": scales} | ({"weight_g_idx": groups} if "actorder" in scheme else {})
    if config["format"] == "int-quantized":
        return tensors | {"weight": (integers - 128).char(), "weight_zero_point": (zeros - 128).char()}
    tensors |= {"weight_packed": words(integers, bits), "weight_shape": torch.tensor(weight.shape)}
    return tensors | ({} if scheme["symmetric"] else {"weight_zero_point": words(zeros.T, bits).T})


def fp8(weight, config):
    block = config.get("weight_block_size") or weight.shape
    values = torch.randn(weight.shape).to(torch.float8_e4m3fn)
    scales = torch.rand([-(-size // step) for size, step in zip(weight.shape, block, strict=True)]) / 5
    weight.copy_(values.float() * torch.kron(scales, torch.ones(*block))[: len(weight), : weight.shape[1]])
    named = {"weight_scale_inv": scales} if "weight_block_size" in config else {"weight_scale": scales.squeeze()}
    return {"weight": values, **named}


def save_packed(model, folder, config, change=lambda tensors: None):
    """Moves the layers of `model` onto a grid, and saves that in two shards."""
    pack = {"gptq": gptq, "awq": awq, "compressed-tensors": compressed_tensors, "fp8": fp8}[config["quant_method"]]
    tensors = {name: each.data for name, each in model.named_parameters()}
    for name, layer in model.named_modules():
        is_transposed = isinstance(layer, transformers.pytorch_utils.Conv1D)
        if is_transposed or (isinstance(layer, torch.nn.Linear) and name != "lm_head"):
            weight = tensors.pop(f"{name}.weight")
            packed = pack(weight.T if is_transposed else weight, config)
            tensors |= {f"{name}.{part}": each.contiguous() for part, each in packed.items()}
    change(tensors)
    save_config(model, folder, quantization_config=config)
    shards = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        safetensors.torch.save_file({name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return folder


def save_config(model, folder, **more):
    folder.mkdir(exist_ok=True)
    config = model.config.to_diff_dict() | {"architectures": [type(model).__name__]} | more
    (folder / "config.json").write_text(json.dumps(config))
    return folder


GGUF_NAMES = {
    "model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output", "model.layers": "blk",
    "input_layernorm": "attn_norm", "self_attn.o_proj": "attn_output", "self_attn.": "attn_",
    "pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm",
    "mlp.gate.": "ffn_gate_inp.", "mlp.gate_up_proj": "ffn_up", "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.": "ffn_", "_proj": "",
}  # fmt: skip
BYTE_LEVEL = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "qwen2",
    "tokenizer.ggml.tokens": [
        "<|im_end|>", "<s>", "</s>", "Ġ", "Ġa", "12", "123", "bc", "abc", *map(chr, range(33, 123))
    ],
    "tokenizer.ggml.token_type": [3] * 3 + [1] * 96,
    "tokenizer.ggml.merges": ["Ġ a", "1 2", "12 3", "b c"],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.chat_template": tiny.CHAT_TEMPLATE,
}  # fmt: skip


def gguf_tensors(model, architecture, types):
    """Each matrix takes the next of `types`, and `model` gets the values that are left of it."""
    tensors, config = {}, model.config
    has_more_norms = architecture in ("gemma2", "gemma3")
    names = GGUF_NAMES | {"post_attention_layernorm": "post_attention_norm" if has_more_norms else "ffn_norm"}
    for name, weight in model.named_parameters():
        for old, new in names.items():
            name = name.replace(old, new)
        kind = gguf.GGMLQuantizationType[types[len(tensors) % len(types)] if weight.ndim > 1 else "F32"]
        data = gguf.quantize(weight.numpy().copy(), kind)
        weight.copy_(torch.tensor(gguf.dequantize(data, kind)))
        if architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
            size = config.hidden_size // config.num_attention_heads
            rows = range(len(data))
            data = data[[row - row % size + row % size // 2 + row % 2 * size // 2 for row in rows]]
        if architecture.startswith("gemma") and "norm" in name:
            data = data + 1
            weight.copy_(torch.tensor(data - 1))
        if name.endswith("experts.gate_up"):
            for matrix, half in zip(("gate", "up"), np.split(data, 2, axis=1), strict=True):
                tensors[name.replace("experts.gate_up", f"{matrix}_exps.weight")] = half.copy(), kind
        else:
            tensors[name] = data, kind
    return tensors


def save_gguf(model, path, architecture="llama", settings=(), metadata=(), tensors=(), types=("Q4_0",), split=0):
    """`settings` are the architecture's own metadata. A tensor that is given as None is left out."""
    config = model.config
    own = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": config.rope_parameters.get("full_attention", config.rope_parameters)["rope_theta"],
        **dict(settings),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split)
    for key, value in (
        {f"{architecture}.{key}": each for key, each in own.items()} | BYTE_LEVEL | dict(metadata)
    ).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, each in (gguf_tensors(model, architecture, types) | dict(tensors)).items():
        if each is not None:
            data, kind = each if isinstance(each, tuple) else (each, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_same_model(loaded, original):
    """The weights exactly, and the logits of a sequence that is longer than any window."""
    torch.testing.assert_close(loaded.state_dict(), original.state_dict(), rtol=0, atol=0)
    tokens = torch.randint(tiny.VOCABULARY, (1, 40))
    with torch.no_grad():
        torch.testing.assert_close(loaded(tokens).logits, original(tokens).logits, rtol=1e-5, atol=1e-5)
