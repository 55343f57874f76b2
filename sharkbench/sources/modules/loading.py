"""Makes a Workload from the user's (module, inputs), in a worker."""

import inspect
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.utils import _pytree as pytree

from sharkbench.core.case import Case
from sharkbench.core.signature import FORWARD, TensorSpec
from sharkbench.errors import RequestError, summarise
from sharkbench.inputs import SEED
from sharkbench.inputs.npz import given_inputs, require_known
from sharkbench.sources.base import Inspection
from sharkbench.sources.modules.fingerprint import fingerprint, tensors_of
from sharkbench.sources.modules.fp32_copy import InOwnTypes, fp32_copy, has_other_floats, is_other_float, needs_copy
from sharkbench.sources.modules.shapes import fill_shapes, make_dynamic
from sharkbench.workloads.attributes import left_as_it_was
from sharkbench.workloads.boundary import Arguments, Boundary, Placeholder, to_arrays
from sharkbench.workloads.workload import Entry, Workload

# Slow to import, and safe to import before a fork.
HEAVY_PACKAGES = ("transformers.modeling_utils", "torchvision", "timm")
EXPECTED = "Give (module, inputs): a torch.nn.Module, and a dict or a tuple of the tensors that it is called with."


def inspect_module(build: Callable[[], Any], case: Case, state_file: Path) -> Inspection:
    workload = _seeded(build, case)
    entry = workload.entries[FORWARD]
    case = fill_shapes(entry, case)
    # Code may draw its weights from a generator that we cannot seed. Every later load gets these ones.
    example = {name: torch.from_numpy(array) for name, array in entry.example.items()}
    tensors = {name: each.data for name, each in tensors_of(workload).items()}
    torch.save({"tensors": tensors, "example": example}, state_file)
    footprint = make_dynamic(entry, case, is_inspected=True)
    imports = [name for name in HEAVY_PACKAGES if name in sys.modules]
    return Inspection(case, imports, fingerprint(workload), footprint=footprint)


def load_module(build: Callable[[], Any], case: Case, state_file: Path) -> Workload:
    workload = _seeded(build, case)
    state = torch.load(state_file, weights_only=True, mmap=True)
    for name, tensor in tensors_of(workload).items():
        tensor.data = state["tensors"][name]
    workload.entries[FORWARD].example.update({name: tensor.numpy() for name, tensor in state["example"].items()})
    make_dynamic(workload.entries[FORWARD], case)
    return workload


def _seeded(build: Callable[[], Any], case: Case) -> Workload:
    random.seed(SEED)
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    return workload_of(build(), case)


def workload_of(built: Any, case: Case) -> Workload:
    if not (isinstance(built, (tuple, list)) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise RequestError(f"{case.model} gave a {type(built).__name__}. {EXPECTED}")
    module, inputs = built
    arguments, tensors = bind_inputs(module, inputs)
    example = {name: np.array(array, order="C") for name, array in to_arrays(tensors).items()}
    require_known(given := given_inputs(case), list(example))
    for name, array in given.items():
        example[name] = TensorSpec(name, str(example[name].dtype), array.shape).conform(array)
    entry = Entry(Boundary(module.cpu(), arguments), example)
    if is_converted := has_other_floats(module) or any(map(is_other_float, tensors.values())):
        entry.reference = _in_own_types(entry, arguments, tensors)
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        _make_lazy_weights(entry)
    if needs_copy(module):
        entry.reference, entry.boundary = entry.reference or entry.boundary, Boundary(fp32_copy(module), arguments)
    for boundary in filter(None, (entry.boundary, entry.reference)):
        boundary.find_state(example)
    if is_converted and (error := replace(entry, reference=None).failure(example)) and not entry.failure(example):
        raise RequestError(
            f"The module fails once it is converted to fp32, as every engine takes it.\n{summarise(error)}\n"
            "Remove its own casts to another precision."
        ) from error
    reference = " The reference is the module in its own types." * (case.mode == "eval")
    notes = [f"Engines get the module converted to fp32.{reference}"] * is_converted
    return Workload({FORWARD: entry}, notes)


def _make_lazy_weights(entry: Entry) -> None:
    """A lazy layer makes them at the first call, which must leave any state as it was."""
    layers = [each for each in entry.boundary.modules() if isinstance(each, torch.nn.modules.lazy.LazyModuleMixin)]
    with left_as_it_was(entry.boundary.model):
        entry.run(entry.example)
        made = [dict(vars(each)) for each in layers]
    for layer, attributes in zip(layers, made, strict=True):
        layer.__dict__ = attributes


def _in_own_types(entry: Entry, arguments: Arguments, tensors: dict[str, torch.Tensor]) -> InOwnTypes:
    """The types of the given inputs; or that of the weights, if the module does not take those."""
    module = entry.boundary.model
    types = {name: each.dtype for name, each in tensors.items() if each.is_floating_point()}
    given = InOwnTypes(module, arguments, types)
    with left_as_it_was(module):
        if not replace(entry, reference=given).failure(entry.example):
            return given
    floats = (each.dtype for each in (*module.parameters(), *module.buffers()) if each.is_floating_point())
    return InOwnTypes(module, arguments, dict.fromkeys(types, next(floats, torch.float32)))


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

    def with_placeholders(name: str, value: Any) -> Any:
        def placeholder(path: tuple[Any, ...], leaf: Any) -> Any:
            if not isinstance(leaf, (torch.Tensor, np.ndarray)):
                return leaf
            keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]
            leaf_name = "_".join(filter(None, [name, *keys]))
            example[leaf_name] = leaf if isinstance(leaf, torch.Tensor) else _as_tensor(leaf)
            return Placeholder(leaf_name)

        return pytree.tree_map_with_path(placeholder, value)

    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        bound.arguments[name] = with_placeholders("" if is_keywords else name, value)
    if not example:
        raise RequestError(f"The inputs hold no tensor. {EXPECTED}")
    return (bound.args, bound.kwargs), example


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32 if array.dtype.kind in "fV" else None, order="C"))
