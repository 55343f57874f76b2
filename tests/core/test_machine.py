import os
import subprocess
import sys

import pytest

from sharkbench.machine import resources as machine


def test_a_process_confined_to_one_cpu_gets_one_thread():
    cpu = min(os.sched_getaffinity(0))
    code = f"import os; os.sched_setaffinity(0, [{cpu}]); from sharkbench.machine.resources import *"
    code += "; print(default_threads())"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"1"


@pytest.mark.parametrize(
    "files", [{"cpu.max": "150000 100000"}, {"cpu.cfs_quota_us": "150000", "cpu.cfs_period_us": "100000"}]
)
def test_a_quota_limits_the_threads(tmp_path, monkeypatch, files):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "_cgroups", lambda controller: [tmp_path])
    assert machine.cpu_quota() == 1.5
    assert machine.default_threads() == 1


def test_a_memory_limit_counts_cached_files_as_free(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1000\n")
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    monkeypatch.setattr(machine, "_cgroups", lambda controller: [tmp_path])
    assert machine.memory_headroom() == 700
