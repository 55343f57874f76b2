"""The check of generation passes and fails what it should. Engines are Transformers' loop with a fault added."""

import itertools

import numpy as np
import pytest
import torch

from sharkbench.core.precision import PRECISIONS
from sharkbench.errors import StageError
from sharkbench.measure import clock
from sharkbench.measure.race import Timing
from sharkbench.scenarios.generation import recording
from sharkbench.scenarios.generation.check import check_generation
from sharkbench.scenarios.generation.timing import generation_speed
from sharkbench.scenarios.generation.transformers_loop import TransformersLoop
from sharkbench.workloads.precision import convert
from tests.quantised import decoder
from tests.support import golden_of, load_model

STEPS = 9


@pytest.fixture(scope="module")
def reference(tmp_path_factory, chat_folder):
    scratch = tmp_path_factory.mktemp("golden")
    load = load_model(chat_folder, scratch, batch_size=2, prompt_len=8, new_tokens=STEPS, num_beams=2)
    with pytest.MonkeyPatch.context() as patch:  # So that most logits are not in the sample.
        patch.setattr(recording, "SAMPLE_SIZE", 1)
        patch.setattr(recording, "MIN_COLUMNS", 4)
        return load, golden_of(load, scratch)


class Faulty(TransformersLoop):
    def __init__(self, load, change=lambda logits: logits, reorders=True, lost_steps=0, at=(5,)):
        super().__init__(load)
        self.change, self.reorders, self.lost_steps, self.at = change, reorders, lost_steps, at

    def teacher_force(self, prompt, steps, teacher):
        step = itertools.count()

        def faulty(logits):
            tokens, sources = teacher(self.change(logits.copy()) if next(step) in self.at else logits)
            return tokens, sources if self.reorders else None

        super().teacher_force(prompt, steps - self.lost_steps, faulty)


def step_counter(model):
    """Gives the number of the next step, from 0 at each prompt."""
    steps = itertools.count()

    def count(_module, _args, kwargs):
        nonlocal steps
        steps = itertools.count() if kwargs["input_ids"].shape[1] > 1 else steps

    model.register_forward_pre_hook(count, with_kwargs=True)
    return lambda: next(steps)


def test_a_late_step_that_is_touchy_gets_a_second_opinion(chat_folder, tmp_path):
    """At its seventh step this model magnifies the last bits of its state, as a sharp attention would."""
    load = load_model(chat_folder, tmp_path, prompt_len=8, new_tokens=STEPS)

    def magnify(_module, inputs, logits):
        return logits + (inputs[0] * 1000).sin().mean() * logits.std() * 10 if step() == 6 else logits

    plain = golden_of(load, tmp_path).sets[0].outputs["logits"]
    step = step_counter(load.model)
    load.model.get_output_embeddings().register_forward_hook(magnify)
    touchy = golden_of(load, tmp_path).sets[0].outputs["logits"]
    assert plain.exact is None and touchy.exact and touchy.exact_bound.whole > touchy.bound.whole


def one_logit(value):
    return lambda logits: np.where(np.arange(logits.size).reshape(logits.shape) == 140, value, logits)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_both_of_pytorchs_caches_pass(reference, cache):
    verdict, _ = check_generation(TransformersLoop(reference[0], cache), reference[1])
    assert (verdict.fault, verdict.check.first_difference) == (None, None)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"change": lambda logits: logits * 1.001}, "step 5, input set 1"),
        ({"change": one_logit(np.nan)}, "is nan at row 1"),
        ({"change": one_logit(-50)}, "is -50.0 at row 1"),
        ({"change": lambda logits: logits[:, 1:]}, "has shape"),
        ({"reorders": False}, "Output logits is"),
        ({"lost_steps": 1}, "took 8 steps"),
    ],
)
def test_faults(reference, fault, message):
    assert message in check_generation(Faulty(reference[0], **fault), reference[1])[0].fault


class Wandering(TransformersLoop):
    def generate(self, *arguments):
        return super().generate(*arguments) ^ (np.arange(STEPS) >= 3)


def test_a_search_that_goes_elsewhere_is_wrong(reference):
    verdict, _ = check_generation(Wandering(reference[0]), reference[1])
    assert ("at step 3 of row 0" in verdict.fault, verdict.check.first_difference) == (True, 3)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("beams", [1, 2])
