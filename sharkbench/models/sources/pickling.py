"""Copies a live module to the workers, wherever its classes were defined."""

import sys
import threading
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from sharkbench.core.errors import RequestError, summarise

LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.by_value: list[ModuleType] = []
        self._seen: set[str] = set(cloudpickle.list_registry_pickle_by_value())

    def reducer_override(self, value: Any) -> Any:
        if type(value) in LOCKS:
            return _new_lock, (type(value).__name__,)
        name = getattr(value, "__module__", None) if callable(value) else None
        if isinstance(name, str) and name not in self._seen:
            self._seen.add(name)
            if _was_loaded_by_path(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.by_value.append(sys.modules[name])
        return super().reducer_override(value)


def send_to_file(model: object, path: Path) -> None:
    with path.open("wb") as file:
        pickler = _Pickler(file)
        try:
            pickler.dump(model)
        except Exception as error:
            raise RequestError(
                "Each engine runs in its own process, and this module cannot be copied to one "
                f"({summarise(error, 1)}). "
                "Remove that attribute, or build the module in a function and pass FILE.py:FUNCTION."
            ) from error
        finally:
            for module in pickler.by_value:
                cloudpickle.unregister_pickle_by_value(module)


def _new_lock(kind: str) -> Any:
    return next(make for type_, make in LOCKS.items() if type_.__name__ == kind)()


def _was_loaded_by_path(name: str) -> bool:
    """Whether a worker would fail to import this module by its name."""
    top = name.partition(".")[0]
    if top == __name__.partition(".")[0] or top in sys.stdlib_module_names or name not in sys.modules:
        return False
    finders: list[Any] = [PathFinder, *(finder for finder in sys.meta_path if "editable" in repr(finder).lower())]
    return not any(finder.find_spec(top, None) for finder in finders)
