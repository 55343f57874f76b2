"""Conversations with a compiled model, against Transformers."""

import io
import itertools
import os
import pty
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import transformers

import sharkbench
from sharkbench.runtime.session import Session
from sharkbench.scenarios.generation.reply import Reply
from tests import tiny
from tests.runtime.test_forking import run as run_in_a_process
from tests.support import fit_of, run_cli, transformers_distribution, transformers_reply

# As in a real one, an answer stays where it was generated.
TEMPLATE = (
    "{{ bos_token }}{% for each in messages %}"
    "{% if each.role == 'system' and not loop.first %}{{ raise_exception('The system speaks first') }}{% endif %}"
    "{{ each.role[0] }}:{{ each.content }}{{ eos_token }}{% endfor %}{{ 'a:' * add_generation_prompt }}"
)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


SYSTEM, FIRST = {"role": "system", "content": "é"}, [user("Hi")]


def with_template(artifact, folder, template):
    """It loads only with `verify=False`."""
    path = shutil.copytree(artifact, folder / "copy") / "processor/chat_template.jinja"
    path.write_text(template) if template else path.unlink()
    return folder / "copy"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, beams_artifact):
    return with_template(beams_artifact, tmp_path_factory.mktemp("chat"), TEMPLATE)


@pytest.fixture
def module(folder):
    return sharkbench.load(folder, threads=1, verify=False)


@pytest.fixture(scope="module")
def model(chat_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(chat_folder, dtype="float32")


@pytest.fixture(scope="module")
def tokenizer(chat_folder):
    return transformers.AutoTokenizer.from_pretrained(chat_folder, chat_template=TEMPLATE)


@pytest.fixture(scope="module")
def expected(model, tokenizer):
    return lambda messages, new_tokens: transformers_reply(model, tokenizer, messages, new_tokens)


@pytest.fixture
def fed(monkeypatch):
    """The position of every token that reaches the cache's first row."""
    positions, call = [], Session.call

    def noting(session, function, inputs, *more):
        positions.extend(each for each in inputs.get("positions", [[]])[0] if each >= 0)
        return call(session, function, inputs, *more)

    monkeypatch.setattr(Session, "call", noting)
    return positions


def assert_turns_match(module, expected):
    messages = [SYSTEM]
    for turn in ("Hi", "So?", "x"):
        messages.append(user(turn))
        answer = module.chat(messages, max_new_tokens=6)
        assert answer == expected(messages, 6)
        assert "".join(module.chat(messages, max_new_tokens=6, stream=True)) == answer["text"]
        messages.append(assistant(answer["text"]))
    messages[-2:] = [user("y")]  # An edit winds the cache back.
    assert module.chat(messages, max_new_tokens=6) == expected(messages, 6)


def test_greedy_turns_are_transformers(module, expected):
    assert_turns_match(module, expected)


@pytest.mark.slow
def test_onnx_runtimes_folder_chats_too(tmp_path, chat_folder, expected):
    shapes = {"batch_size": 2, "num_beams": 2, "prompt_len": 50, "new_tokens": 6, "processes": 1, "iterations": 1}
    checkpoint = tiny.save_tokenizer(shutil.copytree(chat_folder, tmp_path / "model"), TEMPLATE)
    module = sharkbench.load(sharkbench.compile(checkpoint, tmp_path / "graphs", engine="ort", **shapes))
    assert_turns_match(module, expected)
    pieces = module.chat(FIRST, max_new_tokens=9, stream=True)
    first = next(pieces)
    module.predict(text="ab", max_new_tokens=2)  # It leaves as many tokens in the cache.
    assert first + "".join(pieces) == expected(FIRST, 9)["text"]


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_a_second_turn_feeds_only_its_new_tokens(module, fed, tokenizer, is_recurrent):
    module.signature = replace(
        module.signature, generation=replace(module.signature.generation, is_recurrent=is_recurrent)
    )
    answer = module.chat(FIRST, max_new_tokens=5)
    messages, cached = [*FIRST, assistant(answer["text"]), user("More")], len(fed)
    length = len(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])
    module.chat(messages, max_new_tokens=1)
    assert (cached, fed) == (len("<u:Hi>a:") + 4, list(range(length)))
    module.chat(messages, max_new_tokens=1)
    assert fed[length:] == (list(range(length)) if is_recurrent else [length - 1])


def fail_midway(module):
    call = Session.call

    def failing(*arguments):
        call(*arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "call", failing)
        module.chat([user("Something else")])


