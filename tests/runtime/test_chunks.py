"""Which calls take a prompt's tokens, seen through a fake call."""

import itertools

import numpy as np
import pytest

from sharkbench.core.generation import Generation
from sharkbench.core.signature import EntryPoint, Signature, TensorSpec
from sharkbench.scenarios.generation.decoding.chunks import cheapest_calls
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.decoding.prefix_cache import reusable_prefix
from tests.support import left_padded

WIDTHS = {"prefill": 128, "prefill_16": 16}


class Recorded:
    """Its cache holds the tokens themselves, and a row's logit is its last token."""

    def __init__(self, widths, batch=1, beams=1):
        shapes = {name: (batch, width) for name, width in widths.items()} | {"decode": (batch * beams, 1)}
        self.entries = {
            name: EntryPoint(tuple(TensorSpec(each, "int64", shape) for each in ("input_ids", "positions")), ())
            for name, shape in shapes.items()
        }
        signature = Signature(self.entries, generation=Generation(batch, beams, 400, 999, (2,), 0))
        self.decoder, self.calls, self.rows = (
            CompiledDecoder(signature, self.call),
            [],
            [[] for _ in range(batch * beams)],
        )

    def call(self, name, inputs):
        if name == "reorder":
            self.rows = [self.rows[source].copy() for source in inputs["sources"]]
            return {}
        self.calls.append(name)
        ids, positions = self.entries[name].bind(inputs).values()
        for row, tokens, places in zip(self.rows[:: len(self.rows) // len(ids)], ids, positions, strict=True):
            for token, place in zip(tokens[places >= 0], places[places >= 0], strict=True):
                assert place <= len(row)
                row[place:] = [token]
        return {"logits": ids[:, -1:]}


@pytest.mark.parametrize(
    ("widths", "lengths", "calls"),
    [
        (WIDTHS, [1], ["prefill_16"]),
        (WIDTHS, [16], ["prefill_16"]),
        (WIDTHS, [18], ["prefill_16", "decode", "decode"]),
        (WIDTHS, [19], ["prefill_16"] * 2),
        (WIDTHS, [80], ["prefill_16"] * 5),
        (WIDTHS, [83], ["prefill"]),
        (WIDTHS, [145], ["prefill", "prefill_16", "decode"]),
        (WIDTHS, [18, 2], ["prefill_16", "decode", "decode"]),
        (WIDTHS, [18, 1], ["prefill_16"] * 2),
        ({"prefill": 128}, [5], ["prefill"]),
        ({"prefill": 128}, [129, 40], ["prefill", "decode"]),
        ({"prefill": 128}, [131], ["prefill"] * 2),
    ],
)
@pytest.mark.parametrize("beams", [1, 3])
def test_a_prompt_takes_the_cheapest_calls(widths, lengths, calls, beams):
    model = Recorded(widths, len(lengths), beams)
    prompts = [list(range(200 * row + 1, 200 * row + 1 + length)) for row, length in enumerate(lengths)]
    assert model.decoder.prefill(left_padded(prompts)).tolist() == [prompt[-1:] for prompt in prompts]
    assert model.calls == calls
    assert model.rows == [prompt for prompt in prompts for _ in range(beams)]


def test_only_what_follows_the_cached_tokens_goes_in():
    model, tokens = Recorded(WIDTHS, batch=2, beams=2), list(range(1, 103))
    model.decoder.extend([*tokens[:100], *[777] * 9], 0)
    assert model.decoder.extend(tokens[:101], 100).tolist() == [101]
    assert model.decoder.append(102, 101).tolist() == [102]
    assert (model.calls, model.rows[0]) == (["prefill", "prefill_16", "decode"], tokens)


def test_no_mix_of_calls_is_cheaper():
    widths = {"prefill": 50, "prefill_16": 16, "prefill_24": 24}
    mixes = np.array(list(itertools.product(range(4), range(10), range(7), range(3))))
    room, costs = mixes @ [50, 16, 24, 1], mixes @ [58, 24, 32, 8]
    for tokens in range(1, 150):
        calls = cheapest_calls(widths, tokens, 2)
        assert sum(width for _, width in calls) >= tokens
        assert sum(8 + widths.get(name, 0) for name, _ in calls) == costs[room >= tokens].min()


@pytest.mark.parametrize(
    ("cached", "kv_cache", "recurrent"),
    [([], 0, 0), ([1, 2], 2, 2), ([1, 2, 3], 2, 0), ([1, 2, 3, 4], 2, 0), ([1, 9], 1, 0), ([9, 2], 0, 0)],
)
def test_a_recurrent_state_is_never_wound_back(cached, kv_cache, recurrent):
    assert [reusable_prefix(cached, [1, 2, 3], each) for each in (False, True)] == [kv_cache, recurrent]
