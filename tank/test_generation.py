"""Real checkpoints give Transformers' tokens. It needs espeak-ng. Run it with: tools/test tank/test_generation.py"""

import subprocess

import pytest
import transformers

import sharkbench
from sharkbench.processing.audio import WhisperFeatureExtractor
from sharkbench.runtime.session import Session
from tests import tiny
from tests.support import SHARKBENCH, run_cli, transformers_reply, transformers_tokens, until_end

NEW_TOKENS = 48
TEXTS = ["translate English to German: The weather in the mountains changes quickly in spring.", "The capital of Peru"]
SPOKEN = "Please call me tomorrow morning, because the meeting has been moved."
ARTICLE = (
    "The town of Marlow Bay reopened its harbour on Tuesday, eighteen months after a winter storm tore away the outer "
    "wall and sank eleven fishing boats. Several hundred people stood in light rain to watch the first trawler come "
    "in, and the primary school closed for the morning so that the children could wave it past the new lighthouse. "
    "The repairs cost 42 million pounds, nearly twice the first estimate. Engineers found that the old wall, built in "
    "1887, stood on little more than sand, and they had to drive 300 steel piles into the rock below before any stone "
    "could be laid. The national government paid for two thirds of the work, and the county borrowed the rest. "
    "Helen Okafor, who leads the council, said that the loan would take twenty years to repay but that there had been "
    "no real choice. Without a harbour, she said, there would soon have been no town. Fishing and the trades that "
    "depend on it employ about a quarter of the adults in Marlow Bay. While the harbour was shut, most crews worked "
    "from a port thirty miles to the north, and many slept on their boats during the week. Six families moved away "
    "for good. The ice plant closed last spring, and its owner has not yet decided whether to open it again. "
    "Not everyone is satisfied with the result. The new wall is two metres higher than the old one, and the owners of "
    "hotels along the front say that it hides the sea from their ground floors. A group of surfers claims that it has "
    "changed the currents and spoiled the best waves on the coast. The council has promised to study both complaints "
    "and to publish what it finds by the end of next year. Scientists at the regional university warn that storms of "
    "the same strength, once expected every century, may now come every twenty years. The wall was designed with that "
    "in mind, and its foundations can carry another metre of stone if the sea keeps rising. Three other harbours in "
    "the county have walls of the same age, and none of them has been surveyed since the storm."
)
SEQUEL = (
    "For the crews, the day was a simple one. Tom Reyes, whose boat was the first to tie up, landed forty boxes of "
    "haddock and sold them all within the hour. He said that he had slept in his own bed only on Sundays for a year "
    "and a half, and that his youngest daughter had learned to walk while he was away. A festival is planned for the "
    "last weekend in August, with a race for rowing boats, a market on the quay and fireworks from the new wall. The "
    "organisers hope that it will bring back the visitors who stayed away while the cranes were at work."
)


def assert_same_tokens(module, model, inputs):
    for beams in (1, 4):
        found = module.generate(**inputs, max_new_tokens=NEW_TOKENS, num_beams=beams)
        assert until_end(found, model) == transformers_tokens(model, inputs, NEW_TOKENS, beams)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "google-t5/t5-small"])
def test_text(tmp_path, name):
    artifact = sharkbench.compile(name, tmp_path, batch_size=2, num_beams=4, prompt_len=32, new_tokens=NEW_TOKENS)
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    cls = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model, module = cls.from_pretrained(name, dtype="float32"), sharkbench.load(artifact)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right" if has_encoder else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(TEXTS, padding=True, return_tensors="np")
    assert_same_tokens(module, model, inputs)
    answers = module.predict(text=TEXTS, chat=False, max_new_tokens=NEW_TOKENS)
    expected = tokenizer.batch_decode(transformers_tokens(model, inputs, NEW_TOKENS, 4), skip_special_tokens=True)
    assert [answer["text"].split() for answer in answers] == [text.split() for text in expected]


def test_a_chat_of_several_turns(tmp_path, monkeypatch):
    name, fed = "HuggingFaceTB/SmolLM2-135M-Instruct", []
    module = sharkbench.load(sharkbench.compile(name, tmp_path))
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer, call = transformers.AutoTokenizer.from_pretrained(name), Session.call

    def counting(session, function, inputs, *more):
        fed.append(int((inputs["positions"] >= 0).sum()))
        return call(session, function, inputs, *more)

    monkeypatch.setattr(Session, "call", counting)
    messages = [{"role": "system", "content": "You answer briefly."}]
    for turn in ("What is the capital of France?", "Which river runs through it?", "Say 'café 🦈' three times."):
        messages.append({"role": "user", "content": turn})
        expected = transformers_reply(model, tokenizer, messages, NEW_TOKENS)
        assert module.chat(messages, max_new_tokens=NEW_TOKENS) == expected
        assert "".join(module.chat(messages, max_new_tokens=NEW_TOKENS, stream=True)) == expected["text"]
        messages.append({"role": "assistant", "content": expected["text"]})
    fed.clear()
    module.chat([*messages, {"role": "user", "content": "Thanks!"}], max_new_tokens=1)
    assert 0 < sum(fed) <= 16


@pytest.mark.parametrize(("name", "prefix"), [("google-t5/t5-small", "summarize: "), ("facebook/bart-large-cnn", "")])
def test_a_summary_with_default_flags(tmp_path, name, prefix):
    done = subprocess.run([SHARKBENCH, "compile", name, "-o", tmp_path / "artifact"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    module = sharkbench.load(tmp_path / "artifact")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype="float32")
    # Where the checkpoint sets no maximum, Transformers warns and cuts at 20 tokens. The whole answer is wanted.
    length = {} if model.generation_config.max_length else {"max_new_tokens": 400}
    for text, least in ((ARTICLE, 400), (f"{ARTICLE} {SEQUEL}", 513)):
        inputs = tokenizer(prefix + text, return_tensors="pt")
        assert inputs.input_ids.shape[1] >= least
        (expected,), (answer,) = model.generate(**inputs, **length), module.predict(text=prefix + text)
        assert (answer["tokens"], answer["is_complete"]) == (expected[1:-1].tolist(), True)
        assert answer["text"] == tokenizer.decode(expected, skip_special_tokens=True).strip()


def test_speech(tmp_path):
    name, recording = "openai/whisper-tiny", tmp_path / "spoken.wav"
    subprocess.run(["espeak-ng", "-s", "140", "-w", recording, SPOKEN], check=True)
    artifact = sharkbench.compile(name, tmp_path / "artifact", num_beams=4, new_tokens=NEW_TOKENS)
    model, module = transformers.WhisperForConditionalGeneration.from_pretrained(name), sharkbench.load(artifact)
    samples = WhisperFeatureExtractor(tmp_path, 80, 3000).read(recording)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16_000, return_tensors="pt")
    for options in ({"num_beams": 1}, {"num_beams": 4}, {"num_beams": 1, "language": "german"}):
        (answer,) = module.predict(audio=recording, **options)
        assert answer["tokens"] == model.generate(**inputs, **options)[0].tolist()
    assert "call me tomorrow morning" in run_cli("run", artifact, "--audio", recording).stdout


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "WhisperForConditionalGeneration"])
def test_the_other_peers(tmp_path, name):
    options = {"engines": ["torch-compile", "openvino"], "new_tokens": 6, "processes": 1, "iterations": 1}
    inductor, openvino = sharkbench.compile_and_bench(tiny.save(name, tmp_path), **options)
    assert [(each.status, each.notes) for each in (inductor, openvino)] == [("ok", [])] * 2
    assert inductor.details["graphs"] > 0
