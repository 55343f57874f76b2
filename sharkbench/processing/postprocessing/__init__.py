"""Postprocessing: for each task, what turns the model's outputs into an answer."""

from sharkbench.core.tasks import SENTENCE_EMBEDDING, TWO_TOWERS
from sharkbench.processing.postprocessing.base import Postprocessor
from sharkbench.processing.postprocessing.embeddings import read_embedding
from sharkbench.processing.postprocessing.labels import read_labels
from sharkbench.processing.postprocessing.places import read_objects, read_segments
from sharkbench.processing.postprocessing.tokens import read_entities, read_masks
from sharkbench.processing.postprocessing.transcript import read_transcript

POSTPROCESSORS: dict[str, Postprocessor] = {
    **dict.fromkeys(("text-classification", "image-classification", "audio-classification"), read_labels),
    **dict.fromkeys(
        ("feature-extraction", "image-feature-extraction", SENTENCE_EMBEDDING, *TWO_TOWERS), read_embedding
    ),
    "token-classification": read_entities,
    "fill-mask": read_masks,
    "automatic-speech-recognition": read_transcript,
    "object-detection": read_objects,
    "image-segmentation": read_segments,
}
