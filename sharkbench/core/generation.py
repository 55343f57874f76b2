"""What the loops that generate tokens know about a model."""

from dataclasses import dataclass
from typing import Any

from sharkbench.files.documents import Stored

PREFILL, DECODE, REORDER = "prefill", "decode", "reorder"
# The position of a token that only fills a row.
PADDING = -1
# A cache's slots come in whole blocks, so that a vector of them never passes its end.
SLOT_BLOCK = 16


@dataclass(frozen=True)
class Generation(Stored):
    """The cache has `num_beams` rows for each of `batch_size` prompts, and a row holds `capacity` tokens.

    An encoder-decoder has a `start_token`. Its prompt goes to the encoder, and takes none of the capacity.

    `limit` is the most tokens that the model itself takes. `config` holds the checkpoint's generation settings under
    Transformers' names, and is None in an Artifact from before they were stored. `unfollowed` names those that would
    change an answer and that the runtime lacks. One that `is_recurrent` keeps a state that cannot be wound back.
    """

    batch_size: int
    num_beams: int
    capacity: int
    vocabulary: int
    end_tokens: tuple[int, ...]
    pad_token: int
    start_token: int | None = None
    audio_seconds: float | None = None
    limit: int | None = None
    config: dict[str, Any] | None = None
    unfollowed: tuple[str, ...] = ()
    is_recurrent: bool = False

    @property
    def rows(self) -> int:
        return self.batch_size * self.num_beams

    @property
    def has_encoder(self) -> bool:
        return self.start_token is not None
