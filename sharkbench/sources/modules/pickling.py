"""Copies a live module to the workers, wherever its classes were defined."""

import marshal
import operator
import pickle
import sys
import threading
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import torch

from sharkbench.errors import RequestError, summarise
from sharkbench.machine.packages import installed_version
from sharkbench.sources.modules.fingerprint import is_user_code

LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


class _Pickler(cloudpickle.Pickler):
    """Copies the code of the modules that `by_value` picks, with the globals that it reads, as they are now."""

    def __init__(self, file: Any, by_value: Callable[[str], bool]) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        self._by_value = by_value
        self._storages: dict[Any, Any] = {}
        self._seen: set[str] = set(cloudpickle.list_registry_pickle_by_value())

    def reducer_override(self, value: Any) -> Any:
        if type(value) in LOCKS:
            return LOCKS[type(value)], ()
        if isinstance(value, CodeType):  # cloudpickle drops its file's name, which errors show.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, torch.storage.TypedStorage):  # Or a view and its base would part.
            first = self._storages.setdefault((value._untyped_storage._cdata, value.dtype), value)
            return NotImplemented if first is value else (operator.getitem, ((first,), 0))
        if isinstance(value, torch.nn.Parameter) and any(hooks := _hooks_of(value)):  # PyTorch drops them.
            return *value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), hooks, None, None, _register_hooks
        name = (
            value.__name__ if isinstance(value, ModuleType) else callable(value) and getattr(value, "__module__", None)
        )
        if isinstance(name, str) and name in sys.modules and name not in self._seen:
            self._seen.add(name)
            if self._by_value(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.registered.append(sys.modules[name])
        return super().reducer_override(value)


def _hooks_of(parameter: torch.Tensor) -> list[list[Any]]:
    return [list((each or {}).values()) for each in (parameter._backward_hooks, parameter._post_accumulate_grad_hooks)]


def _register_hooks(parameter: torch.Tensor, hooks: list[list[Any]]) -> None:
    for register, own in zip(
        (parameter.register_hook, parameter.register_post_accumulate_grad_hook), hooks, strict=True
    ):
        for hook in own:
            register(hook)


def send_to_file(model: object, path: Path) -> None:
    """The user's own code goes by value if it can. If its globals cannot be pickled, workers import it instead."""
    for by_value in (_is_users_own, _cannot_be_imported):
        with path.open("wb") as file:
            pickler = _Pickler(file, by_value)
            try:
                return pickler.dump(model)
            except Exception as error:
                failure = error
            finally:
                for module in pickler.registered:
                    cloudpickle.unregister_pickle_by_value(module)
    raise RequestError(
        f"Each engine runs in its own process, and this module cannot be copied to one ({summarise(failure, 1)}). "
        "Remove that attribute, or build the module in a function and pass FILE.py:FUNCTION."
    ) from failure


def _is_users_own(name: str) -> bool:
    return is_user_code(sys.modules[name]) and installed_version(name.partition(".")[0]) is None


def _cannot_be_imported(name: str) -> bool:
    return _is_users_own(name) and PathFinder.find_spec(name.partition(".")[0]) is None
