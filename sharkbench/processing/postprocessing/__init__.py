"""Postprocessing: for each task, what turns the model's outputs into an answer, and the options that it reads."""

from sharkbench.core.tasks import QUESTION_ANSWERING, SENTENCE_EMBEDDING, TEXT_CLASSIFICATION, TWO_TOWERS
from sharkbench.processing.postprocessing.base import Postprocessor
from sharkbench.processing.postprocessing.embeddings import read_embedding
from sharkbench.processing.postprocessing.labels import read_labels
from sharkbench.processing.postprocessing.places import read_objects, read_segments
from sharkbench.processing.postprocessing.spans import read_span
from sharkbench.processing.postprocessing.tokens import read_entities, read_masks
from sharkbench.processing.postprocessing.transcript import read_transcript

EMBEDDERS = ("feature-extraction", "image-feature-extraction", SENTENCE_EMBEDDING, *TWO_TOWERS)
POSTPROCESSORS: dict[str, tuple[Postprocessor, tuple[str, ...]]] = {
    TEXT_CLASSIFICATION: (read_labels, ("top_k", "candidate_labels", "hypothesis_template", "multi_label")),
    **dict.fromkeys(("image-classification", "audio-classification"), (read_labels, ("top_k",))),
    **dict.fromkeys(EMBEDDERS, (read_embedding, ("embedding_type",))),
    "token-classification": (read_entities, ()),
    QUESTION_ANSWERING: (read_span, ("top_k",)),
    "fill-mask": (read_masks, ("top_k",)),
    "automatic-speech-recognition": (read_transcript, ()),
    "object-detection": (read_objects, ("threshold",)),
    "image-segmentation": (read_segments, ()),
}