@pytest.mark.parametrize(
    "between",
    [
        lambda module: module.predict(text="Something else", max_new_tokens=3),
        lambda module: module.generate(input_ids=[[9] * 20], max_new_tokens=3),
        lambda module: module.reset(),
        lambda module: module.chat([user("Something else")], max_new_tokens=3),
        fail_midway,
    ],
    ids=["predict", "generate", "reset", "chat", "failure"],
)
def test_another_call_leaves_no_stale_cache_even_in_a_half_read_stream(module, between):
    answer, pieces = module.chat(FIRST, max_new_tokens=9), module.chat(FIRST, max_new_tokens=9, stream=True)
    between(module)
    assert module.chat(FIRST, max_new_tokens=9) == answer
    first = next(pieces)
    with ThreadPoolExecutor(1) as other:
        other.submit(between, module).result(60)
    assert first + "".join(pieces) == answer["text"]


def test_streams_that_are_read_in_turns_seldom_prefill_again(module, fed):
    conversations, options = ([user("a")], [SYSTEM, user("b")]), {"max_new_tokens": 40}
    alone = [module.chat(each, **options) for each in conversations]
    assert min(len(each["tokens"]) for each in alone) > 30
    fed.clear()
    read = itertools.zip_longest(*(module.chat(each, **options, stream=True) for each in conversations), fillvalue="")
    assert list(map("".join, zip(*read, strict=True))) == [each["text"] for each in alone]
    assert fed.count(1) <= 6


@pytest.mark.parametrize("streams", [1, 2])
def test_threads_chat_at_once(folder, streams):
    module = sharkbench.load(folder, threads=2, verify=False, streams=streams)

    def answer(number):
        found = module.chat([user(str(number))], max_new_tokens=12, temperature=1, seed=number, stream=number % 2 == 0)
        return found["text"] if number % 2 else "".join(found)

    assert list(ThreadPoolExecutor(4).map(answer, [*range(6)] * 3)) == list(map(answer, range(6))) * 3


def test_both_sides_of_a_fork_go_on_with_no_pytorch(beams_artifact):
    code = """
    messages = [{"role": "user", "content": "a cat"}]
    answer, pieces = module.chat(messages, max_new_tokens=9), module.chat(messages, max_new_tokens=9, stream=True)
    first = next(pieces)
    def go_on():
        assert first + "".join(pieces) == answer["text"]
        assert module.chat(messages, max_new_tokens=9) == answer
    forked(go_on)
    go_on()
    assert not {"torch", "transformers"} & set(sys.modules)
    """
    run_in_a_process(beams_artifact, code)


