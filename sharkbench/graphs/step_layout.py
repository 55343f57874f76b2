"""What the exported graphs of a generation task are, and how their inputs are made."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sharkbench.core.generation import Generation
from sharkbench.core.signature import Arrays
from sharkbench.files.documents import Stored, read_document, write_document
from sharkbench.scenarios.generation.decoding.decoder import aligned

FORMAT_VERSION = 1
STEP_FILE, ENCODER_FILE, DOCUMENT_FILE = "model.onnx", "encoder.onnx", "graph.json"


@dataclass(frozen=True)
class Layout(Stored):
    """`caches` holds each one's heads and features. `crosses` are outputs of the encoder and inputs of a step.

    With `shares_buffers`, a step writes into a cache of full capacity. Otherwise it gives a longer copy.
    """

    generation: Generation
    caches: dict[str, list[int]]
    crosses: list[str]
    shares_buffers: bool

    def save(self, folder: Path) -> None:
        write_document(folder / DOCUMENT_FILE, FORMAT_VERSION, asdict(self))

    @classmethod
    def open(cls, folder: Path) -> "Layout":
        return read_document(folder / DOCUMENT_FILE, FORMAT_VERSION, cls.from_json)


def holds_steps(folder: Path) -> bool:
    """Whether its graphs are a generation's, and not those of a forward pass."""
    return read_document(folder / DOCUMENT_FILE, FORMAT_VERSION, lambda data: "caches" in data)


def present(name: str) -> str:
    return f"present.{name}"


class Positions:
    """Makes each step's small inputs. `seen` holds the position of every token so far, padding included."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation

    def first(self, prompt: Arrays) -> Arrays:
        """Prompts are padded on the right, as GroupQueryAttention needs."""
        if self._generation.start_token is not None:
            self.seen = np.zeros((self._generation.rows, 1), np.int64)
            ids = self.seen + self._generation.start_token
        else:
            ids, self.seen = aligned(prompt, prompt["attention_mask"].sum(axis=1).max(), right=False)
        self.latest = self.seen.max(axis=1)
        return self._inputs(ids, self.seen, self.latest)

    def spread(self) -> None:
        """From a row for each prompt to a row for each beam."""
        beams = self._generation.rows // len(self.seen)
        self.seen, self.latest = self.seen.repeat(beams, axis=0), self.latest.repeat(beams)

    def next(self, tokens: np.ndarray) -> Arrays:
        self.latest = self.latest + 1
        self.seen = np.hstack([self.seen, self.latest[:, None]])
        return self._inputs(np.array(tokens, np.int64)[:, None], self.latest[:, None], np.zeros_like(self.latest))

    def _inputs(self, ids: np.ndarray, positions: np.ndarray, last: np.ndarray) -> Arrays:
        return {
            "input_ids": ids,
            "positions": positions,
            "last": last,
            "seen": self.seen,
            "latest": self.latest.astype(np.int32),
            "total": np.array([self.seen.shape[1]], np.int32),
        }
