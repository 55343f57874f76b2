"""GGUF files as models."""

import shutil

import gguf
import numpy as np
import pytest
import transformers

from sharkbench import RequestError
from tests.quantised import BYTE_LEVEL, assert_same_model, decoder, save_config, save_gguf
from tests.support import left_padded, load_model, open_model, run_cli, transformers_tokens

TYPES = ("Q4_0", "Q8_0", "F16", "Q5_1", "BF16")
WIDE, WIDE_HEADS = {"head_dim": 32}, {"attention.key_length": 32}
WINDOWED = WIDE | {"query_pre_attn_scalar": 32, "sliding_window": 7}
EXPERTS = {"expert_count": 3, "expert_used_count": 2}
LONG, SHORT = np.arange(1, 7, dtype=np.float32), np.linspace(1, 2, 6, dtype=np.float32)


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **more}}


def scaling(kind, **more):
    return {f"rope.scaling.{key}": each for key, each in {"type": kind, "factor": 4.0, **more}.items()}


# The architecture, the model's type, what its config has, and how the file says that.
MODELS = {
    "biases": ("llama", "llama", {"attention_bias": True, "mlp_bias": True}, {"rope.dimension_count": 16}),
    "linear": ("llama", "llama", rope("linear", factor=4.0), scaling("linear")),
    "mixtral": ("llama", "mixtral", {"num_local_experts": 3}, EXPERTS),
    "yarn": (
        "qwen2", "qwen2", rope("yarn", factor=4.0, original_max_position_embeddings=32),
        scaling("yarn", original_context_length=32),
    ),
    "qwen3": ("qwen3", "qwen3", WIDE | {"tie_word_embeddings": True}, WIDE_HEADS),
    "qwen3moe": (
        "qwen3moe", "qwen3_moe",
        {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
        EXPERTS | {"expert_feed_forward_length": 32},
    ),
    "gemma": ("gemma", "gemma", WIDE, WIDE_HEADS),
    "gemma2": (
        "gemma2", "gemma2", WINDOWED | {"attn_logit_softcapping": 2.0},
        WIDE_HEADS | {"attention.sliding_window": 7, "attn_logit_softcapping": 2.0},
    ),
    "gemma3": (
        "gemma3", "gemma3_text",
        WINDOWED | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 4.0}},
        WIDE_HEADS | {"attention.sliding_window": 7} | scaling("linear"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_the_one_that_was_written(tmp_path, name):
    architecture, model_type, config, settings = MODELS[name]
    model = decoder(model_type, **config)
    loaded = load_model(save_gguf(model, tmp_path / "m.gguf", architecture, settings, types=TYPES), tmp_path)
    assert_same_model(loaded.model, model)


def test_llama_3s_rotary_scaling_is_found_from_its_divisors(tmp_path):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    model, plain = decoder(**rope("llama3", factor=8.0, **bands)), decoder(**rope("default"))
    divisors = (plain.model.rotary_emb.inv_freq / model.model.rotary_emb.inv_freq).numpy()
    path = save_gguf(model, tmp_path / "m.gguf", tensors={"rope_freqs.weight": divisors})
    assert_same_model(load_model(path, tmp_path).model, model)


def test_phi_3s_joined_matrices_and_its_factors_for_long_texts(tmp_path):
    factors = {"long_factor": LONG.tolist(), "short_factor": SHORT.tolist(), "attention_factor": 1.25, "factor": 4.0}
    model = decoder(
        "phi3", original_max_position_embeddings=32, **rope("longrope", partial_rotary_factor=0.75, **factors)
    )
    settings = {
        "rope.dimension_count": 12,
        "rope.scaling.original_context_length": 32,
        "rope.scaling.attn_factor": 1.25,
    }
    tensors = {"rope_factors_long.weight": LONG, "rope_factors_short.weight": SHORT}
    path = save_gguf(model, tmp_path / "m.gguf", "phi3", settings, tensors=tensors)
    assert_same_model(load_model(path, tmp_path).model, model)


def test_a_folder_with_one_split_model_and_then_with_two_models(tmp_path):
    folder = save_config(model := decoder(), tmp_path / "model")
    save_gguf(model, folder / "m.gguf", types=("Q4_0", "Q4_0", "Q8_0"), split=8)
    (folder / "mmproj-f16.gguf").touch()
    for name in (folder, folder / "m-00002-of-00003.gguf"):
        loaded = load_model(name, tmp_path)
        assert_same_model(loaded.model, model)
    assert any("saved in GGUF (Q4_0, Q8_0)." in note for note in loaded.notes)

    other = shutil.copy(folder / "m-00001-of-00003.gguf", folder / "other.gguf")
    with pytest.raises(RequestError, match=r"holds m-00001-of-00003.gguf, other.gguf. Name one, as in .*model/m-00001"):
        open_model(folder, tmp_path)
    with pytest.raises(RequestError, match="one of 3 parts"):
        open_model(other, tmp_path)
    (folder / "m-00003-of-00003.gguf").unlink()
    with pytest.raises(RequestError, match=r"no file m-00003-of-00003.gguf. Copy or download all parts"):
        open_model(folder / "m-00001-of-00003.gguf", tmp_path)
    with pytest.raises(RequestError, match=r"no file absent.gguf. Beside it are m-00001"):
        open_model(folder / "absent.gguf", tmp_path)


def test_the_identity_follows_the_bytes_and_not_the_place(tmp_path):
    path = save_gguf(decoder(), tmp_path / "m.gguf")
    before = open_model(path, tmp_path)[0].identity()
    assert open_model(shutil.copy(path, tmp_path / "copy.GGUF"), tmp_path)[0].identity() == before
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    assert open_model(path, tmp_path)[0].identity() != before


PIECES = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "<0x21>", "▁", "a", "b", "c", "ab", "bc", "▁a", "<tag>"],
    "tokenizer.ggml.token_type": [2, 3, 3, 6, *[1] * 7, 4],
    "tokenizer.ggml.scores": [*[0.0] * 8, -3.0, -1.0, -2.0, 0.0],
}


