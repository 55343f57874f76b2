"""Builds the tokenizer that a GGUF file describes. What the file leaves unsaid is as llama.cpp has it."""

from dataclasses import dataclass
from typing import Any

import transformers
from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from sharkbench.errors import RequestError
from sharkbench.sources.gguf.header import Header

SPACE = "▁"
WITHOUT_TEXTS = "Give token ids with --inputs FILE.npz, or pass the checkpoint that it was made from."
SPECIAL_KEYS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
MATCHED_WHOLE = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
# A file often names only one of its end tokens, so llama.cpp knows them by their spelling too.
END_TOKENS = (
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<end_of_turn>", "<eos>",
)  # fmt: skip


@dataclass(frozen=True)
class Splitting:
    """How a byte-level vocabulary cuts a text into words. With `whole_words`, one that it has is never merged up."""

    patterns: tuple[str, ...]
    whole_words: bool = False
    adds_bos: bool = False
    composes_accents: bool = False


_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_ENDINGS, _SIGNS = "'s|'t|'re|'ve|'m|'ll|'d", r" ?[^\s\p{L}\p{N}]+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"


def _by_letters(digits: int) -> tuple[str]:
    return (rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+|\p{{N}}{{1,{digits}}}|{_SIGNS}[\r\n]*|{_SPACES}",)


def _by_case(digits: int, ending: str = "") -> tuple[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return (rf"{words}|\p{{N}}{{1,{digits}}}|{_SIGNS}[\r\n/]*|{_SPACES}",)


# By tokenizer.ggml.pre.
SPLITTINGS = {
    "gpt-2": Splitting((_GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact"), Splitting((r"\p{N}", _GPT2))),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "falcon3"), Splitting(_by_letters(3), True, True)),
    "dbrx": Splitting(_by_letters(3)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), Splitting(_by_letters(1), composes_accents=True)),
    "tekken": Splitting(_by_case(1), True, True),
    "gpt-4o": Splitting(_by_case(3, f"(?i:{_ENDINGS})?")),
}


class Vocabulary:
    def __init__(self, header: Header) -> None:
        self._name, self._template = header.name, header.metadata.get("tokenizer.chat_template")
        self._saved = {key.removeprefix("tokenizer.ggml."): each for key, each in header.metadata.items()}
        self._tokens: list[str] = self._saved.get("tokens", [])
        self._types = self._saved.get("token_type") or [TokenType.NORMAL] * len(self._tokens)
        self._ids = {token: number for number, token in enumerate(self._tokens)}
        self._whole = {
            token: kind for token, kind in zip(self._tokens, self._types, strict=False) if kind in MATCHED_WHOLE
        }

    def token_ids(self) -> dict[str, Any]:
        """As a config has them."""
        named = [self._id_of(key) for key in ("eos", "eot", "eom")]
        spelt = [self._ids[token] for token in END_TOKENS if token in self._whole]
        ends = [each for each in dict.fromkeys(named + spelt) if each is not None]
        end = ends if len(ends) > 1 else next(iter(ends), None)
        return {"bos_token_id": self._id_of("bos"), "eos_token_id": end, "pad_token_id": self._id_of("padding")}

    def tokenizer(self, strips_after_special_tokens: bool) -> Any:
        kind, splitting = self._saved.get("model"), self._saved.get("pre")
        if kind == "llama" and self._tokens:
            backend, adds_bos = self._sentencepiece(), True
        elif kind == "gpt2" and splitting in SPLITTINGS:
            backend, adds_bos = self._byte_level(SPLITTINGS[splitting]), SPLITTINGS[splitting].adds_bos
        else:
            what = f"the tokenizer {kind} with the pre-tokenizer {splitting}, which is not known"
            raise RequestError(f"{self._name} has {what if self._tokens else 'no tokenizer'}. {WITHOUT_TEXTS}")
        named = {name: self._tokens[n] for name, key in SPECIAL_KEYS.items() if (n := self._id_of(key)) is not None}
        unstripped = (named.get("unk_token"), named.get("bos_token"), "<|endoftext|>")
        for token, token_type in self._whole.items():
            strips = strips_after_special_tokens and kind == "llama" and token not in unstripped
            is_special = token_type != TokenType.USER_DEFINED
            backend.add_tokens([AddedToken(token, rstrip=strips, normalized=False, special=is_special)])
        added = {
            key: self._id_of(key)
            for key, usual in (("bos", adds_bos), ("eos", False))
            if self._saved.get(f"add_{key}_token", usual) and self._id_of(key) is not None
        }
        first, second = ([*["bos"] * ("bos" in added), text, *["eos"] * ("eos" in added)] for text in ("$A", "$B"))
        specials = [{"id": key, "ids": [n], "tokens": [self._tokens[n]]} for key, n in added.items() if n is not None]
        backend.post_processor = processors.TemplateProcessing(first, first + second, specials)
        return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=self._template, **named)

    def _id_of(self, key: str) -> int | None:
        usual = {"unknown": 0, "bos": 1, "eos": 2}.get(key) if self._saved.get("model") == "llama" else None
        number = self._saved.get(f"{key}_token_id", usual)
        return number if number in range(len(self._tokens)) else None

    def _byte_level(self, splitting: Splitting) -> Tokenizer:
        merges = [tuple(each.split(" ", 1)) for each in self._saved.get("merges", ())]
        backend = Tokenizer(models.BPE(self._ids, merges, ignore_merges=splitting.whole_words))
        if splitting.composes_accents:  # As the original does, though llama.cpp does not.
            backend.normalizer = normalizers.NFC()
        splits = [pre_tokenizers.Split(Regex(each), "isolated") for each in splitting.patterns]
        octets = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([*splits, octets]), decoders.ByteLevel()
        return backend

    def _sentencepiece(self) -> Tokenizer:
        """It has no list of merges: of all neighbours, those join that make the piece with the best score."""
        ids, scores = self._ids, self._saved.get("scores") or [0] * len(self._tokens)
        pieces = sorted((token for token in ids if token not in self._whole), key=lambda token: -scores[ids[token]])
        pairs = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
        merges = [(left, right) for left, right in pairs if left in ids and right in ids]
        unknown = None if (number := self._id_of("unknown")) is None else self._tokens[number]
        backend = Tokenizer(models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
        has_prefix = self._saved.get("add_space_prefix", True)
        prefix, unprefix = ([normalizers.Prepend(SPACE)], [decoders.Strip(" ", 1)]) if has_prefix else ([], [])
        backend.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE)])
        joining = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence(joining + unprefix)
        return backend