def test_sampled_tokens_follow_transformers_after_the_checkpoints_processors(module, model, tokenizer):
    ids = tokenizer.apply_chat_template(FIRST, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        scores = model(ids).logits[0, -1]
    banned, cuts = [2, int(scores.argmax())], {"top_k": 20, "top_p": 0.9}
    module.signature.generation.config["suppress_tokens"], scores[banned] = banned, -torch.inf

    def draws(temperature):
        options = {"max_new_tokens": 1, "temperature": temperature, **cuts}
        return [module.chat(FIRST, **options, seed=seed)["tokens"][0] for seed in range(400)]

    expected = transformers_distribution(scores, 0.5, **cuts)
    assert fit_of(draws(0.5), expected) > 0.01
    assert fit_of(draws(0.3), expected) < 1e-4


def test_a_seed_repeats_an_answer_in_chat_and_in_predict(module, caplog):
    options = {"max_new_tokens": 12, "temperature": 1.5, "top_k": 30, "top_p": 0.95}
    answer = module.chat(FIRST, **options, seed=3)
    assert answer != module.chat(FIRST, **options, seed=4)
    assert "".join(module.chat(FIRST, **options, seed=3, stream=True)) == answer["text"]
    assert module.predict(text=["a", "Hi", "Hi"], **options, seed=3)[1:] == [answer] * 2
    assert len({each["text"] for each in module.predict(text=["Hi"] * 5, **options)}) > 2
    assert module.chat(FIRST, max_new_tokens=12, top_p=0.9, seed=3) == module.chat(FIRST, max_new_tokens=12)
    assert caplog.messages == ["top_p plays no part without a temperature, so decoding is greedy"]


@pytest.fixture
def scored(monkeypatch):
    """Each token's logits, and which slots decode steps wrote, since a tiny model may hide that in its logits."""
    seen, stepped, advance, call = [], {}, Reply.advance, Session.call

    def calling(session, function, inputs, *more):
        stepped.update(dict.fromkeys(inputs.get("positions", [[]])[0], function == "decode"))
        return call(session, function, inputs, *more)

    def advancing(reply, logits):
        seen.append((logits.tobytes(), [stepped[slot] for slot in range(len(reply.tokens))]))
        advance(reply, logits)

    monkeypatch.setattr(Session, "call", calling)
    monkeypatch.setattr(Reply, "advance", advancing)
    return seen


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_with_a_seed_no_earlier_call_changes_a_bit_of_the_logits(module, scored, is_recurrent):
    """In 4 bits, the last bits of one layer turn the rounding of the next, and soon the answer."""
    module.signature = replace(
        module.signature, generation=replace(module.signature.generation, is_recurrent=is_recurrent)
    )
    options = {"max_new_tokens": 6, "temperature": 1, "seed": 1}
    messages = [*FIRST, assistant(module.chat(FIRST, max_new_tokens=5)["text"]), user("More")]

    def logits(interrupt=lambda: None):
        scored.clear()
        pieces = module.chat(messages, **options, stream=True)
        next(pieces)
        own = scored.copy()
        interrupt()
        scored[:] = own
        list(pieces)
        return scored.copy()

    after_a_turn, repeated, interrupted = logits(), logits(), logits(lambda: module.chat([user("Other")], **options))
    module.reset()
    assert after_a_turn == repeated == interrupted == logits()


def test_a_greedy_call_that_is_repeated_has_the_same_logits(module, scored):
    for _ in range(2):
        module.chat(FIRST, max_new_tokens=4)
    assert scored[:4] == scored[4:]


def test_content_may_be_a_list_of_texts_or_be_left_out_of_a_call_of_tools(module):
    parts, call = [{"type": "text", "text": each} for each in "ab"], {"role": "assistant", "tool_calls": [{"id": "1"}]}
    plain = module.chat([user("a\nb"), assistant(""), user("c")], max_new_tokens=6)
    assert module.chat([user(parts), call, user("c")], max_new_tokens=6) == plain


def test_a_stop_string_across_tokens_is_cut(module):
    whole = module.chat(FIRST, max_new_tokens=20)
    stop = whole["text"][4:7]
    options = {"max_new_tokens": 20, "stop": [whole["text"][:2] + "never", stop]}
    answer, text = module.chat(FIRST, **options), whole["text"].partition(stop)[0]
    assert answer == {"text": text, "tokens": whole["tokens"][: len(text) + 3], "is_complete": True}
    assert "".join(module.chat(FIRST, **options, stream=True)) == text
    assert module.predict(text=["a", "Hi"], max_new_tokens=20, num_beams=1, stop=stop)[1] == answer
    (searched,) = module.predict(text="Hi", max_new_tokens=9)
    (cut,) = module.predict(text="Hi", max_new_tokens=9, stop=searched["text"][3:5])
    assert cut["text"] == searched["text"].partition(searched["text"][3:5])[0]
    module.signature.generation.config["stop_strings"] = [stop]
    assert module.chat(FIRST, max_new_tokens=20) == answer | {"text": text + stop}


def test_a_conversation_that_outgrows_the_cache(module, expected):
    with pytest.raises(
        sharkbench.CacheFull,
        match=r"conversation takes 66.* Shorten the conversation, or compile with --prompt-len 462 --new-tokens 66",
    ):
        module.chat([user("x" * 60)], stream=True)
    with pytest.raises(sharkbench.RequestError, match=r"no room for 50 new ones. Give max_new_tokens .* of 48 or less"):
        module.chat(FIRST, max_new_tokens=50)
    messages, pieces = [user("x" * 45)], []
    with pytest.raises(sharkbench.RequestError, match=r"filled up after 5 new tokens.* drop earlier messages, or comp"):
        pieces.extend(module.chat(messages, stream=True))
    assert "".join(pieces) == expected(messages, 5)["text"]
    assert module.chat(messages, max_new_tokens=5) == expected(messages, 5)


def test_refusals_come_before_a_stream_is_read(module):
    for options, message in [
        ({"messages": "Hi"}, "list of one or more dicts"),
        ({"messages": []}, "list of one or more dicts"),
        ({"messages": [*FIRST, "Hi"]}, r"messages\[1\] must be a dict"),
        ({"messages": [{"role": "user", "content": None}]}, "has the content None"),
        ({"messages": [{"content": "Hi"}]}, "has no role"),
        ({"messages": [user([{"type": "image_url"}])]}, "has the content .*image_url"),
        ({"messages": [user("a") | {"file": sys.stdout}]}, "only what JSON does"),
        ({"messages": [user("\ud800")]}, "not valid UTF-8"),
        ({"messages": [user("a" * 200_000)]}, "Shorten the conversation"),
        ({"messages": [*FIRST, SYSTEM]}, "The system speaks first.* these roles"),
        *(({"max_new_tokens": each}, "max_new_tokens must be") for each in (0, 1.5, True)),
        *(({"temperature": each}, "temperature must be") for each in (-1, float("nan"), float("inf"), "1", True)),
        *(({"top_p": each}, "top_p must be") for each in (-0.1, 1.1, [1])),
        *(({"top_k": each}, "top_k must be") for each in (-1, 2.0)),
        *(({"seed": each}, "seed must be") for each in (-1, 0.5)),
        *(({"stop": each}, "stop must be") for each in ("", ["a", ""], [1], 1, b"a")),
        ({"stream": "no"}, "True or False"),
        ({"num_beams": 2}, "takes no num_beams.* temperature"),
    ]:
        with pytest.raises(sharkbench.RequestError, match=message):
            module.chat(**{"messages": FIRST, "stream": True} | options)
    with pytest.raises(sharkbench.RequestError, match="one beam"):
        module.predict(text="a", temperature=1, num_beams=2)


def test_artifacts_that_cannot_chat(tmp_path, module, beams_artifact, bert_artifact):
    module.signature = replace(module.signature, generation=replace(module.signature.generation, start_token=1))
    base = sharkbench.load(with_template(beams_artifact, tmp_path, None), verify=False)
    forward = sharkbench.load(bert_artifact)
    for each, message in ((module, "encoder-decoder"), (base, "no chat template"), (forward, "--task text-generation")):
        with pytest.raises(sharkbench.RequestError, match=message):
            each.chat(FIRST)
    done = run_cli("run", bert_artifact)
    assert done.returncode == 2 and "Give --text" in done.stderr


@pytest.fixture
def run_chat(monkeypatch, beams_artifact):
    def run(lines, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines), "utf-8"))
        return run_cli("run", beams_artifact, *options)

    return run


