"""The transformer fusions that `--engine-option ort.NAME` switches."""

from sharkbench.core.limits import SWITCH, EngineOption

FUSIONS = {
    "gelu": EngineOption(SWITCH, "GELU as one op; off also ends its bias form"),
    "layer_norm": EngineOption(SWITCH, "layer norm as one op; off also ends its skip and embedding forms"),
    "attention": EngineOption(SWITCH, "attention as one op"),
    "skip_layer_norm": EngineOption(SWITCH, "a residual joins the layer norm after it"),
    "embed_layer_norm": EngineOption(SWITCH, "the embeddings' lookups and sum join the layer norm after them"),
    "bias_gelu": EngineOption(SWITCH, "a bias joins the GELU after it"),
    "bias_skip_layer_norm": EngineOption(SWITCH, "a bias joins the skip layer norm after it"),
    "gelu_approximation": EngineOption(SWITCH[::-1], "GELU by tanh, which may miss fp32's bound"),
    "mask_format": EngineOption(
        ("bias", "raw", "index", "none"),
        "fused attention gets the model's additive mask, attention_mask itself, each row's length, or no mask",
    ),
}
