"""Large results are not copied. They must still behave as the caller's own, however the program ends."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

import sharkbench
from sharkbench.core.manifest import Manifest
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.runtime.outputs import MIN_ZERO_COPY_BYTES
from tests.support import Function, compile_in, golden_of, workload

SIZE = MIN_ZERO_COPY_BYTES // 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def of_size(size):
        module = Function(lambda m, x: (m.table + x, m.table), table=torch.nn.Parameter(torch.ones(size)))
        return workload(module, (torch.ones(1),))

    # These tests judge the outputs themselves, and a Golden of this size would take half a minute.
    scratch = tmp_path_factory.mktemp("outputs")
    folder = compile_in(scratch, lower(of_size(SIZE), "tuned"), golden_of(of_size(2), scratch), Tuning())
    replace(Manifest.open(folder), checked=True).save(folder)
    return folder


def test_kept_results_stay_as_they_were_and_writing_to_them_spares_the_weights(folder):
    module = sharkbench.load(folder)
    kept = [module(x_0=np.float32([number])) for number in range(20)]
    assert not kept[0]["output_0"].flags.owndata
    kept[0]["output_1"][:] = 7
    assert (module(x_0=np.float32([0]))["output_1"] == 1).all()
    assert all((outputs["output_0"] == number + 1).all() for number, outputs in enumerate(kept))


def test_dropped_results_are_given_back(folder):
    module = sharkbench.load(folder)
    module(x_0=np.float32([0]))
    before = psutil.Process().memory_info().rss
    for _ in range(100):
        module(x_0=np.float32([0]))
    assert psutil.Process().memory_info().rss - before < 10 * MIN_ZERO_COPY_BYTES


@pytest.mark.parametrize(
    "ending",
    [
        "del module; gc.collect(); print(part.sum()); del part",
        "print(part.sum()); cycle = [module, part]; cycle.append(cycle); del module, part, cycle; gc.collect()",
        "atexit.register(lambda: print(part.sum()))",
    ],
    ids=["module first", "both in a cycle", "at exit"],
)
def test_a_result_outlives_its_module(folder, ending):
    start = "import atexit, gc, sys, sharkbench; module = sharkbench.load(sys.argv[1])"
    script = f"{start}; part = module(x_0=[2.0])['output_0'][-3:]; {ending}"
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "9.0\n", "")
