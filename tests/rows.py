"""Tiny models that read words, and seeded rows for them."""

import csv
import random

import transformers

from tests import tiny

WORDS = [f"{first}{second}" for first in "bdfgklmnp" for second in ("a", "e", "i", "o", "u", "ar", "el", "in", "on")]
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ANIMALS = {"id2label": {0: "cat", 1: "Dog", 2: "sea bird"}}
TAGS = {"id2label": dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))}


def save_with_words(class_name, folder, **changes):
    """With BERT's kind of tokenizer, which marks a pair's two texts and a word's later pieces."""
    tiny.model(class_name, **changes).save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate([*SPECIALS, *WORDS, "##s", ".", ","])}
    tokenizer = transformers.BertTokenizer(vocabulary)
    tokenizer.model_max_length = tiny.POSITIONS
    tokenizer.save_pretrained(folder)
    return folder


def sentences(count, seed=0, longest=12):
    drawn = random.Random(seed)
    return [" ".join(drawn.choices(WORDS, k=drawn.randint(3, longest))) for _ in range(count)]


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path
