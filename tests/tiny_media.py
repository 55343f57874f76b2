"""Tiny seeded models of sound, images and diffusion, saved with their processors."""

import json

import torch
import transformers

from tests import tiny

LABELS = {"id2label": {0: "cat", 1: "dog", 2: "bird"}}
VISION = {**tiny.SIZES, "image_size": 24, "patch_size": 8, "initializer_range": 0.2}
TOWER = {**tiny.TEXT, **tiny.TOKENS}
LETTERS = ["<pad>", "|", *"ABCDE"]


def _images(cls=transformers.ViTImageProcessor, side=24):
    return lambda: cls(size={"height": side, "width": side})


def _wav2vec2(**options):
    convolutions = {"conv_dim": (16, 16, 16), "conv_stride": (5, 4, 4), "conv_kernel": (10, 4, 5)}
    positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
    return transformers.Wav2Vec2Config(**tiny.SIZES, **convolutions, **positions, initializer_range=0.2, **options)


def _detr():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[12, 20], depths=[1, 1], out_indices=[2])
    stacks = {name: size for name, size in tiny.STACKS.items() if name not in ("vocab_size", "decoder_start_token_id")}
    return transformers.DetrConfig(backbone_config=backbone, num_queries=6, **stacks, **LABELS)


def _clap():
    audio = {"spec_size": 64, "num_mel_bins": 16, "window_size": 4, "patch_embeds_hidden_size": 8, "hidden_size": 16}
    audio |= {"depths": [2, 1], "num_attention_heads": [2, 2]}
    return transformers.ClapConfig(text_config=TOWER, audio_config=audio, projection_dim=16)


def _segformer():
    blocks = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "num_attention_heads": [1, 2]}
    blocks |= {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2], "num_encoder_blocks": 2}
    return transformers.SegformerConfig(**blocks, decoder_hidden_size=16, initializer_range=0.2, **LABELS)


# By class: its config and its processor.
MODELS = {
    "ClapModel": (
        _clap,
        lambda: transformers.ClapFeatureExtractor(feature_size=16, max_length_s=2, truncation="rand_trunc"),
    ),
    "CLIPModel": (
        lambda: transformers.CLIPConfig(
            text_config=TOWER | {"eos_token_id": 98}, vision_config=VISION, projection_dim=16
        ),
        lambda: transformers.CLIPImageProcessor(size={"shortest_edge": 24}, crop_size=24),
    ),
    "ASTForAudioClassification": (
        lambda: transformers.ASTConfig(**tiny.SIZES, **LABELS, max_length=60, num_mel_bins=26, initializer_range=0.2),
        lambda: transformers.ASTFeatureExtractor(max_length=60, num_mel_bins=26),
    ),
    "Wav2Vec2ForCTC": (lambda: _wav2vec2(vocab_size=len(LETTERS)), transformers.Wav2Vec2FeatureExtractor),
    "Wav2Vec2ForSequenceClassification": (
        lambda: _wav2vec2(feat_extract_norm="layer", do_stable_layer_norm=True, **LABELS),
        transformers.Wav2Vec2FeatureExtractor,
    ),
    "BeitForMaskedImageModeling": (
        lambda: transformers.BeitConfig(**VISION, vocab_size=31, use_mask_token=True, use_relative_position_bias=True),
        _images(transformers.BeitImageProcessor),
    ),
    "ViTForMaskedImageModeling": (lambda: transformers.ViTConfig(**VISION, encoder_stride=8), _images()),
    "SwinForMaskedImageModeling": (
        lambda: transformers.SwinConfig(
            image_size=16, patch_size=2, embed_dim=8, depths=[2], num_heads=[2], window_size=4, encoder_stride=2
        ),
        _images(side=16),
    ),
    "ViTForImageClassification": (lambda: transformers.ViTConfig(**VISION, **LABELS), _images()),
    "DetrForObjectDetection": (
        _detr,
        lambda: transformers.DetrImageProcessor(size={"shortest_edge": 40, "longest_edge": 64}),
    ),
    "SegformerForSemanticSegmentation": (_segformer, _images(transformers.SegformerImageProcessor, 32)),
}


def save(class_name, folder):
    config, processor = MODELS[class_name]
    torch.manual_seed(1)
    getattr(transformers, class_name)(config()).save_pretrained(folder)
    processor().save_pretrained(folder)
    if class_name in ("ClapModel", "CLIPModel"):
        tiny.save_tokenizer(folder, None)
    if class_name.endswith("CTC"):
        (folder / "vocab.json").write_text(json.dumps({letter: n for n, letter in enumerate(LETTERS)}))
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    return folder


def save_pipeline(folder, is_xl=False):
    """With a ControlNet whose layers are not zero."""
    import diffusers

    torch.manual_seed(1)
    text = transformers.CLIPTextConfig(**TOWER | {"max_position_embeddings": 11}, projection_dim=10)
    blocks = {"block_out_channels": (8, 16), "norm_num_groups": 4, "layers_per_block": 1}
    down, up = ["CrossAttnDownBlock2D", "DownBlock2D"], ["UpBlock2D", "CrossAttnUpBlock2D"]
    unet = {"cross_attention_dim": 24, "down_block_types": down, "up_block_types": up}
    if is_xl:
        unet = {"cross_attention_dim": 48, "down_block_types": down[::-1], "up_block_types": up[::-1]}
        unet |= {"addition_embed_type": "text_time", "addition_time_embed_dim": 4, "use_linear_projection": True}
        unet |= {"projection_class_embeddings_input_dim": 34, "transformer_layers_per_block": (1, 2)}
    parts = {
        "unet": diffusers.UNet2DConditionModel(sample_size=8, attention_head_dim=2, **blocks, **unet),
        "vae": diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **blocks
        ),
        "text_encoder": transformers.CLIPTextModel(text),
    }
    parts["controlnet"] = diffusers.ControlNetModel.from_unet(parts["unet"], "rgb", (4, 8))
    for weight in parts["controlnet"].parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.2)
    if is_xl:
        parts["text_encoder_2"] = transformers.CLIPTextModelWithProjection(text)
    for name, part in parts.items():
        part.save_pretrained(folder / name)
    index = {name: [type(part).__module__.partition(".")[0], type(part).__name__] for name, part in parts.items()}
    (folder / "model_index.json").write_text(json.dumps({"_class_name": "DiffusionPipeline", **index}))
    return folder
