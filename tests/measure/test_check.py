import numpy as np
import pytest
import torch

from sharkbench.core.errors import StageError
from sharkbench.measure.check import check
from sharkbench.measure.reference import build_golden
from tests.support import Function, golden_of, workload


def judge(tmp_path, function, x, spoil=lambda output: output, stand_in=None):
    """The verdict on an engine that computes `stand_in` (by default the model itself), and then spoils it."""
    golden = golden_of(workload(Function(lambda _, x: function(x)), (x,)), tmp_path)

    def call(_, inputs):
        output = spoil((stand_in or function)(torch.from_numpy(inputs["x_0"])).numpy().copy())
        return {} if output is None else {"output": output}

    return check(call, golden)


def put(place, value):
    def spoil(output):
        output[place] = value
        return output

    return spoil


def test_the_model_itself_passes_on_three_sets(tmp_path):
    verdict = judge(tmp_path, torch.sin, torch.randn(4, 5))
    assert (verdict.fault, verdict.check.relative_error, verdict.check.input_sets) == (None, 0, 3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_value_is_wrong_and_is_located(tmp_path, value):
    verdict = judge(tmp_path, torch.sin, torch.randn(4, 5), put((2, 3), value))
    assert f"Output output is {value} at [2, 3]" in verdict.fault
    assert verdict.check.relative_error is None


def test_an_infinity_in_the_reference_must_be_matched(tmp_path):
    def masked(x):
        return x.masked_fill(torch.eye(3, dtype=torch.bool), -torch.inf)

    assert judge(tmp_path, masked, torch.randn(3, 3)).fault is None
    assert "at [1, 1]" in judge(tmp_path, masked, torch.randn(3, 3), put((1, 1), -1e30)).fault


def test_masked_logits_do_not_hide_errors_in_the_rest(tmp_path):
    def masked(x):
        return x.masked_fill(torch.eye(3, dtype=torch.bool), torch.finfo(torch.float32).min)

    assert "at [0, 1]" in judge(tmp_path, masked, torch.randn(3, 3), put((0, 1), 50)).fault


def test_shapes_are_not_broadcast(tmp_path):
    assert "shape [2, 1]" in judge(tmp_path, torch.sin, torch.randn(2), lambda output: output[:, None]).fault


def test_a_missing_output_is_wrong(tmp_path):
    assert "Output output is missing" in judge(tmp_path, torch.sin, torch.randn(2), lambda _: None).fault


def test_one_wrong_element_in_a_million(tmp_path):
    def spoil(output):
        output[1234, 567] += 0.01
        return output

    verdict = judge(tmp_path, torch.sin, torch.randn(2000, 1000), spoil)
    assert "at [1234, 567]" in verdict.fault
    assert verdict.check.relative_error < 1e-4


def test_a_small_bias_everywhere_is_wrong(tmp_path):
    assert judge(tmp_path, torch.sin, torch.randn(100), lambda output: output * np.float32(1.0005)).fault


def test_the_bound_follows_the_scale(tmp_path):
    large = judge(tmp_path, lambda x: x * 1e4, torch.randn(50), lambda output: output + np.float32(0.01))
    small = judge(tmp_path, lambda x: x * 1e-6, torch.randn(50), np.zeros_like)
    assert large.fault is None
    assert small.fault


def test_integers_must_be_equal(tmp_path):
    assert judge(tmp_path, lambda x: x + 2**60, torch.arange(5), lambda output: output + 1).fault


def test_float64_excuses_only_an_error_like_pytorchs_own(tmp_path):
    def cancelling(x):
        return (x + 1e4) - 1e4

    more_exact = judge(tmp_path, cancelling, torch.randn(500), stand_in=torch.clone)
    assert more_exact.fault is None
    assert more_exact.check.needed_float64
    assert judge(tmp_path, cancelling, torch.randn(500), stand_in=lambda x: (x + 1e6) - 1e6).fault


def test_an_answer_baked_in_from_the_example_is_caught(tmp_path):
    example = torch.randn(6)
    assert "input set 2" in judge(tmp_path, torch.sin, example, stand_in=lambda _: example.sin()).fault


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: (-x.abs()).sqrt(), "is NaN at"), (lambda x: x + torch.rand(4), "differs between two runs")],
)
def test_an_unsound_reference_is_the_models_fault(tmp_path, function, message):
    with pytest.raises(StageError, match=f"{message}.*model's fault"):
        judge(tmp_path, function, torch.randn(4))


def test_guessed_inputs_that_the_model_cannot_take_are_not_its_fault(tmp_path):
    verdict = judge(tmp_path, torch.acos, torch.linspace(-1, 1, 50))
    assert (verdict.fault, verdict.check.input_sets) == (None, 3)


def test_outputs_that_ignore_the_inputs_are_pointed_out(tmp_path):
    notes = build_golden(tmp_path, workload(Function(lambda _, x: x * 0), (torch.randn(3),)))
    assert "proves little" in notes[0]


def test_a_lower_precision_has_its_own_bound_and_reports_its_loss(tmp_path):
    layer = torch.nn.Linear(64, 9)
    golden = golden_of(workload(layer, (torch.randn(10, 64),)), tmp_path, "fp16")

    def verdict(spoil):
        return check(
            lambda _, given: {"output": spoil(layer(torch.from_numpy(given["input"])).detach().numpy())}, golden
        )

    rounded, off, reversed_ = map(verdict, (lambda y: y.astype("f2").astype("f4"), lambda y: y * 1.02, lambda y: -y))
    assert (rounded.fault, rounded.check.bound, rounded.check.top_answers) == (None, 1e-2, 30)
    assert (off.fault is not None, off.check.top_agreement, reversed_.check.top_agreement) == (True, 1, 0)


def test_the_bound_follows_a_model_that_rounding_upsets_but_only_so_far(tmp_path):
    def bound(offset):
        module = Function(lambda m, x: m.layer(x + offset) - m.layer(x * 0 + offset), layer=torch.nn.Linear(64, 9))
        return (
            golden_of(workload(module, (torch.randn(10, 64),)), tmp_path, "fp16").sets[0].outputs["output"].bound.whole
        )

    assert 1e-2 == bound(0) < bound(50) < bound(800) <= 0.5
    assert bound(50_000) == 1e-2
