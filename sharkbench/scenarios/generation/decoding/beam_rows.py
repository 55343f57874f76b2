"""Maps each beam to its row of the KV cache, so that reordering beams copies few rows."""

import numpy as np


class BeamRows:
    """A beam that goes on keeps its row. Only one that splits is copied, over one that ended."""

    def __init__(self, rows: int) -> None:
        self._of_beams = np.arange(rows)

    def in_cache_order(self, tokens: np.ndarray) -> np.ndarray:
        return np.asarray(tokens, np.int64)[self._of_beams.argsort()]

    def in_beam_order(self, logits: np.ndarray) -> np.ndarray:
        return logits if (np.diff(self._of_beams) == 1).all() else logits[self._of_beams]

    def reorder(self, sources: np.ndarray) -> list[tuple[int, int]]:
        """The copies to make, as (to, from). No row is both."""
        places, rows = self._of_beams[sources], np.arange(len(sources))
        survivors = np.unique(places, return_index=True)[1]
        # Both are in order of their prompts, and each prompt has as many of one as of the other.
        splits, vacant = np.setdiff1d(rows, survivors), np.setdiff1d(rows, places)
        copies = list(zip(vacant.tolist(), places[splits].tolist(), strict=True))
        places[splits] = vacant
        self._of_beams = places
        return copies
