"""`sharkbench.load`. It needs only numpy and IREE's runtime, or ONNX Runtime for the files of that engine."""

import os
import shlex
import warnings
from pathlib import Path

from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.errors import RequestError, summarise
from sharkbench.graphs.executable import GraphDocument, Graphs, holds_graphs
from sharkbench.processing.module import Module
from sharkbench.scenarios import scenario_of


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    device: int | str | None = None,
    verify: bool = True,
    streams: int | None = None,
) -> Module:
    """Loads an Artifact. `threads` defaults to the usable physical cores; `device` is a GPU's number or name.

    The manifest's files are verified, unless `verify` is false. An Artifact that was never checked is checked now.
    Calls that overlap share the threads, unless those are divided among so many `streams`.
    """
    folder = Path(path).expanduser()
    if holds_graphs(folder):
        kind = scenario_of(GraphDocument.open(folder).signature).module_class()
        return kind(folder, threads, device, verify, streams, Graphs)
    module = scenario_of(Manifest.open(folder).signature).module_class()(folder, threads, device, verify, streams)
    if module._manifest.checked:
        return module
    if not (golden := Golden.open(folder / GOLDEN_FOLDER)).sets:
        warnings.warn(
            f"{folder} was never checked, and has no inputs to be checked on. Compile the model on this machine.",
            stacklevel=2,
        )
    elif fault := _fault_of(module, golden):
        quoted = shlex.quote(str(folder))
        raise RequestError(
            f"{folder} was not checked where it was built, and is wrong on this machine. {fault} Build it again "
            f"here, with: sharkbench compile {quoted} -o NEW_DIR. For a reproducer, run: sharkbench bench {quoted}"
        )
    return module


def _fault_of(module: Module, golden: Golden) -> str | None:
    try:
        scenario = scenario_of(module.signature)
        return scenario.session(scenario.over(module._call, module.signature), golden).check().fault
    except (IndexError, RuntimeError) as error:
        return f"It fails on its Golden's inputs ({summarise(error, 1)})."
    except OSError as error:
        raise RequestError(f"{golden.folder} cannot be read ({error}). Copy the whole Artifact again.") from error
