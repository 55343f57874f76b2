"""Measures the store: the memory to move a 3 GB Artifact, and the time to list 5,000 builds. It needs 20 GB of disk.

PYTHONPATH=. .venv/bin/python tools/benchmarks/transfers.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from sharkbench.store.cache import Cache
from sharkbench.store.index import publish
from sharkbench.store.local_records import LocalRecords
from sharkbench.store.records import StoredRecord
from sharkbench.store.remotes import open_remote
from tests.servers import free_ports, seaweedfs
from tests.support import SHARKBENCH, wait_until

BUILDS = 5000
LARGE_MODEL = """
import torch

def make():
    layers = [torch.nn.Linear(5600, 5600) for _ in range(24)]
    return torch.nn.Sequential(*layers), (torch.randn(1, 5600),)
"""
# In a process of its own, since a child's peak starts at its parent's size.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def tank(cache: Path, *arguments: object) -> tuple[float, float]:
    """Its seconds and its peak megabytes."""
    command = [sys.executable, "-c", MEASURED, SHARKBENCH, "tank", *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"SHARKBENCH_CACHE": str(cache)})
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, int(done.stdout) * 1024 / 1e6


def measure_moving(folder: Path, remotes: dict[str, str]) -> None:
    (folder / "large.py").write_text(LARGE_MODEL)
    tank(folder / "builder", "build", f"{folder}/large.py:make", "--name", "large")
    for kind, url in remotes.items():
        if kind != "HTTP":
            print("push to {}: {:.0f} s, {:.0f} MB".format(kind, *tank(folder / "builder", "push", url)), flush=True)
        with tempfile.TemporaryDirectory(dir=folder) as own:
            seconds, peak = tank(Path(own, "cache"), "pull", "large", "--from", url, "-o", Path(own, "out"))
            size = sum(path.stat().st_size for path in Path(own, "out").iterdir()) / 1e9
            print(f"pull {size:.2f} GB from {kind}: {seconds:.0f} s, {peak:.0f} MB", flush=True)


def measure_listing(folder: Path, remotes: dict[str, str]) -> None:
    """The records are a real one's, under other names."""
    tank(folder / "many", "build", "architecture:bert")
    with Cache(folder / "many") as cache:
        (real,), rows = LocalRecords(cache).all(), []
        for name in (f"model-{number}" for number in range(BUILDS)):
            record = real.record.model_copy(update={"names": [name], "case": replace(real.record.case, model=name)})
            LocalRecords(cache).put(stored := StoredRecord(record.to_bytes(), name))
            rows.append(stored.row)
        for kind in ("a folder", "S3"):
            publish(open_remote(f"{remotes[kind]}/many"), rows, cache.scratch)
    ways = {f"in {kind}": ("empty", "--from", f"{url}/many") for kind, url in remotes.items()}
    ways |= {"here": ("many",), "here and in S3": ("many", *ways["in S3"][1:])}
    for way, (root, *options) in ways.items():
        seconds = statistics.median(tank(folder / root, "list", *options)[0] for _ in range(5))
        print(f"list {BUILDS} builds {way}: {seconds:.2f} s", flush=True)


def main() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as name:
        folder, (port,) = Path(name), free_ports(1)
        for part in ("s3", "tank"):
            (folder / part).mkdir()
        command = [sys.executable, "-u", "-m", "http.server", "-b", "127.0.0.1", "-d", f"{folder}/tank", str(port)]
        with (
            seaweedfs(folder / "s3") as environment,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
        ):
            try:
                os.environ.update(environment)
                wait_until(server.stdout.readline)
                remotes = {"a folder": f"{folder}/tank", "HTTP": f"http://127.0.0.1:{port}", "S3": "s3://tanks/tank"}
                measure_listing(folder, remotes)
                measure_moving(folder, remotes)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