@pytest.mark.parametrize(
    ("metadata", "text", "tokens"),
    [
        ({}, "abc a123<|im_end|>", "a bc Ġa 1 2 3 <|im_end|>"),
        ({"tokenizer.ggml.pre": "smollm", "tokenizer.ggml.add_eos_token": True}, "12 a", "1 2 Ġa </s>"),
        ({"tokenizer.ggml.pre": "gpt-2"}, "4123", "4 123"),
        ({"tokenizer.ggml.pre": "llama-bpe"}, "abc4123", "<s> abc 4 12 3"),
        (PIECES, "abc ab!<tag>", "<s> ▁a bc ▁a b <0x21> <tag>"),
        (PIECES | {"tokenizer.ggml.add_space_prefix": False, "tokenizer.ggml.add_bos_token": False}, "abc", "a bc"),
    ],
)
def test_the_tokenizer_follows_the_files_rules(tmp_path, metadata, text, tokens):
    source, _ = open_model(save_gguf(decoder(), tmp_path / "m.gguf", metadata=metadata), tmp_path)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(source.processor_files()["tokenizer.json"]))
    assert tokenizer.convert_ids_to_tokens(tokenizer.encode(text)) == tokens.split()
    assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)) == text


@pytest.mark.parametrize(
    ("architecture", "splitting", "message"),
    [("llama", "new-one", "pre-tokenizer new-one"), ("qwen2", "llama-bpe", "not its architecture's usual one")],
)
def test_with_a_tokenizer_that_cannot_be_followed_it_takes_only_ids(tmp_path, architecture, splitting, message):
    path = save_gguf(
        decoder(architecture), tmp_path / "m.gguf", architecture, metadata={"tokenizer.ggml.pre": splitting}
    )
    source, case = open_model(path, tmp_path)
    assert message in source.load(case).notes[0]
    assert "tokenizer.json" not in source.processor_files()


ONES = np.ones(64, np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "rwkv7"}, "the architecture rwkv7, and only llama, "),
        ({"architecture": "clip"}, "an mmproj file"),
        ({"metadata": {"general.type": "adapter"}}, "a LoRA adapter"),
        ({"settings": {"attention.causal": False}}, "not understood: llama.attention.causal = False"),
        (
            {"settings": {"attention.head_count_kv": [2, 1]}},
            "no single positive number for llama.attention.head_count_kv",
        ),
        ({"settings": {"feed_forward_length": 64}}, r"blk.0.ffn_gate.weight of shape \[96, 64\]"),
        ({"settings": scaling("other")}, "rotary scaling of the type other"),
        ({"tensors": {"rope_freqs.weight": ONES[:8].cumsum()}}, "not Llama 3's"),
        ({"tensors": {"blk.1.attn_v.weight": None}}, "no tensor blk.1.attn_v.weight"),
        ({"tensors": {"blk.0.attn_q_norm.weight": ONES}}, "no place for: blk.0.attn_q_norm.weight"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(RequestError, match=message):
        open_model(save_gguf(decoder(), tmp_path / "m.gguf", **options), tmp_path)


def test_a_tensor_type_that_cannot_be_read_still_takes_random_weights(tmp_path):
    odd = {"output_norm.weight": (np.zeros(80, np.uint8), gguf.GGMLQuantizationType.Q8_1)}
    path = save_gguf(decoder(), tmp_path / "m.gguf", tensors=odd)
    with pytest.raises(RequestError, match=r"type Q8_1.*--weights random"):
        open_model(path, tmp_path)
    assert load_model(path, tmp_path, weights="random", layers=1).model.config.num_hidden_layers == 1


def with_type_99(content):
    place = content.index(b"output_norm.weight") + len("output_norm.weight") + 4 + 8
    return content[:place] + bytes([99]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        *((lambda content, end=end: content[:end], "cut short") for end in (6, 200, 2500, -64)),
        (lambda _: b"", "not a GGUF file"),
        (lambda _: b"<!DOCTYPE html>", "not a GGUF file: it starts with b'<!DOCTYP'"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda content: b"GGUF\1" + content[5:], "GGUF version 1"),
        (lambda content: b"GGUF\0\0\0\3" + content[8:], "big-endian"),
        (with_type_99, "tensors of type 99,"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, message):
    path = save_gguf(decoder(), tmp_path / "m.gguf")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RequestError, match=f"m.gguf.*{message}"):
        open_model(path, tmp_path)


@pytest.mark.slow
def test_it_compiles_and_answers_texts_once_the_file_is_gone(tmp_path):
    path = save_gguf(model := decoder(num_hidden_layers=1), tmp_path / "m.gguf")
    done = run_cli("compile", path, "--prompt-len", 12, "--new-tokens", 4, "-o", tmp_path / "out", check=True)
    assert "saved in GGUF (Q4_0)" in done.stdout + done.stderr
    path.unlink()

    tokens = BYTE_LEVEL["tokenizer.ggml.tokens"]
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "out/processor").eos_token_id == [2, 0]
    in_template = [tokens.index(each) for each in ("<s>", "[", "h", "i", "Ġa", "]", ">")]
    new = transformers_tokens(model, left_padded([in_template]), 4)[0]
    answer = "".join(tokens[each] for each in new if each > 2)
    assert run_cli("run", tmp_path / "out", "--text", "hi a", check=True).stdout == f"{answer}\n"
