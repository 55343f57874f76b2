"""The tasks' names, as the Hub has them where it has one."""

SENTENCE_EMBEDDING = "sentence-similarity"
TEXT_CLASSIFICATION, QUESTION_ANSWERING = PAIRED_TASKS = ("text-classification", "question-answering")
IMAGE_AND_TEXT, AUDIO_AND_TEXT = "zero-shot-image-classification", "zero-shot-audio-classification"
TWO_TOWERS = (IMAGE_AND_TEXT, AUDIO_AND_TEXT)
ALIASES = {
    "text-ranking": TEXT_CLASSIFICATION,
    "zero-shot-classification": TEXT_CLASSIFICATION,
    "sentence-embedding": SENTENCE_EMBEDDING,
    "image-text-embedding": IMAGE_AND_TEXT,
    "audio-text-embedding": AUDIO_AND_TEXT,
    "semantic-segmentation": "image-segmentation",
}
# With what each has a label for.
TRAINED_TASKS = {
    "text-classification": "rows",
    "token-classification": "tokens",
    "fill-mask": "masked tokens",
    "causal-lm": "next tokens",
    "image-classification": "rows",
}
# What users give, and the names of the towers' entry points.
TEXT, IMAGE, AUDIO = KINDS = ("text", "image", "audio")
MAIN_INPUTS = {"input_ids": TEXT, "pixel_values": IMAGE, "input_values": AUDIO, "input_features": AUDIO}
EMBEDDING_TYPES = ("float32", "int8", "uint8", "bits")
# Each with the component of a Diffusers pipeline that it runs.
DIFFUSION_PARTS = {
    **dict.fromkeys(("unet", "unet-controlnet", "unet-ip-adapter"), "unet"),
    "text-encoder": "text_encoder",
    "text-encoder-2": "text_encoder_2",
    "vae-decoder": "vae",
    "controlnet": "controlnet",
}
