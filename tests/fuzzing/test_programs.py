"""The fuzzer's programs: the same for a seed, valid, varied, and well-conditioned."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from sharkbench.sources.fuzz import edits
from sharkbench.sources.fuzz.drawing import draw_program
from sharkbench.sources.fuzz.evaluation import Rejected, evaluated
from sharkbench.sources.fuzz.program import SETS, FuzzProgram, Leaf, Statement
from sharkbench.sources.fuzz.workload import workload_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def programs():
    return [draw_program(3, number) for number in range(120)]


def test_a_seed_gives_the_same_programs_in_any_process_and_order(programs):
    code = (
        "from sharkbench.sources.fuzz.drawing import *; print(*(draw_program(3, n).digest for n in range(20, 0, -1)))"
    )
    other = os.environ | {"PYTHONHASHSEED": "77"}
    printed = subprocess.run([sys.executable, "-c", code], env=other, capture_output=True, text=True, check=True).stdout
    assert printed.split() == [each.digest for each in programs[20:0:-1]]
    assert len({each.digest for each in (*programs, draw_program(4, 0))}) == len(programs) + 1


def test_each_runs_as_a_module_and_gives_finite_results(programs):
    for program in programs:
        entry, values = workload_of(program).entries["forward"], evaluated(program, 0)[1]
        checked = [alternatives[0] for alternatives in entry.all_samples()]
        assert len(checked) == SETS
        for number, inputs in enumerate(checked):
            for name, got in zip(program.outputs, entry.run(inputs).values(), strict=True):
                assert got.isfinite().all() and got.equal(values[name].tensors[number]), program.source


def test_they_have_awkward_types_shapes_and_patterns(programs):
    statements = [each for program in programs for each in program.statements]
    traits = {trait for each in statements for trait in each.traits}
    assert traits >= {"bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float64", "dynamic", "0-d"}
    ops = {each.op for each in statements}
    assert len(ops) > 120 and ops >= {"attention", "conv2d", "write_slice", "expand", "gather", "normalise"}


def program_of(array, *lines):
    """Each line is an accuracy and code, and reads the one before it and then the input."""
    names = ["x", *(f"v{number}" for number in range(len(lines)))]
    statements = (
        Statement(name, "op", code, (before, "x"), accuracy)
        for before, name, (accuracy, code) in zip(names, names[1:], lines, strict=False)
    )
    return FuzzProgram((Leaf("x", (np.array(array),) * SETS),), tuple(statements), (names[-1],))


ROW = np.float32([0.3, 1.7, 2.0])


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (program_of(ROW, ("rounded", "{0} * 1.001"), ("rounded", "{0} - {1}")), "ill-conditioned"),
        (program_of(ROW, ("rounded", "{0} / 3 * 3"), ("exact", "{0}.floor()")), "ill-conditioned"),
        (program_of(ROW, ("approximate", "({0} * 20).tanh()"), ("exact", "{0}.argmax()")), "ill-conditioned"),
        (program_of(ROW, ("approximate", "F.gelu(-{0} / 100 - 3.8)")), "ill-conditioned"),
        (program_of(ROW, ("approximate", "(-{0}).log()")), "NaN"),
        (program_of(ROW.round(), ("exact", "{0}.half()"), ("rounded", "{0} / 3")), "narrow"),
        (program_of(np.int8([100]), ("exact", "{0} + {0}")), "narrow"),
    ],
)
def test_what_a_right_compiler_could_get_otherwise_is_rejected(program, reason):
    with pytest.raises(Rejected, match=reason):
        edits.require_well_conditioned(program, 1)


@pytest.mark.parametrize(
    "program",
    [
        program_of(ROW, ("exact", "{0}.floor()")),
        program_of(ROW, ("rounded", "{0} * 1.3"), ("exact", "{0}.floor()")),
        program_of(ROW.round(), ("exact", "{0}.half()"), ("rounded", "{0} / 4")),
        program_of(np.uint8([200]), ("exact", "{0} + {0}")),
    ],
)
def test_their_well_defined_neighbours_are_not(program):
    assert edits.require_well_conditioned(program, 1).outputs == program.outputs


def test_a_statement_alone_gets_the_values_that_it_had(programs):
    for program in programs[:40]:
        values, last = evaluated(program, 0)[1], program.statements[-1]
        alone = edits.keeping(program, [last.name], ())
        assert {each.op for each in alone.statements} <= {last.op, "to"} and alone.inputs
        got = evaluated(alone, 0)[1][last.name].tensors
        torch.testing.assert_close(list(got), list(values[last.name].tensors))
        lines = alone.source.splitlines()
        assert alone.statement_at(len(lines) - lines[::-1].index(f"        {alone.body[-2]}")).name == last.name
