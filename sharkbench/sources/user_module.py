"""Makes a Workload from the user's (module, inputs), in a worker."""

import inspect
import random
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch.utils import _pytree as pytree

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, TensorSpec
from sharkbench.errors import RequestError, summarise
from sharkbench.inputs import SEED
from sharkbench.inputs.npz import read_inputs, require_known
from sharkbench.sources.base import Inspection
from sharkbench.sources.fingerprint import fingerprint, tensors_of
from sharkbench.sources.fp32_copy import InOwnTypes, fp32_copy, has_other_floats, is_other_float, needs_copy
from sharkbench.sources.own_shapes import fill_shapes, make_dynamic
from sharkbench.sources.python import PythonSource
from sharkbench.workloads.boundary import Arguments, Boundary, Slot, to_arrays
from sharkbench.workloads.variations import vary
from sharkbench.workloads.workload import Entry, Workload

# Slow to import, and safe to import before a fork.
HEAVY_PACKAGES = ("transformers.modeling_utils", "torchvision", "timm")
EXPECTED = "Give (module, inputs): a torch.nn.Module, and a dict or a tuple of the tensors that it is called with."


def inspect_module(source: PythonSource, case: Case) -> Inspection:
    workload = _build(source, case)
    entry = workload.entries[FORWARD]
    case = fill_shapes(entry, case)
    # Code may draw its weights from a generator that we cannot seed. Every later load gets these ones.
    example = {name: torch.from_numpy(array) for name, array in entry.example.items()}
    torch.save(
        {"tensors": {name: each.data for name, each in tensors_of(workload).items()}, "example": example},
        source.state_file,
    )
    footprint = make_dynamic(entry, case, is_inspected=True)
    imports = [name for name in HEAVY_PACKAGES if name in sys.modules]
    return Inspection(case, imports, fingerprint(workload), footprint=footprint)


def load_module(source: PythonSource, case: Case) -> Workload:
    workload = _build(source, case)
    state = torch.load(source.state_file, weights_only=True, mmap=True)
    for name, tensor in tensors_of(workload).items():
        tensor.data = state["tensors"][name]
    workload.entries[FORWARD].example.update({name: tensor.numpy() for name, tensor in state["example"].items()})
    make_dynamic(workload.entries[FORWARD], case)
    return workload


def _build(source: PythonSource, case: Case) -> Workload:
    random.seed(SEED)
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    return workload_of(source.build(), case)


def workload_of(built: Any, case: Case) -> Workload:
    if not (isinstance(built, (tuple, list)) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise RequestError(f"{case.model} gave a {type(built).__name__}. {EXPECTED}")
    module, inputs = built
    arguments, tensors = bind_inputs(module, inputs)
    example = {name: np.array(array, order="C") for name, array in to_arrays(tensors).items()}
    if case.inputs:
        given = read_inputs(case.inputs)
        require_known(given, list(example))
        example |= {
            name: TensorSpec(name, str(example[name].dtype), each.shape).conform(each) for name, each in given.items()
        }
    entry = Entry(Boundary(module.cpu(), arguments), example, partial(vary, example))
    if is_converted := has_other_floats(module) or any(map(is_other_float, tensors.values())):
        entry.reference = _in_own_types(entry, arguments, tensors)
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        entry.run(example)  # A lazy layer makes its weights at the first call.
    if needs_copy(module):
        entry.reference, entry.boundary = entry.reference or entry.boundary, Boundary(fp32_copy(module), arguments)
    if is_converted and (error := _failure(entry, entry.boundary)) and not _failure(entry, entry.reference):
        raise RequestError(
            f"The module fails once it is converted to fp32, as every engine takes it.\n{summarise(error)}\n"
            "Remove its own casts to another precision."
        ) from error
    notes = ["Engines get the module converted to fp32. The reference is the module in its own types."] * is_converted
    return Workload({FORWARD: entry}, notes)


def _in_own_types(entry: Entry, arguments: Arguments, tensors: dict[str, torch.Tensor]) -> InOwnTypes:
    """The types of the given inputs; or that of the weights, if the module does not take those."""
    module = entry.boundary.model
    types = {name: each.dtype for name, each in tensors.items() if each.is_floating_point()}
    if not _failure(entry, given := InOwnTypes(module, arguments, types)):
        return given
    return InOwnTypes(module, arguments, dict.fromkeys(types, _float_type(module)))


def _float_type(module: torch.nn.Module) -> torch.dtype:
    weights = (*module.parameters(), *module.buffers())
    return next((each.dtype for each in weights if each.is_floating_point()), torch.float32)


def _failure(entry: Entry, boundary: Boundary | None) -> Exception | None:
    try:
        replace(entry, reference=boundary).run(entry.example)
    except Exception as error:
        return error
    return None


def signature_of(module: torch.nn.Module) -> inspect.Signature:
    if not isinstance(module, torch.jit.ScriptModule):
        return inspect.signature(module.forward)
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(
                each.name.replace(".", "_"), kind, default=each.default_value if each.has_default_value() else required
            )
            for each in cast(Any, module.forward).schema.arguments[1:]
        ]
    )


def bind_inputs(module: torch.nn.Module, inputs: Any) -> tuple[Arguments, dict[str, torch.Tensor]]:
    """Names each tensor after its parameter of `forward`. Other values stay as constants."""
    if isinstance(inputs, (torch.Tensor, np.ndarray)):
        inputs = (inputs,)
    if not isinstance(inputs, (Mapping, tuple, list)):
        raise RequestError(f"The inputs are a {type(inputs).__name__}. {EXPECTED}")
    signature = signature_of(module)
    try:
        bound = signature.bind(**inputs) if isinstance(inputs, Mapping) else signature.bind(*inputs)
    except TypeError as error:
        raise RequestError(
            f"The inputs do not fit forward({', '.join(signature.parameters)}): {error}. {EXPECTED}"
        ) from error
    example: dict[str, torch.Tensor] = {}

    def with_slots(name: str, value: Any) -> Any:
        def slot(path: tuple[Any, ...], leaf: Any) -> Any:
            if not isinstance(leaf, (torch.Tensor, np.ndarray)):
                return leaf
            keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]
            leaf_name = "_".join(filter(None, [name, *keys]))
            example[leaf_name] = leaf if isinstance(leaf, torch.Tensor) else _as_tensor(leaf)
            return Slot(leaf_name)

        return pytree.tree_map_with_path(slot, value)

    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        bound.arguments[name] = with_slots("" if is_keywords else name, value)
    if not example:
        raise RequestError(f"The inputs hold no tensor. {EXPECTED}")
    return (bound.args, bound.kwargs), example


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32 if array.dtype.kind in "fV" else None, order="C"))