def test_a_free_run_may_differ_only_at_a_near_tie(tmp_path, chat_folder, is_tied, beams):
    load = load_model(chat_folder, tmp_path, prompt_len=4, new_tokens=STEPS, num_beams=beams)
    if is_tied:  # Each odd token is as likely as the even one before it.
        head = load.model.get_output_embeddings().weight.data
        head[1::2] = head[:-1:2]
    verdict, _ = check_generation(Wandering(load), golden_of(load, tmp_path))
    assert (verdict.fault is None, verdict.check.first_difference) == (is_tied, 3)


def test_a_step_with_small_logits_widens_no_bound_of_the_large_ones(chat_folder, tmp_path):
    """As in GPT-2, all logits of a step share an offset, which is large at most steps and near zero at some."""
    load = load_model(chat_folder, tmp_path, prompt_len=8, new_tokens=STEPS)

    step = step_counter(load.model)
    load.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits - 100 * (step() != 2))
    golden = golden_of(load, tmp_path, "int8")
    assert check_generation(TransformersLoop(load), golden)[0].fault is None
    assert "step 5" in check_generation(Faulty(load, lambda logits: logits * np.float32(1.01)), golden)[0].fault


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_lower_precision_earns_its_bound(tmp_path, chat_folder, precision):
    load = load_model(chat_folder, tmp_path, prompt_len=4, new_tokens=STEPS)
    golden = golden_of(load, tmp_path, precision)
    convert(load.model, PRECISIONS[precision], weights_only=True)
    true, scaled = (
        check_generation(each, golden)[0] for each in (TransformersLoop(load), Faulty(load, lambda x: x * 1.2))
    )
    assert (true.fault, true.check.conclusive, "step 5" in scaled.fault) == (None, True, True)


def test_logits_that_never_change_prove_nothing(tmp_path, chat_folder):
    load = load_model(chat_folder, tmp_path, prompt_len=4, new_tokens=STEPS)
    head = load.model.get_output_embeddings()
    head.register_forward_hook(lambda _module, _inputs, logits: logits * 0 + torch.arange(logits.shape[-1]).sin())
    verdict, _ = check_generation(TransformersLoop(load), golden_of(load, tmp_path))
    assert (verdict.fault, verdict.check.conclusive) == (None, False)


def test_a_checkpoints_own_settings_do_not_shorten_the_work(tmp_path, chat_folder):
    load = load_model(chat_folder, tmp_path, prompt_len=4, new_tokens=STEPS)
    plain = TransformersLoop(load).generate(*load.samples[0], lambda: None)
    load.model.generation_config.update(do_sample=True, eos_token_id=int(plain[0, 0]), forced_eos_token_id=2)
    assert np.array_equal(TransformersLoop(load).generate(*load.samples[0], lambda: None), plain)


def test_nan_in_the_reference_is_the_models_fault(tmp_path, chat_folder):
    load = load_model(chat_folder, tmp_path, prompt_len=4, new_tokens=2)
    torch.nn.init.constant_(load.model.model.norm.weight, torch.nan)
    with pytest.raises(StageError, match="model's fault"):
        golden_of(load, tmp_path)


def test_the_figures_come_from_the_steps(reference):
    def timing(first, later):
        now = [0.0]

        def call(tick):
            for seconds in (first, later, later, 4 * later):
                now[0] += seconds
                tick()

        return Timing([[clock.time_steps(call, 2, lambda: now[0])] for _ in range(2)])

    golden = reference[1]
    speed = generation_speed(golden, timing(0.5, 0.01), {"other": timing(0.25, 0.03)})
    prompt_tokens = golden.inputs(golden.sets[0])["attention_mask"].sum()
    assert (speed.first_token_ms, speed.prefill_tokens_per_s) == pytest.approx((500, 2 * prompt_tokens))
    assert (speed.tokens_per_s, speed.token_ms["median"], speed.token_ms["max"]) == pytest.approx((100, 10, 40))
    assert (speed.prefill_speedup["other"].ratio, speed.decode_speedup["other"].ratio) == pytest.approx((0.5, 3))


@pytest.fixture(scope="module")
def with_noisy_step(chat_folder, tmp_path_factory):
    """Its third step magnifies rounding, as a turned choice of experts does."""
    scratch = tmp_path_factory.mktemp("noisy")
    load = load_model(chat_folder, scratch, prompt_len=8, new_tokens=STEPS)

    def magnify(_module, _inputs, logits):
        return logits + (logits * 1e4).sin() * logits.std() if step() == 2 else logits

    step = step_counter(load.model)
    load.model.get_output_embeddings().register_forward_hook(magnify)
    return load, golden_of(load, scratch, "fp16")


