"""Tiny seeded checkpoints of real architectures."""

import json

import tokenizers
import torch
import transformers

from sharkbench.catalog import open_catalog
from sharkbench.sources.checkpoint.depth import set_layers

VOCABULARY, POSITIONS = 99, 40
SIZES = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 37}
# Large enough that every layer shows in the outputs.
TEXT = {**SIZES, "vocab_size": VOCABULARY, "max_position_embeddings": POSITIONS, "initializer_range": 0.2}

CONFIGS = {
    "Bert": lambda: transformers.BertConfig(**TEXT),
    "Roberta": lambda: transformers.RobertaConfig(**TEXT, type_vocab_size=1),
    "Llama": lambda: transformers.LlamaConfig(**TEXT, num_key_value_heads=1),
    "GPT2": lambda: transformers.GPT2Config(
        n_embd=24, n_layer=1, n_head=2, vocab_size=VOCABULARY, n_positions=POSITIONS, bos_token_id=1, eos_token_id=1
    ),
    "ViT": lambda: transformers.ViTConfig(**SIZES, image_size=24, patch_size=8),
    "Swin": lambda: transformers.SwinConfig(
        image_size=16, patch_size=2, embed_dim=8, depths=[1], num_heads=[2], window_size=4
    ),
    "ResNet": lambda: transformers.ResNetConfig(embedding_size=8, hidden_sizes=[12, 20], depths=[1, 1], image_size=33),
}

DECODER = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WINDOW = 7
STACKS = {
    "d_model": 32,
    "decoder_start_token_id": 1,
    "init_std": 0.3,
    "vocab_size": VOCABULARY,
    **{
        f"{stack}_{name}": size
        for stack in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 37))
    },
}
CONFIGS |= {
    "T5": lambda: transformers.T5Config(
        vocab_size=VOCABULARY, d_model=24, d_kv=8, d_ff=37, num_layers=2, num_heads=3, decoder_start_token_id=0
    ),
    "Bart": lambda: transformers.BartConfig(**STACKS, **TOKENS, max_position_embeddings=POSITIONS),
    "Whisper": lambda: transformers.WhisperConfig(
        **STACKS, **TOKENS, num_mel_bins=8, max_source_positions=50, max_target_positions=POSITIONS
    ),
}


def shrunk(name):
    """A catalog entry's config with fewer layers, tokens and experts, a short window, and every kind of layer."""
    saved = json.loads(open_catalog().find(name).config_json())
    saved.pop("quantization_config", None)
    saved.get("text_config", saved).update(DECODER | HEADS | TOKENS)
    saved.update(TOKENS)
    if "vision_config" in saved:
        saved["vision_config"].update(SIZES, image_size=28)
        saved.update(mm_tokens_per_image=4)
    config = transformers.AutoConfig.for_model(**saved)
    text = config.get_text_config()
    if name.startswith("mistral") or getattr(text, "sliding_window", None):
        text.sliding_window = WINDOW
    if hasattr(text, "num_local_experts"):
        text.num_local_experts, text.num_experts_per_tok = 5, 2
    if getattr(text, "attn_logit_softcapping", None):  # Low enough to bend these small scores.
        text.attn_logit_softcapping, text.final_logit_softcapping = 0.3, 3.0
    set_layers(config, 2)
    return config


def save_shrunk(name, folder):
    torch.manual_seed(1)
    config = shrunk(name)
    transformers.AutoModelForCausalLM.from_config(config, dtype=config.dtype).save_pretrained(folder)
    return folder


CHAT_TEMPLATE = (
    "{{ bos_token }}{% for each in messages %}[{{ each.content }}]{% endfor %}{{ '>' * add_generation_prompt }}"
)


def save_tokenizer(folder, chat_template=CHAT_TEMPLATE):
    """One token a byte, for ASCII letters and for the two bytes of an accented one."""
    specials = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    pieces = [*specials.values(), "Ġ", "Ã", "©", *map(chr, range(33, 126))]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat_template, **specials)
    tokenizer.save_pretrained(folder)
    return folder


def model(class_name, **changes):
    torch.manual_seed(1)
    config = next(make for family, make in CONFIGS.items() if class_name.startswith(family))()
    config.update(changes)
    return getattr(transformers, class_name)(config).eval()


def save(class_name, folder, **options):
    model(class_name).save_pretrained(folder, **options)
    return folder


def save_bert(folder):
    save("BertForSequenceClassification", folder)
    (folder / "vocab.txt").write_text("".join(f"token{index}\n" for index in range(VOCABULARY)))
    return folder
