from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from sharkbench.core.golden import Golden
from sharkbench.errors import StageError
from sharkbench.measure.second_opinion import run_in_float64
from sharkbench.scenarios.forward.session import check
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


@pytest.mark.parametrize(("factors", "is_explained"), [((1.23, 1.76, 1), True), ((1.76, 1.23, 1), False)])
def test_a_fault_has_the_error_that_tables_show(tmp_path, factors, is_explained):
    spoilers = iter(factors)
    verdict = judge(tmp_path, torch.sin, torch.randn(4, 5), lambda output: output * next(spoilers))
    assert f"{verdict.check.relative_error:.1e}" == "7.6e-01"
    assert "7.6e-01" in verdict.fault
    assert ("2.3e-01" in verdict.fault, "Reports show 7.6e-01, the largest" in verdict.fault) == (is_explained,) * 2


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


@pytest.mark.parametrize(
    "make", [partial(torch.nn.Conv1d, 3, 4, 2), partial(torch.nn.PReLU, 3), partial(torch.nn.LSTM, 5, 4)]
)
def test_layers_that_check_their_weights_types_run_in_float64(make):
    layer, x = make(), torch.randn(2, 3, 5)
    entry = workload(layer, (x,)).entries["forward"]
    found = next(iter(run_in_float64(entry, entry.example).values()))
    np.testing.assert_allclose(found, tree_leaves(layer.double()(x.double()))[0].detach(), rtol=1e-12)


def test_an_answer_baked_in_from_the_example_is_caught(tmp_path):
    example = torch.randn(6)
    assert "input set 2" in judge(tmp_path, torch.sin, example, stand_in=lambda _: example.sin()).fault


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: (x - x.mean()).sqrt(), "is NaN at"), (lambda x: x + torch.rand(4), "differs between two runs")],
)
def test_an_unsound_reference_is_the_models_fault(tmp_path, function, message):
    with pytest.raises(StageError, match=f"{message}.*model's fault"):
        judge(tmp_path, function, torch.randn(4))


def test_guessed_inputs_that_the_model_cannot_take_are_not_its_fault(tmp_path):
    verdict = judge(tmp_path, torch.acos, torch.linspace(-1, 1, 50))
    assert (verdict.fault, verdict.check.input_sets) == (None, 3)


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 0, lambda x: x * torch.nan, lambda x: x[:0], lambda x: 1 + x.sin() * 1e-7, lambda x: x.long() * 0],
    ids=["zeros", "nan", "empty", "nearly constant", "integers"],
)
def test_a_check_that_could_not_fail_is_inconclusive(tmp_path, function):
    verdict = judge(tmp_path, function, torch.randn(6))
    assert (verdict.fault, verdict.check.conclusive) == (None, False)
    assert "output output is empty, NaN, or varies by less" in verdict.doubt


@pytest.mark.parametrize(
    "function",
    [lambda x: (x - 30).relu(), lambda x: (x.max() - 30).sqrt()[None], lambda x: 1e6 + x, lambda x: (x > 30).long()],
    ids=["zeros", "nan", "nearly constant", "integers"],
)
def test_inputs_are_found_on_which_a_flat_model_tells(tmp_path, function):
    x = torch.randn(6)
    true, constant = judge(tmp_path, function, x), judge(tmp_path, function, x, stand_in=lambda _: function(x))
    assert (true.fault, true.check.conclusive, true.check.input_sets > 3) == (None, True, True)
    assert constant.fault


def test_a_constant_beside_an_output_that_tells_is_judged_and_spoils_nothing(tmp_path):
    golden = golden_of(workload(Function(lambda _, x: (x.sin(), x * 0)), (torch.randn(6),)), tmp_path)

    def verdict(second):
        return check(lambda _, given: {"output_0": np.sin(given["x_0"]), "output_1": np.full(6, second, "f4")}, golden)

    assert (verdict(0).fault, verdict(0).check.conclusive, verdict(0).check.input_sets) == (None, True, 3)
    assert "output_1" in verdict(1).fault


def test_a_large_constant_part_tightens_the_bound(tmp_path):
    verdict = judge(tmp_path, lambda x: 1000 + x, torch.randn(50), stand_in=lambda x: 1000 + x * 1.05)
    assert verdict.fault and verdict.check.bound < 2e-5


def test_a_channel_that_never_varies_may_be_off_in_its_last_digit(tmp_path):
    def beside_a_constant(x):
        return torch.stack([x, torch.full_like(x, 16.5)], 1)

    x, column = torch.randn(20), (slice(None), 1)
    assert judge(tmp_path, beside_a_constant, x, put(column, np.nextafter(np.float32(16.5), 17))).fault is None
    assert "in channel 1" in judge(tmp_path, beside_a_constant, x, put(column, 16.5001)).fault


def test_a_tiny_channel_beside_a_huge_one_is_judged_by_itself(tmp_path):
    def uneven(x):
        return x.sin() * torch.tensor([1e4, 1e-2])

    assert judge(tmp_path, uneven, torch.randn(20, 2), lambda output: output * np.float32(1 + 1e-6)).fault is None
    assert "in channel 1" in judge(tmp_path, uneven, torch.randn(20, 2), put((slice(None), 1), 0)).fault


def test_the_bound_of_the_second_opinion_is_the_one_reported(tmp_path):
    x = torch.randn(500)
    excused = judge(tmp_path, lambda x: (x + 1e4) - 1e4, x, stand_in=lambda x: x * 1.0005).check
    assert excused.needed_float64 and 1e-4 < excused.relative_error < excused.bound
    assert judge(tmp_path, lambda x: (x + 1e4) - 1e4, x).check.bound == 1e-4


@pytest.mark.parametrize("options", [{}, {"dynamic": True}])
def test_a_public_copy_shows_nothing_of_the_users_inputs_and_still_tells(tmp_path, options):
    x = torch.randn(4, 5)
    golden = golden_of(workload(Function(lambda _, x: x.sin()), (x,), **options), tmp_path)
    public = Golden.open(golden.write_public(tmp_path / "public").folder)
    assert np.array_equal(golden.inputs(golden.sets[0])["x_0"], x) and len(public.withheld) == 1
    for path in public.folder.glob("*.npy"):
        first = np.load(path).ravel()[:1]
        assert not np.isclose(first, x[0, 0], rtol=0.01) and not np.isclose(first, x[0, 0].sin(), rtol=0.01)
    verdict = check(lambda _, given: {"output": np.sin(given["x_0"])}, public)
    assert (verdict.fault, verdict.check.conclusive) == (None, True)
