"""Which engine and precision are recommended, and what is said of it."""

import pytest

from sharkbench.core.case import Case
from sharkbench.core.result import Check, Latency, Quality, Result, Speedup
from sharkbench.evaluation import metrics
from sharkbench.evaluation.outcome import Evaluation, name_of
from sharkbench.report.evaluation import evaluation_tables

SURE, LOSES, UNSURE = (0, -0.004, 0.004), (-0.03, -0.04, -0.02), (-0.002, -0.02, 0.01)
FP32 = {"iree_fp32": (10, SURE), "torch_fp32": (20, SURE)}


def evaluation(found, metric=metrics.ACCURACY, reference=0.9, max_drop=1, rows=1000):
    """`found` has each one's milliseconds, and its change with an interval."""
    results = []
    for name, (own, (change, low, high)) in found.items():
        engine, precision = name.split("_")
        ratios = {other: theirs / own for other, (theirs, _) in found.items() if other != name}
        results.append(
            Result(
                Case("m", precision=precision), engine, "ok", 2, "cpu",
                check=Check(0, 0, "torch", 3, False),
                latency_ms=Latency(own, own, [[own]], [1], own),
                items_per_s=1000 / own,
                speedup={other: Speedup(ratio, ratio / 1.03, ratio * 1.03) for other, ratio in ratios.items()},
                quality=Quality(metric.name, reference + change, reference, low, high, rows),
            )
        )  # fmt: skip
    return Evaluation("rows.csv", metric, max_drop, "torch_fp32", results, {})


@pytest.mark.parametrize(
    ("found", "options", "chosen", "said"),
    [
        ({**FP32, "iree_int8": (5, SURE), "ort_int8": (4, LOSES)}, {}, "iree_int8", "at most 0.4 points worse"),
        ({**FP32, "ort_int8": (4, LOSES)}, {"max_drop": 5}, "ort_int8", "3 points worse on these rows"),
        (
            {**FP32, "iree_int8": (5, UNSURE)},
            {},
            "iree_fp32",
            "too few to tell whether the faster iree in int8 would do",
        ),
        ({**FP32, "iree_int8": (5, SURE)}, {"rows": 19}, "iree_fp32", "too few to tell"),
        ({"iree_fp32": (9, UNSURE), "torch_int8": (5, SURE)}, {}, "iree_fp32", "quicker, but has no files"),
        ({"iree_int8": (5.1, SURE), "ort_int8": (5, (-0.002, -0.008, 0.004))}, {}, "iree_int8", "about as fast"),
        ({"iree_fp32": (5, LOSES), "iree_int8": (4, LOSES)}, {}, None, "nothing was shown to lose at most 1 point"),
        ({**FP32, "iree_int8": (5, LOSES)}, {"metric": metrics.WER}, "iree_int8", "Its wer is no worse"),
        (
            {**FP32, "iree_int8": (5, (0.2, 0.1, 0.3))},
            {"metric": metrics.PERPLEXITY, "reference": 40},
            "iree_int8",
            "0.75% worse",
        ),
        (
            {**FP32, "iree_int8": (5, (0.2, 0.1, 0.3))},
            {"metric": metrics.PERPLEXITY, "reference": 4},
            "iree_fp32",
            "in fp32",
        ),
    ],
)
def test_the_fastest_that_is_shown_to_be_within_the_drop(found, options, chosen, said):
    own = evaluation(found, **options)
    assert (own.recommended and name_of(own.recommended)) == chosen
    assert said in evaluation_tables(own, is_brief=True)[-1].verdict


def test_the_table_says_where_only_the_check_vouches_for_fp32():
    (table,) = evaluation_tables(evaluation({"iree_fp32": (9, UNSURE), "iree_int8": (5, SURE)}))
    assert [row[table.header.index("within 1 point")] for row in table.rows] == ["yes, by check", "yes"]
