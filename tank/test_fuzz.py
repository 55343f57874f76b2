"""That the fuzzer reaches our kernels' edges and every rewrite: tools/test tank/test_fuzz.py"""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import sharkbench
from sharkbench.errors import StageError
from sharkbench.frontend.lower import lower
from sharkbench.sources.fuzz.drawing import draw_program
from sharkbench.sources.fuzz.workload import workload_of
from tests.frontend.test_each_rewrite import STRATEGIES
from tests.nights import invoke
from tests.support import SHARKBENCH, wait_until

BUDGET = 600
# Each is a file of the kernels, a piece of it, and what takes its place.
FAULTS = {
    "a matmul's last vector, where it is partial and follows a whole panel": (
        "cpu/matmul.py",
        "value = sums.load(row_sums + lane)",
        "value = sums.load(row_sums + lane)"
        " * (1.01 if width - lane < tile.lanes < tile.columns < group_columns else 1.0)",
    ),
    "a matmul's shorter tiles of rows": (
        "cpu/gemm.py",
        "self.first_pixel(row) * channels for row in rows]",
        "self.first_pixel(row) * channels for row in rows]\n"
        "            if isinstance(self.rows, int) and self.rows > tile.rows > len(rows):\n"
        "                starts[-1] = starts[0]",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_an_edge_tile_is_found(fault, tmp_path):
    file, sound, faulty = FAULTS[fault]
    package = Path(sharkbench.__file__).parent
    kernel = shutil.copytree(package, tmp_path / "sharkbench") / "compiler/kernels" / file
    assert sound in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(sound, faulty))
    places = {
        "PYTHONPATH": tmp_path,
        "SHARKBENCH_CACHE": tmp_path / "cache",
        "SHARKBENCH_HISTORY": tmp_path / "history",
    }
    command = [SHARKBENCH, "fuzz", "--recipe", "tuned", "--budget", str(BUDGET), "--offline", "-o", tmp_path / "found"]
    with subprocess.Popen(command, env=os.environ | places, cwd=tmp_path) as process:
        try:
            wait_until(lambda: any(tmp_path.glob("found/wrong-*")) or process.poll() is not None, 2 * BUDGET)
        finally:
            process.terminate()
    (found, *_) = tmp_path.glob("found/wrong-*")
    finding = json.loads((found / "finding.json").read_text())
    assert finding["is_confirmed"] and finding["is_reduced"]
    # Without the fault, the reduced program is right.
    invoke("compile", f"{found / 'model.py'}:build", "-o", tmp_path / "artifact", SHARKBENCH_CACHE=tmp_path / "cache")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_rewrite_for_inference_applies_to_some_program():
    unmet = set(STRATEGIES)
    for program in (draw_program(0, number) for number in range(600)):
        with suppress(StageError):
            unmet -= lower(workload_of(program), "tuned").rewrites.keys()
        if not unmet:
            break
    assert not unmet