def with_noise(load, golden, share, at):
    rng = np.random.default_rng(0)
    engine = Faulty(load, lambda x: x + rng.normal(0, x.std() * share, x.shape).astype(x.dtype), at=at)
    return check_generation(engine, golden)[0]


def test_one_noisy_step_excuses_no_error_at_all_the_others(with_noisy_step):
    true, noisy = (with_noise(*with_noisy_step, share, range(STEPS)) for share in (0, 1 / 20))
    assert (true.fault, true.check.conclusive) == (None, True)
    assert noisy.fault.startswith("At 27 of 27 steps") and "at most 13." in noisy.fault


def test_as_many_steps_may_be_far_off_as_rounding_explains(with_noisy_step):
    once, twice, further = (with_noise(*with_noisy_step, *each) for each in ((1, [5]), (1, [5, 6]), (4, [5])))
    assert (once.fault, once.check.conclusive) == (None, True)
    assert twice.fault.startswith("At 6 of 27 steps") and "at most 3." in twice.fault
    assert "step 5" in further.fault


def test_in_4_bits_a_late_step_that_magnifies_rounding_earns_its_bound(tmp_path):
    decoder(num_hidden_layers=1).save_pretrained(tmp_path / "model")
    load, bounds = load_model(tmp_path / "model", tmp_path, prompt_len=8, new_tokens=40), []
    for _ in range(2):
        bounds.append(golden_of(load, tmp_path, "int4").sets[0].outputs["logits"].bound.whole)
        load.model.register_forward_hook(magnifying_at(45), with_kwargs=True)
    assert bounds[1] > 3 * bounds[0]


def magnifying_at(position):
    def magnify(_module, _args, kwargs, outputs):
        is_there = kwargs["position_ids"][:, -outputs.logits.shape[1] :, None] == position
        outputs.logits += (outputs.logits * 300).sin() * is_there / 2

    return magnify


LONG = 50


@pytest.fixture
def long_load(tmp_path, monkeypatch):
    """Its window is longer than the steps that it chooses, and shorter than the script."""
    for name, value in {"CHOSEN_STEPS": 12, "PHRASE_TOKENS": 4, "CHUNK_TOKENS": 9}.items():
        monkeypatch.setattr(recording, name, value)
    decoder("mistral", sliding_window=24, num_hidden_layers=1).save_pretrained(tmp_path / "model")
    return load_model(tmp_path / "model", tmp_path, batch_size=2, prompt_len=8, new_tokens=LONG)


def test_a_long_script_is_read_in_chunks_and_gives_the_logits_of_single_steps(long_load):
    loop, (prompt, _), calls = TransformersLoop(long_load), long_load.samples[1], []
    assert not prompt["attention_mask"].all()
    with long_load.model.register_forward_hook(lambda *_: calls.append(1)):
        script, logits = recording.record_in_chunks(loop, long_load.generation, prompt, LONG)
    assert len(calls) == 12 + 7
    np.testing.assert_allclose(recording.replay(loop, prompt, script), logits, atol=1e-4)
    assert np.array_equal(script["answer"], loop.generate(prompt, 12, lambda: None))


def test_a_model_whose_chunks_differ_from_its_steps_is_recorded_step_by_step(long_load):
    head = long_load.model.get_output_embeddings()
    head.register_forward_hook(lambda _module, _inputs, logits: logits * logits.shape[1])
    loop, prompt = TransformersLoop(long_load), long_load.samples[0][0]
    script, logits = recording.record_in_chunks(loop, long_load.generation, prompt, LONG)
    assert script["answer"].shape == (2, LONG)
    assert np.array_equal(recording.replay(loop, prompt, script), logits)


@pytest.mark.parametrize(("precision", "chosen"), [("fp32", LONG), ("fp16", 12)])
def test_the_last_step_of_a_long_generation_is_checked(long_load, tmp_path, precision, chosen):
    golden = golden_of(long_load, tmp_path, precision)
    assert golden.array(golden.sets[0].script["answer"]).shape == (2, chosen)
    assert check_generation(TransformersLoop(long_load), golden)[0].fault is None
    assert f"step {LONG - 1}," in check_generation(Faulty(long_load, lambda x: x * 1.2, at=[LONG - 1]), golden)[0].fault
