"""Postprocessing: for each task, what turns the model's outputs into an answer."""

from sharkbench.core.tasks import SENTENCE_EMBEDDING, TWO_TOWERS
from sharkbench.processing.readers.base import Postprocessor
from sharkbench.processing.readers.embeddings import read_embedding
from sharkbench.processing.readers.labels import read_labels
from sharkbench.processing.readers.places import read_objects, read_segments
from sharkbench.processing.readers.tokens import read_entities, read_masks
from sharkbench.processing.readers.transcript import read_transcript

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
