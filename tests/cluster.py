"""A Dask cluster on this machine's loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.servers import free_ports
from tests.support import wait_until


@contextmanager
def cluster(folder):
    """Two workers, each with a cache of its own."""
    port, other = free_ports(2)
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address"]
    commands = {"scheduler": [*dask, "scheduler", "--port", str(port), *local, f"127.0.0.1:{other}"]}
    worker = [*dask, "worker", address, "--no-nanny", "--nthreads", "1", *local, "127.0.0.1:0"]
    commands |= {"first": worker, "second": worker}
    with ExitStack() as stack:
        for name, command in commands.items():
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            own = os.environ | {"SHARKBENCH_CACHE": str(folder / name)}
            process = stack.enter_context(subprocess.Popen(command, env=own, stderr=log, cwd=folder))
            stack.callback(process.kill)
            commands[name] = process
        wait_until(lambda: (folder / "scheduler.log").read_text().count("Register worker") == 2)
        yield address, [commands["first"], commands["second"]]
