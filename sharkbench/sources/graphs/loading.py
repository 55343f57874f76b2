"""Makes a Workload from a saved graph, in a worker."""

import importlib
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD
from sharkbench.errors import RequestError, SharkbenchError, summarise
from sharkbench.inputs.npz import HOW_TO_SAVE, given_inputs, require_known
from sharkbench.sources.base import Inspection
from sharkbench.sources.graphs.hidden_code import HiddenCode, check_methods, check_pt2, check_torchscript
from sharkbench.sources.modules.loading import signature_of, workload_of
from sharkbench.sources.modules.shapes import fill_shapes, make_dynamic
from sharkbench.workloads.workload import Workload

WIDE_UNSIGNED = ("uint16", "uint32", "uint64")
# The modules that define Transformers' classes of outputs.
OUTPUT_CLASS = rb"\b(transformers(?:\.models\.\w+)?\.modeling_\w+|transformers\.generation\.utils)\.\w+Output\w*"


def inspect_graph(path: Path, kind: str, case: Case) -> Inspection:
    entry = _build(path, kind, case).entries[FORWARD]
    case = fill_shapes(entry, case)
    footprint = make_dynamic(entry, case, is_inspected=True)
    _ = entry.entry_point  # It refuses inputs that the graph cannot take.
    return Inspection(case, footprint=footprint)


def load_graph(path: Path, kind: str, case: Case) -> Workload:
    workload = _build(path, kind, case)
    make_dynamic(workload.entries[FORWARD], case)
    return workload


def _build(path: Path, kind: str, case: Case) -> Workload:
    try:
        module, inputs = (_exported if kind == "pt2" else _scripted)(path, case.trust_remote_code)
        inputs = inputs or _given(module, case)
    except HiddenCode as found:
        raise RequestError(
            f"{path.name} could run code on this machine: it holds {found}. If you trust it, add --trust-remote-code."
        ) from found
    except (SharkbenchError, MemoryError):
        raise
    except Exception as error:
        raise RequestError(
            f"{path.name} cannot be loaded. Check that it is whole, and save it again if it is from another "
            f"release or needs ops of its own.\n{summarise(error, 3)}"
        ) from error
    return workload_of((module, inputs), case)


def _scripted(path: Path, is_trusted: bool) -> tuple[torch.nn.Module, Any]:
    if not is_trusted:
        check_torchscript(path)
    module = torch.jit.load(path, "cpu")
    if not is_trusted:
        check_methods(module)
    return module, None


def _exported(path: Path, is_trusted: bool) -> tuple[torch.nn.Module, Any]:
    if not is_trusted:
        check_pt2(path)
    with zipfile.ZipFile(path) as archive:
        graphs = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("model.json"))
    for name in set(re.findall(OUTPUT_CLASS, graphs)):
        importlib.import_module(name.decode())  # That registers the class of its outputs.
    with path.open("rb") as stream:
        program = torch.export.load(stream)
    module = move_to_device_pass(program, "cpu").module(check_guards=False)  # They are Python source.
    for name in ("train", "eval"):  # These only raise an error. The graph has no modes.
        vars(module).pop(name, None)
    if program.example_inputs is None:
        return module, None
    args, kwargs = program.example_inputs
    named = dict(zip(signature_of(module).parameters, args, strict=False))
    return _Positional(module, list(named)), named | kwargs


class _Positional(torch.nn.Module):
    """An exported program wants each argument passed in the way that it was at export."""

    def __init__(self, graph: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.graph, self._names = graph, names

    def forward(self, **inputs: Any) -> Any:
        return self.graph(*[inputs.pop(name) for name in self._names], **inputs)


def _given(module: torch.nn.Module, case: Case) -> dict[str, Any]:
    parameters = signature_of(module).parameters
    needed = [name for name, each in parameters.items() if each.default is each.empty]
    arrays = given_inputs(case)
    require_known(arrays, list(parameters))
    if missing := [name for name in needed if name not in arrays]:
        raise RequestError(f"{case.model} needs --inputs FILE.npz with {', '.join(missing)}. {HOW_TO_SAVE}")
    # PyTorch has few ops for the wider unsigned types. Any other type may decide what the graph does.
    return {name: each.astype("int64") if each.dtype in WIDE_UNSIGNED else each for name, each in arrays.items()}
