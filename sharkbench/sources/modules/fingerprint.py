"""Identifies a module that Python code built, by everything that could change its answers."""

import hashlib
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from sharkbench.files import hash_file, hash_value
from sharkbench.store.keys import PACKAGE_FOLDER
from sharkbench.workloads.recurrent import WholeLayers
from sharkbench.workloads.watching import Watcher
from sharkbench.workloads.workload import Workload


def fingerprint(workload: Workload) -> str:
    parts: list[Any] = [workload.signature.to_json(), _hash_user_code()]
    tensors = tensors_of(workload)
    parts.append({name: _hash_tensor(tensor) for name, tensor in tensors.items()})
    for entry in workload.entries.values():
        parts.append([_hash_tensor(tensor) for tensor in (entry.reference or entry.boundary).tensors(entry.example)])
        # The graph shows what files and weights cannot: attributes, closures, the environment, library code.
        try:
            exported = entry.export()
        except Exception:
            return uuid.uuid4().hex  # Capture will say why. Nothing cached may stand in for this module.
        parts.append([module.code for module in exported.graph_module.modules() if hasattr(module, "code")])
        parts.append([_hash_tensor(each) for each in exported.constants.values() if isinstance(each, torch.Tensor)])
        # The reference runs eagerly, and may take a path that capture does not.
        with suppress(Exception), WholeLayers(), _Ops(tensors.values()) as ops:
            parts.append(ops.seen)
            entry.run(entry.example)
    return hash_value(parts)


class _Ops(Watcher):
    """Lists the ops of a run with their scalars, and the tensors that come from elsewhere, such as a closure."""

    def __init__(self, hashed: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.seen: list[str] = []
        self._known = WeakIdKeyDictionary(dict.fromkeys(hashed))

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = tree_leaves((args, kwargs))
        self.seen.append(f"{func}{[each for each in operands if isinstance(each, int | float | str)]}")
        self.seen += map(_hash_tensor, self._new_among(operands))
        result = func(*args, **kwargs)
        self._new_among(tree_leaves(result))
        return result

    def _new_among(self, values: list[Any]) -> list[torch.Tensor]:
        new = [each for each in values if isinstance(each, torch.Tensor) and each not in self._known]
        self._known.update(dict.fromkeys(new))
        return new


def tensors_of(workload: Workload) -> dict[str, torch.Tensor]:
    """Those of the reference too, where that is another module."""
    references = {
        f"{name}_reference": replace(entry, boundary=entry.reference)
        for name, entry in workload.entries.items()
        if entry.reference
    }
    return workload.tensors() | Workload(references).tensors()


def _hash_tensor(tensor: torch.Tensor) -> str:
    content = tensor.detach().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype}{list(tensor.shape)}{hashlib.sha256(content.data).hexdigest()}"


def is_user_code(module: object) -> bool:
    """Whether an imported module is a file that is not part of Python, an installed package or sharkbench."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not (isinstance(file, str) and file.endswith(".py") and Path(file).is_absolute()):
        return False
    return not file.startswith(_installed_folders()) and Path(file).is_file()


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), PACKAGE_FOLDER]
    return tuple(f"{folder}/" for folder in folders)


def _hash_user_code() -> list[str]:
    return sorted(hash_file(Path(str(each.__file__))) for each in list(sys.modules.values()) if is_user_code(each))
