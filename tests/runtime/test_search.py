"""The searches against Transformers', on a model with so few tokens that answers end early and often."""

import numpy as np
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sharkbench.core.generation import Generation
from sharkbench.scenarios.generation.decoding.search import Rules, search
from tests.support import transformers_tokens, until_end

TOKENS = 14


class Uncached:
    def __init__(self, model, generation, prompts):
        self.model, self.generation, self.rows = model, generation, prompts.repeat(generation.num_beams, axis=0)

    def logits(self):
        return self.model(torch.from_numpy(self.rows)).logits[:, -1].numpy(force=True)

    def decode(self, tokens):
        self.rows = np.hstack([self.rows, tokens[:, None]])
        return self.logits()

    def reorder(self, sources):
        self.rows = self.rows[sources]


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 4), st.integers(1, 12), st.sampled_from([[2], [2, 3]]))
def test_the_same_tokens(seed, batch, beams, steps, ends):
    torch.manual_seed(seed)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": TOKENS, "initializer_range": 0.5}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=ends, pad_token_id=1)
    model, prompts = transformers.GPT2LMHeadModel(config).eval(), torch.randint(4, TOKENS, (batch, 3)).numpy()
    decoder = Uncached(model, Generation(batch, beams, 99, TOKENS, tuple(ends), 1), prompts)
    found = search(decoder, decoder.logits()[::beams], Rules(steps, ends, beams))
    assert until_end(found, model) == transformers_tokens(model, {"input_ids": prompts}, steps, beams)
