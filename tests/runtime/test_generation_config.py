"""A checkpoint's generation config against Transformers. The logits are PyTorch's, so that nothing is compiled."""

import copy
import json
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sharkbench import RequestError
from sharkbench.core.generation import PADDING, PREFILL, Generation
from sharkbench.core.signature import EntryPoint, Signature, TensorSpec
from sharkbench.processing.text import Tokenizer
from sharkbench.scenarios.generation.decoding.generate import generate
from sharkbench.scenarios.generation.decoding.logits_processors import LogitsProcessors, Prompt
from sharkbench.scenarios.generation.decoding.stopping_criteria import ends_at_stop_string
from sharkbench.scenarios.generation.model.config import followed_settings, unfollowed_settings
from tests import tiny
from tests.support import left_padded, load_model

# So few that n-grams recur, and answers end early and often.
TOKENS, END, CAPACITY = 14, 2, 30
WORDS = st.lists(st.integers(2, TOKENS - 1), min_size=1, max_size=3)
PROMPTS = st.lists(st.lists(st.integers(4, TOKENS - 1), min_size=1, max_size=5), min_size=1, max_size=2)
PENALTY = st.sampled_from([0.6, 1.0, 1.7])
PROCESSORS = {
    "repetition_penalty": PENALTY,
    "encoder_repetition_penalty": PENALTY,
    "no_repeat_ngram_size": st.integers(0, 3),
    "encoder_no_repeat_ngram_size": st.integers(0, 3),
    "min_length": st.integers(0, 9),
    "min_new_tokens": st.integers(0, 5),
    "bad_words_ids": st.lists(WORDS, max_size=2).map(lambda words: [*words, [5, 6]]),
    "sequence_bias": st.lists(st.tuples(WORDS, st.sampled_from([-2.0, 1.5])).map(list), min_size=1, max_size=4),
    "suppress_tokens": st.sampled_from([[4], [7, 900]]),
    "begin_suppress_tokens": st.sampled_from([[END], [8, 9, 10]]),
    "forced_bos_token_id": st.sampled_from([0, 11]),
    "forced_eos_token_id": st.just(END),
    "exponential_decay_length_penalty": st.sampled_from([[0, 1.1], [2, 1.6]]),
    "remove_invalid_values": st.booleans(),
    "renormalize_logits": st.booleans(),
}
SEARCH = {
    "max_new_tokens": st.integers(1, 7),
    "length_penalty": st.sampled_from([-1.0, 0.0, 0.6, 2.0]),
    "early_stopping": st.sampled_from([True, False, "never"]),
}


class Uncached:
    """A Decoder that runs each row whole at each step."""

    def __init__(self, model, generation):
        self.model, self.generation = model, generation

    def prefill(self, prompt):
        beams, start = self.generation.num_beams, self.generation.start_token
        self.inputs = {name: torch.from_numpy(array.repeat(beams, axis=0)) for name, array in prompt.items()}
        if start is None:
            self.rows = [ids[mask > 0].tolist() for ids, mask in zip(*self.inputs.values(), strict=True)]
        else:
            self.rows = [[start]] * self.generation.rows
        return self._logits()[::beams]

    def decode(self, tokens):
        self.rows = [[*row, token] for row, token in zip(self.rows, tokens.tolist(), strict=True)]
        return self._logits()

    def reorder(self, sources):
        self.rows = [self.rows[source] for source in sources]

    @torch.no_grad()
    def _logits(self):
        if self.generation.has_encoder:
            return self.model(**self.inputs, decoder_input_ids=torch.tensor(self.rows)).logits[:, -1].numpy()
        ids, mask = map(torch.from_numpy, left_padded(self.rows).values())
        return self.model(ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).relu()).logits[:, -1].numpy()


@cache
def built(has_encoder):
    torch.manual_seed(3)
    if has_encoder:
        config = transformers.BartConfig(**tiny.STACKS | {"vocab_size": TOKENS}, **tiny.TOKENS)
        return transformers.BartForConditionalGeneration(config).eval()
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": TOKENS, "initializer_range": 0.5}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **tiny.TOKENS)).eval()


def saving(model, **saved):
    model.generation_config = transformers.GenerationConfig(**tiny.TOKENS | saved, decoder_start_token_id=1)
    return model


