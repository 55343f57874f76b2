"""Tiny seeded checkpoints of real architectures."""

import torch
import transformers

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


def model(class_name):
    torch.manual_seed(1)
    config = next(make for family, make in CONFIGS.items() if class_name.startswith(family))()
    return getattr(transformers, class_name)(config).eval()


def save(class_name, folder, **options):
    model(class_name).save_pretrained(folder, **options)
    return folder


def save_bert(folder):
    save("BertForSequenceClassification", folder)
    (folder / "vocab.txt").write_text("".join(f"token{index}\n" for index in range(VOCABULARY)))
    return folder
