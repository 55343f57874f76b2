"""Embeddings: pooled, normalised and quantised."""

import numpy as np

from sharkbench.core.tasks import SENTENCE_EMBEDDING, TEXT, TWO_TOWERS
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.pooling import declared_modes, pooled
from sharkbench.processing.postprocessing.base import PostprocessOptions, Prediction, averaged


def read_embedding(context: Context, item: Item, pieces: list[Piece], options: PostprocessOptions) -> Prediction:
    outputs = pieces[0].outputs
    if context.task in TWO_TOWERS:
        embedding = unit(averaged(pieces, f"{item.kind}_embeds"))
    elif context.task == SENTENCE_EMBEDDING:
        embedding = outputs["sentence_embedding"].copy()
    elif item.kind == TEXT:
        embedding = _pooled_here(context, outputs["last_hidden_state"][: len(pieces[0].inputs["input_ids"])])
    elif "pooler_output" in outputs:
        embedding = outputs["pooler_output"].flatten()
    else:  # The first token of a transformer, or the mean of a map of features.
        states = outputs["last_hidden_state"]
        embedding = states[0].copy() if states.ndim == 2 else states.mean((1, 2))
    stored = quantise(embedding, options.embedding_type)
    return Prediction({"embedding": stored}, {"embeddings": stored}, embedding=embedding)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def quantise(embedding: np.ndarray, embedding_type: str) -> np.ndarray:
    """Each is scaled by itself, which keeps its direction and makes it independent of the rest of the batch."""
    if embedding_type == "bits":
        return np.packbits(embedding > 0)
    if embedding_type == "float32":
        return embedding
    levels = np.round(embedding * (127 / max(np.abs(embedding).max(), 1e-30)))
    return (levels + 128 * (embedding_type == "uint8")).astype(embedding_type)


def _pooled_here(context: Context, states: np.ndarray) -> np.ndarray:
    pooling, *later = context.steps
    if any(step.kind == "Dense" for step in later):
        raise RequestError(f"This model has a layer after its pooling. Compile with --task {SENTENCE_EMBEDDING}.")
    mask = np.ones((1, len(states)), np.float32)
    (embedding,) = pooled(states[None], mask, context.resolved.pooling or declared_modes(context.folder, pooling), np)
    return (unit(embedding) if later else embedding)[: context.resolved.truncate_dim]
