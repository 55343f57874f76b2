"""Every engine gets its best layout, flushes denormals and pins its threads alike."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from sharkbench.builds.build import Weights
from sharkbench.machine import affinity
from sharkbench.machine.resources import default_threads, physical_cores
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.workloads.channels_last import has_convolutions
from tests.builds import build_of, result_of, variants_of

ENGINES = {"iree": "tuned", "torch": "eager", "ort": "portable", "openvino": "onnx"}
# Large enough for every thread to get a share.
MODEL = """import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(4, 8, 3, bias=False)

    def forward(self, x):
        y = self.conv(x)
        if not torch.compiler.is_compiling() and y.is_contiguous(memory_format=torch.channels_last):
            open({marker!r}, "w").close()
        return y, x * x

def make():
    return Net(), (torch.randn(2, 4, 256, 256),)
"""
# Its square is a denormal.
TINY = 1e-20
needs_cores = pytest.mark.skipif(not 1 < default_threads() == len(physical_cores()), reason="needs 2 whole cores")


@pytest.fixture(scope="module")
def marker(tmp_path_factory):
    """It appears when the model sees channels_last."""
    return tmp_path_factory.mktemp("conv") / "marker"


@pytest.fixture(scope="module")
def build(run, marker):
    (path := marker.with_name("conv.py")).write_text(MODEL.format(marker=str(marker)))
    return build_of(run, f"{path}:make")


@pytest.fixture(scope="module", params=ENGINES)
def prepared(request, build):
    return variants_of(build, request.param)[ENGINES[request.param]].prepare()


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.Conv2d(3, 8, 3), True),
        (nn.Conv2d(3, 8, 1), True),
        (nn.ConvTranspose3d(3, 8, 2, 2), True),
        (nn.Conv2d(3, 8, 16, 16), False),
        (nn.Conv1d(3, 8, 3), False),
        (nn.Linear(3, 8), False),
    ],
)
def test_which_layers_the_layout_matters_to(layer, expected):
    assert has_convolutions(nn.Sequential(layer)) == expected


@pytest.mark.parametrize("name", ["torch", "torch-compile", "torchscript"])
def test_channels_last_is_raced_only_with_convolutions(build, name):
    without = replace(build, origin=replace(build.model, weights=Weights()))
    plain, raced = (list(variants_of(each, name)) for each in (without, build))
    assert set(raced) - set(plain) == {f"{plain[0]}, channels_last"}
    assert set(plain) < set(raced)


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("torch", "eager"),
        ("torch", "eager, channels_last"),
        ("torchscript", "frozen, channels_last"),
    ],
)
@pytest.mark.slow
def test_a_variant_runs_in_its_layout(run, build, marker, name, variant):
    marker.unlink(missing_ok=True)
    result = result_of(run, build, name, variant)
    assert (result.status, result.details.get("graph", "eager")) == ("ok", variant), result.error
    assert marker.exists() == ("channels_last" in variant)


def denormals_left(prepared):
    outputs = prepared.load(prepared, 2)("forward", {"x": np.full((2, 4, 256, 256), TINY, np.float32)})
    return np.count_nonzero(outputs["output_1"].view(np.int32))  # By its bits, since this thread may flush too.


@pytest.mark.slow
def test_denormals_are_flushed_on_every_thread(run, prepared):
    assert 0 < np.float32(TINY) ** 2 < torch.finfo().tiny
    with run.pool.worker(prepared.imports, "run") as worker:
        assert worker.call("run", denormals_left, prepared) == 0


def narrowed(process):
    """The CPUs of each thread that may not use them all. OpenVINO pins a thread only while it works."""
    process._worker.resume()
    tasks, found = Path(f"/proc/{process._worker.call('run', os.getpid)}/task"), {}
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(process.time, 50)
        while wait([calls], 0.001).not_done:
            masks = {task: os.sched_getaffinity(int(task.name)) for task in tasks.iterdir()}
            found = max(found, {task: cpus for task, cpus in masks.items() if cpus != os.sched_getaffinity(0)}, key=len)
    calls.result()
    return list(found.values())


@needs_cores
@pytest.mark.parametrize("spare_cores", [0, 1])
def test_a_race_pins_workers_only_on_the_whole_machine(run, build, prepared, spare_cores):
    cores = physical_cores()
    process = EngineProcess(run.pool, prepared, len(cores) - spare_cores, build.golden)
    try:
        process.start()
        masks = narrowed(process)
    finally:
        process.stop()
    taken = [index for mask in masks for index, core in enumerate(cores) if mask <= core]
    assert len(set(taken)) == len(masks)
    assert masks == [] if spare_cores else len(masks) >= len(cores) - 1  # The caller may be a worker too.


def test_nothing_is_pinned_under_a_quota(monkeypatch):
    monkeypatch.setattr(affinity, "cpu_quota", lambda: 0.5)
    affinity.pin_workers(len(physical_cores()))
    assert affinity.pinned_cores() == []


@needs_cores
@pytest.mark.parametrize("count", [1, None])
def test_a_deployed_device_is_not_pinned_and_keeps_to_the_affinity_mask(count):
    allowed = set(sorted(os.sched_getaffinity(0))[::-1][:count])
    code = f"""import os, time
os.sched_setaffinity(0, {allowed})
from sharkbench.runtime.device import create_device
device = create_device({default_threads()})
time.sleep(0.1)
masks = [os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")]
assert len(masks) > {default_threads()}
assert all(mask <= {allowed} and len(mask) >= {min(len(allowed), 2)} for mask in masks), masks
"""
    subprocess.run([sys.executable, "-c", code], check=True)
