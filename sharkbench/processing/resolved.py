"""How a model's own library prepares its inputs and reads its outputs, as found when it was compiled."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from sharkbench.core.tasks import SENTENCE_EMBEDDING
from sharkbench.errors import RequestError
from sharkbench.processing.files import read_settings
from sharkbench.processing.pooling import SETTINGS_FILE, default_prompt

RESOLVED_FILE = "resolved.json"
EMBEDDING_TASKS = ("feature-extraction", SENTENCE_EMBEDDING)
# Some models keep so many of their positions for padding.
RESERVED_POSITIONS = 2


@dataclass(frozen=True)
class Resolved:
    # The most tokens that the library reads of a text.
    max_length: int | None = None
    truncates: bool = True
    truncation_side: str = "right"
    # A prompt or a chat template goes around each text. A template may strip it, and its last tokens are never cut.
    prefix: str = ""
    suffix: str = ""
    strips: bool = False
    suffix_ids: list[int] = field(default_factory=list)
    add_special_tokens: bool = True
    split_special_tokens: bool = False
    # Whether the model gets token_type_ids that tell a pair's two texts apart.
    has_types: bool | None = None
    # By their names in a chat template, such as bos_token.
    special_tokens: dict[str, str] = field(default_factory=dict)
    mask_token_id: int | None = None
    # Whether decoding drops the space before punctuation: Transformers' clean_up_tokenization_spaces.
    cleans_spaces: bool = False
    pooling: list[str] | None = None
    truncate_dim: int | None = None
    # A reranker's, by its name in torch.nn.
    activation: str | None = None
    # The height and width that a photo of 4:3 gets, and the most that either may be if they follow its shape.
    image_size: list[int] | None = None
    longest_side: int | None = None
    # Why texts cannot be answered as the library would.
    refusal: str | None = None
    # These two are only for a model whose library was not asked.
    lowers: bool = False
    reserved_positions: int = 0

    def save(self, folder: Path) -> None:
        (folder / RESOLVED_FILE).write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def open(cls, folder: Path) -> "Resolved":
        saved = read_settings(folder, RESOLVED_FILE)
        return cls(**{each.name: saved[each.name] for each in fields(cls) if each.name in saved})

    @classmethod
    def for_text(cls, folder: Path, task: str) -> "Resolved":
        """An Artifact of release 0.1.0 holds only the checkpoint's own files."""
        if (folder / RESOLVED_FILE).exists():
            return cls.open(folder).unless_refused()
        config, settings = read_settings(folder, "config.json"), read_settings(folder, SETTINGS_FILE)
        tokenizer = read_settings(folder, "tokenizer_config.json")
        positions = (config.get("text_config") or config).get("max_position_embeddings")
        lengths = (settings.get("max_seq_length") or tokenizer.get("model_max_length"), positions)
        max_length = min((int(each) for each in lengths if each and each > 0), default=None)
        return cls(
            max_length,
            truncation_side=tokenizer.get("truncation_side", "right"),
            prefix=default_prompt(folder) if task in EMBEDDING_TASKS else "",
            lowers=settings.get("do_lower_case", False),
            reserved_positions=RESERVED_POSITIONS * (max_length == positions),
        )

    def unless_refused(self) -> "Resolved":
        if self.refusal:
            raise RequestError(self.refusal)
        return self

    def wrapped(self, text: str) -> str:
        text = self.prefix + (text.strip() if self.strips else text) + self.suffix
        return text.lower() if self.lowers else text
