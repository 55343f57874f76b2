"""Whisper-tiny's encoder alone, on 30 seconds of features: sharkbench compile-and-bench whisper_encoder.py:tiny"""

import torch
from transformers import WhisperModel


def tiny() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    encoder = WhisperModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32, use_safetensors=True).encoder
    # Log-mel features lie within about this range.
    features = torch.rand(1, encoder.num_mel_bins, 3000, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return encoder, {"input_features": features}