def test_run_chats_from_a_pipe_and_goes_on_after_a_failed_turn(run_chat, beams_artifact):
    module, options = sharkbench.load(beams_artifact), {"temperature": 0.8, "top_p": 0.9, "top_k": 9, "seed": 1}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    stop = module.chat([SYSTEM, user("Hi")], max_new_tokens=6, **options)["text"][-2:]

    def answer(*messages):
        return module.chat([SYSTEM, *messages], max_new_tokens=6, stop=stop, **options)["text"]

    lines = b"Hi\n\n" + b"x" * 60 + b"\n\xff\nSo?\r\n/new\nSo?"
    done, first = run_chat(lines, *flags, "--system=é", "--new-tokens=6", f"--stop={stop}"), answer(user("Hi"))
    assert done.stdout.splitlines() == [first, answer(user("Hi"), assistant(first), user("So?")), answer(user("So?"))]
    too_long, not_text = done.stderr.splitlines()
    assert done.returncode == 2 and "/new starts" in too_long and "UTF-8" in not_text
    assert run_chat(b"").returncode == 0
    done = run_chat(b"/help\n/exit\nHi\n")
    assert (done.returncode, done.stdout, "/new starts" in done.stderr) == (0, "", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--temperature=-1"], "temperature must be"),
        (["--stop="], "stop must be"),
        (["--no-chat"], "--no-chat is not for a chat"),
        (["--num-beams=2"], "--num-beams is not for a chat"),
        (["--system=a", "--text=b"], "--system is for a chat"),
    ],
)
def test_run_refuses_options_before_it_reads_a_turn(run_chat, options, message):
    done = run_chat(b"", *options)
    assert done.returncode == 2 and message in done.stderr


def test_in_a_terminal_ctrl_c_stops_only_an_answer_and_ctrl_d_ends(beams_artifact):
    # The third call waits for the signal, so that it comes in the middle of the first answer.
    code = """if True:
    import itertools, sys, time
    from sharkbench.__main__ import main
    from sharkbench.runtime.session import Session
    call, calls = Session.call, itertools.count(1)
    def slowly(*arguments):
        if next(calls) == 3:
            print("waiting", file=sys.stderr, flush=True)
            time.sleep(60)
        return call(*arguments)
    Session.call = slowly
    main()
    """
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", code, "run", beams_artifact, "--new-tokens=8"]
    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        os.write(keyboard, b"Hi\nSo?\n\x04")
        assert "Ctrl-D ends" in process.stderr.readline()
        assert process.stderr.readline() == "> waiting\n"
        process.send_signal(signal.SIGINT)
        answers, _ = process.communicate(timeout=60)
    os.close(keyboard), os.close(terminal)
    module = sharkbench.load(beams_artifact)
    cut = module.chat(FIRST, max_new_tokens=2)["text"]
    second = module.chat([*FIRST, assistant(cut), user("So?")], max_new_tokens=8)["text"]
    assert (process.returncode, answers) == (0, f"{cut}\n{second}\n")