def ours(model, inputs, changes=(), detokenize=None, **options):
    saved, main = model.generation_config, next(iter(inputs))
    ends = tuple(np.ravel(saved.eos_token_id).tolist())
    generation = Generation(
        len(inputs[main]),
        saved.num_beams or 1,
        getattr(model.config, "max_target_positions", CAPACITY),
        model.config.vocab_size,
        ends,
        0,
        1 if model.config.is_encoder_decoder else None,
        config=followed_settings(model),
    )
    spec = TensorSpec(main, str(inputs[main].dtype), inputs[main].shape)
    signature = Signature({PREFILL: EntryPoint((spec,), ())}, generation=generation)
    rows = generate(
        Uncached(model, generation), signature, inputs, detokenize, generation.config | dict(changes), **options
    )
    return [row[row != PADDING].tolist() for row in rows]


def theirs(model, prompt, **options):
    (row,) = model.generate(torch.tensor([prompt]), attention_mask=torch.ones(1, len(prompt), dtype=int), **options)
    return row[1 if model.config.is_encoder_decoder else len(prompt) :].tolist()


@settings(max_examples=300)
@given(st.fixed_dictionaries({}, optional=PROCESSORS), st.booleans(), WORDS, st.lists(st.integers(2, 6), max_size=6))
def test_each_steps_scores(saved, has_encoder, source, answer):
    model, length = saving(built(has_encoder), **saved), 5
    before = [1] if has_encoder else source
    config = copy.deepcopy(model.generation_config)
    config.max_length = len(before) + length
    config.min_length = len(before) + saved["min_new_tokens"] if "min_new_tokens" in saved else config.min_length
    model._prepare_special_tokens(config, device="cpu")
    processors = model._get_logits_processor(config, len(before), torch.tensor([source]), device="cpu")
    scores = np.random.default_rng(len(answer)).normal(0, 2, TOKENS).astype(np.float32)
    expected = processors(torch.tensor([before + answer]), torch.tensor(scores[None]))[0].numpy()
    generation = Generation(1, 1, CAPACITY, TOKENS, (END,), 0)
    with np.errstate(invalid="ignore"):
        LogitsProcessors(followed_settings(model), generation).apply(Prompt(source, before, length), answer, scores)
    np.testing.assert_allclose(scores, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Unfeasible length")
@settings(max_examples=100)
@given(
    st.fixed_dictionaries(
        {
            "max_length": st.integers(6, 10),
            "num_beams": st.integers(1, 3),
            "eos_token_id": st.sampled_from([2, [2, 3]]),
        },
        optional=PROCESSORS | SEARCH,
    ),
    st.booleans(),
    PROMPTS,
)
def test_each_prompt_gets_the_answer_that_transformers_gives_it(saved, has_encoder, prompts):
    if saved.get("no_repeat_ngram_size") == 1:  # It could leave no token to choose.
        saved["no_repeat_ngram_size"] = 2
    model, inputs = saving(built(has_encoder), **saved), left_padded(prompts)
    if has_encoder:
        inputs = {name: array[:, ::-1].copy() for name, array in left_padded([row[::-1] for row in prompts]).items()}
    assert ours(model, inputs) == [theirs(model, prompt) for prompt in prompts]


def test_the_callers_length_replaces_the_checkpoints():
    model, inputs = saving(built(False), max_length=3, suppress_tokens=[END], forced_eos_token_id=3), [[4, 5, 6]]
    assert ours(model, left_padded(inputs), max_new_tokens=6) == [theirs(model, inputs[0], max_new_tokens=6)]
    with pytest.raises(RequestError, match=r"max_length of 3 .* max_new_tokens"):
        ours(model, left_padded(inputs))


@pytest.mark.parametrize("saved", [{}, {"num_beams": 2}, {"max_length": CAPACITY + 1}, {"forced_eos_token_id": END}])
def test_a_full_cache_that_cuts_an_answer_is_an_error(saved):
    model, inputs = saving(built(False), min_length=CAPACITY, **saved), left_padded([[4] * (CAPACITY - 3)])
    with pytest.raises(RequestError, match=r"filled up after 3 new tokens.*--prompt-len 27 --new-tokens 33"):
        ours(model, inputs)
    assert len(ours(model, inputs, max_new_tokens=3)[0]) == len(ours(model, inputs, {"max_length": CAPACITY})[0]) == 3


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    folder = tiny.save_tokenizer(tmp_path_factory.mktemp("tokenizer"))
    backend = transformers.AutoTokenizer.from_pretrained(folder)
    backend.add_tokens(["ab", "bab", "aab"])
    backend.save_pretrained(folder)
    return Tokenizer(folder), backend


@settings(max_examples=150)
@given(st.lists(st.sampled_from(["a", "b", "ab", "bab", "aab", "Ġ", "Ã", "©", "<s>"]), min_size=1, max_size=6))
def test_stop_strings_end_where_transformers_ends(tokenizers, pieces):
    (own, reference), strings = tokenizers, ["ba", " aa", "é", "b<s"]
    tokens = reference.convert_tokens_to_ids(pieces)
    expected = transformers.StopStringCriteria(reference, strings)(torch.tensor([tokens]), None).item()
    assert ends_at_stop_string({"stop_strings": strings}, own.decode_all, tokens) == expected


@pytest.mark.parametrize("beams", [1, 3])
def test_a_stop_string_ends_a_search(tokenizers, beams):
    (own, reference), prompt = tokenizers, [7, 8, 9]
    model = saving(built(False), max_new_tokens=8, suppress_tokens=[0, 1, 2, 4, 5], num_beams=beams, length_penalty=0.0)
    whole = theirs(model, prompt)
    model.generation_config.stop_strings = reference.decode(whole[2:4])
    (found,) = ours(model, left_padded([prompt]), detokenize=own.decode_all)
    assert found == theirs(model, prompt, tokenizer=reference)
    assert len(found) < len(whole)


@pytest.mark.parametrize(
    ("saved", "language"),
    [
        ({}, None),
        ({}, "Hindi"),
        ({"language": "hindi", "task": "translate"}, None),
        ({"language": "<|de|>", "num_beams": 2, "repetition_penalty": 1.5}, None),
        ({"language": "de", "task": "translate"}, "en"),
        ({"task": "translate"}, None),
        ({"forced_decoder_ids": [[1, None], [2, 94]]}, None),
        ({"forced_decoder_ids": [[1, 92], [2, 94], [3, 98]]}, None),
        ({"forced_decoder_ids": [[1, 92], [2, 94], [3, 98]]}, "de"),
    ],
    ids=str,
)
def test_whispers_language_and_task(saved, language):
    model = saving(
        tiny.model("WhisperForConditionalGeneration"),
        lang_to_id={"<|en|>": 90, "<|de|>": 91, "<|hi|>": 92},
        task_to_id={"transcribe": 93, "translate": 94},
        no_timestamps_token_id=98,
        suppress_tokens=[END, *range(60, 99)],
        max_length=8,
        **saved,
    )
    features = torch.randn(1, 8, 100)
    found = ours(model, {"input_features": features.numpy()}, {"language": language} if language else {})
    assert found == model.generate(features, language=language).tolist()


@pytest.mark.parametrize(
    "saved",
    [
        {"guidance_scale": 1.5},
        {"penalty_alpha": 0.6},
        {"token_healing": True},
        {"max_time": 2.0},
        {"force_words_ids": [[5]]},
        {"watermarking_config": {"bias": 2.0}},
        {"return_timestamps": True},
        {"a_setting_of_the_future": 3},
    ],
    ids=str,
)
def test_a_setting_that_is_not_followed_is_refused_by_name(saved):
    neutral = {"do_sample": True, "temperature": 0.7, "num_beam_groups": 1, "diversity_penalty": 0.0, "use_cache": True}
    names = unfollowed_settings(saving(built(False), **neutral, **saved))
    assert names == tuple(saved)
    decoder = Uncached(built(False), Generation(1, 1, CAPACITY, TOKENS, (END,), 0, unfollowed=names))
    with pytest.raises(RequestError, match=f"sets {names[0]}, which"):
        generate(decoder, Signature({}), {}, None, {})


def test_building_says_that_a_setting_will_be_refused(tmp_path):
    folder = tiny.save("GPT2LMHeadModel", tmp_path / "model")
    (folder / "generation_config.json").write_text('{"guidance_scale": 1.5}')
    workload = load_model(folder, tmp_path, task="text-generation", prompt_len=4, new_tokens=2)
    assert any("refuse" in note and "guidance_scale" in note for note in workload.notes)


def test_older_fields_of_config_json_count_only_without_a_generation_config(tmp_path):
    folder, older = tiny.save("GPT2LMHeadModel", tmp_path / "model"), {"num_beams": 3, "no_repeat_ngram_size": 2}
    for name, more in (("config.json", older), ("generation_config.json", {"a_setting_of_the_future": 3})):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | more))
    generation = load_model(folder, tmp_path, full_size=True).generation
    assert (generation.num_beams, generation.config, generation.unfollowed) == (1, {}, ("a_setting_of_the_future",))
    (folder / "generation_config.json").unlink()
    generation = load_model(folder, tmp_path, full_size=True).generation
    assert (generation.num_beams, generation.config, generation.unfollowed) == (3, older, ())
